"""The report's section for each sweep, search, tuning or set of repeats."""

from collections.abc import Iterator
from pathlib import Path

from prony._output.report.given import Given
from prony._output.report.templates import Section, fill
from prony_analysis.runs import Points, Run
from prony_analysis.series_charts import tuning_charts
from prony_analysis.stored_sweeps import by_point, is_series_folder, read_series
from prony_analysis.tuning import Tuning, read_tuning
from prony_analysis.words.tuning import tuning_table
from prony_diagnosis.series import explain_series


def _tuning(folder: Path, tuning: Tuning) -> Section:
    return {
        "name": str(folder),
        "answer": tuning.sentence,
        "command": tuning.best.command if tuning.best else "",
        "outcome": tuning.outcome,
        "table": tuning_table(tuning),
        "charts": tuning_charts(tuning),
        "failed": [setting for setting in tuning.settings if setting.log_tail],
    }


def _series(folder: Path, found: Points) -> Section:
    stored = read_series(folder, found)
    return {
        "name": str(folder),
        "answer": stored.outcome.answer.text,
        "limit": explain_series(folder, found).answer,
        "outcome": stored.outcome,
        "table": stored.table(),
        "charts": [*stored.target_charts(), *stored.charts()],
    }


def _holder(run: Run, top: Path) -> Path | None:
    """The outermost sweep, search or tuning that the run is in, up to the folder that was given."""
    folders = [folder for folder in reversed(run.folder.parents) if folder.is_relative_to(top)]
    return next((folder for folder in folders if is_series_folder(folder) or read_tuning(folder)), None)


def _sections(top: Path, points: Points) -> Iterator[Section]:
    held: dict[Path | None, list[Run]] = {} if points else {top: []}  # a tuning may have no run
    for runs in points.values():
        for run in runs:
            held.setdefault(_holder(run, top), []).append(run)
    for folder, runs in held.items():
        if folder and (tuning := read_tuning(folder)):
            yield _tuning(folder, tuning)
        elif folder:
            yield _series(folder, by_point(folder, runs))
    # Runs that were only put side by side have a section if some of them form a curve.
    loose = by_point(top, held[None]) if None in held and top.is_dir() else {}
    if len(loose) > 1 and read_series(top, loose).has_curve():
        yield _series(top, loose)


def html(given: Given) -> str:
    sections = [section for name, points in given.folders.items() for section in _sections(Path(name), points)]
    return fill("series.html", sections=sections)
