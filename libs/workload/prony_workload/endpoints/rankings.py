"""The ranking APIs of NVIDIA NIM, Cohere and Hugging Face's Text Embeddings Inference."""

from prony_common.plan import Endpoint
from prony_workload.datasets.packed import Content
from prony_workload.endpoints.api import Api, Json
from prony_workload.endpoints.embeddings import ResultsReply


def _nim_body(_endpoint: Endpoint, model: str, _messages: list[Json], turn: Content, _limit: int | None) -> Json:
    return {"model": model, "query": {"text": turn.query}, "passages": [{"text": text} for text in turn.passages]}


def _cohere_body(_endpoint: Endpoint, model: str, _messages: list[Json], turn: Content, _limit: int | None) -> Json:
    return {"model": model, "query": turn.query, "documents": turn.passages}


def _tei_body(_endpoint: Endpoint, _model: str, _messages: list[Json], turn: Content, _limit: int | None) -> Json:
    return {"query": turn.query, "texts": turn.passages}


NIM = Api("/v1/ranking", _nim_body, ResultsReply, generates=False, ranks=True)
COHERE = Api("/v2/rerank", _cohere_body, ResultsReply, generates=False, ranks=True)
TEI = Api("/rerank", _tei_body, ResultsReply, generates=False, ranks=True, needs_model=False)
