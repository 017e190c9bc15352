"""The generate API of Hugging Face's Text Generation Inference."""

from typing import Any

import msgspec
from msgspec import Struct

from prony_common.plan import Endpoint
from prony_common.records import UNKNOWN
from prony_workload.datasets.packed import Content
from prony_workload.endpoints.api import Api, Json, text_of
from prony_workload.reply import Reply, stated_error, token_count


def body(_endpoint: Endpoint, _model: str, messages: list[Json], _: Content, limit: int | None) -> Json:
    return {"inputs": text_of(messages), "parameters": {"details": True} | ({"max_new_tokens": limit} if limit else {})}


class Token(Struct):
    text: str = ""
    special: bool = False


class Details(Struct):
    finish_reason: str | None = None
    generated_tokens: float | None = None
    input_length: float | None = None


class Event(Struct):
    token: Token | None = None
    generated_text: str | None = None
    details: Details | None = None
    error: Any = None


_decode = msgspec.json.Decoder(Event | list[Event]).decode


class GenerateReply(Reply):
    __slots__ = ()

    def read(self, payload: bytes, at: int) -> None:
        decoded = _decode(payload)
        for event in decoded[:1] if isinstance(decoded, list) else [decoded]:
            if event.error:
                self.fail("StreamError", stated_error(event.error))
            if not (event.token and event.token.special):
                self.add_output(event.token.text if event.token else event.generated_text or "", "", at)
            if event.generated_text is not None:
                details = event.details or Details()
                self.finish_reason = details.finish_reason or "stop"
                self.usage = token_count(details.input_length), token_count(details.generated_tokens), UNKNOWN, UNKNOWN


API = Api("/generate", body, GenerateReply, stream_path="/generate_stream", needs_model=False)
