"""What a worker reports: one packed row a request, and a time for each event that carried output."""

import struct

import numpy as np
from msgspec import Struct

SUCCEEDED, FAILED, CANCELLED = range(3)
UNKNOWN = -1

# Times are on the worker's monotonic clock, and 0 where the moment never came.
_FIELDS = {
    "index": "q",
    "turn": "H",
    "phase": "B",
    "target": "H",
    "model": "H",
    "outcome": "B",
    "streamed": "?",
    "reused": "?",
    "reopened": "?",  # its idle connection was closed before the request arrived, so it took another
    "due": "q",  # the schedule's time, or when its slot came free
    "ready": "q",  # it was due and had a slot
    "began": "q",  # the worker took it up
    "sent": "q",  # just before the first send call, so after any connection set-up
    "written": "q",
    "first_byte": "q",
    "end": "q",
    "bytes_sent": "I",
    "bytes_received": "I",
    "events": "i",
    "answer_event": "i",  # the first event that was not reasoning
    "first_tokens": "i",  # in the first event, where usage comes with each
    "doubtful": "i",  # reads whose time is not the kernel's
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
    """A worker's own state while it had load to drive, since its last batch."""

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
    """`failures` and `texts` (the answer and the reasoning, where there was no usage) go by row number."""

    shift_ns: int
    rows: bytes
    stamps: bytes
    failures: dict[int, Failure]
    texts: dict[int, tuple[str, str]]
    vitals: Vitals
    raw: list[bytes] = []
