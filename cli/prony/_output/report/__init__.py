"""The HTML report. Each kind of section has a module, with `html(given)`, and a template of the same name."""

from pathlib import Path

from prony._output.report import comparisons, overview, predictions, profiles, runs, series
from prony._output.report.given import read_given
from prony._output.report.templates import fill
from prony_diagnosis.efficiency.hardware import Overrides
from prony_results.dashboard.scripts import chart_script, chart_style

SECTIONS = (series, overview, profiles, predictions, comparisons, runs)


def render(paths: list[Path], overrides: Overrides | None = None) -> str:
    given = read_given(paths, overrides or Overrides())
    return fill(
        "page.html",
        title=", ".join(map(str, paths)),
        sections=[section.html(given) for section in SECTIONS],
        chart_script=chart_script("stored_curves.js"),
        chart_style=chart_style(),
    )
