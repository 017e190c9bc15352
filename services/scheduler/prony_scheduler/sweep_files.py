"""A sweep's aggregate files, where and as AIPerf writes them."""

from typing import Any

from prony_analysis import aggregates
from prony_analysis.outcomes import outcome_of
from prony_analysis.runs import Summary
from prony_analysis.sweeps import Sweep
from prony_plan.sweep import CheckedSweep

Files = dict[str, bytes]


def _counts(summaries: dict[str, Summary]) -> dict[str, Any]:
    outcomes = {folder: outcome_of(summary) for folder, summary in summaries.items()}
    failed = [
        {"label": folder, "error": outcome.reason} for folder, outcome in outcomes.items() if not outcome.is_whole
    ]
    return {
        "num_profile_runs": len(outcomes),
        "num_successful_runs": len(outcomes) - len(failed),
        "failed_runs": failed,
    }


def _settings(checked: CheckedSweep) -> dict[str, Any]:
    return {"sweep_mode": checked.sweep.iteration_order, "confidence_level": checked.repeats.confidence_level}


def _point_files(checked: CheckedSweep, parameters: dict[str, Any], summaries: dict[str, Summary]) -> Files:
    metadata = {
        "aggregation_type": "confidence",
        **_counts(summaries),
        **_settings(checked),
        "run_labels": [f"run_{number + 1:04d}" for number in range(len(summaries))],
        "variation_values": parameters,
        "cooldown_seconds": checked.repeats.cooldown_seconds,
    }
    metrics = aggregates.over_repeats(list(summaries.values()), checked.repeats.confidence_level)
    return aggregates.repeats_files(metrics, metadata)


def _sweep_files(checked: CheckedSweep, by_point: list[dict[str, Summary]], sweep: Sweep) -> Files:
    names = checked.points[0].parameters
    metadata = {
        "sweep_parameters": [
            {"name": name, "values": axis.values} for name, axis in zip(names, checked.axes, strict=True)
        ],
        "num_combinations": len(checked.points),
        **_settings(checked),
        "num_trials_per_value": checked.repeats.num_runs,
    }
    head = {
        "aggregation_type": "sweep",
        **_counts({folder: summary for summaries in by_point for folder, summary in summaries.items()}),
        "metadata": metadata,
        "knees": sweep.knees,
        "pareto_front": sweep.pareto_front,
        "answer": sweep.answer,
        "outcome": sweep.outcome,
    }
    points = [(point.parameters, list(runs.values())) for point, runs in zip(checked.points, by_point, strict=True)]
    return aggregates.sweep_files(points, checked.repeats.confidence_level, head)


def aggregate_files(checked: CheckedSweep, by_point: list[dict[str, Summary]], sweep: Sweep) -> dict[str, Files]:
    """By their folders. `by_point` has each point's summaries."""
    repeated = checked.repeats.num_runs > 1
    within_points = checked.point_by_point and repeated
    folders = {}
    for point, summaries in zip(checked.points, by_point, strict=True):
        folder = f"{point.label}/aggregate".lstrip("/") if within_points else f"aggregate/{point.label}"
        folders[folder] = _point_files(checked, point.parameters, summaries)
    if checked.axes:
        folder = "aggregate/sweep_aggregate" if repeated and not within_points else "sweep_aggregate"
        folders[folder] = _sweep_files(checked, by_point, sweep)
    return folders
