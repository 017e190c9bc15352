"""The model of a server that `prony fit` writes: what a step costs, its limits, and how well it was seen to predict."""

from pathlib import Path
from statistics import median
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from prony_common.errors import PronyError
from prony_common.files import pretty_json, write_atomically

MODEL_FORMAT = 1
MAX_MODEL_BYTES = 4 << 20
ASSUMED_CHUNK = 8192
"""Stands for an unknown prefill chunk. Every server has one, and vLLM's and SGLang's are this on a large GPU."""
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Size = Annotated[int, Meta(ge=1, le=10**12)]
Count = Annotated[int, Meta(ge=0, le=10**15)]


class Costs(Struct, frozen=True, forbid_unknown_fields=True):
    """Of one replica. The scheduler adds up those of a step. Those from `overhead_ms` to `lag_steps` delay a reply and
    hold up no other."""

    step_ms: Amount = 0
    step_ms_per_request: Amount = 0
    step_ms_per_doubling: Amount = 0
    step_ms_per_context_token: Amount = 0
    prefill_ms: Amount = 0
    prefill_ms_per_token: Amount = 0
    prefill_ms_per_pair: Amount = 0
    compute_ms_per_token: Amount = 0
    compute_from_tokens: Amount = 0
    prefill_ms_beside_decoding: Amount = 0
    chunk_tokens_per_request: Amount = 0
    overhead_ms: Amount = 0
    overhead_ms_per_token: Amount = 0
    wake_ms: Amount = 0
    jitter_ms: Amount = 0
    lag_steps: Amount = 0
    short_prefill_ms_per_token: Amount = 0
    short_prefill_below_tokens: Amount = 0


USUAL_COSTS = Costs.__struct_fields__[:-2]
"""Every fit has these, and moves them together. A short prefill is dearer on few servers."""
COST_TITLES = {
    "step_ms": ("Each step", "ms"),
    "step_ms_per_request": ("Each running request", "ms"),
    "step_ms_per_doubling": ("Each doubling of the batch", "ms"),
    "step_ms_per_context_token": ("Each token of context", "ms"),
    "prefill_ms": ("A step with prefill", "ms"),
    "prefill_ms_beside_decoding": ("A step with both prefill and decoding", "ms"),
    "prefill_ms_per_token": ("Each prompt token", "ms"),
    "prefill_ms_per_pair": ("Each pair of tokens in prefill attention", "ms"),
    "short_prefill_ms_per_token": ("Each token of a short prefill", "ms"),
    "short_prefill_below_tokens": ("A prefill is short below", "tokens"),
    "compute_ms_per_token": ("Each token of a large step", "ms"),
    "compute_from_tokens": ("A step is large from", "tokens"),
    "chunk_tokens_per_request": ("Each decoding request takes of the chunk", "tokens"),
    "overhead_ms": ("Overhead of a request", "ms"),
    "overhead_ms_per_token": ("Overhead of a prompt token", "ms"),
    "wake_ms": ("Overhead when the server is idle", "ms"),
    "jitter_ms": ("Mean random overhead", "ms"),
    "lag_steps": ("Admission lag", "steps"),
}
LIMIT_TITLES = {"max_batch": "batch limit", "prefill_chunk": "prefill chunk", "kv_tokens": "KV cache size"}
LIMIT_FLAGS = {name: "--" + name.replace("_", "-") for name in LIMIT_TITLES}


class Limits(Struct, frozen=True):
    max_batch: Size | None = None
    prefill_chunk: Size | None = None
    kv_tokens: Size | None = None


class Limit(Struct, frozen=True):
    """An unknown batch or KV limit is simulated as none. `at_least` is how much of it the data was seen to use."""

    value: Size | None = None
    source: Literal["server", "data", "flag", "unknown"] = "unknown"
    at_least: Count = 0


class Span(Struct, frozen=True):
    """What the data covered. The batch and the context are the largest of one replica."""

    input_tokens: tuple[Count, Count] = (0, 0)
    output_tokens: tuple[Count, Count] = (0, 0)
    batch: Count = 0
    context_tokens: Count = 0
    saturated: bool = False
    usual_output_tokens: Count = 0
    are_lengths_estimated: bool = False
    """A run kept only its mean lengths."""


