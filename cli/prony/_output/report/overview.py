"""The report's table of every run."""

from prony._output.report.given import Given
from prony._output.report.templates import fill
from prony_analysis.outcomes import outcome_of
from prony_analysis.runs import Run
from prony_analysis.settings import load_words
from prony_analysis.stored_sweeps import was_stopped_by_its_search
from prony_analysis.sweeps import KEY_METRICS
from prony_analysis.targets import number


def _overview(runs: dict[str, Run]) -> list[list[str]]:
    summaries = [run.summary for run in runs.values()]
    columns = {title: metric for title, metric in KEY_METRICS.items() if any(map(metric.of, summaries))}
    columns.pop("failed %", None)  # the outcome's share has a column already
    rows = [["run", "outcome", "verdict", "load", "ok", "failed", *columns]]
    for name, run in runs.items():
        values = [metric.of(run.summary) for metric in columns.values()]
        cells = ["" if value is None else number(value) for value in values]
        outcome = outcome_of(run.summary)
        failed = "" if outcome.failed_share is None else f"{number(100 * outcome.failed_share)}%"
        states = [outcome.status, run.summary.get("verdict", "")]
        if was_stopped_by_its_search(run):
            states[1] = "stopped early"
        if run.source:
            states = [f"imported from {run.source.title}", "none"]
        rows.append([name, *states, load_words(run), number(run.figure("request_count")), failed, *cells])
    return rows


def html(given: Given) -> str:
    return fill("overview.html", overview=_overview(given.runs)) if given.runs else ""
