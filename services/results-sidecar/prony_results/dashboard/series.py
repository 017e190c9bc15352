"""A sweep, a search or a tuning in full, with its runs."""

from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from prony_analysis.charts import Chart
from prony_analysis.explanation import Explanation
from prony_analysis.runs import Points, point_label
from prony_analysis.search import Search
from prony_analysis.series_charts import tuning_charts
from prony_analysis.stored_sweeps import by_point, concluded_sweep, read_series, unwrapped
from prony_analysis.tuning import Tuning, read_tuning
from prony_analysis.tuning_outcome import while_running
from prony_analysis.words.series import SeriesTable
from prony_analysis.words.tuning import tuning_table
from prony_common.errors import PronyError
from prony_common.live import ACTIVE
from prony_common.outcomes import Outcome, ended_as
from prony_results.dashboard.details import Explained, open_run
from prony_results.dashboard.jobs import Entry, Job

ExplainSeries = Callable[[Path, Points], Explanation]


class Child(Struct):
    """A run, or a tuning's search. `row` is the id of its row in the table, if the table has one for it."""

    job: Job
    is_knee: bool
    on_pareto_front: bool
    label: str = ""
    row: str = ""


class SweepDetail(Struct):
    """`table` is the one that the terminal prints; null until there are results. A chart's layout has its title."""

    answer: str
    search: Search | None
    charts: list[Chart]
    children: list[Child]
    outcome: Outcome | None = None
    table: SeriesTable | None = None
    target_charts: list[Chart] = []
    tuning: Tuning | None = None


def _row_of(child: Entry, folder: Path) -> str:
    return point_label(child.folder.relative_to(folder).parts) if child.folder else ""


def _outcome(stored: Outcome | None, job: Job) -> Outcome | None:
    """The job's may say more, such as that the operator stopped it."""
    return job.outcome and ended_as(stored, job.outcome)


def _tuning_detail(job: Job, tuning: Tuning, children: list[Entry]) -> SweepDetail:
    labels = {setting.folder: setting.label for setting in tuning.settings}
    searches = []
    for child in children:
        row = child.folder.name if child.folder else ""
        searches.append(Child(child.job, False, False, labels.get(row, ""), row))
    answer = while_running(tuning) if job.phase in ACTIVE else tuning.sentence
    outcome = _outcome(tuning.outcome, job)
    return SweepDetail(answer, None, tuning_charts(tuning), searches, outcome, tuning_table(tuning), tuning=tuning)


def explained_series(entry: Entry, children: list[Entry], explain: ExplainSeries) -> Explained:
    if entry.job.kind == "tuning" or entry.job.phase in ACTIVE or not entry.folder or not children:
        raise PronyError(f"{entry.job.name} has no runs to explain.", "Choose a run, sweep or search that has ended.")
    folder = unwrapped(entry.folder)
    found = explain(folder, by_point(folder, [open_run(each) for each in children]))
    for point in found.points:
        point.folder = Path(point.folder).relative_to(entry.folder).as_posix()
    return Explained(**asdict(found), gpu_facts=[], kernel_classes=[], replicas=None)


def sweep_detail(entry: Entry, children: list[Entry]) -> SweepDetail:
    job = entry.job
    if job.kind == "tuning" and entry.folder and (tuning := read_tuning(entry.folder)):
        return _tuning_detail(job, tuning, children)
    if not entry.folder or not children:
        return SweepDetail("", None, [], [])
    folder = unwrapped(entry.folder)
    stored = concluded_sweep(folder) or read_series(folder, by_point(folder, [open_run(each) for each in children]))
    sweep = stored.sweep
    labels = stored.outcome.answer.labels
    runs = []
    for child in children:
        row = _row_of(child, folder)
        is_on_front = bool(row) and row in sweep.pareto_front
        runs.append(Child(child.job, row in sweep.knees, is_on_front, labels.get(row, ""), row))
    return SweepDetail(
        answer=stored.while_running() if job.phase in ACTIVE else stored.outcome.answer.text,
        search=stored.search,
        charts=stored.charts(),
        children=runs,
        outcome=_outcome(stored.outcome, job),
        table=stored.table(),
        target_charts=stored.target_charts(),
    )
