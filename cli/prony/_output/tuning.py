"""The screen that ends a tuning."""

from prony._output import terminal
from prony_analysis.tuning import SERVER_LOG, Tuning
from prony_analysis.words.tuning import tuning_table
from prony_common.checks import Check, pass_or_fail
from prony_common.outcomes import Outcome


def _checks(tuning: Tuning, outcome: Outcome) -> list[Check]:
    detail = outcome.reason or tuning.sentence
    return [Check("a setting meets the targets", pass_or_fail(outcome.status == "passed"), detail), *outcome.targets]


def show_tuning(tuning: Tuning, outcome: Outcome, output: str | None) -> None:
    table = tuning_table(tuning)
    facts = [*table.facts, *terminal.outcome_facts(outcome)]
    if output == "json":
        terminal.print_json(tuning)
    elif output == "junit":
        print(terminal.junit({"tuning": _checks(tuning, outcome)}))
    elif output == "markdown":
        facts += [("Command", tuning.best.command)] if tuning.best else []
        print(terminal.markdown(tuning.sentence, table.lines(), facts), end="")
    else:
        print()
        terminal.print_table(table.lines(), text_columns=[0, -2, -1])
        logs = [f"{tuning.folder}/{each.folder}/{SERVER_LOG}" for each in tuning.settings if each.status == "failed"]
        terminal.print_facts([*facts, *(("Files", path) for path in (f"{tuning.folder}/", *logs))])
        terminal.print_answer(tuning.sentence)
        if tuning.best:
            terminal.print_answer(tuning.best.command)
