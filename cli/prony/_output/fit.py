"""The screen that ends a fit."""

import shlex
from pathlib import Path

from prony._output import terminal
from prony._output.notes import note
from prony_analysis.targets import counted
from prony_analysis.words import Facts
from prony_prediction.server_model import COST_TITLES, LIMIT_FLAGS, LIMIT_TITLES, Limit, ServerModel
from prony_prediction.trust import poor_fit
from prony_prediction.wording import errors_in_words, limit_in_words

SOURCES = {"server": "says the server", "data": "seen in the data", "flag": "as given"}
TESTS = {"runs": "runs", "parts": "parts of runs"}


def _limit(name: str, limit: Limit) -> str:
    if limit.value:
        return f"{limit_in_words(name, limit.value)} ({SOURCES[limit.source]})"
    seen = f", at least {limit.at_least:,}" if limit.at_least else ""
    return f"{limit_in_words(name, None)}{seen}; {LIMIT_FLAGS[name]} gives it"


def _facts(model: ServerModel) -> Facts:
    span = model.span
    facts = [("" if at else "Limits", _limit(name, getattr(model, name))) for at, name in enumerate(LIMIT_TITLES)]
    lengths = "{:,} to {:,} tokens in, {:,} to {:,} out".format(*span.input_tokens, *span.output_tokens)
    lengths += " (estimated from the means)" if span.are_lengths_estimated else ""
    on = f" on {model.replicas:,} replicas" if model.replicas > 1 else ""
    data = f"{counted(model.runs, 'run')}{on} with {counted(model.requests, 'request')} ({', '.join(model.data)})"
    facts.append(("Data", f"{data}: {lengths}, batches of up to {span.batch:,}"))
    if errors := errors_in_words(model.errors()):
        facts.append(("Tested", f"median errors on {TESTS.get(model.held_out, 'load')} that were held out: {errors}"))
    return facts


def show_model(model: ServerModel, file: Path | None, runs: Path | None, output: str | None) -> None:
    """The JSON is the model's file."""
    warnings = list(filter(None, [poor_fit(model), *model.warnings, *model.notes]))
    if output == "json":
        terminal.print_json(model)
        for text in [*warnings, *([f"The model is in {file}."] if file else [])]:
            note(text)
        return
    terminal.print_heading(f"A model of one replica of {model.name or 'the server'}")
    costs = ((title, getattr(model.costs, name), unit) for name, (title, unit) in COST_TITLES.items())
    rows = [[title, f"{cost:,.0f}" if cost >= 1000 else f"{cost:.3g}", unit] for title, cost, unit in costs if cost]
    terminal.print_table([["Cost", "", ""], *rows], text_columns=(0, 2))
    files = [("Files", f"{runs}/")] if runs else []
    terminal.print_facts([*_facts(model), *(("Warning", text) for text in warnings), *files])
    if file:
        terminal.print_answer(f"Next: prony predict {shlex.quote(str(file))} --isl 1000 --osl 200 --slo 'ttft.p95<1s'")
    else:
        terminal.print_answer("The model was not saved. Add --save model.json to use it with prony predict.")
