"""From lists in flags and in the config to the points of a sweep."""

import itertools
import math
import re
from typing import Any, NamedTuple

from prony._config import Config
from prony._config_file import KINDS, PLACES, Given, Setting, request_of, settings_in
from prony._endpoint import SECRET_FIELD
from prony._flags import FLAGS, NUMBERS
from prony_common.errors import UsageError
from prony_plan.validation import one_of
from prony_plan.values import comma_list, seconds

MAX_POINTS = 1000
LOADS = ("concurrency", "rate", "user_rate", "users")
FIXED = (
    "endpoint.api_key",
    "endpoint.headers",
    "artifacts.dir",
    "sweep.",
    "multi_run.",
    "server_metrics.urls",
    "gpu_telemetry.urls",
)
SHORTHANDS = {"extra": "endpoint.extra", "extra_inputs": "endpoint.extra"}


class Axis(NamedTuple):
    path: str
    """As the user wrote it, or for a flag as AIPerf names it."""
    title: str
    values: list[Any]
    settings: list[list[Setting]]


class SweepPoint(NamedTuple):
    label: str
    shown: dict[str, Any]
    """By the axes' titles."""
    parameters: dict[str, Any]
    """By their names in AIPerf's files."""
    overrides: list[Setting]


def _as_profiling(place: str) -> str:
    return re.sub(r"^@\d+", "profiling", place)


def is_list(place: str, value: Any) -> bool:
    several = isinstance(value, list) or (isinstance(value, str) and "," in value)
    return several and _as_profiling(place) in NUMBERS


def series_config(given: Given) -> Config:
    return request_of([setting for setting in given.settings if setting[0].startswith(("sweep.", "multi_run."))]).config


def is_series(given: Given) -> bool:
    config = series_config(given)
    listed = any(is_list(place, value) for place, value, _ in given.settings)
    return bool(
        listed
        or config.sweep.parameters
        or config.sweep.runs
        or config.multi_run.num_runs > 1
        or config.multi_run.convergence.metric
    )


def overrides_for(given: Given, path: str, value: Any) -> list[Setting]:
    """`path` is a flag's name, a phase's key, or a dotted path in the config."""
    keys = path.strip().removeprefix("--").removeprefix("benchmark.").split(".")
    phases = {name: place.partition(".")[0] for place, name, _ in given.settings if re.fullmatch(r"@\d+\.name", place)}
    owner = None
    if keys[0] == "variables":
        return [(f"variables.{one_of('.'.join(keys[1:]), given.variables, 'A swept variable')}", value, path)]
    if keys[0] == "phases" and keys[2:]:
        owner = phases.get(keys[1]) or one_of(keys[1], [*phases, *KINDS], f"The phase in {path}")
        keys[:2] = ["warmup" if owner == "warmup" else "profiling"]
    elif keys[0] == "datasets" and keys[2:]:
        keys[:2] = ["dataset"]
    elif keys[0].replace("-", "_") in SHORTHANDS:
        keys[:1] = ["endpoint", "extra"]
    elif f"profiling.{keys[0]}" in PLACES and keys[0] != "type":
        keys.insert(0, "profiling")
    nested = value
    for key in reversed(keys):
        nested = {key: nested}
    found = [(re.sub("^profiling", owner or "profiling", place), each, path) for place, each, _ in settings_in(nested)]
    for place, each, _ in found:
        hidden = isinstance(each, dict) and any(SECRET_FIELD.search(key) for key in each)
        if place.startswith(FIXED) or hidden or (place == "endpoint.urls" and re.search("[@?]", str(each))):
            raise UsageError(
                f"{path} cannot be swept: it may be secret, or belongs to the whole sweep.", "Give it once."
            )
    return found


def listed_axis(place: str, value: Any, name: str) -> Axis:
    try:
        values = list(map(seconds, value if isinstance(value, list) else comma_list(value)))
    except ValueError as error:
        raise UsageError(f"{name}: {error}.") from None
    if place.endswith(("rate", "duration")):
        values = [float(each) if isinstance(each, int) else each for each in values]
    path = (
        re.sub(r"^dataset\.", "datasets.main.prompts.", place)
        if place.startswith("dataset.")
        else f"phases.{_as_profiling(place)}"
    )
    title = next(flag.name for flag in FLAGS if flag.path == _as_profiling(place))[2:].removeprefix("request-")
    return Axis(path, title, values, [[(place, each, name)] for each in values])


