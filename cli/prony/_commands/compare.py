"""`prony compare`."""

from pathlib import Path

from prony._arguments import Parser
from prony._commands import ncu as _ncu
from prony._output import terminal
from prony._output.notes import note
from prony_analysis.compare import Comparison, check_words, compare_folders, facts_of, rows_of, table_of
from prony_analysis.gates import GateCheck
from prony_common.checks import Check
from prony_common.errors import UsageError
from prony_common.markdown import markdown_text
from prony_common.outcomes import EXIT_CODES
from prony_plan.values import share
from prony_profiler.ncu import is_profile


def _cases(checks: list[GateCheck]) -> list[Check]:
    """JUnit's word for neither passed nor failed is skipped."""
    return [Check(each.name, "skip" if each.status == "warn" else each.status, check_words(each)) for each in checks]


def _print_junit(found: Comparison) -> None:
    """Only a gate can fail; the figures are there to be read."""
    suites: dict[str, list[Check]] = {}
    for pair in found.comparisons:
        figures = [
            Check(row[0], "skip" if change.result == "inconclusive" else "pass", " ".join(row[1:]).rstrip())
            for change, row in zip(pair.changes, rows_of(pair)[1:], strict=True)
        ]
        suites[f"{pair.new} against {pair.base}"] = [*_cases(pair.checks), *figures]
    if found.checks:
        suites["all points"] = _cases(found.checks)
    print(terminal.junit(suites))


def _print_markdown(found: Comparison) -> None:
    if found.comparisons[1:] or found.missing:
        print(f"**{markdown_text(found.answer)}**\n")
    parts = (
        terminal.markdown(pair.answer, table_of(pair), facts_of(pair, found.confidence)) for pair in found.comparisons
    )
    print("\n".join(parts), end="")


def _print_tables(found: Comparison) -> None:
    for pair in found.comparisons:
        terminal.print_heading(f"{pair.new} against {pair.base}")
        terminal.print_table(table_of(pair), text_columns=[0, 5, 6])
        terminal.print_facts(facts_of(pair, found.confidence))
        terminal.print_answer(pair.answer)
    if found.comparisons[1:] or found.missing:
        terminal.print_answer(found.answer)


def main(arguments: list[str]) -> int:
    parser = Parser(
        "compare", "BASE NEW [NEW ...]", "Tells whether runs, Prony's, AIPerf's or imported, differ by more than noise."
    )
    add = parser.add_argument
    add("runs", metavar="RUN", type=Path, nargs="+", help="A run's folder, or one that holds repeats or a sweep.")
    add(
        "--fail-on",
        metavar="LIMITS",
        action="append",
        default=[],
        help="Limits such as 'ttft.p99>+10%%'. "
        "The exit code is 3 if a change exceeds one, errors rise, or a run is incomplete or missing.",
    )
    add("--require-conclusive", action="store_true", help="Also exit with 3 if the runs are too noisy to tell.")
    add("--confidence-level", metavar="LEVEL", type=share, default=0.95, help="For the intervals. Default: 0.95.")
    add(
        "-o",
        "--output",
        metavar="FORM",
        choices=("table", "json", "markdown", "md", "junit"),
        help="How the result is printed. Choices: table, json, markdown, junit.",
    )
    options = parser.read(arguments)
    if len(options.runs) < 2:
        raise UsageError("There is nothing to compare it with.", "Give the base run, then one or more new ones.")
    if all(map(is_profile, options.runs)):
        if options.fail_on or options.require_conclusive:
            cause = "These are kernel profiles, and --fail-on and --require-conclusive are for benchmark runs."
            raise UsageError(cause, "Leave the flag out, or give the folders of runs.")
        return _ncu.compare(options.runs, options.output)
    found = compare_folders(options.runs, options.fail_on, options.confidence_level, note, options.require_conclusive)
    if options.output == "json":
        terminal.print_json(found)
    elif options.output == "junit":
        _print_junit(found)
    elif options.output in ("markdown", "md"):
        _print_markdown(found)
    else:
        _print_tables(found)
    return EXIT_CODES["passed" if found.passed else "missed"]
