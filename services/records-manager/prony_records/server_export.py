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
from prony_records.breakdown import slice_bounds
from prony_records.samples import Readings, accumulated
from prony_records.series import PERCENTILES, Floats, statistics_of

Figures = dict[str, Any]
Period = tuple[int, int]

UNITS = {"seconds": "seconds", "bytes": "bytes", "tokens": "tokens", "requests": "requests", "reqs": "requests"}
MAX_SLICES = 1000
PARQUET_TEXTS = ("endpoint_url", "metric_name", "metric_type", "unit", "description", "bucket_le")
PARQUET_NUMBERS = ("value", "sum", "count", "bucket_count")


class Metric(NamedTuple):
    """One series, or all the series of one histogram. A part is named value, sum, count, or by its bucket's bound."""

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
        """Unless `raw`, counters and histograms count from the first reading."""
        columns = {part: self.readings.column(number) for part, number in self.parts.items()}
        if raw or self.type not in ("counter", "histogram"):
            return columns
        return {part: accumulated(column) for part, column in columns.items()}


def metrics_of(readings: Readings) -> list[Metric]:
    found: dict[bytes, Metric] = {}
    for number, name in enumerate(readings.series):
        labels = dict(name.labels)
        part = "value"
        if name.type in ("histogram", "summary"):
            part = labels.pop("le", name.name.removeprefix(f"{name.family}_"))
            if part not in ("sum", "count") and not _is_bound(part):
                continue
        metric = found.setdefault(encode([name.family, labels]), Metric(readings, name, labels, {}))
        metric.parts[part] = number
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
    """Percentiles, interpolated linearly within a bucket as Prometheus does."""
    finite = {0.0: 0.0} | {float(bound): total for bound, total in buckets.items() if np.isfinite(float(bound))}
    bounds = list(finite)
    if len(bounds) < 2:
        return {}
    totals = np.maximum.accumulate(list(finite.values()))
    found = {}
    for percent in PERCENTILES:
        rank = count * percent / 100
        above = min(int(totals.searchsorted(rank)), len(bounds) - 1)
        pair = slice(max(0, above - 1), above + 1)
        found[f"p{percent}_estimate"] = float(np.interp(rank, totals[pair], bounds[pair]))
    return found


def _figures(metric: Metric, columns: dict[str, Floats], period: Period) -> Figures:
    times = metric.readings.times
    start, end = period
    around = bracket(times, start, end)
    seconds = max(end - start, 1) / SECOND
    if metric.type in ("gauge", "unknown"):
        inside = (times >= start) & (times <= end)
        values = columns["value"][inside if inside.any() else around]
        found = statistics_of(values[~np.isnan(values)])
        return {"stats": {name: value for name, value in found.items() if name not in ("count", "sum")}}
    increase = {part: float(column[around][-1] - column[around][0]) for part, column in columns.items()}
    if metric.type == "counter":
        rates = np.diff(columns["value"][around]) / np.diff(times[around]).clip(1) * SECOND
        stats = {"total": increase["value"], "rate": increase["value"] / seconds}
        if of_rates := statistics_of(rates):
            stats |= {f"rate_{name}": of_rates[name] for name in ("avg", "min", "max", "std")}
        return {"stats": stats}
    count = round(increase["count"])
    total = increase["sum"]
    buckets = _buckets(increase)
    stats = {"count": count, "sum": total, "count_rate": count / seconds, "sum_rate": total / seconds}
    if count:
        stats |= {"avg": total / count, **_estimates(buckets, count)}
    return {"stats": stats, "buckets": {bound: round(value) for bound, value in buckets.items()}}


def _slices(metric: Metric, columns: dict[str, Floats], period: Period, slice_s: float) -> Iterator[Figures]:
    times = metric.readings.times
    length = round(slice_s * SECOND)
    length *= (period[1] - period[0]) // (length * MAX_SLICES) + 1
    for start in range(*period, length):
        end = min(start + length, period[1])
        first, last = times.searchsorted([start, end], "right").tolist()
        if end == period[1] and metric.type != "gauge" and last < len(times):
            last += 1  # the reading after the run has the last requests' counts
        bounds = slice_bounds(start, end, length)
        increase = {part: float(each[max(0, last - 1)] - each[max(0, first - 1)]) for part, each in columns.items()}
        if metric.type == "counter":
            yield bounds | {"total": increase["value"], "rate": increase["value"] / (end - start) * SECOND}
        elif metric.type == "histogram":
            mean = increase["sum"] / (increase["count"] or 1)
            count = round(increase["count"])
            yield bounds | {"count": count, "sum": increase["sum"], "avg": mean, "buckets": _buckets(increase)}
        else:
            values = columns["value"][first:last]
            if len(values) and not np.isnan(values).any():
                yield bounds | {"avg": float(values.mean()), "min": float(values.min()), "max": float(values.max())}


