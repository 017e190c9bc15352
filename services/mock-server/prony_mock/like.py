"""The settings with which the mock server stands in for a server that was fitted."""

from typing import Any

from prony_common.errors import printable
from prony_mock.settings import Settings
from prony_prediction.server_model import ASSUMED_CHUNK, LIMIT_FLAGS, LIMIT_TITLES, ServerModel

UNKNOWN_LIMITS = {"max_batch": 100_000, "prefill_chunk": ASSUMED_CHUNK, "kv_tokens": 10**9}
"""As in a prediction: a batch or a cache of these sizes is no limit."""
COSTS = ("step_ms", "step_ms_per_request", "prefill_ms_per_token")


def settings_like(model: ServerModel) -> dict[str, Any]:
    limits = {name: getattr(model, name).value or size for name, size in UNKNOWN_LIMITS.items()}
    limits["kv_tokens"] = max(16, limits["kv_tokens"])
    return {name: getattr(model.costs, name) for name in COSTS} | limits | ({"model": model.name} if model.name else {})


def describe(model: ServerModel, settings: Settings) -> list[str]:
    what = " on ".join(printable(each) for each in (model.name or "a model", model.server) if each)
    lines = [f"It stands in for {what}. Its times are simulated: they are not a measurement of that server."]
    for name, title in LIMIT_TITLES.items():
        if not getattr(model, name).value and getattr(settings, name) == UNKNOWN_LIMITS[name]:
            used = f"{ASSUMED_CHUNK:,} tokens" if name == "prefill_chunk" else "no limit"
            lines.append(f"The {title} of that server is not known, so it has {used}. {LIMIT_FLAGS[name]} sets one.")
    return lines
