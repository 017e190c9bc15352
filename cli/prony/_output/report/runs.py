"""The report's section for each run."""

from prony._output.report.given import Given
from prony._output.report.templates import Section, fill
from prony_analysis import charts, records, sessions
from prony_analysis.outcomes import outcome_of
from prony_analysis.replicas import replicas_of
from prony_analysis.requests import Requests, missing_records
from prony_analysis.run_traces import kernel_classes
from prony_analysis.runs import Run
from prony_analysis.settings import settings_of
from prony_analysis.stored_sweeps import was_stopped_by_its_search
from prony_analysis.times import started_at
from prony_analysis.words import Rows
from prony_analysis.words.explained import gpu_facts
from prony_analysis.words.facts import SHOWN_ERRORS, error_kind
from prony_analysis.words.run import run_words
from prony_diagnosis.efficiency.assess import Assessor
from prony_diagnosis.efficiency.config_files import config_anywhere, config_on_disk
from prony_diagnosis.explain import explain

MOST_DETAILED = 60
MOST_OVERLAID = 8
MOST_ROWS = 100
MOST_SESSIONS = 20
RECORDS_BUDGET_BYTES = 256 << 20


def _error_rows(run: Run) -> Rows:
    """Only if there are more causes than the lines below the table name."""
    groups = run.summary.get("error_summary") or []
    rows = [
        [error_kind(group["error_details"]), f"{group['count']:,}", group["error_details"].get("message", "")[:500]]
        for group in groups
    ]
    return [["Type", "Count", "Message"], *rows] if len(rows) > SHOWN_ERRORS else []


def _sessions(run: Run) -> Section | None:
    """The longest ones of the records' first part, and the tree of the longest."""
    if not sessions.has_sessions(run) or not (found := sessions.Sessions(run)):
        return None
    longest = sorted(found.listed(), key=lambda each: -each.duration_ms)
    parts = sessions.part_count(run)
    return {
        "longest": longest[:MOST_SESSIONS],
        "count": len(longest),
        "parts": parts,
        "tree": found.tree(longest[0].id),
        "notes": [sessions.PLACED_BY_TIME] * bool(longest[0].subagents) + [sessions.IN_PARTS] * (parts > 1),
    }


def _section(name: str, run: Run, requests: Requests | None, assessor: Assessor) -> Section:
    outcome = outcome_of(run.summary)
    explanation = explain(run, stopped_on_purpose=was_stopped_by_its_search(run))
    slowest = records.slowest_requests(run, requests)
    missing = missing_records(run, requests) if requests else ""
    said = [outcome.reason, missing, *run.summary.get("warnings", [])]
    return {
        "name": name,
        "run": run,
        "started": started_at(run),
        "outcome": outcome,
        "words": run_words(run.summary, outcome),
        "errors": _error_rows(run),
        "explanation": explanation,
        "caveats": [text for text in explanation.caveats if not any(text in each for each in said)],
        "replicas": replicas_of(run),
        "gpu_facts": gpu_facts(assessor.assess(run), run.summary),
        "kernel_classes": kernel_classes(run),
        "missing": missing,
        "timeline": charts.timeline(requests, run.timeline),
        "charts": charts.distributions({name: requests}) if requests else [],
        "notes": [*records.records_notes(run, requests), *(run.source.notes if run.source else [])],
        "slowest": records.slowest_rows(slowest),
        "slowest_note": records.slowest_note(run, requests, len(slowest)),
        "sessions": _sessions(run),
        "settings": [["Setting", "Value"], *map(list, settings_of(run).items())],
    }


def html(given: Given) -> str:
    """The hub is asked for a model's config only if the user names the model or the GPU."""
    overrides = given.overrides
    assessor = Assessor(overrides, config_anywhere if overrides.gpu else config_on_disk)
    names = list(given.runs)
    details = []
    overlaid = dict[str, Requests]()
    for name in names[:MOST_DETAILED]:
        run = given.runs[name]
        requests = records.requests_to_draw(run, RECORDS_BUDGET_BYTES)
        details.append(_section(name, run, requests, assessor))
        if requests and 1 < len(names) <= MOST_OVERLAID:
            overlaid[name] = requests
    return fill(
        "runs.html",
        distributions=charts.distributions(overlaid),
        details=details,
        left_out=names[MOST_DETAILED:],
        most_overlaid=MOST_OVERLAID,
        most_rows=MOST_ROWS,
    )
