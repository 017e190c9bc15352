"""From a list of settings to typed options."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from msgspec import Struct

from prony_common.errors import UsageError
from prony_plan.flags import CONFIG_FLAGS, flag_name
from prony_plan.host import Host
from prony_plan.pace import rate_of
from prony_plan.presets import with_preset
from prony_plan.scenario import apply_scenario, with_agentx_defaults
from prony_plan.schema import CHOICES, FIELDS, PHASE_KINDS, Config
from prony_plan.settings import launch
from prony_plan.settings.base import Flag
from prony_plan.settings.load import PhaseConfig
from prony_plan.spellings import Setting, as_profiling, outside_phases, settings_of_phase
from prony_plan.validation import chosen, convert
from prony_plan.values import NO_PACE, count, is_bare_one, milliseconds, percent, share, tokens

T = TypeVar("T")
IN_TOKENS = re.compile(r"isl|osl|prefix_prompts.*length|_tokens|block_size")


def _parser_of(flag: Flag) -> Callable[[Any], Any] | None:
    """Its own, or that of its kind of number."""
    if flag.parse:
        return flag.parse
    if flag.value == "MS" or flag.path.startswith("dataset.turn_delay."):
        return milliseconds
    if flag.value == "N":
        return tokens if IN_TOKENS.search(flag.path) else count
    return percent if flag.value == "PERCENT" else None


PARSERS = {flag.path: parse for flag in (*CONFIG_FLAGS, *launch.FLAGS) if (parse := _parser_of(flag))}
PARSERS |= {path.replace("profiling.", "warmup."): parse for path, parse in PARSERS.items()}


class PhaseOptions(Struct):
    title: str
    config: PhaseConfig
    names: dict[str, str]

    def name(self, key: str) -> str:
        return self.names.get(key) or flag_name(f"{self.config.kind}.{key}")


class Options(Struct):
    """The typed settings of one run. `names` has the user's name for each setting that they gave."""

    config: Config
    names: dict[str, str]
    phases: list[PhaseOptions]
    host: Host
    notes: list[str] = []
    variables: dict[str, Any] = {}

    def name(self, path: str) -> str:
        return self.names.get(path) or flag_name(path)

    def first_given(self, *prefixes: str) -> str | None:
        return next((name for path, name in self.names.items() if path.startswith(prefixes)), None)

    @property
    def has_input_file(self) -> bool:
        return bool(self.first_given("dataset.path", "dataset.records", "dataset.dataset"))


def _parsed(path: str, value: Any, name: str) -> Any:
    try:
        value = PARSERS[path](value) if path in PARSERS else value
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"{name}: {error}.", "Correct that value.") from None
    if path not in CHOICES:
        return value
    if value == "" and FIELDS[path].default is None:  # as from ${NAME:}
        return None
    return chosen(value, CHOICES[path], name)


def tree_of(settings: Iterable[Setting], prefix: str = "") -> tuple[dict[str, Any], dict[str, str]]:
    """Nested values, and the names. Later settings override earlier ones, or add to them where both are mappings."""
    latest: dict[str, Any] = {}
    names: dict[str, str] = {}
    for path, given, name in settings:
        names[path] = name
        if prefix + path in CHOICES:
            latest[path] = given  # a choice that is overridden need not be valid
            continue
        value = _parsed(prefix + path, given, name)
        merges = isinstance(latest.get(path), dict) and isinstance(value, dict)
        latest[path] = latest[path] | value if merges else value
    tree: dict[str, Any] = {}
    for path, value in latest.items():
        *sections, key = path.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[key] = _parsed(prefix + path, value, names[path]) if prefix + path in CHOICES else value
    return tree, names


def typed_section(settings: Iterable[Setting], kind: type[T], prefix: str = "") -> tuple[T, dict[str, str]]:
    tree, names = tree_of(settings, prefix)
    return convert(tree, kind, lambda path: names.get(path, path)), names


