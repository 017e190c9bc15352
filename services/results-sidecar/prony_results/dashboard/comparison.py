"""Jobs side by side."""

from msgspec import Struct

from prony_analysis import charts
from prony_analysis.compare import Pair, Side, compare_pair
from prony_results.dashboard.details import open_run
from prony_results.dashboard.jobs import Entry, Job

CONFIDENCE = 0.95


class SideBySide(Struct):
    """Each of the `pairs` sets a job against the first. `settings` are those that differ, with each job's value."""

    jobs: list[Job]
    confidence: float
    pairs: list[Pair]
    settings: dict[str, list[str]]
    distributions: list[charts.Chart]


def side_by_side(entries: list[Entry]) -> SideBySide:
    names = [entry.job.name for entry in entries]
    labels = [f"{name} ({number})" if names.count(name) > 1 else name for number, name in enumerate(names, 1)]
    base, *others = sides = [Side(label, [open_run(entry)], []) for label, entry in zip(labels, entries, strict=True)]
    pairs = [compare_pair(base, other, [], CONFIDENCE) for other in others]
    every = {name: [entry.settings.get(name, "") for entry in entries] for entry in entries for name in entry.settings}
    drawn = charts.distributions({side.label: side.requests for side in sides if side.requests})
    differing = {name: values for name, values in every.items() if len(set(values)) > 1}
    return SideBySide([entry.job for entry in entries], CONFIDENCE, pairs, differing, drawn)
