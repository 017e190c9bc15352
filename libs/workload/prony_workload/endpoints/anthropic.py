"""Anthropic's Messages API."""

from typing import Any

import msgspec
from msgspec import Struct

from prony_common.plan import Endpoint
from prony_common.records import UNKNOWN
from prony_workload.datasets.packed import Content
from prony_workload.endpoints.api import Api, Json, parts_of, split_data_url, split_system
from prony_workload.reply import Reply, stated_error, token_count

DEFAULT_MAX_TOKENS = 1024


def _part(part: Json) -> Json:
    if "image_url" not in part:
        return part
    url = part["image_url"]["url"]
    kind, data = split_data_url(url)
    source = (
        {"type": "base64", "media_type": kind, "data": data} if url.startswith("data:") else {"type": "url", "url": url}
    )
    return {"type": "image", "source": source}


def body(endpoint: Endpoint, model: str, messages: list[Json], _: Content, limit: int | None) -> Json:
    system, rest = split_system(messages)
    rest = [m if isinstance(m.get("content"), str) else m | {"content": list(map(_part, parts_of(m)))} for m in rest]
    request = {
        "model": model,
        "messages": rest,
        "max_tokens": limit or DEFAULT_MAX_TOKENS,
        "stream": endpoint.streaming,
    }
    return request | ({"system": system} if system else {})


class Usage(Struct):
    input_tokens: float | None = None
    output_tokens: float | None = None
    cache_read_input_tokens: float | None = None
    cache_creation_input_tokens: float | None = None


class Block(Struct):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    name: str | None = None
    stop_reason: str | None = None


class Event(Struct):
    """An event, or the message that one holds or that is the whole body."""

    type: str = ""
    delta: Block | None = None
    content_block: Block | None = None
    content: list[Block] | None = None
    message: "Event | str | None" = None
    stop_reason: str | None = None
    usage: Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(Event).decode


class MessagesReply(Reply):
    __slots__ = ()

    def read(self, payload: bytes, at: int) -> None:
        event = _decode(payload)
        blocks = event.content or [block for block in (event.delta, event.content_block) if block]
        answer = "".join(block.text or block.partial_json or block.name or "" for block in blocks)
        self.add_output(answer, "".join(block.thinking or "" for block in blocks), at)
        self.finish_reason = (
            event.stop_reason or (event.delta.stop_reason if event.delta else None) or self.finish_reason
        )
        self.over |= event.type == "message_stop"
        if event.error:
            self.fail("StreamError", stated_error(event.error))
        if usage := event.message.usage if isinstance(event.message, Event) else event.usage:
            inputs = self.usage[0]
            cached = self.usage[3]
            if usage.input_tokens is not None:  # which leaves out what the cache served or took
                cached = token_count(usage.cache_read_input_tokens)
                inputs = token_count(usage.input_tokens + max(0, cached) + (usage.cache_creation_input_tokens or 0))
            outputs = UNKNOWN if event.type == "message_start" else token_count(usage.output_tokens)
            self.usage = inputs, outputs, UNKNOWN, cached


API = Api(
    "/v1/messages",
    body,
    MessagesReply,
    media=("images",),
    key_header="x-api-key",
    headers=(("anthropic-version", "2023-06-01"),),
)