def statistics(metrics: list[Metric], period: Period, slice_s: float | None) -> dict[str, Figures]:
    families: dict[str, Figures] = {}
    for metric in sorted(metrics, key=lambda metric: metric.name.family):
        head: Figures = {"type": metric.type, "description": metric.name.help}
        if metric.unit:
            head["unit"] = metric.unit
        columns = metric.columns()
        series = {"endpoint_url": metric.readings.url, "labels": metric.labels} | _figures(metric, columns, period)
        if slice_s:
            series["timeslices"] = list(_slices(metric, columns, period, slice_s))
        family = families.setdefault(metric.name.family, head | {"series": []})
        family["series"].append(series)
    return families


def statistics_csv(families: dict[str, Figures]) -> bytes:
    tables: dict[str, list[tuple[str, Figures, Figures]]] = defaultdict(list)
    for name, family in families.items():
        tables[family["type"]] += [(name, family, series) for series in family["series"]]
    rows: list[list[object]] = []
    for kind in ("gauge", "counter", "histogram", "unknown"):
        if kind not in tables:
            continue
        stats = list(dict.fromkeys(key for _, _, series in tables[kind] for key in series["stats"]))
        labels = list(dict.fromkeys(key for _, _, series in tables[kind] for key in series["labels"]))
        rows += [[], ["Endpoint", "Type", "Metric", "Unit", *stats, *labels, "Description"]]
        for name, family, series in tables[kind]:
            cells = [*map(series["stats"].get, stats), *map(series["labels"].get, labels), family["description"]]
            rows.append([series["endpoint_url"].split("/")[2], kind, name, family.get("unit"), *cells])
    return table_csv(rows[1:])  # the blank rows are only between tables


def scrapes_jsonl(readings: Readings) -> Iterator[bytes]:
    columns = [(metric, metric.columns(raw=True)) for metric in metrics_of(readings)]
    for row, (at, latency) in enumerate(zip(readings.times.tolist(), readings.latencies, strict=True)):
        found = defaultdict(list)
        for metric, parts in columns:
            values = {part: float(column[row]) for part, column in parts.items()}
            if np.isnan(values.get("value", values.get("count", 0))):
                continue
            sample: Figures = {"labels": metric.labels}
            if "sum" in values:
                sample |= {"buckets": _buckets(values), "sum": values["sum"], "count": values["count"]}
            else:
                sample |= values
            found[metric.name.family].append(sample)
        scrape = {"endpoint_url": readings.url, "timestamp_ns": at, "endpoint_latency_ns": latency, "metrics": found}
        yield encode(scrape) + b"\n"


def _parquet_parts(metric: Metric, period: Period) -> Iterator[tuple[Figures, Figures]]:
    """For a series, or for each bucket of a histogram: the cells that all its rows share, and its other columns."""
    around = bracket(metric.readings.times, *period)
    parts = {part: column[around] for part, column in metric.columns().items()}
    if metric.type in ("counter", "histogram"):
        parts = {part: column - column[0] for part, column in parts.items()}
    constants: Figures = {name: value for name, value in metric.labels.items() if name not in PARQUET_NUMBERS}
    constants |= {
        "endpoint_url": metric.readings.url,
        "metric_name": metric.name.family,
        "metric_type": metric.type,
        "unit": metric.unit,
        "description": metric.name.help,
        "bucket_le": None,
    }
    columns: Figures = {name: parts[name] for name in PARQUET_NUMBERS if name in parts}
    columns["timestamp_ns"] = metric.readings.times[around]
    bounds = sorted(parts.keys() - PARQUET_NUMBERS, key=float)
    if not bounds:
        yield constants, columns
    for bound in bounds:
        yield constants | {"bucket_le": bound}, columns | {"bucket_count": parts[bound]}


def scrapes_parquet(metrics: list[Metric], period: Period) -> bytes:
    """A row for each reading, and for each bucket. Counters and histograms count from the period's start."""
    import pyarrow as arrow
    from pyarrow import parquet

    labels = {label: arrow.string() for metric in metrics for label in metric.labels}
    texts = dict.fromkeys(PARQUET_TEXTS, arrow.string())
    numbers = dict.fromkeys(PARQUET_NUMBERS, arrow.float64())
    schema = arrow.schema(labels | texts | numbers | {"timestamp_ns": arrow.int64()})
    tables = [schema.empty_table()]
    for metric in metrics:
        for constants, columns in _parquet_parts(metric, period):
            length = len(columns["timestamp_ns"])
            arrays = []
            for field in schema:
                if field.name in columns:
                    arrays.append(arrow.array(columns[field.name], from_pandas=True))
                else:
                    arrays.append(arrow.repeat(arrow.scalar(constants.get(field.name), field.type), length))
            tables.append(arrow.table(arrays, schema=schema))
    output = io.BytesIO()
    parquet.write_table(arrow.concat_tables(tables), output)
    return output.getvalue()