def _axes(given: Given, config: Config) -> list[Axis]:
    latest = {place: (value, name) for place, value, name in given.settings}
    listed = sorted(
        (listed_axis(place, *rest) for place, rest in latest.items() if is_list(place, rest[0])),
        key=lambda axis: axis.path,
    )
    named = [
        Axis(
            path,
            path.removesuffix(".mean").rpartition(".")[2],
            values,
            [overrides_for(given, path, value) for value in values[: MAX_POINTS + 1]],
        )
        for path, values in config.sweep.parameters.items()
    ]
    flagged = {place: name for place, (_, name) in latest.items() if name.startswith("--")}
    for axis in named:
        if rival := next(
            (
                flagged.get(_as_profiling(place))
                for each in axis.settings[:1]
                for place, _, _ in each
                if place != "endpoint.extra"
            ),
            None,
        ):
            raise UsageError(f"{rival} is given, and {axis.path} is swept too.", "Keep one.")
    axes = [*named, *listed]
    for axis in axes:
        if not axis.values or len(set(map(repr, axis.values))) < len(axis.values):
            raise UsageError(f"The sweep over {axis.title} needs values, each once.", "For repeats, add --repeats N.")
    titles = [axis.title for axis in axes]
    return [axis._replace(title=axis.path) if titles.count(axis.title) > 1 else axis for axis in axes]


def _flattened(value: Any, path: str = "") -> list[tuple[str, Any]]:
    """A listed phase or dataset goes by its name."""
    if (
        isinstance(value, list)
        and path.rpartition(".")[2] in ("phases", "datasets")
        and all(isinstance(each, dict) for each in value)
    ):
        value = {each.get("name", "profiling"): {k: v for k, v in each.items() if k != "name"} for each in value}
    if not isinstance(value, dict):
        return [(path, value)]
    return [pair for key, inner in value.items() for pair in _flattened(inner, f"{path}.{key}".lstrip("."))]


def _variants(given: Given, config: Config) -> Axis:
    names = [str(run.get("name") or number) for number, run in enumerate(config.sweep.runs, start=1)]
    pairs = [_flattened({key: value for key, value in run.items() if key != "name"}) for run in config.sweep.runs]
    settings = [[setting for path, value in each for setting in overrides_for(given, path, value)] for each in pairs]
    return Axis("variant", "variant", names, settings)


def _folder_name(parts: list[str], taken: set[str]) -> str:
    name = re.sub(r"[^\w.=+-]+", "-", "__".join(parts), flags=re.ASCII).lstrip(".=+-")[:150] or "point"
    name = next(each for n in itertools.count(1) if (each := name if n == 1 else f"{name}__{n}").lower() not in taken)
    taken.add(name.lower())
    return name


def sweep_points(given: Given, config: Config) -> tuple[list[SweepPoint], list[Axis]]:
    kind = one_of(config.sweep.type, ["grid", "zip", "scenarios"], "The sweep's type")
    axes = [*([_variants(given, config)] if config.sweep.runs else []), *_axes(given, config)]
    lengths = [len(axis.values) for axis in axes]
    if kind == "zip" and len(set(lengths)) > 1:
        counts = ", ".join(f"{axis.title} has {len(axis.values)}" for axis in axes)
        raise UsageError(f"A zip sweep needs lists of one length, but {counts}.", "Even them out, or use a grid.")
    if (max(lengths, default=1) if kind == "zip" else math.prod(lengths)) > MAX_POINTS:
        raise UsageError(f"A sweep can have at most {MAX_POINTS:,} points.", "Use fewer values.")
    ends = [axis.path.rpartition(".")[2] for axis in axes]
    taken = set[str]()
    points = []
    keys = [end if ends.count(end) == 1 else axis.path for end, axis in zip(ends, axes, strict=True)]
    for places in (
        zip(*map(range, lengths), strict=True) if kind == "zip" and axes else itertools.product(*map(range, lengths))
    ):
        values = [axis.values[place] for axis, place in zip(axes, places, strict=True)]
        label = _folder_name([f"{end}_{value}" for end, value in zip(ends, values, strict=True)], taken) if axes else ""
        overrides = [setting for axis, place in zip(axes, places, strict=True) for setting in axis.settings[place]]
        shown = {axis.title: value for axis, value in zip(axes, values, strict=True)}
        points.append(SweepPoint(label, shown, dict(zip(keys, values, strict=True)), overrides))
    return points, axes


def load_title(axes: list[Axis]) -> str | None:
    """Of the axis along which the load grows."""
    loads = {f"profiling.{key}" for key in LOADS}
    numeric = (axis for axis in axes if all(isinstance(value, int | float) for value in axis.values))
    return next((axis.title for axis in numeric if {_as_profiling(s[0]) for s in axis.settings[0]} & loads), None)
