"""Workers that join over the bus get an input file's rows from it, so those rows must hold no secret."""

from typing import Any

from msgspec import Struct, msgpack

from prony_common.body_secrets import path_of, secrets_in_request
from prony_common.errors import UsageError
from prony_workload.datasets.packed import Dataset

FIX = (
    "Take it out of the file, and pass it with --extra-inputs, --header or --api-key, which reach workers through "
    "their environment. A run with only this machine's own workers sends the file as it is."
)
# What a message, a tool call or a JSON schema says is the load, even if it speaks of passwords.
_SAID = {"content", "parts", "tool_calls", "function_call", "arguments", "input", "output", "properties", "$defs"}


class _Fields(Struct, gc=False):
    """The parts of a `Content` that go into a body as they are."""

    payload: dict[str, Any] | None = None
    extra: dict[str, Any] | None = None
    messages: list[dict[str, Any]] = []

    def secrets(self) -> list[str]:
        has_more = any(message.keys() - {"role", "content"} for message in self.messages)
        parts = (self.payload, self.extra, {"messages": self.messages} if has_more else None)
        return [name for part in parts if part for name in secret_fields(part)]


def _settings_of(value: Any, is_body: bool = False) -> Any:
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return [_settings_of(item) for item in value]
    if not isinstance(value, dict):
        return value
    says_something = not is_body and ("role" in value or "type" in value)
    return {key: _settings_of(inner) for key, inner in value.items() if not (says_something and key in _SAID)}


def secret_fields(body: dict[str, Any]) -> list[str]:
    """Their dotted names."""
    found = secrets_in_request(_settings_of(body, is_body=True))
    return [".".join(map(str, path_of(name)))[:200] for name, value in found.items() if value]


def refuse_secrets_in(dataset: Dataset) -> None:
    decode = msgpack.Decoder(_Fields).decode
    previous = _Fields()
    for number, packed in dataset.each_packed_content():
        fields = decode(packed)
        if fields != previous and (names := fields.secrets()):
            place = f"Request {number + 1:,} of the input"
            raise UsageError(f"{place} has a secret in {names[0]!r}, and secrets must not travel on the bus.", FIX)
        previous = fields
