"""The checks of `node check`, `cluster audit` and `kube preflight`, for a terminal and as their public JSON."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from prony._output import terminal
from prony_common.markdown import markdown_table
from prony_monitoring.checklist import STATUS_TITLES, Checklist, ChecklistRow, checklist_rows

if TYPE_CHECKING:
    from prony_support.preflight.runner import TimedCheck

PREFLIGHT_LABELS = {
    "pass": "Pass",
    "fail": "Fail",
    "warn": "Warning",
    "skip": "Skipped",
    "unknown": "Skipped",
    "info": "Note",
}


def _print_check(label: str, lines: Sequence[str], fixes: Sequence[str]) -> None:
    following = [*lines[1:], *(f"→ {fix}" for fix in fixes if fix)]
    terminal.print_facts([(label, lines[0]), *(("", line) for line in following)])


def _totals(rows: list[ChecklistRow]) -> str:
    counts = Counter[str](row.status for row in rows)
    return ", ".join(f"{counts[status]} {label.lower()}" for status, label in STATUS_TITLES.items())


def _print_checklist_markdown(rows: list[ChecklistRow]) -> None:
    print(f"**{_totals(rows)}**")
    for section, members in groupby(rows, lambda row: row.section):
        cells = [[STATUS_TITLES[row.status], row.title, row.evidence, row.fix] for row in members]
        print(f"\n## {section or 'Checks'}\n")
        print(markdown_table([["Status", "Check", "Evidence", "Fix"], *cells], numeric=False))


def _print_checklist_text(rows: list[ChecklistRow]) -> None:
    for section, members in groupby(rows, lambda row: row.section):
        if section:
            terminal.print_heading(section)
        for row in members:
            _print_check(STATUS_TITLES[row.status], [f"{row.title}: {row.evidence}"], [row.fix])
    terminal.print_answer(f"{_totals(rows)}.")


def print_checklist(checklist: Checklist, output: str | None) -> int:
    """Returns the exit code."""
    rows = checklist_rows(checklist)
    passed = all(row.status != "fail" for row in rows)
    if output == "json":
        terminal.print_json({"passed": passed, "checks": rows})
    elif output in ("markdown", "md"):
        _print_checklist_markdown(rows)
    else:
        _print_checklist_text(rows)
    return 0 if passed else 1


def _preflight_row(timed: "TimedCheck") -> dict[str, object]:
    check = timed.check
    message, *details = check.detail.split("\n")
    return {
        "name": check.name,
        "status": "skip" if check.status == "unknown" else check.status,
        "message": message,
        "details": details,
        "hints": check.fix.splitlines(),
        "duration_ms": timed.duration_ms,
    }


def _print_preflight_text(results: Sequence["TimedCheck"]) -> None:
    checks = [each.check for each in results]
    for check in checks:
        fixes = [] if check.passed else check.fix.splitlines()
        _print_check(PREFLIGHT_LABELS[check.status], f"{check.name}: {check.detail}".split("\n"), fixes)
    failed = ", ".join(check.name for check in checks if check.status == "fail")
    answer = f"Failed: {failed}." if failed else "No check failed."
    if unchecked := ", ".join(check.name for check in checks if check.detail.startswith("Not checked")):
        answer += f" Not checked: {unchecked}."
    terminal.print_answer(answer)


def print_preflight(results: Sequence["TimedCheck"], output: str) -> int:
    """Returns the exit code."""
    statuses = {each.check.status for each in results}
    passed = "fail" not in statuses
    if output == "json":
        rows = [_preflight_row(each) for each in results]
        terminal.print_json({"passed": passed, "has_warnings": "warn" in statuses, "checks": rows})
    else:
        _print_preflight_text(results)
    return 0 if passed else 1
