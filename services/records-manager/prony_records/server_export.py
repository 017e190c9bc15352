"""Every series of the servers' /metrics, in the shapes of AIPerf's server_metrics_export files."""

import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec.json import encode

from prony_analysis.timeline import bracket
from prony_common.files import table_csv
from prony_common.messages import SeriesName
from prony_common.plan import SECOND
from prony_records.samples import Readings, accumulated
from prony_records.series import PERCENTILES, Floats, statistics_of

Figures = dict[str, Any]
Period = tuple[int, int]

UNITS = {"seconds": "seconds", "bytes": "bytes", "tokens": "tokens", "requests": "requests", "reqs": "requests"}
MAX_SLICES = 1000


class Metric(NamedTuple):
    """A series, or all of one histogram's. `parts` are called value, sum, count, or by a bucket's bound."""

    readings: Readings
    name: SeriesName
    labels: dict[str, str]
    parts: dict[str, int]

    @property
    def type(self) -> str:
        kind = "histogram" if self.name.type == "summary" else self.name.type
        return kind if kind in ("gauge", "counter", "histogram") else "unknown"

    @property
    def unit(self) -> str | None:
        return next((UNITS[word] for word in reversed(self.name.family.split("_")) if word in UNITS), None)

    def columns(self, raw: bool = False) -> dict[str, Floats]:
        rising = self.type in ("counter", "histogram") and not raw
        return {
            part: (accumulated if rising else np.asarray)(self.readings.column(n)) for part, n in self.parts.items()
        }


def metrics_of(readings: Readings) -> list[Metric]:
    found: dict[bytes, Metric] = {}
    for number, name in enumerate(readings.series):
        labels = dict(name.labels)
        part = "value"
        if name.type in ("histogram", "summary"):
            part = labels.pop("le", name.name.removeprefix(f"{name.family}_"))
            if part not in ("sum", "count") and not _is_bound(part):
                continue
        found.setdefault(encode([name.family, labels]), Metric(readings, name, labels, {})).parts[part] = number
    return [
        metric for metric in found.values() if metric.type != "histogram" or {"sum", "count"} <= metric.parts.keys()
    ]


def _is_bound(text: str) -> bool:
    try:
        return not np.isnan(float(text))
    except ValueError:
        return False


def _buckets(values: dict[str, float]) -> dict[str, float]:
    return {bound: values[bound] for bound in sorted(values.keys() - {"sum", "count"}, key=float)}


def _estimates(buckets: dict[str, float], count: float) -> dict[str, float]:
    """Linear within a bucket, as Prometheus has it."""
    finite = {0.0: 0.0} | {float(bound): total for bound, total in buckets.items() if np.isfinite(float(bound))}
    bounds = list(finite)
    totals = np.maximum.accumulate(list(finite.values()))
    found = {}
    for percent in PERCENTILES if bounds[1:] else ():
        above = min(int(totals.searchsorted(rank := count * percent / 100)), len(bounds) - 1)
        pair = slice(max(0, above - 1), above + 1)
        found[f"p{percent}_estimate"] = float(np.interp(rank, totals[pair], bounds[pair]))
    return found


def _figures(metric: Metric, columns: dict[str, Floats], period: Period) -> Figures:
    times = metric.readings.times
    (start, end) = period
    around = bracket(times, start, end)
    seconds = max(end - start, 1) / SECOND
    if metric.type in ("gauge", "unknown"):
        inside = (times >= start) & (times <= end)
        values = columns["value"][inside if inside.any() else around]
        found = statistics_of(values[~np.isnan(values)])
        return {"stats": {name: value for name, value in found.items() if name not in ("count", "sum")}}
    risen = {part: float(column[around][-1] - column[around][0]) for part, column in columns.items()}
    if metric.type == "counter":
        rates = np.diff(columns["value"][around]) / np.diff(times[around]).clip(1) * SECOND
        spread = {f"rate_{name}": statistics_of(rates)[name] for name in ("avg", "min", "max", "std") if len(rates)}
        return {"stats": {"total": risen["value"], "rate": risen["value"] / seconds, **spread}}
    count = round(risen["count"])
    total = risen["sum"]
    buckets = _buckets(risen)
    stats = {"count": count, "sum": total, "count_rate": count / seconds, "sum_rate": total / seconds}
    stats |= {"avg": total / count, **_estimates(buckets, count)} if count else {}
    return {"stats": stats, "buckets": {bound: round(value) for bound, value in buckets.items()}}


