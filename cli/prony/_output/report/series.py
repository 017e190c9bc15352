"""The report's section for each sweep, search, tuning or set of repeats."""

from pathlib import Path

from prony._output.report.given import Given, Points
from prony._output.report.templates import Section, fill
from prony._output.search import search_rows
from prony._output.sweep import sweep_rows
from prony._output.tuning import tuning_rows
from prony_analysis.stored_sweeps import read_series
from prony_analysis.tuning import read_tuning
from prony_common.files import SERIES_FILE
from prony_diagnosis.series import explain_series


def _series(name: str, found: Points) -> Section:
    if tuning := read_tuning(Path(name)):
        limit = " ".join([*tuning.warnings, f"Its command: {tuning.best.command}" if tuning.best else ""])
        return {"name": name, "outcome": tuning.outcome, "rows": tuning_rows(tuning), "charts": [], "limit": limit}
    stored = read_series(Path(name), found)
    rows = search_rows(stored.search) if stored.search else sweep_rows(stored.sweep)
    limit = explain_series(Path(name), found).answer
    return {"name": name, "outcome": stored.outcome, "rows": rows, "charts": stored.charts(), "limit": limit}


def html(given: Given) -> str:
    series = {
        name: points for name, points in given.folders.items() if len(points) > 1 or Path(name, SERIES_FILE).exists()
    }
    return fill("series.html", sweeps=[_series(name, points) for name, points in series.items()])
