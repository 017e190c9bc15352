"""What "the same workload" means, for a comparison, the leaderboard and the history.

Two runs have the same workload if they sent the same kind of requests at the same load. An input file counts by its
content, not by its name. The server's address, the random seed and the length of the run do not count. A
comparison also names what else may have moved the figures, such as a seed that was given, or a warm-up.
"""

import hashlib
import math
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec

from prony_analysis.runs import Run
from prony_analysis.settings import LOADS, LONGEST, flat_settings, given_seed, load_words, seed_of

PHASE_KEYS = (
    "type",
    *LOADS,
    "smoothness",
    "prefill_concurrency",
    "cancellation",
    "concurrency_ramp",
    "rate_ramp",
    "first_row",
    "prefill_ramp",
    "seamless",
)
# These say where the requests came from, or how a file was read. The digest of its content covers them.
NOT_CONTENT = (
    "name",
    "type",
    "random_seed",
    "random_seed_given",
    "format",
    "columns",
    "timestamp_unit",
    "path",
    "dataset",
    "sha256",
    "system_prompt",
    "system_prompt_file",
    "system_prompt_sha256",
)
DEFAULTS = {
    "audio.sample_rates": "16",
    "batch_size": "1",
    "sampling": "sequential",
    "replay_speedup": "1",
    "subagents.count.max": "100",
    "subagents.turns.max": "500",
    "turns.mean": "1",
}
# Settings of the endpoint that may move the figures without making it another workload, with their defaults.
CONDITIONS = {
    "connection_reuse": "pooled",
    "http2": "false",
    "proxy": "none",
    "reset_kv_cache": "false",
    "server_profiler": "false",
    "timeout": "21600",
    "use_legacy_max_tokens": "false",
    "use_server_token_count": "true",
}
IN_THE_LABEL = ("model", "endpoint type", "streaming", "load", *LOADS, "isl", "osl")
OF_ANY_TOOL = ("model", "endpoint type", "streaming", "load", *LOADS)
LENGTH_TOLERANCE = 0.25


def _differing(base: dict[str, str], new: dict[str, str]) -> list[str]:
    return [
        f"{name} {base.get(name, 'none')} against {new.get(name, 'none')}"
        for name in base | new
        if base.get(name) != new.get(name)
    ]


class Content(NamedTuple):
    """An input file or a system prompt. A file's digest is of the requests that were read from it.

    AIPerf's results and older ones have none.
    """

    name: str = ""
    sha256: str = ""

    def __str__(self) -> str:
        return f"{self.name} (digest {self.sha256[:8]})".strip() if self.sha256 else self.name or "none"

    def is_same(self, other: "Content") -> bool:
        return self.sha256 == other.sha256 if self.sha256 and other.sha256 else self.name == other.name


class WorkloadIdentity(NamedTuple):
    settings: dict[str, str]
    """Those that are not at their defaults."""
    contents: dict[str, Content]

    @property
    def id(self) -> str:
        contents = [each.sha256 or each.name for each in self.contents.values()]
        return hashlib.sha256(msgspec.json.encode([sorted(self.settings.items()), contents])).hexdigest()[:12]

    def differences(self, other: "WorkloadIdentity") -> list[str]:
        found = _differing(self.settings, other.settings)
        for name, content in self.contents.items():
            if not content.is_same(other.contents[name]):
                is_one_name = name == "input file" and content.name == other.contents[name].name
                why = " (its content differs, or the flags that read it)" if is_one_name else ""
                found.append(f"{name} {content} against {other.contents[name]}{why}")
        return found


def _rounded(measured: float) -> str:
    step = max(1, 5 * 10 ** (math.floor(math.log10(measured)) - 1))
    return f"about {round(measured / step) * step:.0f}"


