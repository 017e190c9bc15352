"""Reads a YAML config, and lays the flags over it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from prony._arguments import convert
from prony._config import Config
from prony._flags import FLAGS, Flag
from prony_common.errors import UsageError, nearest

MAX_FILE_BYTES = 1 << 20
MAX_VALUES, MAX_DEPTH = 100_000, 32
VARIABLE = re.compile(r"\$\{(\w+)(?::-?([^}]*))?\}")

Setting = tuple[str, Any, str]
"""A place in the config, its value, and what the user called it."""


def _places(kind: type, prefix: str = "") -> Iterator[str]:
    for field in msgspec.structs.fields(kind):
        if isinstance(field.type, type) and issubclass(field.type, msgspec.Struct):
            yield from _places(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


PLACES = set(_places(Config))
SECTIONS = {place[: dot.start()] for place in PLACES for dot in re.finditer(r"\.", place)}
# Other spellings: AIPerf's shorthands, and any flag's name as a top-level key.
ALIASES = {
    **{
        spelling[2:].replace("-", "_"): flag.path
        for flag in FLAGS
        for spelling in flag.spellings.split()
        if spelling.startswith("--") and flag.value is not False
    },
    "benchmark": "",
    "datasets": "dataset",
    "dataset.prompts": "dataset",
    "endpoint.url": "endpoint.urls",
    "endpoint.model": "models",
}
SCALAR_PLACES = {"dataset.isl": "dataset.isl.mean", "dataset.osl": "dataset.osl.mean", "tokenizer": "tokenizer.name"}
PARSERS = {flag.path: flag.parse for flag in FLAGS if flag.parse}


def _load(path: Path) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            seen = set()
            for key, _ in node.value:
                if isinstance(key.value, str) and key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
                seen.add(str(key.value))
            return super().construct_mapping(node, deep)

    Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise UsageError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB.", "Is it the config file?")
        return yaml.load(data, Loader)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.", "Check the path after --config.") from None
    except yaml.MarkedYAMLError as error:  # its own text would quote the line, which may hold a key
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{path}{line}: {error.problem}.", "Correct the YAML; indent with spaces.") from None
    except yaml.YAMLError:
        raise UsageError(f"{path} is not text in UTF-8 or UTF-16.", "Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise UsageError(f"{path} is nested too deeply, or has a number that is too long.") from None


def _expand(document: Any, path: Path) -> Any:
    """Puts in ${NAME} and ${NAME:default}, and bounds what aliases can multiply."""
    budget = iter(range(MAX_VALUES))

    def variable(match: re.Match[str]) -> str:
        if (value := os.environ.get(match[1], match[2])) is None:
            raise UsageError(
                f"{path} uses {match[0]}, which is not set.", f"Export it, or write ${{{match[1]}:default}}."
            )
        return str(value)

    def expand(value: Any, depth: int) -> Any:
        if next(budget, None) is None or depth > MAX_DEPTH:
            raise UsageError(f"{path} has over {MAX_VALUES:,} values or {MAX_DEPTH} levels.", "Simplify it.")
        if isinstance(value, dict):
            return {str(key): expand(inner, depth + 1) for key, inner in value.items()}
        if isinstance(value, list):
            return [expand(inner, depth + 1) for inner in value]
        return VARIABLE.sub(variable, value) if isinstance(value, str) else value

    return expand(document, 0)


def _snake(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", key.strip()).lower()


def _settings(value: Any, place: str, shown: str) -> Iterator[Setting]:
    if value is None or place == "schema_version":
        return
    if place == "phases":
        yield from _phases(value, shown)
    elif place == "models":
        yield place, _model_names(value), shown
    elif place in PLACES:
        yield place, value, shown
    elif place in SCALAR_PLACES and not isinstance(value, dict):
        yield SCALAR_PLACES[place], value, shown
    elif place == "dataset" and isinstance(value, list) and len(value) == 1:
        yield from _settings(value[0], place, shown)
    elif not isinstance(value, dict):
        raise UsageError(f"{shown or 'The config'} should hold keys and their values.", "See docs/profile.md.")
    else:
        for key, inner in value.items():
            yield from _settings(inner, _place_of(place, key, inner, shown), f"{shown}.{key}".lstrip("."))


def _place_of(section: str, key: str, value: Any, shown: str) -> str:
    known = {*PLACES, *SECTIONS, "phases", "schema_version"}
    place = f"{section}.{_snake(key)}".lstrip(".")
    if place in ALIASES and not (place in known and isinstance(value, dict)):
        place = ALIASES[place]
        return place.removesuffix(".mean") if isinstance(value, dict) else place
    if place not in known:
        siblings = [other.rpartition(".")[2] for other in (*known, *ALIASES) if other.rpartition(".")[0] == section]
        fix = nearest(_snake(key), siblings, "docs/profile.md lists the keys.")
        raise UsageError(f"The config has an unknown key, {f'{shown}.{key}'.lstrip('.')}.", fix)
    return place


def _model_names(value: Any) -> Any:
    if isinstance(value, dict) and _snake(str(value.get("strategy", "round_robin"))) == "round_robin":
        value = value.get("items", value) if value.keys() <= {"strategy", "items"} else value
    if isinstance(value, list):
        return [item["name"] if isinstance(item, dict) and item.keys() == {"name"} else item for item in value]
    return value


def _phases(phases: Any, shown: str) -> Iterator[Setting]:
    kinds = set()
    for number, phase in enumerate(phases if isinstance(phases, list) else [phases]):
        settings = dict(phase) if isinstance(phase, dict) else {}
        name = settings.pop("name", None)
        kind = settings.pop("kind", "warmup" if name == "warmup" else "profiling")
        if not settings or kind not in ("warmup", "profiling") or kind in kinds:
            raise UsageError(f"{shown}[{number}] cannot be run.", "Give one profiling phase, and at most one warmup.")
        kinds.add(kind)
        yield from _settings(settings, kind, f"{shown}[{number}]")


class Request(msgspec.Struct):
    """A config, and the user's name for each place that they set."""

    config: Config
    names: dict[str, str]

    def name(self, place: str) -> str:
        return self.names.get(place) or next((flag.name for flag in FLAGS if flag.path == place), place)


def read_request(file: str | None, flags: dict[Flag, Any]) -> Request:
    settings: list[Setting] = []
    if file:
        settings += _settings(_expand(_load(Path(file)), Path(file)), "", "")
        if not settings:
            raise UsageError(f"{file} holds no settings.", "Check the path after --config.")
    names: dict[str, str] = {}
    for place, _, shown in settings:
        if names.setdefault(place, shown) != shown:
            raise UsageError(f"{file} sets the same thing twice, as {names[place]} and {shown}.", "Keep one.")
    tree: dict[str, Any] = {}
    for place, value, names[place] in (*settings, *((flag.path, value, flag.name) for flag, value in flags.items())):
        *sections, key = place.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        try:
            value = PARSERS[place](value) if place in PARSERS else value
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{names[place]}: {error}.", "Correct that value.") from None
        branch[key] = branch[key] | value if isinstance(branch.get(key), dict) and isinstance(value, dict) else value
    return Request(convert(tree, Config, lambda place: names.get(place, place)), names)
