"""The part of `prony explain` that says how well the GPUs were used."""

from prony._output import terminal
from prony_analysis.efficiency import Efficiency, PointEfficiency
from prony_analysis.targets import number
from prony_analysis.words.explained import assumed_facts, input_facts
from prony_diagnosis.efficiency.shares import percent

COSTS = {
    "tokens/s/GPU": "output_tokens_per_second_per_gpu",
    "tokens/J": "output_tokens_per_joule",
    "cost/M tokens": "cost_per_million_output_tokens",
}


def _cells(found: Efficiency) -> dict[str, str]:
    cells = {}
    if decode := found.decode:
        cells["batch"] = number(decode.batch)
        cells["decode"] = percent(decode.bandwidth_share) + ("" if decode.is_possible else " (!)")
        cells["tokens/s/user"] = number(decode.tokens_per_second_per_user)
        cells["allowed"] = number(decode.allowed_tokens_per_second_per_user)
    if prefill := found.prefill:
        share = ("≥ " if prefill.is_lower_bound else "") + percent(prefill.flops_share)
        cells["prefill"] = share + ("" if prefill.is_possible else " (!)")
    return cells | {title: number(found.costs[tag]) for title, tag in COSTS.items() if tag in found.costs}


def print_efficiency_by_point(points: list[PointEfficiency]) -> None:
    found = [point.efficiency for point in points]
    cells = list(map(_cells, found))
    facts = input_facts(found)
    if titles := list(dict.fromkeys(title for row in cells for title in row)):
        rows = [
            [point.label, *(row.get(title, "") for title in titles)] for point, row in zip(points, cells, strict=True)
        ]
        terminal.print_table([["", *titles], *rows])
    if {"decode", "prefill"} & set(titles):
        facts.append(("Shares", "Decode: of the memory bandwidth. Prefill: of the FLOPS. Allowed: tokens/s per user."))
    phases = (phase for each in found for phase in (each.decode, each.prefill))
    if wrong := next((phase for phase in phases if phase and not phase.is_possible), None):
        facts.append(("(!)", wrong.text))
    terminal.print_facts([*facts, *assumed_facts(found)])