def _phases(settings: list[Setting]) -> list[PhaseOptions]:
    """What is said of `warmup` or `profiling` applies to every listed phase of that kind."""
    kinds = {
        each.path.partition(".")[0]: chosen(str(each.value), PHASE_KINDS, "A phase's kind")
        for each in settings
        if re.fullmatch(r"@\d+\.kind", each.path)
    }
    if settings_of_phase("warmup", settings) and "warmup" not in kinds.values():
        kinds = {"": "warmup"} | kinds
    if "profiling" not in kinds.values():
        kinds["main"] = "profiling"
    phases = []
    for owner, kind in kinds.items():
        own = [*settings_of_phase(owner, settings), *settings_of_phase(kind, settings)]
        config, names = typed_section(own, PhaseConfig, "profiling.")
        config.kind = "warmup" if config.exclude_from_results else kind
        title = next((each.value for each in own if each.path == "name"), kind)
        phases.append(PhaseOptions(title, config, names))
    return phases


def _notes(settings: list[Setting]) -> Iterator[str]:
    for path, value, name in {each.path: each for each in settings}.values():
        parse = PARSERS.get(as_profiling(path))
        if parse is share and is_bare_one(value):
            yield f"{name} 1 means 100%. For one in a hundred, write 1%."
        elif parse is tokens and str(value).endswith(("k", "K", "M")) and tokens(value) != value:
            yield f"{name} {value} is read as {tokens(value):,} tokens."
        elif path.endswith("_ramp.strategy") and value != "linear":
            yield f"{name} has no effect: every ramp is linear, as in AIPerf 0.13.0."
        elif path == "dataset.corpus":
            yield f"{name} has no effect: a prompt is common words in a random order, of the same length."


def _take_streaming_from_extra(options: Options) -> None:
    """As in AIPerf, an extra input has the last word."""
    endpoint = options.config.endpoint
    wanted = endpoint.extra.get("stream")
    if isinstance(wanted, bool) and wanted != endpoint.streaming:
        endpoint.streaming = endpoint.extra.pop("stream")
        flag = "--streaming" if wanted else "--no-streaming"
        options.notes.append(f"{options.name('endpoint.extra')} sets stream, so this runs as with {flag}.")


def _drop_idle_settings(phase: PhaseOptions, notes: list[str]) -> None:
    """AIPerf takes these without the setting that gives them a meaning, and scripts rely on that."""
    config = phase.config
    if config.rate == NO_PACE and (config.concurrency or config.requests):
        config.concurrency = config.concurrency or config.requests
        config.rate = config.smoothness = None
        config.type = "concurrency"
        notes.append(f"{phase.name('rate')} is inf, so this runs at a concurrency of {config.concurrency:,}.")
    has_pattern = config.type in ("poisson", "constant", "gamma") and phase.name("type").startswith("--")
    if config.kind == "profiling" and has_pattern and not rate_of(config):
        notes.append(f"The arrival pattern {config.type} has no effect without --request-rate.")
        config.type = None
    of_lanes = ("trajectory_", "burst_", "agentic_", "warmup_requests_per_lane")
    lanes = [name for key, name in phase.names.items() if key.startswith(of_lanes)]
    if lanes and config.timing_mode != "agentic_replay":
        notes.append(f"{lanes[0]} has no effect without --scenario.")
    if config.kind == "profiling" and config.prefill_ramp.duration and not config.prefill_concurrency:
        notes.append(f"{phase.name('prefill_ramp.duration')} has no effect without a prefill concurrency.")
        config.prefill_ramp.duration = None


def options_of(settings: list[Setting], host: Host) -> Options:
    config, names = typed_section(outside_phases(settings), Config)
    if config.scenario == "agentx":
        settings = with_agentx_defaults(settings)
        config, names = typed_section(outside_phases(settings), Config)
    if config.workload:
        config, names = typed_section(with_preset(config.workload, outside_phases(settings)), Config)
    options = Options(config, names, _phases(settings), host, list(_notes(settings)))
    _take_streaming_from_extra(options)
    if config.scenario:
        apply_scenario(options)
    for phase in options.phases:
        _drop_idle_settings(phase, options.notes)
    return options
