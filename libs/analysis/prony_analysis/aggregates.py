"""Figures over repeats and over a sweep, in the shapes of AIPerf's aggregate files."""

from pathlib import Path
from typing import Any

import numpy as np

from prony_analysis import kolmogorov_smirnov
from prony_analysis.outcomes import outcome_of
from prony_analysis.requests import read_requests
from prony_analysis.runs import Summary
from prony_analysis.student import critical
from prony_analysis.sweeps import undominated, values_of
from prony_analysis.timeline import Floats
from prony_common.catalogue import METRICS
from prony_common.files import SUMMARY_FORMAT, pretty_json, table_csv

Figures = dict[str, Any]
REPEATS_NAME = "profile_export_aiperf_aggregate"
SWEEP_NAME = "profile_export_aiperf_sweep"
COLUMNS = ("mean", "std", "min", "max", "cv", "se", "ci_low", "ci_high", "t_critical", "unit")


def spread(values: list[float], confidence: float) -> Figures:
    mean = float(np.mean(values))
    repeated = len(values) > 1
    deviation = float(np.std(values, ddof=1)) if repeated else 0.0
    error = deviation / len(values) ** 0.5
    t = critical(confidence, len(values) - 1) if repeated else None
    margin = error * (t or 0)
    return {
        "mean": mean,
        "std": deviation,
        "min": min(values),
        "max": max(values),
        "cv": deviation / mean if mean else None,
        "se": error,
        "ci_low": mean - margin,
        "ci_high": mean + margin,
        "t_critical": t,
    }


def _stored_values(records: Path, tag: str) -> Floats:
    requests = read_requests(records, [tag])
    return requests.known(tag) if requests else np.empty(0)


def alike(records: list[Path], tag: str, level: float) -> bool:
    """Whether a Kolmogorov-Smirnov test cannot tell the last run's values from those of the runs before it."""
    *before, last = (_stored_values(path, tag) for path in records)
    if not len(last) or not any(map(len, before)):
        return False
    return kolmogorov_smirnov.p_value(np.concatenate(before), last) > level


def _whole(summaries: list[Summary]) -> list[Summary]:
    return [summary for summary in summaries if outcome_of(summary).is_whole]


def over_repeats(summaries: list[Summary], confidence: float) -> Figures:
    """Of a run that is not whole, only the failures count."""
    left_out = [summary for summary in summaries if not outcome_of(summary).is_whole]
    return {
        f"{tag}_{statistic}": spread(values, confidence) | {"unit": METRICS[tag].unit}
        for tag, statistics in values_of(_whole(summaries), left_out).items()
        for statistic, values in statistics.items()
        if statistic not in ("count", "sum")
    }


def _of_one_run(summary: Summary) -> Figures:
    return {
        tag: {"mean": found["avg"], "std": 0.0, "cv": 0.0}
        | dict.fromkeys(["min", "max", "ci_low", "ci_high"], found["avg"])
        | found
        for tag, found in summary.items()
        if tag in METRICS and "avg" in found
    }


def repeats_files(metrics: Figures, metadata: Figures) -> dict[str, bytes]:
    document = {
        "schema_version": "1.0",
        "prony_format_version": SUMMARY_FORMAT,
        "metadata": metadata,
        "metrics": metrics,
    }
    rows = [["metric", *COLUMNS], *([name, *map(figures.get, COLUMNS)] for name, figures in metrics.items())]
    return {f"{REPEATS_NAME}.csv": table_csv(rows), f"{REPEATS_NAME}.json": pretty_json(document)}


def _sweep_table(combinations: list[Figures]) -> bytes:
    names = list(dict.fromkeys(name for each in combinations for name in each["parameters"]))
    keys = sorted({key for each in combinations for key in each["metrics"]})
    columns = [(key, part) for key in keys for part in COLUMNS[:5]]
    rows = [[*names, *map("_".join, columns)]]
    for each in combinations:
        figures = [each["metrics"].get(key, {}).get(part) for key, part in columns]
        rows.append([*map(each["parameters"].get, names), *figures])
    return table_csv(rows)


def sweep_files(points: list[tuple[Figures, list[Summary]]], confidence: float, head: Figures) -> dict[str, bytes]:
    """Each point is its parameters and its runs. One with no whole run is left out."""
    points = [(parameters, runs) for parameters, runs in points if _whole(runs)]
    repeated = head["metadata"]["num_trials_per_value"] > 1
    combinations: list[Figures] = [
        {"parameters": parameters, "metrics": over_repeats(runs, confidence) if repeated else _of_one_run(runs[0])}
        for parameters, runs in points
    ]

    def means(tag: str, statistic: str) -> list[float]:
        by_point = ([run.get(tag, {}).get(statistic, np.nan) for run in _whole(runs)] for _, runs in points)
        return [float(np.mean(values)) for values in by_point]

    def winner(index: int, values: list[float], unit: str) -> Figures:
        return {"parameters": points[index][0], "metric": values[index], "unit": unit}

    rates = means("request_throughput", "avg")
    waits = means("time_to_first_token", "p99")
    if np.isnan(waits).any():  # a run without streaming has no first token
        waits = means("request_latency", "p99")
    best = {}
    if points:
        best["best_throughput"] = winner(int(np.argmax(rates)), rates, "requests/sec")
        best["best_latency_p99"] = winner(int(np.argmin(waits)), waits, "ms")
    front = undominated([(rate, -wait) for rate, wait in zip(rates, waits, strict=True)])
    document = head | {
        "per_combination_metrics": combinations,
        "best_configurations": best,
        "pareto_optimal": [points[index][0] for index in front],
        "prony_format_version": SUMMARY_FORMAT,
    }
    return {f"{SWEEP_NAME}.csv": _sweep_table(combinations), f"{SWEEP_NAME}.json": pretty_json(document)}
