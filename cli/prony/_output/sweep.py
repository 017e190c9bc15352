"""The screen that ends a sweep."""

from prony._output import terminal
from prony_analysis.outcomes import outcome_of_point
from prony_analysis.sweeps import Sweep
from prony_analysis.words.series import sweep_table
from prony_common.outcomes import Outcome

DROPPED_FIRST = ("latency p50", "ITL p50", "TTFT p50", "latency p99", "tokens/s/user")  # on a narrow screen


def _narrowed(rows: list[list[str]]) -> list[list[str]]:
    for title in DROPPED_FIRST:
        if terminal.width_of(rows) > terminal.screen_width() and title in rows[0]:
            column = rows[0].index(title)
            rows = [row[:column] + row[column + 1 :] for row in rows]
    return rows


def show_sweep(sweep: Sweep, outcome: Outcome, output: str | None) -> None:
    table = sweep_table(sweep)
    facts = [*table.facts, *terminal.check_facts(outcome.targets), *terminal.outcome_facts(outcome)]
    if output == "json":
        terminal.print_json(sweep)
    elif output == "junit":
        outcomes = {point.label or "repeats": outcome_of_point(point) for point in sweep.points}
        print(terminal.junit({label: [*own.checks, *own.targets] for label, own in outcomes.items()}))
    elif output == "markdown":
        print(terminal.markdown(outcome.answer.text, table.lines(), facts), end="")
    else:
        print()
        terminal.print_table(_narrowed(table.lines()), text_columns=[-1])
        terminal.print_facts([*facts, ("Files", f"{sweep.folder}/")])
        terminal.print_answer(outcome.answer.text)
