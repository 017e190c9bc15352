"""The screen that ends a search."""

from prony._output import terminal
from prony_analysis.search import Search
from prony_analysis.words.series import search_table
from prony_common.checks import Check, pass_or_fail
from prony_common.outcomes import Outcome


def show_search(found: Search, outcome: Outcome, output: str | None) -> None:
    table = search_table(found)
    facts = [*table.facts, *terminal.outcome_facts(outcome)]
    if output == "json":
        terminal.print_json(found)
    elif output == "junit":
        check = Check("a load meets the targets", pass_or_fail(outcome.status == "passed"), outcome.answer.text)
        print(terminal.junit({f"search over the {found.over}": [check, *outcome.targets]}))
    elif output == "markdown":
        print(terminal.markdown(outcome.answer.text, table.lines(), facts), end="")
    else:
        print()
        terminal.print_table(table.lines(), text_columns=[-2, -1])
        terminal.print_facts([*facts, ("Files", f"{found.folder}/")])
        terminal.print_answer(outcome.answer.text)