def _request_settings(run: Run, dataset: dict[str, Any]) -> dict[str, str]:
    if not dataset:  # the lengths that were measured are all that is known
        lengths = {"isl": run.figure("input_sequence_length"), "osl": run.figure("output_sequence_length")}
        return {name: _rounded(length) for name, length in lengths.items() if length >= 1}
    given = {key: value for key, value in dataset.items() if key not in NOT_CONTENT}
    if (
        isinstance(entries := given.get("entries"), int)
        and entries >= run.figure("request_count")
        and not dataset.get("path")
    ):
        del given["entries"]  # no prompt was sent twice
    found = {name.removeprefix("prompts."): value for name, value in flat_settings(given).items()}
    return {
        name.removesuffix(".mean").replace("_", " ").replace(".", " "): value
        for name, value in found.items()
        if value not in ("0", "false", "", DEFAULTS.get(name))
    }


def _model_weights(run: Run) -> str:
    items = run.config.get("models", {}).get("items")
    weights = [item.get("weight") for item in items if isinstance(item, dict)] if isinstance(items, list) else []
    return ", ".join(flat_settings({"value": weights}).values())[:LONGEST]


def _reply_settings(run: Run) -> dict[str, str]:
    """Those that change the requests."""
    given = run.config.get("replies")
    settings = {}
    for name, value in flat_settings(given if isinstance(given, dict) else {}).items():
        if name not in ("check", "expected", "tools") and value != "0":
            plain = name.removesuffix(".mean").removesuffix("_sha256").replace("_", " ").replace(".", " ")
            settings[plain] = str(given[name])[:8] if given and name.endswith("_sha256") else value
    return settings


def _whole(run: Run, key: str) -> str:
    """A digest, for a setting of the phases that has too many parts to show."""
    values = [phase.get(key) for phase in run.phases]
    return hashlib.sha256(msgspec.json.encode(values, order="sorted")).hexdigest()[:8] if any(values) else ""


def _lanes(run: Run) -> str:
    lanes = flat_settings({"value": [phase.get("lanes") for phase in run.phases]})
    return ", ".join(f"{name.rpartition('.')[2]} {value}".replace("_", " ") for name, value in lanes.items())[:LONGEST]


def workload_of(run: Run) -> WorkloadIdentity:
    endpoint = run.config.get("endpoint", {})
    dataset: dict[str, Any] = next(iter(run.config.get("datasets", [])), {})
    settings = {"model": ", ".join(run.models)[:LONGEST], "endpoint type": str(endpoint.get("type", ""))[:LONGEST]}
    settings["streaming"] = "on" if endpoint.get("streaming") else "off"
    if run.source and "streaming" not in endpoint:
        del settings["streaming"]
    for key in PHASE_KEYS:
        values = flat_settings({"value": [phase.get(key) for phase in run.phases]}).values()
        settings["load" if key == "type" else key.replace("_", " ")] = ", ".join(values)[:LONGEST]
    settings["rate series"] = _whole(run, "rate_series")
    settings["lanes"] = _lanes(run)
    settings["model weights"] = _model_weights(run)
    settings["request template"] = str(endpoint.get("template_sha256", ""))[:8]
    settings |= _request_settings(run, dataset) | _reply_settings(run)
    if isinstance(endpoint.get("extra"), dict):
        settings |= flat_settings(endpoint["extra"])
    if run.source:  # tools make other prompts of the same settings
        settings["tool"] = run.source.tool
    if run.source and not (run.models and run.phases):  # nothing says that another file's is the same
        settings["file"] = ", ".join(run.source.files[:1])[:LONGEST]
    file = PurePath(str(dataset.get("path") or "")).name or str(dataset.get("dataset") or "")
    prompt = PurePath(str(dataset.get("system_prompt_file") or "")).name or str(dataset.get("system_prompt") or "")
    prompt_digest = str(dataset.get("system_prompt_sha256") or "")
    if not prompt_digest and dataset.get("system_prompt"):
        prompt_digest = hashlib.sha256(prompt.encode(errors="replace")).hexdigest()
    contents = {
        "input file": Content(file[:LONGEST], str(dataset.get("sha256") or "")),
        "system prompt": Content(prompt[:40], prompt_digest),
    }
    return WorkloadIdentity({name: value for name, value in settings.items() if value}, contents)


