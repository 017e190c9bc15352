"""A benchmark as it was asked for: a document with flags laid over it, and how it is to be launched."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prony_common.errors import NotOffered, UsageError
from prony_common.masking import is_secret
from prony_common.submitting import BenchmarkKind
from prony_plan.aiperf import FLAGS_WITHOUT_EFFECT, INTERNAL, LACKING_FLAGS
from prony_plan.expressions import computed, names_for, render, sections_of
from prony_plan.flags import CONFIG_FLAGS, FlagValues, refuse_contradictions
from prony_plan.host import Host
from prony_plan.options import Options, options_of, typed_section
from prony_plan.schema import Config
from prony_plan.secrets import SECRET_FIELD
from prony_plan.settings.launch import Launch
from prony_plan.spellings import Reading, Setting, as_profiling, read_settings
from prony_plan.values import rate_series, scalar
from prony_plan.yaml_files import load_documents

VARIABLE = re.compile(r"\$\{(\w+)(?::-?([^}]*))?\}")
HEADERS = re.compile(r"(^|\.)(headers?|H)(\.|$)")
UNTYPED = re.compile(r"^variables\.|(^|\.)extra(_?[iI]nputs)?\.")
FILE_PATHS = {flag.path for flag in CONFIG_FLAGS if flag.value in ("FILE", "DIR")} | {"tokenizer.name"}


def _refuse_exposed_secrets(text: str, path: str, host: Host) -> None:
    """Other settings are stored in the results, sent in events and quoted in errors."""
    for match in VARIABLE.finditer(text):
        before = text[: match.start()]
        field_name = before.rstrip(": ") or path.rpartition(".")[2]
        is_hidden = HEADERS.search(path) or SECRET_FIELD.search(field_name) or ("url" in path and "?" in before)
        if is_secret(match[1], host.environment.get(match[1], "")) and (not is_hidden or path.startswith("variables")):
            cause = f"{match[0]} is named like a secret, and {path[:200]} would make it public."
            raise UsageError(cause, "Use it only as the API key, a header's value or a URL's query.")


def expand_environment(document: Any, source: str, host: Host) -> Any:
    """Replaces ${NAME} and ${NAME:default}."""

    def variable(match: re.Match[str]) -> str:
        if (value := host.environment.get(match[1], match[2])) is not None:
            return str(value)
        if host.restricted:
            cause = f"{source} uses {match[0]}, which this service does not offer."
            raise NotOffered(cause, f"Start the scheduler with --offer-env {match[1]}.")
        raise UsageError(
            f"{source} uses {match[0]}, which is not set.", f"Export it, or write ${{{match[1]}:default}}."
        )

    def expand(value: Any, path: str) -> Any:
        if isinstance(value, dict):
            return {str(key): expand(inner, f"{path}.{key}".lstrip(".")) for key, inner in value.items()}
        if isinstance(value, list):
            return [expand(inner, path) for inner in value]
        if not isinstance(value, str):
            return value
        if host.restricted:
            _refuse_exposed_secrets(value, path, host)
        expanded = VARIABLE.sub(variable, value)
        # No type says what these are, so a number must be recognised here.
        is_untyped = UNTYPED.search(path) and VARIABLE.fullmatch(value) and not SECRET_FIELD.search(path)
        return scalar(expanded) if is_untyped else expanded

    return expand(document, "")


def read_document(file: str, host: Host) -> Any:
    documents = load_documents(Path(file).expanduser())
    if len(documents) > 1:
        raise UsageError(f"{file} holds {len(documents)} YAML documents.", "Give each its own file.")
    return expand_environment(documents[0], file, host) if documents else None


def flag_settings(flags: FlagValues) -> list[Setting]:
    return [Setting(flag.path, LACKING_FLAGS.get(flag.name, value), flag.name) for flag, value in flags.items()]


class RawConfig:
    """What a document and the flags say, before it is typed. A list where a number belongs still stands for a sweep."""

    def __init__(self, host: Host, document: Any = None, source: str = "", overrides: Sequence[Setting] = ()) -> None:
        """`source` names the document in messages."""
        self.host = host
        self._document = document
        self._source = source
        self._series: dict[str, list[Any]] = {}
        self._overrides = list(overrides)
        variables = document.get("variables") if isinstance(document, dict) else None
        self.written_variables: dict[str, Any] = variables if isinstance(variables, dict) else {}
        """As they are written. `variables` has their values."""
        self.variables = self._computed({})
        self.settings, self.notes = self._read(self.variables)

    def _computed(self, changed: dict[str, Any]) -> dict[str, Any]:
        return computed(self.written_variables | changed, sections_of(self._document), self._source)

    def _read(self, variables: dict[str, Any]) -> Reading:
        document = self._document
        if isinstance(document, dict):
            document = render(
                document | {"variables": None}, names_for(document, variables, self._source), self._source
            )
        settings, notes = read_settings(document, self._overrides)
        first_names: dict[str, str] = {}
        for path, _, name in settings[: len(settings) - len(self._overrides)]:
            if first_names.setdefault(path, name) != name:
                cause = f"{self._source} sets the same thing twice, as {first_names[path]} and {name}."
                raise UsageError(cause, "Keep only one.")
        return Reading([self._on_this_host(each) for each in settings], notes)

    def _on_this_host(self, setting: Setting) -> Setting:
        """~ is the home folder, as in a shell. A file of rates is read now, so that its points can go to a cluster."""
        path, value, name = setting
        is_series = as_profiling(path) in ("profiling.rate_series", "warmup.rate_series")
        value = rate_series(value) if is_series else value
        if not isinstance(value, str) or "{{" in value:
            return setting
        if as_profiling(path) in FILE_PATHS and not self.host.restricted:
            value = os.path.expanduser(value)  # noqa: PTH111
        return Setting(path, self._points_in(value, name) if is_series else value, name)

    def _points_in(self, file: str, name: str) -> list[Any]:
        """Read once: every point of a sweep gets the same rates, and a pipe can be read only once."""
        if file not in self._series:
            documents = load_documents(self.host.file(file, name), f"Check the path after {name}.")
            points = rate_series(documents[0] if documents else [])
            if not isinstance(points, list):
                raise UsageError(f"{name}: the file holds no list of points.", 'Write [{"time_s": 0, "qps": 5}, …].')
            self._series[file] = points
        return self._series[file]

    def unrendered(self) -> list[Setting]:
        """With each {{ expression }} left as it is."""
        return [self._on_this_host(each) for each in read_settings(self._document, self._overrides).settings]

    def sections(self, *prefixes: str) -> Config:
        """Only some of the settings, so that lists elsewhere do no harm."""
        return typed_section((each for each in self.settings if each.path.startswith(prefixes)), Config)[0]

    def options(self, overrides: Sequence[Setting] = ()) -> Options:
        """An override whose path begins with `variables.` changes one of the document's variables."""
        changed = {path.partition(".")[2]: value for path, value, _ in overrides if path.startswith("variables.")}
        others = [self._on_this_host(each) for each in overrides if not each.path.startswith("variables.")]
        variables = self._computed(changed) if changed else self.variables
        options = options_of([*(self._read(variables).settings if changed else self.settings), *others], self.host)
        options.variables = variables
        options.notes += self.notes
        return options


