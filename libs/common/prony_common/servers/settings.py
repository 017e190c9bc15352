"""A server's settings, under names that are the same for every kind."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from prony_common.errors import printable
from prony_common.masking import mask

Value = str | bool | int | float
Settings = dict[str, Value]

MAX_TEXT = 200
TITLES = {
    "kind": "kind",
    "version": "version",
    "model": "model",
    "batch_requests": "batch limit",
    "batch_tokens": "tokens in a step",
    "kv_cache_tokens": "KV cache tokens",
    "kv_cache_type": "KV cache type",
    "kv_cache_blocks": "fixed KV cache blocks",
    "kv_cache_bytes": "fixed KV cache bytes",
    "memory_share": "share of GPU memory",
    "prefix_caching": "prefix caching",
    "context_tokens": "context length",
    "tensor_parallel": "tensor parallelism",
    "pipeline_parallel": "pipeline parallelism",
    "data_parallel": "data parallelism",
    "workers": "workers seen",
}
TEXTS = ("kind", "version", "model", "kv_cache_type")


def value_of(name: str, raw: object) -> Value | None:
    """None for a value of the wrong type, and for 0, by which servers mean "not set"."""
    if name in TEXTS:
        return printable(mask(raw[: 10 * MAX_TEXT]))[:MAX_TEXT] if isinstance(raw, str) and raw else None
    if name == "prefix_caching":
        return {"true": True, "false": False}.get(str(raw).lower())
    if isinstance(raw, str | int | float) and not isinstance(raw, bool):
        with suppress(ValueError, OverflowError):
            number = float(raw)
            if math.isfinite(number) and 0 < number < 2**53:
                return int(number) if number.is_integer() else number
    return None


def field_of(document: Any, path: str) -> Any:
    """At a dotted path, in which a number is a place in a list. A leading ! turns a yes into a no."""
    for key in path.removeprefix("!").split("."):
        if isinstance(document, list):
            document = {str(place): item for place, item in enumerate(document[:1])}
        document = document.get(key) if isinstance(document, dict) else None
    if path.startswith("!"):
        return not document if isinstance(document, bool) else None
    return document


def settings_in(document: Any, fields: Mapping[str, str]) -> Settings:
    found: Settings = {}
    for name, paths in fields.items():
        for path in paths.split():
            if (value := value_of(name, field_of(document, path))) is not None:
                found.setdefault(name, value)
    return found


def show(value: Value) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return value if isinstance(value, str) else f"{value:,}"
