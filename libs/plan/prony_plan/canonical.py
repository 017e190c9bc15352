"""From settings in any of their spellings to the one that the CRD's schema has."""

import math
import re
from typing import Any

import msgspec

from prony_kube.names import Json
from prony_plan.options import tree_of
from prony_plan.schema import PHASE_KINDS, Config, is_section
from prony_plan.settings.load import PhaseConfig
from prony_plan.spellings import Setting, outside_phases, phase_names, settings_of_phase
from prony_plan.sweep_points import is_list, listed_axis

AT_THE_TOP = ("sweep", "multiRun", "randomSeed", "slo", "search")
"""Of the spec, and not in its `benchmark`."""


def camel(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def _typed(value: Any, kind: Any) -> Any:
    """A flag's value is still text. An {{ expression }} stays text."""
    try:
        value = msgspec.to_builtins(msgspec.convert(value, kind, strict=False))
    except msgspec.ValidationError:
        return value
    if not isinstance(value, float):
        return value
    if math.isinf(value):
        return "inf"
    return int(value) if value.is_integer() else value


def _section(tree: Json, kind: type) -> Json:
    written: Json = {}
    for field in msgspec.structs.fields(kind):
        if field.name in tree and is_section(field.type):
            written[camel(field.name)] = _section(tree[field.name], field.type)
        elif field.name in tree:
            written[camel(field.name)] = _typed(tree[field.name], field.type)
        elif field.name == "enabled" and field.default is False:
            written["enabled"] = False  # in a file, naming such a section switches it on
    return written


def _lists_as_parameters(settings: list[Setting]) -> list[Setting]:
    phases = phase_names(settings)
    lists = {path: each for path, each in {each.path: each for each in settings}.items() if is_list(each)}
    if not lists:
        return settings
    swept = {
        re.sub(r"^@\d+", lambda match: f"phases.{phases[match[0]]}", path): listed_axis(each).values
        for path, each in lists.items()
    }
    return [*(each for each in settings if each.path not in lists), Setting("sweep.parameters", swept, "")]


def canonical(settings: list[Setting]) -> Json:
    """A spec's `benchmark`, and the keys beside it. A list of numbers becomes a swept parameter."""
    settings = _lists_as_parameters(settings)

    def phase(owner: str) -> Json:
        return _section(tree_of(settings_of_phase(owner, settings), "profiling.")[0], PhaseConfig)

    benchmark = _section(tree_of(outside_phases(settings))[0], Config)
    benchmark |= {kind: own for kind in PHASE_KINDS if (own := phase(kind))}
    if phases := phase_names(settings):
        benchmark["phases"] = [{"name": name, **phase(owner)} for owner, name in phases.items()]
    return {**{key: benchmark.pop(key) for key in AT_THE_TOP if key in benchmark}, "benchmark": benchmark}
