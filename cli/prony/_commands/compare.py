"""`prony compare`."""

from pathlib import Path

from prony._arguments import Parser
from prony._commands import ncu as _ncu
from prony._output import terminal
from prony._output.notes import note
from prony_analysis.compare import Pair, compare_folders, rows_of
from prony_common.checks import Check
from prony_common.errors import UsageError
from prony_common.outcomes import EXIT_CODES
from prony_plan.values import share
from prony_profiler.ncu import is_profile


def _facts(pair: Pair, confidence: float) -> list[tuple[str, str]]:
    method = f"{confidence:.0%} for all rows together, from the spread between {pair.method}"
    return [("Intervals", method), *(("Warning", text) for text in pair.warnings), *terminal.check_facts(pair.checks)]


def _suite(pair: Pair) -> list[Check]:
    """Only a gate can fail; the figures are there to be read."""
    return [*pair.checks, *(Check(row[0], "pass", " ".join(row[1:])) for row in rows_of(pair)[1:])]


def main(arguments: list[str]) -> int:
    parser = Parser(
        "compare", "BASE NEW [NEW ...]", "Tells whether runs, Prony's or AIPerf's, differ by more than noise."
    )
    add = parser.add_argument
    add("runs", metavar="RUN", type=Path, nargs="+", help="A run's folder, or one that holds repeats or a sweep.")
    add(
        "--fail-on",
        metavar="LIMITS",
        action="append",
        default=[],
        help="Limits such as 'ttft.p99>+10%%'. The exit code is 3 if a change exceeds one.",
    )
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
    if all(map(is_profile, options.runs)) and not options.fail_on:
        return _ncu.compare(options.runs, options.output)
    found = compare_folders(options.runs, options.fail_on, options.confidence_level, note)
    if options.output == "json":
        terminal.print_json(found)
    elif options.output == "junit":
        print(terminal.junit({f"{pair.new} against {pair.base}": _suite(pair) for pair in found.comparisons}))
    elif options.output in ("markdown", "md"):
        parts = (
            terminal.markdown(pair.answer, rows_of(pair), _facts(pair, found.confidence)) for pair in found.comparisons
        )
        print("\n".join(parts), end="")
    else:
        for pair in found.comparisons:
            terminal.print_heading(f"{pair.new} against {pair.base}")
            terminal.print_table(rows_of(pair), text_columns=[0, -1])
            terminal.print_facts(_facts(pair, found.confidence))
            terminal.print_answer(pair.answer)
        if found.comparisons[1:]:
            terminal.print_answer(found.answer)
    return EXIT_CODES["passed" if found.passed else "missed"]
