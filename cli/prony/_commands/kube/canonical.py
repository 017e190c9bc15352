"""From settings in any of their spellings to the one that the CRD's schema has."""

import math
import re
from typing import Any

import msgspec

from prony._config import Config, PhaseConfig
from prony._config_file import KINDS, Setting, tree_of
from prony._sweep_points import is_list, listed_axis
from prony_kube.names import Json

AT_THE_TOP = ("sweep", "multiRun", "randomSeed")
"""Of the spec, and not in its `benchmark`."""


def camel(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def _typed(value: Any, kind: Any) -> Any:
    """A flag's value is still text. An {{ expression }} stays so."""
    try:
        value = msgspec.to_builtins(msgspec.convert(value, kind, strict=False))
    except msgspec.ValidationError:
        return value
    if isinstance(value, float):
        return "inf" if math.isinf(value) else int(value) if value.is_integer() else value
    return value


def _section(tree: Json, kind: type) -> Json:
    written: Json = {}
    for field in msgspec.structs.fields(kind):
        nested = isinstance(field.type, type) and issubclass(field.type, msgspec.Struct)
        if field.name in tree:
            written[camel(field.name)] = (_section if nested else _typed)(tree[field.name], field.type)
        elif field.name == "enabled" and field.default is False:
            written["enabled"] = False  # in a file, naming such a section switches it on
    return written


def canonical(settings: list[Setting]) -> Json:
    """A spec's `benchmark`, `sweep`, `multiRun` and `randomSeed`. A list of numbers becomes a swept parameter."""
    phases = {place.partition(".")[0]: name for place, name, _ in settings if re.fullmatch(r"@\d+\.name", place)}
    lists = {place: (value, name) for place, value, name in settings}
    lists = {place: given for place, given in lists.items() if is_list(place, given[0])}
    swept = {
        re.sub(r"^@\d+", lambda match: f"phases.{phases[match[0]]}", place): listed_axis(place, *given).values
        for place, given in lists.items()
    }
    plain = [each for each in settings if each[0] not in lists] + [("sweep.parameters", swept, "")] * bool(swept)

    def phase(owner: str) -> Json:
        own = [(place.partition(".")[2], value, name) for place, value, name in plain if place.startswith(f"{owner}.")]
        return _section(tree_of(own, "profiling.")[0], PhaseConfig)

    benchmark = _section(tree_of(each for each in plain if not each[0].startswith(("@", *KINDS)))[0], Config)
    benchmark |= {kind: own for kind in KINDS if (own := phase(kind))}
    benchmark |= {"phases": [{"name": name, **phase(owner)} for owner, name in phases.items()]} if phases else {}
    return {**{key: benchmark.pop(key) for key in AT_THE_TOP if key in benchmark}, "benchmark": benchmark}
