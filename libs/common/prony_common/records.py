"""What a worker reports: one packed row for each request, and a time for each event that carried output."""

import struct

import numpy as np
from msgspec import Struct

SUCCEEDED, FAILED, CANCELLED = range(3)
UNKNOWN = -1

# Times are on the worker's monotonic clock. The time of something that never happened is 0.
_FIELDS = {
    "index": "q",
    "turn": "H",
    "phase": "B",
    "destination": "H",  # an index into the endpoint's URLs
    "model": "H",  # an index into the endpoint's models
    "outcome": "B",
    "streamed": "?",
    "reused": "?",
    "reopened": "?",  # the server had closed the idle connection, so the request went out on a new one
    "due": "q",  # the schedule's time, or when its slot became free
    "ready": "q",  # it was due and had a slot
    "began": "q",  # the worker started on it
    "sent": "q",  # just before the first send call, so after any connection set-up
    "written": "q",
    "first_byte": "q",
    "end": "q",
    "bytes_sent": "I",
    "bytes_received": "I",
    "events": "i",
    "answer_event": "i",  # the first event that was not reasoning
    "first_tokens": "i",  # tokens in the first event, if every event reports usage
    "doubtful": "i",  # reads without a reliable kernel timestamp
    "asked_input": "i",
    "asked_output": "i",
    "usage_input": "i",
    "usage_output": "i",
    "usage_reasoning": "i",
    "usage_cached": "i",
}
ROW = np.dtype([(name, "<" + code) for name, code in _FIELDS.items()])
pack_row = struct.Struct("<" + "".join(_FIELDS.values())).pack


class Failure(Struct, frozen=True, omit_defaults=True):
    type: str
    message: str
    code: int | None = None


CLIENT_FAILURE = "ClientResourceError"


class Vitals(Struct, frozen=True):
    """A worker's CPU use, clock and delays since its last batch, counted only while it had an assignment."""

    host: str
    kernel_stamps: bool
    clock_offset_ns: int
    clock_uncertainty_ns: int
    clock_steps: int
    wall_ns: int
    cpu_ns: int
    cpu_wait_ns: int
    throttled_ns: int
    loop_lags_ns: list[int]
    load_gaps: list[tuple[int, int]]


class Batch(Struct, frozen=True):
    """Finished requests. Adding `shift_ns` to a time puts it on the run's clock.

    `failures` and `texts` are keyed by row number. `texts` has the answer and the reasoning of replies whose tokens
    the records-manager must count.
    """

    shift_ns: int
    rows: bytes
    stamps: bytes
    failures: dict[int, Failure]
    texts: dict[int, tuple[str, str]]
    vitals: Vitals
    raw: list[bytes] = []