class Check(Struct, frozen=True):
    """A load that was predicted from the others. An error is predicted / measured - 1, under `TAG.STATISTIC`."""

    run: str
    utilisation: Amount | None
    errors: dict[str, Annotated[float, Meta(gt=-1, le=1e12)]]


class ServerModel(Struct, frozen=True, kw_only=True):
    prony_model_version: int = MODEL_FORMAT
    name: str = ""
    server: str = ""
    costs: Costs
    max_batch: Limit = Limit()
    prefill_chunk: Limit = Limit()
    kv_tokens: Limit = Limit()
    template_tokens: Count = 0
    """What the server adds to a prompt and has to prefill."""
    cached_template_tokens: Count = 0
    """What it adds besides, and has in its prefix cache. These still lengthen the context."""
    replicas: Size = 1
    """How many served the runs."""
    runs: Count = 0
    requests: Count = 0
    data: list[Literal["token times", "records", "summaries"]] = []
    span: Span = Span()
    held_out: Literal["runs", "parts", "nothing"] = "nothing"
    checks: list[Check] = []
    misses: dict[str, Amount] = {}
    """How far the model is from the loads that it was fitted to: the size of error that 3 in 4 of them stay within."""
    alternatives: Annotated[list[Costs], Meta(max_length=64)] = []
    """Other costs that explain the data about as well. They part ways where there was no data."""
    warnings: list[str] = []
    """What was wrong with the runs. Every prediction repeats these."""
    notes: list[str] = []

    def limits(self, given: Limits | None = None) -> Limits:
        return Limits(*(getattr(given, name, None) or getattr(self, name).value for name in LIMIT_TITLES))

    def errors(self) -> dict[str, float]:
        """The median size of each figure's error on load that was held out."""
        keys = dict.fromkeys(key for check in self.checks for key in check.errors)
        return {key: median(abs(each.errors[key]) for each in self.checks if key in each.errors) for key in keys}


def save_model(model: ServerModel, path: Path) -> None:
    try:
        write_atomically(path, pretty_json(msgspec.to_builtins(model)))
    except OSError as error:
        raise PronyError(f"Cannot write {path}: {error.strerror}.", "Choose another place.") from None


def is_meant_as_model(path: Path, head_bytes: int = MAX_MODEL_BYTES) -> bool:
    """By the file's first bytes. It may still be damaged."""
    try:
        with path.open("rb") as file:
            return b'"prony_model_version"' in file.read(head_bytes)
    except OSError:
        return False


def load_model(path: Path) -> ServerModel:
    fix = "Give a file that prony fit --save wrote."
    try:
        with path.open("rb") as file:
            content = file.read(MAX_MODEL_BYTES + 1)
    except OSError as error:
        raise PronyError(f"Cannot read {path}: {error.strerror}.", fix) from None
    if len(content) > MAX_MODEL_BYTES:
        raise PronyError(f"{path} is over {MAX_MODEL_BYTES >> 20} MiB, so it is not a model of a server.", fix)
    try:
        document: Any = msgspec.json.decode(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise PronyError(f"{path} is damaged, or is not a model of a server: {error}.", fix) from None
    version = document.get("prony_model_version") if isinstance(document, dict) else None
    if not isinstance(version, int):
        raise PronyError(f"{path} is not a model of a server.", fix)
    if version > MODEL_FORMAT:
        raise PronyError(f"{path} is from a newer Prony.", "Read it with that version, or fit the model again.")
    try:
        model = msgspec.convert(document, ServerModel)
    except msgspec.ValidationError as error:
        raise PronyError(f"{path} is damaged: {error}.", fix) from None
    if not all(each.step_ms + each.step_ms_per_request for each in (model.costs, *model.alternatives)):
        raise PronyError(f"{path} is damaged: a step takes no time.", fix)
    if model.runs and (lost := [name for name in USUAL_COSTS if name not in document["costs"]]):
        raise PronyError(f"{path} is damaged: it was fitted, but its costs lack {lost[0]}.", fix)
    return model
