"""Figures over repeats and over a sweep, in the shapes of AIPerf's aggregate files."""

from pathlib import Path
from typing import Any

import numpy as np

from prony_analysis.intervals import critical
from prony_analysis.requests import read_requests
from prony_analysis.runs import Summary
from prony_analysis.sweeps import undominated, values_of
from prony_common.catalogue import METRICS
from prony_common.files import SUMMARY_FORMAT, pretty_json, table_csv

Figures = dict[str, Any]
REPEATS_NAME = "profile_export_aiperf_aggregate"
SWEEP_NAME = "profile_export_aiperf_sweep"
COLUMNS = ("mean", "std", "min", "max", "cv", "se", "ci_low", "ci_high", "t_critical", "unit")


def spread(values: list[float], confidence: float) -> Figures:
    mean = float(np.mean(values))
    deviation = float(np.std(values, ddof=1)) if values[1:] else 0.0
    error = deviation / len(values) ** 0.5
    t = critical(confidence, len(values) - 1) if values[1:] else None
    reach = error * (t or 0)
    figures = mean, deviation, min(values), max(values), deviation / mean if mean else None, error
    return dict(zip(COLUMNS, (*figures, mean - reach, mean + reach, t), strict=False))


def alike(records: list[Path], tag: str, level: float) -> bool:
    """Whether a Kolmogorov-Smirnov test cannot tell the last run's values from those of the runs before it."""
    from scipy.stats import ks_2samp

    *before, last = (found.known(tag) if (found := read_requests(path, [tag])) else np.empty(0) for path in records)
    return bool(len(last) and len(earlier := np.concatenate(before)) and ks_2samp(earlier, last).pvalue > level)


def over_repeats(summaries: list[Summary], confidence: float) -> Figures:
    return {
        f"{tag}_{statistic}": spread(values, confidence) | {"unit": METRICS[tag].unit}
        for tag, statistics in values_of(summaries).items()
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


def sweep_files(points: list[tuple[Figures, list[Summary]]], confidence: float, head: Figures) -> dict[str, bytes]:
    """Each point is its parameters and its successful runs."""
    repeated = head["metadata"]["num_trials_per_value"] > 1
    combinations: list[Figures] = [
        {"parameters": parameters, "metrics": over_repeats(runs, confidence) if repeated else _of_one_run(runs[0])}
        for parameters, runs in points
    ]

    def means(tag: str, statistic: str) -> list[float]:
        return [float(np.mean([run.get(tag, {}).get(statistic, np.nan) for run in runs])) for _, runs in points]

    rates = means("request_throughput", "avg")
    waits = means("time_to_first_token", "p99")
    waits = means("request_latency", "p99") if np.isnan(waits).any() else waits
    best = {
        name: {"parameters": points[place := int(pick(values))][0], "metric": values[place], "unit": unit}
        for name, pick, values, unit in (
            ("best_throughput", np.argmax, rates, "requests/sec"),
            ("best_latency_p99", np.argmin, waits, "ms"),
        )
        if points
    }
    front = [
        points[place][0] for place in undominated([(rate, -wait) for rate, wait in zip(rates, waits, strict=True)])
    ]
    document = head | {"per_combination_metrics": combinations, "best_configurations": best, "pareto_optimal": front}
    names = list({name: 0 for parameters, _ in points for name in parameters})
    columns = [
        (key, part) for key in sorted({key for each in combinations for key in each["metrics"]}) for part in COLUMNS[:5]
    ]
    rows = [
        [*map(each["parameters"].get, names), *(each["metrics"].get(key, {}).get(part) for key, part in columns)]
        for each in combinations
    ]
    table = table_csv([[*names, *map("_".join, columns)], *rows])
    return {
        f"{SWEEP_NAME}.csv": table,
        f"{SWEEP_NAME}.json": pretty_json(document | {"prony_format_version": SUMMARY_FORMAT}),
    }