def _slices(metric: Metric, columns: dict[str, Floats], period: Period, slice_s: float) -> Iterator[Figures]:
    times = metric.readings.times
    length = round(slice_s * SECOND)
    length *= (period[1] - period[0]) // (length * MAX_SLICES) + 1
    for start in range(*period, length):
        end = min(start + length, period[1])
        first, last = times.searchsorted([start, end], "right").tolist()
        last += end == period[1] and metric.type != "gauge" and last < len(times)
        place = {"start_ns": start, "end_ns": end} | ({} if end - start == length else {"is_complete": False})
        risen = {part: float(each[max(0, last - 1)] - each[max(0, first - 1)]) for part, each in columns.items()}
        if metric.type == "counter":
            yield place | {"total": risen["value"], "rate": risen["value"] / (end - start) * SECOND}
        elif metric.type == "histogram":
            mean = risen["sum"] / (risen["count"] or 1)
            yield place | {"count": round(risen["count"]), "sum": risen["sum"], "avg": mean, "buckets": _buckets(risen)}
        elif len(values := columns["value"][first:last]) and not np.isnan(values).any():
            yield place | {"avg": float(values.mean()), "min": float(values.min()), "max": float(values.max())}


def statistics(metrics: list[Metric], period: Period, slice_s: float | None) -> dict[str, Figures]:
    families: dict[str, Figures] = {}
    for metric in sorted(metrics, key=lambda metric: metric.name.family):
        head = {"type": metric.type, "description": metric.name.help} | ({"unit": metric.unit} if metric.unit else {})
        columns = metric.columns()
        series = {"endpoint_url": metric.readings.url, "labels": metric.labels}
        slices = {"timeslices": list(_slices(metric, columns, period, slice_s))} if slice_s else {}
        family = families.setdefault(metric.name.family, head | {"series": []})
        family["series"].append(series | _figures(metric, columns, period) | slices)
    return families


def statistics_csv(families: dict[str, Figures]) -> bytes:
    tables: dict[str, list[tuple[str, Figures, Figures]]] = defaultdict(list)
    for name, family in families.items():
        tables[family["type"]] += [(name, family, series) for series in family["series"]]
    rows: list[list[object]] = []
    for kind in (kind for kind in ("gauge", "counter", "histogram", "unknown") if kind in tables):
        stats, labels = (
            list({key: 0 for *_, row in tables[kind] for key in row[part]}) for part in ("stats", "labels")
        )
        rows += [[], ["Endpoint", "Type", "Metric", "Unit", *stats, *labels, "Description"]]
        for name, family, series in tables[kind]:
            cells = [*map(series["stats"].get, stats), *map(series["labels"].get, labels), family["description"]]
            rows.append([series["endpoint_url"].split("/")[2], kind, name, family.get("unit"), *cells])
    return table_csv(rows[1:])


def scrapes_jsonl(readings: Readings) -> Iterator[bytes]:
    columns = [(metric, metric.columns(raw=True)) for metric in metrics_of(readings)]
    for row, (at, latency) in enumerate(zip(readings.times.tolist(), readings.latencies, strict=True)):
        found = defaultdict(list)
        for metric, parts in columns:
            values = {part: float(column[row]) for part, column in parts.items()}
            if not np.isnan(values.get("value", values.get("count", 0))):
                whole = (
                    {"buckets": _buckets(values), "sum": values["sum"], "count": values["count"]}
                    if "sum" in values
                    else values
                )
                found[metric.name.family].append({"labels": metric.labels, **whole})
        yield encode(
            {"endpoint_url": readings.url, "timestamp_ns": at, "endpoint_latency_ns": latency, "metrics": found}
        )
        yield b"\n"


def scrapes_parquet(metrics: list[Metric], period: Period) -> bytes:
    """A row for each reading, and for each bucket. Counters and histograms count from the period's start."""
    import pyarrow as arrow
    from pyarrow import parquet

    numbers = dict.fromkeys(["value", "sum", "count", "bucket_count"], arrow.float64())
    texts = dict.fromkeys(
        ["endpoint_url", "metric_name", "metric_type", "unit", "description", "bucket_le"], arrow.string()
    )
    labels = {label: arrow.string() for metric in metrics for label in metric.labels}
    schema = arrow.schema(labels | texts | numbers | {"timestamp_ns": arrow.int64()})
    tables = [schema.empty_table()]
    for metric in metrics:
        around = bracket(metric.readings.times, *period)
        rising = metric.type in ("counter", "histogram")
        parts = {
            part: column[around] - (column[around][0] if rising else 0) for part, column in metric.columns().items()
        }
        times = metric.readings.times[around]
        for bound in sorted(parts.keys() - numbers.keys(), key=float) or [""]:
            described = (
                metric.readings.url,
                metric.name.family,
                metric.type,
                metric.unit,
                metric.name.help,
                bound or None,
            )
            same = metric.labels | dict(zip(texts, described, strict=True))
            own = {name: parts.get(bound if name == "bucket_count" else name) for name in numbers} | {
                "timestamp_ns": times
            }
            arrays = [
                arrow.repeat(arrow.scalar(None if field.name in own else same.get(field.name), field.type), len(times))
                if own.get(field.name) is None
                else arrow.array(own[field.name], from_pandas=True)
                for field in schema
            ]
            tables.append(arrow.table(arrays, schema=schema))
    output = io.BytesIO()
    parquet.write_table(arrow.concat_tables(tables), output)
    return output.getvalue()
