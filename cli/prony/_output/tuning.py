"""The screen that ends a tuning."""

from prony._output import terminal
from prony_analysis.targets import number
from prony_analysis.tuning import SERVER_LOG, Candidate, Tuning
from prony_analysis.tuning_outcome import capacity_words, ranks_per_gpu
from prony_common.checks import Check, pass_or_fail
from prony_common.escapes import REDACTED
from prony_common.outcomes import Outcome


def _result(setting: Candidate, tuning: Tuning) -> str:
    if tuning.best and setting.folder == tuning.best.folder:
        return "best"
    return "tied" if setting.folder in tuning.tied else setting.status


def tuning_rows(tuning: Tuning) -> list[list[str]]:
    settings = tuning.settings
    figures: dict[str, list[float | None]] = {
        "per GPU": [each.score if ranks_per_gpu(tuning) else None for each in settings],
        "output tokens/s": [each.output_tokens_per_second for each in settings],
        "tokens/s per GPU": [each.output_tokens_per_second_per_gpu for each in settings],
        "cost per million": [each.cost_per_million_output_tokens for each in settings],
        "server s": [each.server_seconds for each in settings],
    }
    columns = {
        "setting": [each.label for each in settings],
        "req/s" if tuning.over == "rate" else "concurrency": list(map(capacity_words, settings)),
        **{title: [_figure(value) for value in values] for title, values in figures.items() if any(values)},
        "result": [_result(each, tuning) for each in settings],
        "": [each.reason for each in settings],
    }
    return [list(columns), *map(list, zip(*columns.values(), strict=True))]


def _figure(value: float | None) -> str:
    if not value:
        return ""
    return number(value) if value >= 1 else f"{value:.3g}"


def _facts(tuning: Tuning, outcome: Outcome) -> list[tuple[str, str]]:
    facts = [("Targets", ", ".join(tuning.targets)), ("Server time", f"{number(tuning.server_seconds)} s")]
    facts += [("Warning", text) for text in tuning.warnings]
    if tuning.best and REDACTED in tuning.best.command:
        facts.append(("Secrets", f"In the command, put yours in place of {REDACTED}."))
    return [*facts, *terminal.outcome_facts(outcome)]


def _checks(tuning: Tuning, outcome: Outcome) -> list[Check]:
    detail = outcome.reason or tuning.sentence
    return [Check("a setting meets the targets", pass_or_fail(outcome.status == "passed"), detail), *outcome.targets]


def show_tuning(tuning: Tuning, outcome: Outcome, output: str | None) -> None:
    facts = _facts(tuning, outcome)
    if output == "json":
        terminal.print_json(tuning)
    elif output == "junit":
        print(terminal.junit({"tuning": _checks(tuning, outcome)}))
    elif output == "markdown":
        facts += [("Command", tuning.best.command)] if tuning.best else []
        print(terminal.markdown(tuning.sentence, tuning_rows(tuning), facts), end="")
    else:
        print()
        terminal.print_table(tuning_rows(tuning), text_columns=[0, -2, -1])
        logs = [f"{tuning.folder}/{each.folder}/{SERVER_LOG}" for each in tuning.settings if each.status == "failed"]
        terminal.print_facts([*facts, *(("Files", path) for path in (f"{tuning.folder}/", *logs))])
        terminal.print_answer(tuning.sentence)
        if tuning.best:
            terminal.print_answer(tuning.best.command)
