"""`prony compare`."""

from pathlib import Path

from prony._arguments import Parser, note
from prony._commands import ncu as _ncu
from prony._output import terminal
from prony_analysis.compare import Comparison, Pair, compare, pair_up, rows_of
from prony_analysis.runs import find_runs
from prony_analysis.targets import parse_targets
from prony_common.checks import Check
from prony_common.errors import UsageError
from prony_plan.values import share
from prony_profiler.ncu import is_profile


def compare_folders(paths: list[Path], fail_on: list[str], confidence: float) -> Comparison:
    gates = parse_targets(fail_on, "--fail-on", changes=True)
    if not isinstance(confidence, float) or not 0.5 <= confidence < 1:
        raise UsageError("The confidence level must be from 0.5 to below 1.", "Write it like 0.95 or 95%.")
    found = [(str(path), find_runs(path)) for path in paths]
    return compare(pair_up(found, [gate.metric for gate in gates], note), gates, confidence)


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
    add("runs", metavar="RUN", type=Path, nargs="+", help="a run's folder, or one that holds repeats or a sweep")
    add(
        "--fail-on",
        metavar="LIMITS",
        action="append",
        default=[],
        help="such as 'ttft.p99>+10%%'; exit with 3 if one is passed",
    )
    add("--confidence-level", metavar="LEVEL", type=share, default=0.95, help="(0.95)")
    add(
        "-o",
        "--output",
        metavar="FORM",
        choices=("table", "json", "markdown", "md", "junit"),
        help="table, json, markdown or junit",
    )
    options = parser.read(arguments)
    if len(options.runs) < 2:
        raise UsageError("There is nothing to compare it with.", "Give the base run, then one or more new ones.")
    if all(map(is_profile, options.runs)) and not options.fail_on:
        return _ncu.compare(options.runs, options.output)
    found = compare_folders(options.runs, options.fail_on, options.confidence_level)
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
    return 0 if found.passed else terminal.GATE_FAILED
