"""Spans for the sampled, the slowest and the failed requests. They come from the records, after the load."""

import heapq
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import numpy as np
from opentelemetry.trace import SpanKind, StatusCode

from prony_common.observe import past_span
from prony_common.plan import Plan
from prony_common.records import FAILED, Failure
from prony_common.request_traces import MAX_SAMPLED, RequestTraces
from prony_common.service import WORKER_GROUP_MANAGER
from prony_records.metrics import Measured

SLOWEST, MAX_FAILED, MAX_SPANS = 20, 100, 1500
OPERATIONS = {"completions": "text_completion", "embeddings": "embeddings"}
TOKENS = {"gen_ai.usage.input_tokens": "input_sequence_length", "gen_ai.usage.output_tokens": "output_sequence_length"}


class _Chosen(NamedTuple):
    row: dict[str, Any]
    first_ns: int
    tokens: dict[str, int]
    failure: Failure | None


Key = tuple[int, int, int]


class RequestSpans:
    def __init__(self, plan: Plan, traces: RequestTraces) -> None:
        self._plan, self._traces = plan, traces
        self._kept: dict[str, dict[Key, _Chosen]] = {"sampled": {}, "failed": {}}
        self._slowest: list[tuple[int, Key, _Chosen]] = []

    def add(self, measured: Measured, failures: dict[int, Failure]) -> None:
        rows, every = measured.rows, self._traces.every

        def chosen(number: int) -> tuple[Key, _Chosen]:
            row = dict(zip(rows.dtype.names or (), rows[number].tolist(), strict=True))
            counts = {name: measured.metrics[tag][number] for name, tag in TOKENS.items()}
            tokens = {name: int(count) for name, count in counts.items() if count == count}
            first = int(measured.first[number]) if row["events"] else 0
            return (row["phase"], row["index"], row["turn"]), _Chosen(row, first, tokens, failures.get(number))

        sampled = (rows["index"] % (every or 1) == 0) & (rows["index"] < every * MAX_SAMPLED)
        for why, which, most in (("sampled", sampled, MAX_SPANS), ("failed", rows["outcome"] == FAILED, MAX_FAILED)):
            self._kept[why].update(map(chosen, np.flatnonzero(which)[: most - len(self._kept[why])].tolist()))
        took = np.where(rows["began"] > 0, rows["end"] - rows["began"], 0)
        slow = np.flatnonzero(took > (self._slowest[0][0] if len(self._slowest) == SLOWEST else 0))
        for number in slow[np.argsort(took[slow])[-SLOWEST:]].tolist():
            add = heapq.heappush if len(self._slowest) < SLOWEST else heapq.heappushpop
            add(self._slowest, (int(took[number]), *chosen(number)))

    def _send(self, key: Key, each: _Chosen, reasons: list[str]) -> None:
        row, endpoint, (phase, index, turn) = each.row, self._plan.endpoint, key
        model, url, operation = (
            endpoint.models[row["model"]],
            urlsplit(endpoint.urls[row["target"]]),
            OPERATIONS.get(endpoint.type, "chat"),
        )
        attributes = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": "anthropic" if endpoint.type == "messages" else "openai",
            "gen_ai.request.model": model,
            "gen_ai.request.max_tokens": row["asked_output"] if row["asked_output"] > 0 else None,
            "gen_ai.response.time_to_first_chunk": (each.first_ns - row["sent"]) / 1e9 if each.first_ns else None,
            **each.tokens,
            "server.address": url.hostname,
            "server.port": url.port,
            "error.type": each.failure and each.failure.type,
            "http.response.status_code": each.failure and each.failure.code,
            "prony.run": self._plan.run,
            "prony.phase": self._plan.phases[phase].title,
            "prony.request_id": self._plan.request_id_format(phase) % (turn, index),
            "prony.kept_as": ",".join(reasons),
        }
        known, began = (
            {name: value for name, value in attributes.items() if value is not None},
            row["began"] or row["end"],
        )
        span = past_span(
            WORKER_GROUP_MANAGER, f"{operation} {model}", self._traces.span_id(*key), began, SpanKind.CLIENT, known
        )
        for name, at in (("sent", row["sent"]), ("first token", each.first_ns)):
            span.add_event(name, timestamp=at) if at else None
        if each.failure:
            span.set_status(StatusCode.ERROR, each.failure.message[:300])
        span.end(max(began, row["end"]))

    def send(self) -> None:
        kept = self._kept | {"slowest": {key: each for _, key, each in self._slowest}}
        for key, each in {key: each for own in kept.values() for key, each in own.items()}.items():
            self._send(key, each, [why for why, own in kept.items() if key in own])
