"""A sweep or a search in full, with its runs."""

from msgspec import Struct

from prony_analysis import charts
from prony_analysis.runs import point_label
from prony_analysis.search import Search
from prony_analysis.stored_sweeps import by_point, read_series
from prony_common.outcomes import Outcome, ended_as
from prony_results.dashboard.details import open_run
from prony_results.dashboard.jobs import Entry, Job


class Child(Struct):
    job: Job
    is_knee: bool
    on_pareto_front: bool
    label: str = ""


class SweepDetail(Struct):
    answer: str
    search: Search | None
    charts: list[charts.Chart]
    children: list[Child]
    outcome: Outcome | None = None


def sweep_detail(entry: Entry, children: list[Entry]) -> SweepDetail:
    if not entry.folder or not children:
        return SweepDetail("", None, [], [])
    runs = [open_run(child) for child in children]
    stored = read_series(entry.folder, by_point(entry.folder, runs))
    sweep = stored.sweep
    answer = stored.outcome.answer
    marked = []
    for child, run in zip(children, runs, strict=True):
        label = point_label(run.folder.relative_to(entry.folder).parts)
        on_front = bool(label) and label in sweep.pareto_front
        marked.append(Child(child.job, label in sweep.knees, on_front, answer.labels.get(label, "")))
    # The job's outcome may say more, such as that the operator stopped it.
    outcome = entry.job.outcome and ended_as(stored.outcome, entry.job.outcome)
    return SweepDetail(answer.text, stored.search, stored.charts(), marked, outcome)
