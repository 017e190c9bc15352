"""OpenAI's Responses API."""

from typing import Any

import msgspec
from msgspec import Struct

from prony_common.plan import Endpoint
from prony_workload.datasets.packed import Content
from prony_workload.endpoints.api import Api, Json, parts_of, split_system
from prony_workload.reply import Reply, stated_error, token_count

ANSWERS = ("response.output_text.delta", "response.function_call_arguments.delta", "response.refusal.delta")
THOUGHTS = ("response.reasoning_text.delta", "response.reasoning_summary_text.delta")
ENDINGS = ("completed", "incomplete", "failed", "cancelled")


def _item(number: int, message: Json) -> Json:
    if message.get("role") == "assistant":  # llama.cpp needs the type, and with a type vLLM needs all the rest
        texts = [{"type": "output_text", "text": part.get("text", ""), "annotations": []} for part in parts_of(message)]
        return {"type": "message", "id": f"msg_{number}", "status": "completed", "role": "assistant", "content": texts}
    if isinstance(message.get("content"), str):
        return message
    parts = [
        {"type": "input_image", "image_url": part["image_url"]["url"]}
        if "image_url" in part
        else part | {"type": "input_text"}
        for part in parts_of(message)
    ]
    return message | {"content": parts}


def body(endpoint: Endpoint, model: str, messages: list[Json], _: Content, limit: int | None) -> Json:
    system, rest = split_system(messages)
    optional = {"instructions": system, "max_output_tokens": limit}
    request = {"model": model, "input": [_item(*each) for each in enumerate(rest)], "stream": endpoint.streaming}
    return request | {name: value for name, value in optional.items() if value}


class Details(Struct):
    cached_tokens: float | None = None
    reasoning_tokens: float | None = None


class Usage(Struct):
    input_tokens: float | None = None
    output_tokens: float | None = None
    input_tokens_details: Details | None = None
    output_tokens_details: Details | None = None


class Item(Struct):
    type: str = ""
    text: str | None = None
    arguments: str | None = None
    content: "list[Item] | str | None" = None


class Event(Struct):
    """An event, or the response that one holds or that is the whole body."""

    type: str = ""
    delta: Any = None
    response: "Event | None" = None
    status: str | None = None
    output: list[Item] | None = None
    usage: Usage | None = None
    error: Any = None
    message: Any = None


_decode = msgspec.json.Decoder(Event).decode


def _text(item: Item) -> str:
    inner = "".join(map(_text, item.content)) if isinstance(item.content, list) else item.content
    return item.text or item.arguments or inner or ""


class ResponsesReply(Reply):
    __slots__ = ()

    def read(self, payload: bytes, at: int) -> None:
        event = _decode(payload)
        if event.type in ANSWERS:
            return self.add_output(str(event.delta or ""), "", at)
        if event.type in THOUGHTS:
            return self.add_output("", str(event.delta or ""), at)
        response = event.response or event
        if response.error or event.type == "error":
            self.fail("StreamError", stated_error(response.error or event.message))
        if response.status in ENDINGS and (event.response or not event.type):
            self._end(response, at)

    def _end(self, response: Event, at: int) -> None:
        self.finish_reason = response.status
        self.over = True
        if response.status in ("failed", "cancelled"):
            self.fail("StreamError", f"The server ended the response as {response.status}.")
        if not self.stamps:
            items = response.output or []
            answer, thoughts = (
                "".join(_text(i) for i in items if (i.type == "reasoning") == thinks) for thinks in (False, True)
            )
            self.add_output(answer, thoughts, at)
        if usage := response.usage:
            reasoning = (usage.output_tokens_details or Details()).reasoning_tokens
            cached = (usage.input_tokens_details or Details()).cached_tokens
            self.usage = tuple(map(token_count, (usage.input_tokens, usage.output_tokens, reasoning, cached)))


API = Api("/v1/responses", body, ResponsesReply, media=("images",))
