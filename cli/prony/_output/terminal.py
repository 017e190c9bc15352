"""Tables and checks for a terminal, a pull request and a CI system. Others' text stays text in each."""

import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from xml.etree import ElementTree

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from prony_common.checks import Check
from prony_common.errors import printable
from prony_common.files import pretty_json
from prony_common.markdown import markdown_table, markdown_text
from prony_common.outcomes import Outcome

STYLES = {
    **dict.fromkeys(["valid", "better", "passed", "met", "Pass"], "green"),
    **dict.fromkeys(
        ["client-limited", "client", "unknown", "interrupted", "inconclusive", "Warning", "Finding", "Unsettled"],
        "yellow",
    ),
    **dict.fromkeys(
        ["incomplete", "worse", "failed", "missed", "Error", "Missed", "Critical", "Fail", "Failed"], "red"
    ),
}
Rows = Sequence[Sequence[str]]
"""The first is the header."""
Facts = Iterable[tuple[str, str]]


def screen_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 200


def width_of(rows: Rows) -> int:
    return sum(max(map(len, column)) + 2 for column in zip(*rows, strict=True))


def _console(least_width: int = 0) -> Console:
    """A table that is too wide is left to the terminal to wrap: a cut would lose figures."""
    return Console(highlight=False, width=max(least_width, screen_width()))


def print_json(value: object) -> None:
    sys.stdout.write(pretty_json(value).decode())


def print_heading(text: str) -> None:
    _console().print(Text(f"\n{printable(text)}\n", "bold"), soft_wrap=True)


def print_answer(text: str) -> None:
    _console().print(Text(f"\n{printable(text)}", "bold"), soft_wrap=True)


def print_table(rows: Rows, text_columns: Sequence[int] = (0,)) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=(0, 0, 0, 1), show_edge=False)
    for number, title in enumerate(rows[0]):
        worded = number in text_columns or number - len(rows[0]) in text_columns
        table.add_column(Text(printable(title)), justify="left" if worded else "right")
    for row in rows[1:]:
        table.add_row(*(Text(printable(cell), STYLES.get(cell, "")) for cell in row))
    _console(least_width=width_of(rows)).print(table, "", crop=False)


def print_facts(facts: Facts) -> None:
    console = _console()
    for label, fact in facts:
        text = Text(printable(fact), STYLES.get(label) or STYLES.get(fact, ""))
        may_be_copied = label.strip() in ("Files", "Fix", "Command")
        lines = [text] if may_be_copied else text.wrap(console, max(20, min(120, console.width) - 12))
        for number, line in enumerate(lines):
            console.print(Text.assemble((f"{'' if number else label:<11} ", "bold"), line), soft_wrap=True)


def check_facts(checks: Iterable[Check]) -> list[tuple[str, str]]:
    return [("Met" if check.passed else "Missed", f"{check.name}: {check.detail}") for check in checks]


def outcome_facts(outcome: Outcome) -> list[tuple[str, str]]:
    """The targets are listed apart, so only the other reasons are given here."""
    failed = [("", check.detail) for check in outcome.checks if check.status == "fail"]
    return [("Outcome", outcome.status), *failed[:1]]


def markdown(answer: str, rows: Rows, facts: Facts) -> str:
    points = [f"- {f'**{label}** ' if label else ''}{markdown_text(fact)}" for label, fact in facts]
    return "\n\n".join(filter(None, [f"**{markdown_text(answer)}**", markdown_table(rows), "\n".join(points)])) + "\n"


def junit(suites: Mapping[str, Sequence[Check]]) -> str:
    def counted(tag: str, name: str, checks: Sequence[Check]) -> ElementTree.Element:
        skipped = sum(check.status == "skip" for check in checks)
        failures = sum(not check.passed for check in checks) - skipped
        return ElementTree.Element(
            tag, name=printable(name), tests=str(len(checks)), failures=str(failures), errors="0", skipped=str(skipped)
        )

    root = counted("testsuites", "prony", [check for checks in suites.values() for check in checks])
    for name, checks in suites.items():
        root.append(suite := counted("testsuite", name, checks))
        for check in checks:
            case = ElementTree.SubElement(suite, "testcase", classname=printable(name), name=printable(check.name))
            if not check.passed:
                tag = "skipped" if check.status == "skip" else "failure"
                ElementTree.SubElement(case, tag, message=printable(check.detail))
            ElementTree.SubElement(case, "system-out").text = printable(check.detail)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode", xml_declaration=True)
