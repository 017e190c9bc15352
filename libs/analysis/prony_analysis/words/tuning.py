"""The table of a tuning."""

from prony_analysis.targets import number
from prony_analysis.tuning import Candidate, Tuning
from prony_analysis.tuning_outcome import capacity_words, ranks_per_gpu, result_of
from prony_analysis.words import Facts
from prony_analysis.words.series import Column, Row, SeriesTable
from prony_common.escapes import REDACTED


def _tuning_facts(tuning: Tuning) -> Facts:
    facts = [("Targets", ", ".join(tuning.targets)), ("Server time", f"{number(tuning.server_seconds)} s")]
    facts += [("Warning", text) for text in tuning.warnings]
    if tuning.best and REDACTED in tuning.best.command:
        facts.append(("Secrets", f"In the command, put yours in place of {REDACTED}."))
    return facts


def _setting_figures(setting: Candidate, is_per_gpu: bool) -> dict[str, float | None]:
    return {
        "per GPU": setting.score if is_per_gpu else None,
        "output tokens/s": setting.output_tokens_per_second,
        "tokens/s per GPU": setting.output_tokens_per_second_per_gpu,
        "cost per million": setting.cost_per_million_output_tokens,
        "server s": setting.server_seconds,
    }


def tuning_table(tuning: Tuning) -> SeriesTable:
    is_per_gpu = ranks_per_gpu(tuning)
    figures = [_setting_figures(setting, is_per_gpu) for setting in tuning.settings]
    titles = [title for title in next(iter(figures), {}) if any(own[title] for own in figures)]
    columns = [
        Column("setting", "setting"),
        Column("req/s" if tuning.over == "rate" else "concurrency"),
        *map(Column, titles),
        Column("result", "marks"),
        Column("", "text"),
    ]
    rows = []
    for setting, own in zip(tuning.settings, figures, strict=True):
        shown = [number(value) if (value := own[title]) else "" for title in titles]
        cells = [setting.label, capacity_words(setting), *shown, result_of(setting, tuning), setting.reason]
        rows.append(Row(setting.folder, cells))
    return SeriesTable("Settings", columns, rows, _tuning_facts(tuning))
