"""Which point each run is, in a folder that does not say: an older sweep, AIPerf's, or runs that were put together."""

import re
from pathlib import PurePosixPath
from typing import Any

from prony_analysis.importing.layout import conditions
from prony_analysis.runs import Run
from prony_analysis.servers import settings_in_words
from prony_analysis.settings import LOADS, flat_settings, load_of
from prony_analysis.workloads import workload_of

Parameters = dict[str, Any]
ByLabel = dict[str, Parameters]
NUMBER = re.compile(r"-?\d{1,15}(\.\d{1,15})?")
LOAD_NAME = re.compile(rf"(?:request.|user.(?:centric.)?|num.)?({'|'.join(LOADS)})")


def _as_number(text: str) -> float | str:
    if not (found := NUMBER.fullmatch(text)):
        return text
    return float(text) if found[1] else int(text)


def _title(name: str) -> str:
    last = name.removesuffix(".mean").rpartition(".")[2]
    return found[1] if (found := LOAD_NAME.fullmatch(last)) else last


def _name_in(parts: list[str], swept: list[str]) -> str:
    """Of the parameter in one part of every folder's name, such as `mean_64`. Empty if there is none."""
    for name in sorted((*swept, *(each.rpartition(".")[2] for each in swept)), key=len, reverse=True):
        if all(part.startswith(f"{name}_") for part in parts):
            return name
    name = parts[0].rpartition("_")[0]
    return name if all(NUMBER.fullmatch(part.removeprefix(f"{name}_")) for part in parts) else ""


def _setting_with(name: str, values: list[Any], configs: list[dict[str, str]], taken: list[str]) -> str:
    """A folder's name has only the last word of a setting, and `mean` ends many."""
    for key in configs[0]:
        is_free = key.endswith(f".{name}") and _title(key) not in taken
        if is_free and [_as_number(config.get(key, "")) for config in configs] == values:
            return _title(key)
    return ""


def from_names(runs: dict[str, Run], swept: list[str]) -> ByLabel:
    """For a sweep, whose folders have names such as `mean_64__concurrency_4`. `swept` are its parameters, if known."""
    split = [label.split("__") for label in runs]
    if len(set(map(len, split))) != 1:
        return by_label(runs)
    configs = [flat_settings(run.config) for run in runs.values()]
    columns: dict[str, list[Any]] = {}
    for parts in map(list, zip(*split, strict=True)):
        name = _name_in(parts, swept)
        values = [_as_number(part[len(name) + 1 :]) for part in parts]
        title = _setting_with(name, values, configs, list(columns)) if name == "mean" else _title(name)
        if title in columns:
            return by_label(runs)
        columns[title] = values if title else parts
    return {
        label: {title: values[place] for title, values in columns.items() if values[place] != ""}
        for place, label in enumerate(runs)
    }


def named_load(parameters: ByLabel) -> str | None:
    """As in a sweep of today, the first of the loads that were swept."""
    names = [name for name in next(iter(parameters.values()), {}) if name in LOADS]
    numeric = (name for name in names if all(isinstance(own.get(name), int | float) for own in parameters.values()))
    return next(numeric, None)


def by_label(runs: dict[str, Run]) -> ByLabel:
    return {label: {"": label.replace("__", " ")} if label else {} for label in runs}


def varied_load(runs: dict[str, Run]) -> str | None:
    return next((key for key in LOADS if len({load_of(run, key) for run in runs.values()} - {None}) > 1), None)


def _circumstances(label: str, run: Run, load: str | None) -> dict[str, str]:
    """All that must be the same along a curve."""
    workload = workload_of(run)
    found = {name: value for name, value in workload.settings.items() if name != load}
    found |= {name: str(content) for name, content in workload.contents.items()}
    found["url"] = ", ".join(flat_settings({"url": run.config.get("endpoint", {}).get("urls")}).values())
    for words in settings_in_words(run.summary).values():
        found |= words
    return found | {"folder": str(PurePosixPath(label).parent)}


def _telling(described: list[dict[str, str]]) -> list[Parameters]:
    """Only the settings that tell apart two runs which are alike in those before."""
    names: list[str] = []
    groups = 1
    for name in dict.fromkeys(name for each in described for name in each):
        count = len({tuple(each.get(key) for key in (*names, name)) for each in described})
        if count > groups:
            names.append(name)
            groups = count
    return [{name: each[name] for name in names if name in each} for each in described]


def are_comparable(runs: dict[str, Run]) -> bool:
    """Whether they have one workload, at whatever load."""
    workloads = [workload_of(run) for run in runs.values()]
    settings = {repr({key: value for key, value in each.settings.items() if key not in LOADS}) for each in workloads}
    return len(settings) == 1 and all(each.contents == workloads[0].contents for each in workloads)


def from_settings(runs: dict[str, Run], load: str | None, may_repeat: bool = False) -> ByLabel:
    """For runs that no sweep holds together. Those that differ only in their load form a curve.

    Two at one load may have met another server, so they form none, unless they are trials that `may_repeat`.
    """
    if not load:
        return by_label(runs)
    if any(run.source for run in runs.values()):
        others = conditions(list(runs.values()))
    else:
        others = _telling([_circumstances(label, run, load) for label, run in runs.items()])
    loads = [{load: value} if (value := load_of(run, load)) else {} for run in runs.values()]
    points = [own | value for own, value in zip(others, loads, strict=True)]
    has_curve = len(set(map(repr, others))) < len(others)
    are_distinct = may_repeat or len(set(map(repr, points))) == len(points)
    return dict(zip(runs, points, strict=True)) if has_curve and are_distinct else by_label(runs)
