"""The screen that ends a run."""

from pathlib import Path

from prony._output import terminal
from prony_analysis.runs import Summary
from prony_analysis.words import Facts
from prony_analysis.words.explained import breakdown_facts, finding_facts
from prony_analysis.words.run import run_words
from prony_analysis.words.tables import first_rows
from prony_common.files import file_names
from prony_common.findings import Finding
from prony_common.outcomes import Outcome
from prony_scheduler.observer import RunResult

SHOWN_GROUPS = 8


def _ending(summary: Summary, outcome: Outcome) -> Facts:
    facts = [("Warning", warning) for warning in summary["warnings"]]
    facts.append(("Verdict", summary["verdict"]))
    facts += [("", reason) for reason in summary["verdict_reasons"]]
    facts += terminal.check_facts(outcome.targets)
    status, *reason = terminal.outcome_facts(outcome)
    is_said_above = summary["verdict"] == "incomplete"
    return [*facts, status] if is_said_above else [*facts, status, *reason]


def _files(summary: Summary, folder: str) -> Facts:
    names = file_names(summary["input_config"].get("artifacts", {}).get("prefix"))
    written = [name for name in names if Path(folder, name).exists()] or [names.summary]
    return [
        ("Files", f"{folder}/"),
        ("", ", ".join(written[:3]) + (f" and {len(written) - 3} more" if written[3:] else "")),
    ]


def _why(result: RunResult) -> Facts:
    findings = [each for each in result.findings if each.id != "incomplete"]  # the verdict has said so
    return [*breakdown_facts(result.breakdown), *_top_finding(findings)]


def _top_finding(findings: list[Finding]) -> Facts:
    if not findings:
        return []
    (label, title), *rest = finding_facts(findings[0])
    if len(findings) > 1:
        title += f" prony explain shows {len(findings) - 1} more."
    return [(label, title), *rest]


def show_run(result: RunResult, outcome: Outcome, output: str | None) -> None:
    summary = result.summary
    if output == "json":
        terminal.print_json(summary)
        return
    words = run_words(summary, outcome)
    facts = [*words.facts, *_ending(summary, outcome)]
    if output == "junit":
        print(terminal.junit({words.heading: [*outcome.checks, *outcome.targets]}))
    elif output == "markdown":
        print(terminal.markdown(words.heading, [*words.table, *words.http], [*facts, *_why(result)]), end="")
    else:
        terminal.print_heading(words.heading)
        if words.table:
            terminal.print_table(words.table)
        for key, rows in words.breakdowns.items():
            # The longest contexts matter most.
            terminal.print_table(rows if key == "context" else first_rows(rows, SHOWN_GROUPS))
        if words.http:
            terminal.print_table(words.http)
        terminal.print_facts([*facts, *_files(summary, result.folder), *_why(result)])
