"""All that is said of a run from its summary alone."""

from msgspec import Struct

from prony_analysis.runs import Summary, config_of, measured_phases, models_in
from prony_analysis.words import Facts, Rows
from prony_analysis.words.facts import figure_facts, rate_facts, request_counts
from prony_analysis.words.tables import breakdowns, http_table, main_table, phase_load, phases_of
from prony_common.outcomes import Outcome


class PhaseWords(Struct):
    name: str
    load: str
    table: Rows
    facts: Facts


class RunWords(Struct):
    """As the terminal prints it. The first row of a table is its header, and a table with no figures is empty.
    A fact is a label and its text. With several `phases`, the rest is of all of them together."""

    heading: str
    table: Rows
    breakdowns: dict[str, Rows]
    http: Rows
    facts: Facts
    phases: list[PhaseWords]


def _load(summary: Summary) -> str:
    phases = measured_phases(summary)
    if len(phases) > 1:
        return f"{len(phases)} phases"
    return phase_load(phases[0]) if phases else ""


def _heading(summary: Summary) -> str:
    models = ", ".join(models_in(config_of(summary)))
    urls = config_of(summary).get("endpoint", {}).get("urls") or []
    server = " at ".join(filter(None, [models, ", ".join(urls)]))
    return ", ".join(filter(None, [server, _load(summary)]))


def _phase(summary: Summary, settings: Summary, figures: Summary) -> PhaseWords:
    facts = [*rate_facts(figures, config_of(summary).get("slos") or {}), ("Requests", request_counts(figures))]
    return PhaseWords(figures["phase"], phase_load(settings), main_table(figures, [settings]), facts)


def run_words(summary: Summary, outcome: Outcome) -> RunWords:
    return RunWords(
        heading=_heading(summary),
        table=main_table(summary, config_of(summary).get("phases", [])),
        breakdowns=breakdowns(summary),
        http=http_table(summary),
        facts=figure_facts(summary, outcome),
        phases=[_phase(summary, settings, figures) for settings, figures in phases_of(summary)],
    )
