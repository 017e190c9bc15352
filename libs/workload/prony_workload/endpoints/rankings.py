"""The ranking APIs of NVIDIA NIM, Cohere and Hugging Face's Text Embeddings Inference."""

from collections.abc import Callable

from prony_common.plan import Endpoint
from prony_workload.datasets.packed import Content
from prony_workload.endpoints.api import Api, Json
from prony_workload.endpoints.embeddings import ResultsReply


def _api(path: str, shape: Callable[[str, str | None, list[str]], Json], needs_model: bool = True) -> Api:
    def body(_endpoint: Endpoint, model: str, _messages: list[Json], turn: Content, _limit: int | None) -> Json:
        return shape(model, turn.query, turn.passages)

    return Api(path, body, ResultsReply, generates=False, ranks=True, needs_model=needs_model)


NIM = _api(
    "/v1/ranking",
    lambda model, query, passages: {
        "model": model,
        "query": {"text": query},
        "passages": [{"text": p} for p in passages],
    },
)
COHERE = _api("/v2/rerank", lambda model, query, passages: {"model": model, "query": query, "documents": passages})
TEI = _api("/rerank", lambda _, query, passages: {"query": query, "texts": passages}, needs_model=False)
