"""Span ids for requests. They are computed, so the worker and the records-manager agree without any message."""

import os
from hashlib import sha256
from typing import NamedTuple

from opentelemetry import trace

from prony_common.observe import is_exporting

MAX_SAMPLED = 500
DEFAULT_EVERY = 100
_MIXER = 0x9E3779B97F4A7C15
_MASK_64 = (1 << 64) - 1


class RequestTraces(NamedTuple):
    trace_id: int
    salt: int
    every: int
    """Every n-th request is sampled. With 0, none is."""

    def span_id(self, phase: int, index: int, turn: int) -> int:
        request = phase << 56 | turn << 44 | index
        mixed = (request * _MIXER ^ self.salt) & _MASK_64  # an odd multiplier keeps the ids distinct
        return mixed or 1  # 0 is not a valid span id

    def is_sampled(self, index: int) -> bool:
        return bool(self.every) and index % self.every == 0 and index < self.every * MAX_SAMPLED

    def header(self, phase: int, index: int, turn: int) -> bytes:
        return b"00-%032x-%016x-0%d" % (self.trace_id, self.span_id(phase, index, turn), self.is_sampled(index))


def request_traces(run: str) -> RequestTraces | None:
    """Call it within the run's span. None if this process exports no traces, or the run is not sampled."""
    context = trace.get_current_span().get_span_context()
    if not is_exporting() or not context.trace_flags.sampled:
        return None
    salt = int.from_bytes(sha256(run.encode()).digest()[:8])
    setting = os.environ.get("PRONY_TRACE_EVERY", "")
    every = int(setting) if setting.isdecimal() else DEFAULT_EVERY
    return RequestTraces(context.trace_id, salt, every)
