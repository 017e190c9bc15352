"""A request's place in its run's trace. The worker and the records-manager each work it out."""

import os
from hashlib import sha256
from typing import NamedTuple

from opentelemetry import trace

from prony_common.observe import is_exporting

MAX_SAMPLED = 500
_MIXER = 0x9E3779B97F4A7C15
_WHOLE = (1 << 64) - 1


class RequestTraces(NamedTuple):
    trace_id: int
    salt: int
    every: int
    """0 samples none."""

    def span_id(self, phase: int, index: int, turn: int) -> int:
        """Multiplying by an odd number keeps them distinct."""
        return ((phase << 56 | turn << 44 | index) * _MIXER ^ self.salt) & _WHOLE or 1

    def is_sampled(self, index: int) -> bool:
        return bool(self.every) and index % self.every == 0 and index < self.every * MAX_SAMPLED

    def header(self, phase: int, index: int, turn: int) -> bytes:
        return b"00-%032x-%016x-0%d" % (self.trace_id, self.span_id(phase, index, turn), self.is_sampled(index))


def request_traces(run: str) -> RequestTraces | None:
    """Within the run's span, in a process that exports."""
    context = trace.get_current_span().get_span_context()
    given = os.environ.get("PRONY_TRACE_EVERY", "")
    if not is_exporting() or not context.trace_flags.sampled:
        return None
    return RequestTraces(
        context.trace_id, int.from_bytes(sha256(run.encode()).digest()[:8]), int(given) if given.isdecimal() else 100
    )