def _warm_up(run: Run) -> str:
    phases = [phase for phase in run.config.get("phases", []) if phase not in run.phases]
    lengths = {"requests": "requests", "sessions": "conversations", "duration": "s"}
    return ", ".join(f"{phase[key]} {unit}" for phase in phases for key, unit in lengths.items() if phase.get(key))


def _conditions(run: Run) -> dict[str, str]:
    endpoint = run.config.get("endpoint", {})
    given = flat_settings({key: endpoint.get(key) for key in CONDITIONS})
    found = {key.replace("_", " "): given.get(key, default) for key, default in CONDITIONS.items()}
    headers = endpoint.get("headers")
    found["headers"] = ", ".join(sorted(map(str.lower, headers)))[:LONGEST] if isinstance(headers, dict) else ""
    found["warm-up"] = _warm_up(run)[:LONGEST]
    others = flat_settings({"tokenizer": run.config.get("tokenizer"), "goodput": run.config.get("slos")})
    found |= {name.removesuffix(".name").replace(".", " "): value for name, value in others.items() if value != "false"}
    return {name: value for name, value in found.items() if value}


def other_differences(base: Run, new: Run) -> list[str]:
    """What may move the figures, though it is the same workload. Two seeds that were drawn are no difference."""
    found = _differing(_conditions(base), _conditions(new))
    if (given_seed(base) or given_seed(new)) and seed_of(base) != seed_of(new):
        found.append(f"random seed {given_seed(base) or 'drawn'} against {given_seed(new) or 'drawn'}")
    return found


def known_differences(base: Run, new: Run) -> list[str]:
    """Where a run is imported. A setting that its file does not hold is no difference."""
    before = workload_of(base).settings
    after = workload_of(new).settings
    are_alike = before.get("tool") == after.get("tool")
    names = [name for name in before if name in after and (are_alike or name in OF_ANY_TOOL)]
    if base.phases and new.phases:
        names += [name for name in LOADS if name not in names]
    # The lengths are compared as they were measured.
    names = [name for name in names if name not in ("tool", "file", "isl", "osl")]
    found = _differing(*({name: own[name] for name in names if name in own} for own in (before, after)))
    files = [workload_of(run).contents["input file"] for run in (base, new)]
    if are_alike and all(map(any, files)) and not files[0].is_same(files[1]):
        found.append(f"data set {files[0]} against {files[1]}")
    return found


def _length_words(measured: float, asked: str) -> str:
    """As it was asked for, unless the server made something else of it."""
    as_asked = asked.isdecimal() and abs(measured - int(asked)) <= LENGTH_TOLERANCE * int(asked)
    return asked if as_asked else _rounded(measured)


def workload_label(run: Run, workload: WorkloadIdentity) -> str:
    """For people. Only `id` tells whether two workloads are the same."""
    settings = workload.settings
    kind = settings.get("endpoint type", "")
    if run.config.get("endpoint", {}).get("streaming") is False:
        kind += ", not streamed"
    lengths = []
    for tag, key, side in (("input_sequence_length", "isl", "in"), ("output_sequence_length", "osl", "out")):
        if (measured := run.figure(tag)) >= 1:
            lengths.append(f"{_length_words(measured, settings.get(key, ''))} {side}")
        elif not run.figure("request_count") and key in settings:
            lengths.append(f"{settings[key]} {side}")
    file = workload.contents["input file"]
    others = [f"{name} {value}" for name, value in settings.items() if name not in IN_THE_LABEL]
    if any(prompt := workload.contents["system prompt"]):
        others.append(f"system prompt {prompt.sha256[:8] or prompt.name}")
    load = load_words(run)
    if settings.get("load") in ("constant", "gamma"):
        load += f" ({settings['load']})"
    if len(run.phases) > 1:
        load += f", {len(run.phases)} phases"
    parts = [
        settings.get("model"),
        kind,
        str(file) if any(file) else "",
        ", ".join(lengths),
        ", ".join(others)[:LONGEST],
        load,
    ]
    return " · ".join(filter(None, parts))
