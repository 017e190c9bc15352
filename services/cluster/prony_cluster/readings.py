"""Named queries, asked so that their series can be combined over any set of nodes or namespaces."""

import math
from collections.abc import Iterator

from prony_kube.backends import TimeSeries
from prony_monitoring.catalogue import QUERIES
from prony_monitoring.overview import Figures
from prony_monitoring.promql import aggregate


def partial_queries(name: str, by: tuple[str, ...], match: str) -> list[str]:
    """A mean or a ratio is queried as its numerator and its denominator, so that nodes can be combined afterwards."""
    query = QUERIES[name]
    if query.aggregation == "avg":
        return [aggregate(query.expression, "sum", by, match), aggregate(query.expression, "count", by, match)]
    if query.aggregation == "ratio":
        return [aggregate(query.expression, "sum", by, match), aggregate(query.denominator, "sum", by, match)]
    return [aggregate(query.expression, query.aggregation, by, match)]


def _combine(name: str, numerators: list[float], denominators: list[float]) -> float | None:
    aggregation = QUERIES[name].aggregation
    if not numerators:
        return None
    if aggregation == "sum":
        return sum(numerators)
    if aggregation == "max":
        return max(numerators)
    if not sum(denominators):
        return None
    quotient = sum(numerators) / sum(denominators)
    return quotient * 100 if aggregation == "ratio" else quotient


class Readings:
    """The results of `partial_queries`, by node or by namespace, and then by query name."""

    def __init__(self, results: dict[str, list[list[TimeSeries]]], label: str, aliases: dict[str, str]) -> None:
        self._by_key: dict[str, dict[str, list[list[TimeSeries]]]] = {}
        for name, parts in results.items():
            for position, part in enumerate(parts):
                for series in part:
                    if math.isfinite(series.value):
                        key = series.labels.get(label, "")
                        by_query = self._by_key.setdefault(aliases.get(key, key), {})
                        by_query.setdefault(name, [[], []])[position].append(series)

    @property
    def keys(self) -> list[str]:
        return list(self._by_key)

    def label_values(self, key: str, label: str) -> Iterator[str]:
        for numerators, _ in self._by_key[key].values():
            yield from (series.labels[label] for series in numerators if label in series.labels)

    def figures(self, keys: list[str], gpu: str | None = None) -> Figures:
        values: dict[str, list[list[float]]] = {}
        for key in keys:
            for name, parts in self._by_key.get(key, {}).items():
                for collected, part in zip(values.setdefault(name, [[], []]), parts, strict=True):
                    collected += [series.value for series in part if gpu is None or series.labels.get("gpu") == gpu]
        combined = {name: _combine(name, *parts) for name, parts in values.items()}
        return {name: value for name, value in combined.items() if value is not None}
