"""The screen that ends a search."""

from prony._output import terminal
from prony_analysis.search import Expected, Search
from prony_analysis.targets import number
from prony_common.checks import Check, pass_or_fail
from prony_common.outcomes import Outcome


def search_rows(found: Search) -> list[list[str]]:
    load = "offered req/s" if found.over == "rate" else "concurrency"
    load = "sessions" if found.counts_sessions else load
    rows = [[load, "achieved req/s", "output tokens/s", "", ""]]
    for trial in sorted(found.trials, key=lambda trial: trial.load):
        achieved = map(number, (trial.requests_per_second, trial.output_tokens_per_second))
        rows.append([number(trial.load) if trial.load else "one at a time", *achieved, trial.outcome, trial.reason])
    return rows


def _beside_prediction(found: Search, prediction: Expected) -> str:
    if not prediction.load:
        return f"nothing, as {prediction.why_not}"
    unit = " req/s" if found.over == "rate" else ""
    if not found.answer:
        return f"{number(prediction.load)}{unit}, which the trials did not confirm"
    error = (
        f" (the model is off by {prediction.load / found.answer - 1:+.0%})" if found.limit == "server" else " or more"
    )
    return f"{number(prediction.load)}{unit}; measured: {number(found.answer)}{error}"


def _facts(found: Search, outcome: Outcome) -> list[tuple[str, str]]:
    facts = [("Targets", ", ".join(found.targets))]
    if found.prediction:
        facts.append(("Predicted", _beside_prediction(found, found.prediction)))
    if per_gpu := found.output_tokens_per_second_per_gpu:
        facts.append(("Per GPU", f"{number(per_gpu)} output tokens/s"))
    if found.cost_per_million_output_tokens and found.cost_per_million_tokens:
        output = f"{found.cost_per_million_output_tokens:.3g} per million output tokens"
        facts.append(("Cost", f"{output}, or {found.cost_per_million_tokens:.3g} per million input and output tokens"))
    return [*facts, *terminal.outcome_facts(outcome)]


def show_search(found: Search, outcome: Outcome, output: str | None) -> None:
    if output == "json":
        terminal.print_json(found)
    elif output == "junit":
        check = Check("a load meets the targets", pass_or_fail(outcome.status == "passed"), outcome.answer.text)
        print(terminal.junit({f"search over the {found.over}": [check, *outcome.targets]}))
    elif output == "markdown":
        print(terminal.markdown(outcome.answer.text, search_rows(found), _facts(found, outcome)), end="")
    else:
        print()
        terminal.print_table(search_rows(found), text_columns=[3, 4])
        terminal.print_facts([*_facts(found, outcome), ("Files", f"{found.folder}/")])
        terminal.print_answer(outcome.answer.text)