@dataclass
class Benchmark:
    """A run, a sweep or a search."""

    raw: RawConfig
    launch: Launch = field(default_factory=Launch)
    command: str = "profile"
    flags: FlagValues = field(default_factory=dict)
    """With `command`, they are recorded in the results."""
    notes: list[str] = field(default_factory=list)
    kind: BenchmarkKind | None = None
    """Default: what its settings make it."""
    is_first_look: bool = False


def split_flags(flags: FlagValues) -> tuple[FlagValues, Launch, list[str]]:
    """The flags of the config, the launch, and notes about those that have no effect."""
    refuse_contradictions(flags)
    of_launch = [each for each in flag_settings(flags) if each.path.startswith("launch.")]
    relative = [each._replace(path=each.path.removeprefix("launch.")) for each in of_launch]
    launch = typed_section(relative, Launch, "launch.")[0]
    notes = [f"{flag.name} {FLAGS_WITHOUT_EFFECT.get(flag.name, INTERNAL)}" for flag in flags if not flag.path]
    of_config = {flag: value for flag, value in flags.items() if flag.path and not flag.path.startswith("launch.")}
    return of_config, launch, notes


def benchmark_from_flags(command: str, flags: FlagValues, host: Host | None = None) -> Benchmark:
    """`command` is profile, sweep or search."""
    host = host or Host()
    flags, launch, notes = split_flags(flags)
    document = read_document(launch.config, host) if launch.config else None
    overrides = flag_settings(flags)
    if command == "search":
        overrides.append(Setting("search.enabled", True, "prony search"))
    raw = RawConfig(host, document, launch.config or "", overrides)
    if launch.config and len(raw.settings) == len(overrides) and not raw.notes:
        raise UsageError(f"{launch.config} holds no settings.", "Check the path after --config.")
    return Benchmark(raw, launch, command, flags, notes)


def benchmark_from_document(document: Any, launch: Launch | None = None, host: Host | None = None) -> Benchmark:
    """The document has the shape of a config file."""
    host = host or Host()
    raw = RawConfig(host, expand_environment(document, "The config", host), "The config")
    return Benchmark(raw, launch or Launch())
