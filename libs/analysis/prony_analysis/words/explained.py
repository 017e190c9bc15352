"""An explanation's parts as labelled lines."""

from collections.abc import Sequence

from msgspec.structs import replace

from prony_analysis.efficiency import Efficiency
from prony_analysis.runs import Summary
from prony_analysis.words import Facts
from prony_analysis.words.facts import cost_facts, stored_costs
from prony_common.findings import Finding
from prony_common.stages import Stage


def finding_facts(finding: Finding, label: str = "Finding") -> Facts:
    title = f"{finding.title} ({finding.id}{'; the evidence is thin' if finding.confidence == 'thin' else ''})."
    return [(label, title), ("", finding.evidence), ("Next step", finding.next_step)]


def breakdown_facts(breakdown: Sequence[Stage]) -> Facts:
    return [("" if number else "Mean time", stage.text) for number, stage in enumerate(breakdown)]


def input_facts(found: list[Efficiency]) -> Facts:
    models = dict.fromkeys(each.model.text for each in found if each.model)
    hardware = dict.fromkeys(each.hardware.text for each in found if each.hardware)
    return [*(("Model", text) for text in models), *(("GPUs", text) for text in hardware)]


def assumed_facts(found: list[Efficiency]) -> Facts:
    texts = dict.fromkeys(text for each in found if each.hardware for text in each.assumptions)
    return [("" if place else "Assumed", text) for place, text in enumerate(texts)]


def gpu_facts(found: Efficiency, summary: Summary) -> Facts:
    """With what is not known, and why. Costs are left out if the run's own figures give the same."""
    if found.costs == stored_costs(summary):
        found = replace(found, costs={})
    return [
        *efficiency_facts(found),
        *(("" if place else "Not known", text) for place, text in enumerate(found.unknown)),
    ]


def efficiency_facts(found: Efficiency) -> Facts:
    phases = {"Decode": found.decode, "Prefill": found.prefill}
    shares = [(label, phase.text) for label, phase in phases.items() if phase]
    return [*input_facts([found]), *shares, *cost_facts(found.costs), *assumed_facts([found])]
