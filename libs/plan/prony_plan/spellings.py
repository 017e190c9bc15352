"""From a config in any of its spellings, Prony's or AIPerf's, to a flat list of settings."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from prony_common.errors import UsageError, nearest
from prony_plan.aiperf import LACKING_KEYS, WITHOUT_EFFECT, Lacking, NotInProny, lacking_choice, lacking_form
from prony_plan.flags import CONFIG_FLAGS, LACKING_PATH
from prony_plan.schema import CONFIG_FIELDS, PHASE_KINDS


class Setting(NamedTuple):
    path: str
    """Such as endpoint.timeout. The settings of a phase in the list `phases` begin with @ and its number."""
    value: Any
    name: str
    """What the user called it, for messages."""


SECTIONS = {path[: dot.start()] for path in CONFIG_FIELDS for dot in re.finditer(r"\.", path)}
# AIPerf's shorthands, and any flag's name as a top-level key.
ALIASES = {
    **{
        spelling[2:].replace("-", "_"): flag.path
        for flag in CONFIG_FLAGS
        for spelling in flag.spellings.split()
        if spelling.startswith("--") and flag.value is not False
    },
    "benchmark": "",
    "datasets": "dataset",
    "dataset.prompts": "dataset",
    "endpoint.url": "endpoint.urls",
    "endpoint.model": "models",
    "server_metrics.url": "server_metrics.urls",
    "gpu_telemetry.url": "gpu_telemetry.urls",
}
# What a section means when it is given a single value, as in `isl: 512`.
SCALAR_PATHS = {
    section: f"{section}.{key}"
    for section in SECTIONS
    for key in ("name", "enabled", "duration", "mean", "target")
    if f"{section}.{key}" in CONFIG_FIELDS and section not in ("dataset", *PHASE_KINDS)
}
NO_SETTINGS = ("schema_version", "variables", "warmup.name", "profiling.name")
KNOWN = {*CONFIG_FIELDS, *SECTIONS, "phases", *NO_SETTINGS, *WITHOUT_EFFECT}
PHASE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
MAX_PHASES = 200


class Reading(NamedTuple):
    settings: list[Setting]
    notes: list[str]


def read_settings(document: Any, overrides: Sequence[Setting] = ()) -> Reading:
    """One error names all that Prony lacks for the document and the overrides, which come last in the result."""
    found = [*_settings(document, "", ""), *overrides]
    lacking = {name: value for path, value, name in found if path == LACKING_PATH}
    for path, value, name in {each.path: each for each in found}.values():
        if choice := lacking_choice(path, value):
            lacking[f"{name} {value}"] = choice
        elif form := lacking_form(path, value):
            lacking[name] = form
    if lacking:
        raise NotInProny(lacking)
    notes = [f"{name} {WITHOUT_EFFECT[path]}" for path, _, name in found if path in WITHOUT_EFFECT]
    return Reading([each for each in found if each.path not in WITHOUT_EFFECT], notes)


def settings_in(document: Any) -> list[Setting]:
    return read_settings(document).settings


def as_profiling(path: str) -> str:
    """The same setting of the main phase."""
    return re.sub(r"^@\d+", "profiling", path)


def phase_names(settings: list[Setting]) -> dict[str, str]:
    """The name of each listed phase, by the first part of its paths."""
    return {each.path.partition(".")[0]: each.value for each in settings if re.fullmatch(r"@\d+\.name", each.path)}


def settings_of_phase(owner: str, settings: list[Setting]) -> list[Setting]:
    """With paths that are relative to the phase."""
    own = (each for each in settings if each.path.startswith(f"{owner}."))
    return [each._replace(path=each.path.partition(".")[2]) for each in own]


def outside_phases(settings: list[Setting]) -> list[Setting]:
    return [each for each in settings if not each.path.startswith(("@", *PHASE_KINDS))]


def snake_case(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", key.strip()).lower()


def _lacking_key(path: str) -> Lacking | None:
    return LACKING_KEYS.get(re.sub(r"^warmup\.", "profiling.", path))


def _settings(value: Any, path: str, name: str) -> Iterator[Setting]:
    if value is None or path in NO_SETTINGS:
        return
    if lacking := _lacking_key(path):
        if value is not False:
            yield Setting(LACKING_PATH, lacking, name)
    elif path == "phases":
        yield from _phases(value, name)
    elif path == "models":
        yield from _models(value, name)
    elif path in CONFIG_FIELDS or path in WITHOUT_EFFECT:
        yield Setting(path, value, name)
    elif path in SCALAR_PATHS and not isinstance(value, dict):
        yield Setting(SCALAR_PATHS[path], value, name)
    elif path == "dataset" and isinstance(value, list) and len(value) == 1:
        yield from _settings(value[0], path, name)
    elif not isinstance(value, dict):
        raise UsageError(f"{name or 'The config'} should hold keys and their values.", "See docs/config.md.")
    else:
        if f"{path}.enabled" in CONFIG_FIELDS and "enabled" not in value:
            yield Setting(f"{path}.enabled", True, name)
        for key, inner in value.items():
            inner_name = f"{name}.{key}".lstrip(".")
            yield from _settings(inner, _path_of(path, key, inner, inner_name), inner_name)


def _path_of(section: str, key: str, value: Any, name: str) -> str:
    key = snake_case(key)
    path = f"{section}.{key}".lstrip(".")
    is_section = path in KNOWN and (isinstance(value, dict) or path in SCALAR_PATHS)
    if path in ALIASES and not is_section:
        return ALIASES[path].removesuffix(".mean") if isinstance(value, dict) else ALIASES[path]
    if path not in KNOWN and not _lacking_key(path):
        siblings = [other.rpartition(".")[2] for other in (*KNOWN, *ALIASES) if other.rpartition(".")[0] == section]
        fix = nearest(key, siblings, "docs/config.md lists the keys.")
        raise UsageError(f"The config has an unknown key, {name}.", fix)
    return path


def _models(value: Any, name: str) -> Iterator[Setting]:
    if isinstance(value, dict) and value.keys() <= {"strategy", "items"}:
        yield Setting("model_strategy", value.get("strategy", "round_robin"), f"{name}.strategy")
        value = value.get("items")
    if isinstance(value, list) and all(isinstance(item, dict) for item in value):
        for item in value:
            for key in item.keys() - {"name", "weight"}:
                inner_name = f"{name}.items.{key}"
                yield from _settings(item[key], _path_of("models.items", key, item[key], inner_name), inner_name)
        if any("weight" in item for item in value):
            yield Setting("model_weights", [item.get("weight", 1) for item in value], f"{name}.items")
        value = [item.get("name") for item in value]
    yield Setting("models", value, name)


def _phases(phases: Any, name: str) -> Iterator[Setting]:
    titles = set()
    for number, phase in enumerate(phases if isinstance(phases, list) else [phases]):
        given = dict(phase) if isinstance(phase, dict) else {}
        own_name = f"{name}[{number}]"
        title = str(given.pop("name", given.get("kind", "profiling")))
        if number == MAX_PHASES:
            raise UsageError(f"{name} has more than {MAX_PHASES} phases.", "Give fewer.")
        if not given:
            raise UsageError(f"{own_name} has no settings.", "Give it a load, such as concurrency: 8.")
        if not PHASE_NAME.fullmatch(title):
            raise UsageError(
                f"{own_name} has a name that cannot be used.", "Give it its own name of letters, digits, - and _."
            )
        if title in titles:
            raise UsageError(f"{own_name} is named {title}, as an earlier phase is.", "Give each phase its own name.")
        titles.add(title)
        given.setdefault("kind", "warmup" if title == "warmup" else "profiling")
        for setting in _settings(given, "profiling", own_name):
            yield setting._replace(path=setting.path.replace("profiling", f"@{number}", 1))
        yield Setting(f"@{number}.name", title, f"{own_name}.name")
