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
    parameters: Json = {"details": True}
    if limit:
        parameters["max_new_tokens"] = limit
    return {"inputs": text_of(messages), "parameters": parameters}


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
        event = _decode(payload)
        if isinstance(event, list):  # some servers wrap a whole reply in a list
            if not event:
                return
            event = event[0]
        if event.error:
            self.fail("StreamError", stated_error(event.error))
        if not event.token:
            self.add_output(event.generated_text or "", "", at)
        elif not event.token.special:
            self.add_output(event.token.text, "", at)
        if event.generated_text is not None:
            details = event.details or Details()
            self.finish_reason = details.finish_reason or "stop"
            self.usage = token_count(details.input_length), token_count(details.generated_tokens), UNKNOWN, UNKNOWN


API = Api("/generate", body, GenerateReply, stream_path="/generate_stream", needs_model=False)
