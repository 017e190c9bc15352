"""Reads a YAML config, and lays the flags over it."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from prony._config import Config, PhaseConfig
from prony._flags import FLAGS, Flag
from prony_common.errors import UsageError, nearest
from prony_plan.validation import convert, one_of
from prony_plan.yaml_files import load_documents

VARIABLE = re.compile(r"\$\{(\w+)(?::-?([^}]*))?\}")

Setting = tuple[str, Any, str]
"""A place in the config, its value, and what the user called it."""


def _places(kind: type, prefix: str = "") -> Iterator[str]:
    for field in msgspec.structs.fields(kind):
        if isinstance(field.type, type) and issubclass(field.type, msgspec.Struct):
            yield from _places(field.type, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


KINDS = ("warmup", "profiling")
PLACES = {*_places(Config), *(place for kind in KINDS for place in _places(PhaseConfig, f"{kind}."))}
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
# What a section means when it is given one value.
SCALAR_PLACES = {
    section: f"{section}.{key}"
    for section in SECTIONS
    for key in ("name", "enabled", "duration", "mean")
    if f"{section}.{key}" in PLACES and section not in ("dataset", *KINDS)
}
PARSERS = {flag.path: flag.parse for flag in FLAGS if flag.parse}
PARSERS |= {place.replace("profiling.", "warmup."): parse for place, parse in PARSERS.items()}
IGNORED = (
    "schema_version",
    "variables",
    "runtime.record_processors",
    "tokenizer.trust_remote_code",
)
LACKING = (
    "plot",
    "adaptive_scale",
    "sla",
    "accuracy",
    "mlflow",
    "wandb",
    "otel",
    "video",
    "cache_bust",
)
PHASE_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,63}")
MAX_PHASES = 200


def expand_variables(document: Any, path: Path) -> Any:
    """Puts in ${NAME} and ${NAME:default}."""

    def variable(match: re.Match[str]) -> str:
        if (value := os.environ.get(match[1], match[2])) is None:
            raise UsageError(
                f"{path} uses {match[0]}, which is not set.", f"Export it, or write ${{{match[1]}:default}}."
            )
        return str(value)

    def expand(value: Any) -> Any:
        if isinstance(value, dict):
            return {str(key): expand(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [expand(inner) for inner in value]
        return VARIABLE.sub(variable, value) if isinstance(value, str) else value

    return expand(document)


def _render(value: Any, variables: dict[str, Any], path: Path) -> Any:
    """Puts in {{ expressions }}, except in a payload template, whose turn comes later, and in a file's rows."""
    if isinstance(value, dict):
        kept = ("template", "payload_template", "records")
        return {key: inner if key in kept else _render(inner, variables, path) for key, inner in value.items()}
    if isinstance(value, list):
        return [_render(inner, variables, path) for inner in value]
    if not isinstance(value, str) or "{{" not in value:
        return value
    from prony_workload.sandbox import compile_template

    text = compile_template(value, f"An expression in {path}")(variables)
    return msgspec.json.decode(text) if re.fullmatch(r"-?(0|[1-9]\d{0,15})(\.\d+)?", text) else text


