"""OpenAI's chat and completions APIs, with the additions of the servers that imitate them."""

from typing import Any

import msgspec
from msgspec import Struct

from prony_common.plan import Endpoint
from prony_workload.datasets.packed import Content
from prony_workload.endpoints.api import Api, Json, text_of
from prony_workload.reply import Reply, stated_error, token_count

FAILED_FINISHES = ("error", "abort")
USAGE_AT_END = {"include_usage": True}
USAGE_IN_EVERY_EVENT = {"include_usage": True, "continuous_usage_stats": True}


def _body(endpoint: Endpoint, body: Json, limit_field: str, limit: int | None) -> Json:
    body["stream"] = endpoint.streaming
    if limit is not None:
        body[limit_field] = limit
    if endpoint.streaming and endpoint.ask_usage:
        body["stream_options"] = USAGE_IN_EVERY_EVENT if endpoint.per_chunk_usage else USAGE_AT_END
    return body


def chat_body(endpoint: Endpoint, model: str, messages: list[Json], _: Content, limit: int | None) -> Json:
    field = "max_tokens" if endpoint.legacy_max_tokens else "max_completion_tokens"
    return _body(endpoint, {"model": model, "messages": messages}, field, limit)


def completion_body(endpoint: Endpoint, model: str, messages: list[Json], turn: Content, limit: int | None) -> Json:
    is_batch = len(turn.texts) > 1 and len(messages) == 1
    prompt = turn.texts if is_batch else text_of(messages)
    return _body(endpoint, {"model": model, "prompt": prompt}, "max_tokens", limit)


class Part(Struct, gc=False):
    text: str | None = None
    thinking: "str | list[Part] | None" = None


class Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class ToolCall(Struct, gc=False):
    function: Function | None = None


class Delta(Struct, gc=False):
    content: str | list[Part] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    tool_calls: list[ToolCall] | None = None
    function_call: Function | None = None


class Choice(Struct, gc=False):
    delta: Delta | None = None
    message: Delta | None = None
    text: str | None = None
    finish_reason: str | None = None


class Details(Struct, gc=False):
    cached_tokens: float | None = None
    reasoning_tokens: float | None = None


class Usage(Struct, gc=False):
    prompt_tokens: float | None = None
    completion_tokens: float | None = None
    reasoning_tokens: float | None = None
    prompt_tokens_details: Details | None = None
    completion_tokens_details: Details | None = None


class Groq(Struct, gc=False):
    usage: Usage | None = None


class Chunk(Struct, gc=False):
    choices: list[Choice] | None = None
    usage: Usage | None = None
    x_groq: Groq | None = None
    error: Any = None
    message: Any = None  # with no choices, an error in the flat form of older vLLM releases


_decode = msgspec.json.Decoder(Chunk).decode


def _text(parts: str | list[Part] | None) -> str:
    return "".join(part.text or "" for part in parts) if isinstance(parts, list) else parts or ""


def _answer_and_reasoning(delta: Delta) -> tuple[str, str]:
    answer = _text(delta.content) or delta.refusal or ""
    reasoning = delta.reasoning_content or delta.reasoning or ""
    if isinstance(delta.content, list):
        reasoning += "".join(_text(part.thinking) for part in delta.content)
    if delta.tool_calls or delta.function_call:
        for function in (delta.function_call, *(call.function for call in delta.tool_calls or ())):
            if function:
                answer += (function.name or "") + str(function.arguments or "")
    return answer, reasoning


class OpenAiReply(Reply):
    __slots__ = ()

    def read(self, payload: bytes, at: int) -> None:
        chunk = _decode(payload)
        if chunk.choices:
            choice = chunk.choices[0]
            delta = choice.delta or choice.message
            if delta is None:
                answer = choice.text or ""
                reasoning = ""
            elif delta.content and type(delta.content) is str and not delta.tool_calls:  # the usual case, inlined
                answer = delta.content
                reasoning = delta.reasoning_content or delta.reasoning or ""
            else:
                answer, reasoning = _answer_and_reasoning(delta)
                answer = answer or choice.text or ""
            self.add_output(answer, reasoning, at)
            if choice.finish_reason:
                self.finish_reason = choice.finish_reason
                if choice.finish_reason in FAILED_FINISHES and not chunk.error:
                    self.fail("StreamError", f"The server ended the reply with finish_reason '{choice.finish_reason}'.")
        elif chunk.message and chunk.choices is None:
            self.fail("StreamError", stated_error(chunk.message))
        usage = chunk.usage or (chunk.x_groq and chunk.x_groq.usage)
        if usage:
            self._note_usage(usage)
        if chunk.error:
            code = chunk.error.get("code") if isinstance(chunk.error, dict) else None
            self.fail("StreamError", stated_error(chunk.error), code if code in range(100, 600) else None)

    def _note_usage(self, usage: Usage) -> None:
        if usage.prompt_tokens is None and usage.completion_tokens is None:
            return
        if len(self.stamps) == 1 and not self.finish_reason and self.usage[1] <= 0:
            self.first_tokens = max(1, token_count(usage.completion_tokens))
        details = usage.completion_tokens_details
        reasoning_tokens = usage.reasoning_tokens
        if details and details.reasoning_tokens is not None:
            reasoning_tokens = details.reasoning_tokens
        cache = usage.prompt_tokens_details
        self.usage = (
            token_count(usage.prompt_tokens),
            token_count(usage.completion_tokens),
            token_count(reasoning_tokens),
            token_count(cache.cached_tokens if cache else None),
        )


CHAT = Api("/v1/chat/completions", chat_body, OpenAiReply, media=("images", "audios", "videos"))
COMPLETIONS = Api("/v1/completions", completion_body, OpenAiReply)
