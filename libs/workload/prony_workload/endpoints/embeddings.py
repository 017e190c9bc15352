"""OpenAI's embeddings API."""

from typing import Any

import msgspec
from msgspec import Raw, Struct

from prony_common.plan import Endpoint
from prony_common.records import UNKNOWN
from prony_workload.datasets.packed import Content
from prony_workload.endpoints.api import Api, Json, text_of
from prony_workload.reply import Reply, stated_error, token_count


def body(_endpoint: Endpoint, model: str, messages: list[Json], turn: Content, _limit: int | None) -> Json:
    return {"model": model, "input": turn.texts or [text_of(messages)]}


def chat_body(_endpoint: Endpoint, model: str, messages: list[Json], _turn: Content, _limit: int | None) -> Json:
    return {"model": model, "messages": messages}


class Usage(Struct):
    prompt_tokens: float | None = None
    total_tokens: float | None = None


class Results(Struct):
    """The vectors and scores are skipped, not decoded."""

    data: list[Raw] = []
    rankings: list[Raw] = []
    results: list[Raw] = []
    usage: Usage | None = None
    error: Any = None


_decode = msgspec.json.Decoder(Results | list[Raw]).decode


class ResultsReply(Reply):
    """Embeddings or rankings: a list of results, and no output tokens."""

    __slots__ = ()

    def read(self, payload: bytes, at: int) -> None:
        decoded = _decode(payload)
        results = Results(decoded) if isinstance(decoded, list) else decoded
        if results.error:
            self.fail("StreamError", stated_error(results.error))
        if results.data or results.rankings or results.results:
            self.stamps.append(at)
        if usage := results.usage:
            self.usage = token_count(usage.prompt_tokens or usage.total_tokens), UNKNOWN, UNKNOWN, UNKNOWN


API = Api("/v1/embeddings", body, ResultsReply, generates=False)
CHAT = Api("/v1/embeddings", chat_body, ResultsReply, generates=False, media=("images", "audios", "videos"))