def _snake(key: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", key.strip()).lower()


def _settings(value: Any, place: str, shown: str) -> Iterator[Setting]:
    if value is None or place in IGNORED:
        return
    if place == "phases":
        yield from _phases(value, shown)
    elif place == "models":
        yield from _models(value, shown)
    elif place in PLACES:
        yield place, value, shown
    elif place in SCALAR_PLACES and not isinstance(value, dict):
        yield SCALAR_PLACES[place], value, shown
    elif place == "dataset" and isinstance(value, list) and len(value) == 1:
        yield from _settings(value[0], place, shown)
    elif not isinstance(value, dict):
        raise UsageError(f"{shown or 'The config'} should hold keys and their values.", "See docs/config.md.")
    else:
        if f"{place}.enabled" in PLACES and "enabled" not in value:
            yield f"{place}.enabled", True, shown
        for key, inner in value.items():
            yield from _settings(inner, _place_of(place, key, inner, shown), f"{shown}.{key}".lstrip("."))


def _place_of(section: str, key: str, value: Any, shown: str) -> str:
    known = {*PLACES, *SECTIONS, "phases", *IGNORED}
    place = f"{section}.{_snake(key)}".lstrip(".")
    if place in ALIASES and not (place in known and (isinstance(value, dict) or place in SCALAR_PLACES)):
        place = ALIASES[place]
        return place.removesuffix(".mean") if isinstance(value, dict) else place
    if place not in known:
        siblings = [other.rpartition(".")[2] for other in (*known, *ALIASES) if other.rpartition(".")[0] == section]
        fix = nearest(_snake(key), siblings, "docs/config.md lists the keys.")
        fix = "Leave it out; docs/from-aiperf.md lists what Prony lacks of AIPerf." if _snake(key) in LACKING else fix
        raise UsageError(f"The config has an unknown key, {f'{shown}.{key}'.lstrip('.')}.", fix)
    return place


def _models(value: Any, shown: str) -> Iterator[Setting]:
    if isinstance(value, dict) and value.keys() <= {"strategy", "items"}:
        yield "model_strategy", value.get("strategy", "round_robin"), f"{shown}.strategy"
        value = value.get("items")
    if isinstance(value, list) and all(isinstance(item, dict) and item.keys() <= {"name", "weight"} for item in value):
        if any("weight" in item for item in value):
            yield "model_weights", [item.get("weight", 1) for item in value], f"{shown}.items"
        value = [item.get("name") for item in value]
    yield "models", value, shown


def _phases(phases: Any, shown: str) -> Iterator[Setting]:
    """A listed phase's places begin with @ and its name."""
    listed = phases if isinstance(phases, list) else [phases]
    names = set()
    for number, phase in enumerate(listed):
        settings = dict(phase) if isinstance(phase, dict) else {}
        here = f"{shown}[{number}]"
        name = str(settings.pop("name", settings.get("kind", "profiling")))
        if not settings or not PHASE_NAME.fullmatch(name) or name in names or number == MAX_PHASES:
            fix = f"Give at most {MAX_PHASES} phases, each with settings and its own name of letters, digits, - and _."
            raise UsageError(f"{here} cannot be run.", fix)
        names.add(name)
        settings.setdefault("kind", "warmup" if name == "warmup" else "profiling")
        for place, value, called in _settings(settings, "profiling", here):
            yield place.replace("profiling", f"@{number}", 1), value, called
        yield f"@{number}.name", name, f"{here}.name"


class NamedPhase(msgspec.Struct):
    title: str
    config: PhaseConfig
    names: dict[str, str]

    def name(self, key: str) -> str:
        return self.names.get(key) or _flag_name(f"{self.config.kind}.{key}")


class Request(msgspec.Struct):
    """A config, and the user's name for each place that they set."""

    config: Config
    names: dict[str, str]
    phases: list[NamedPhase]

    def name(self, place: str) -> str:
        return self.names.get(place) or _flag_name(place)

    def first_given(self, *prefixes: str) -> str | None:
        return next((name for place, name in self.names.items() if place.startswith(prefixes)), None)


def _flag_name(place: str) -> str:
    return next((flag.name for flag in FLAGS if flag.path == place), place)


def tree_of(settings: Iterable[Setting], parser_prefix: str = "") -> tuple[dict[str, Any], dict[str, str]]:
    """Later settings override earlier ones, or add to them where both are mappings."""
    tree: dict[str, Any] = {}
    names: dict[str, str] = {}
    for place, value, names[place] in settings:
        *sections, key = place.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        try:
            value = parse(value) if (parse := PARSERS.get(parser_prefix + place)) else value
        except (ValueError, TypeError, AttributeError, RecursionError) as error:
            raise UsageError(f"{names[place]}: {error}.", "Correct that value.") from None
        branch[key] = branch[key] | value if isinstance(branch.get(key), dict) and isinstance(value, dict) else value
    return tree, names


def _named_phases(settings: list[Setting]) -> list[NamedPhase]:
    """What is said of `warmup` or `profiling` goes for every listed phase of that kind."""

    def under(owner: str) -> list[Setting]:
        return [(place.partition(".")[2], *rest) for place, *rest in settings if place.startswith(f"{owner}.")]  # type: ignore[misc]

    kinds = {place.partition(".")[0]: value for place, value, _ in settings if re.fullmatch(r"@\d+\.kind", place)}
    if under("warmup") and "warmup" not in kinds.values():
        kinds = {"": "warmup"} | kinds
    if "profiling" not in kinds.values():
        kinds["main"] = "profiling"
    phases = []
    for owner, kind in kinds.items():
        one_of(str(kind), KINDS, "A phase's kind")
        tree, names = tree_of([*under(owner), *under(kind)], "profiling.")
        config = convert(tree | {"kind": kind}, PhaseConfig, lambda place: names.get(place, place))  # noqa: B023
        config.kind = "warmup" if config.exclude_from_results else kind
        phases.append(NamedPhase(tree.get("name", kind), config, names))
    return phases


def read_document(file: str) -> Any:
    if len(documents := load_documents(Path(file))) > 1:
        raise UsageError(f"{file} holds {len(documents)} YAML documents.", "Give each its own file.")
    return expand_variables(documents[0], Path(file)) if documents else None


class Given:
    """What the file and the flags say."""

    def __init__(self, file: str | None, flags: dict[Flag, Any], document: Any = None) -> None:
        """A `document` is taken as it is, and `file` then only names it."""
        self.file = file
        self._flags = flags
        self._is_spec = document is not None
        self._document = read_document(file) if file and document is None else document
        variables = self._document.get("variables") if isinstance(self._document, dict) else None
        self.variables: dict[str, Any] = variables if isinstance(variables, dict) else {}
        self.settings = self._read({})

    def _read(self, variables: dict[str, Any]) -> list[Setting]:
        settings: list[Setting] = []
        if self.file:
            settings += settings_in(_render(self._document, self.variables | variables, Path(self.file)))
            if not settings and not self._is_spec:
                raise UsageError(f"{self.file} holds no settings.", "Check the path after --config.")
        first_names: dict[str, str] = {}
        for place, _, shown in settings:
            if first_names.setdefault(place, shown) != shown:
                cause = f"{self.file} sets the same thing twice, as {first_names[place]} and {shown}."
                raise UsageError(cause, "Keep one.")
        return [*settings, *((flag.path, value, flag.name) for flag, value in self._flags.items())]

    def unrendered(self) -> list[Setting]:
        """With each {{ expression }} still in its place."""
        flags = ((flag.path, value, flag.name) for flag, value in self._flags.items())
        return [*settings_in(self._document), *flags]

    def request(self, overrides: Sequence[Setting] = ()) -> Request:
        """An override whose place begins with `variables.` changes one of the file's variables."""
        variables = {place.partition(".")[2]: value for place, value, _ in overrides if place.startswith("variables.")}
        settings = self._read(variables) if variables else self.settings
        return request_of([*settings, *(each for each in overrides if not each[0].startswith("variables."))])


def settings_in(document: Any, shown: str = "") -> list[Setting]:
    return list(_settings(document, "", shown))


def request_of(settings: list[Setting]) -> Request:
    tree, names = tree_of(setting for setting in settings if not setting[0].startswith(("@", *KINDS)))
    return Request(convert(tree, Config, lambda place: names.get(place, place)), names, _named_phases(settings))
