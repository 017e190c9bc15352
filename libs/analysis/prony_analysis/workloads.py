"""What "the same workload" means, for a comparison, the leaderboard and the history.

Two runs have the same workload if they sent the same kind of requests at the same load. An input file counts by its
content, not by its name. The server's address, the random seed and the length of the run do not count.
"""

import hashlib
import math
from pathlib import PurePath
from typing import Any, NamedTuple

import msgspec

from prony_analysis.runs import Run
from prony_analysis.settings import LOADS, LONGEST, flat_settings, load_words

PHASE_KEYS = ("type", *LOADS, "smoothness", "prefill_concurrency", "cancellation")
# These say where the requests came from, or how a file was read. The digest of its content covers them.
NOT_CONTENT = (
    "name",
    "type",
    "random_seed",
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
    "turns.mean": "1",
}
IN_THE_LABEL = ("model", "endpoint type", "streaming", "load", *LOADS, "isl", "osl")
LENGTH_TOLERANCE = 0.25


class Content(NamedTuple):
    """An input file or a system prompt. AIPerf's results and older ones have no digest."""

    name: str = ""
    sha256: str = ""

    def __str__(self) -> str:
        return f"{self.name} (SHA-256 {self.sha256[:8]})".strip() if self.sha256 else self.name or "none"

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
        found = [
            f"{name} {self.settings.get(name, 'none')} against {other.settings.get(name, 'none')}"
            for name in self.settings | other.settings
            if self.settings.get(name) != other.settings.get(name)
        ]
        for name, content in self.contents.items():
            if not content.is_same(other.contents[name]):
                found.append(f"{name} {content} against {other.contents[name]}")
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


def workload_of(run: Run) -> WorkloadIdentity:
    endpoint = run.config.get("endpoint", {})
    dataset: dict[str, Any] = next(iter(run.config.get("datasets", [])), {})
    settings = {"model": ", ".join(run.models)[:LONGEST], "endpoint type": str(endpoint.get("type", ""))[:LONGEST]}
    settings["streaming"] = "on" if endpoint.get("streaming") else "off"
    for key in PHASE_KEYS:
        values = flat_settings({"value": [phase.get(key) for phase in run.phases]}).values()
        settings["load" if key == "type" else key.replace("_", " ")] = ", ".join(values)[:LONGEST]
    settings |= _request_settings(run, dataset)
    if isinstance(endpoint.get("extra"), dict):
        settings |= flat_settings(endpoint["extra"])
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
