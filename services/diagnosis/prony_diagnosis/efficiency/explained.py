"""Adds how well the GPUs were used to the explanation of a run, a sweep or a search."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from prony_analysis.efficiency import PointEfficiency
from prony_analysis.explanation import Explanation
from prony_analysis.runs import Points, Run, find_runs
from prony_analysis.stored_sweeps import read_series
from prony_analysis.sweeps import describe
from prony_analysis.tuning import read_tuning
from prony_diagnosis.efficiency.assess import Assessor
from prony_diagnosis.efficiency.config_files import ConfigFiles, config_on_disk
from prony_diagnosis.efficiency.hardware import Overrides
from prony_diagnosis.explain import explain
from prony_diagnosis.series import middle_run


def _labels(path: Path, points: Points) -> dict[str, str]:
    """In the order of the sweep's table, or for a search by its load."""
    stored = read_series(path, points)
    known = stored.sweep.points
    if stored.search:
        over = stored.search.over
        known = sorted(known, key=lambda point: point.parameters.get(over, 0))
    labels = {point.label: describe(point) or point.label for point in known if point.label in points}
    return labels or {label: label for label in points}


def explain_offline(run: Run, find_config: Callable[[str], ConfigFiles] = config_on_disk) -> Explanation:
    """For the dashboard, which never asks the hub."""
    return replace(explain(run), efficiency=Assessor(Overrides(), find_config).assess(run))


def with_efficiency(found: Explanation, path: Path, points: Points, given: Overrides) -> Explanation:
    """Repeats are represented by the one with the middle latency."""
    if found.points and read_tuning(path):  # it is explained by the search of its best setting
        path = Path(found.points[0].folder).parent
        points = find_runs(path)
    assessor = Assessor(given)
    labels = _labels(path, points) if len(points) > 1 else dict.fromkeys(points, "")
    runs = [middle_run(points[key]) for key in labels]
    assessed = [
        PointEfficiency(label, str(run.folder), assessor.assess(run))
        for label, run in zip(labels.values(), runs, strict=True)
    ]
    busiest = max(range(len(runs)), key=lambda place: runs[place].figure("output_token_throughput"))
    unknown = dict.fromkeys(text for point in assessed for text in point.efficiency.unknown)
    caveats = [f"How well the GPU is used: {' '.join(unknown)}"] if unknown else []
    return replace(
        found,
        caveats=[*found.caveats, *caveats],
        efficiency=assessed[busiest].efficiency,
        efficiency_by_point=assessed if assessed[1:] else [],
    )
