"""A benchmark in progress, as a file for the dashboard: so that looking at it asks nothing of the run itself."""

import fcntl
import os
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from prony_common.events import RunProgress
from prony_common.findings import Finding
from prony_common.outcomes import Outcome

WORK = ".run"
LIVE_FILE = "live.json"
LIVE_FORMAT = 1
MOST_MOMENTS = 400
MOST_STAGES = 200
MAX_LIVE_BYTES = 4 << 20
Phase = Literal["Pending", "Running", "Completed", "Failed", "Cancelled"]
ACTIVE = ("Pending", "Running")


class Moment(Struct):
    """The figures of the phase so far. `time` is when they were received, in seconds since 1970.

    They may have waited, so a rate goes by `elapsed_seconds`, the age of the phase when they were counted.
    """

    time: float
    succeeded: int
    failed: int
    requests_per_second: float
    output_tokens_per_second: float
    time_to_first_token_p50_ms: float | None
    inter_token_latency_p50_ms: float | None
    request_latency_p50_ms: float | None
    request_latency_p99_ms: float | None
    elapsed_seconds: float | None = None


class Stage(Struct):
    """A phase of the load, such as the warm-up. The counts are the last that were reported while it ran."""

    name: str
    fraction_done: float
    succeeded: int
    failed: int
    planned_requests: int | None


class Pod(Struct):
    name: str
    status: str
    restarts: int
    node: str


class Live(Struct, kw_only=True):
    """`run` and `stages` are of the run in progress, which in a sweep is at `point`."""

    format_version: int = LIVE_FORMAT
    started: datetime
    phase: Phase = "Running"
    name: str = ""
    is_sweep: bool = False
    run: str = ""
    point: str = ""
    model: str = ""
    endpoint: str = ""
    load: str = ""
    fraction_done: float | None = None
    error: str = ""
    outcome: Outcome | None = None
    stages: list[Stage] = []
    history: list[Moment] = []
    pods: list[Pod] = []
    findings: list[Finding] = []
    pod_count: int = 0
    """Of all pods. Beyond a limit, `pods` leaves out running ones."""

    def take(self, now: RunProgress, time: float) -> None:
        stages = {each.name: each for each in self.stages if now.run == self.run}
        for earlier in stages.values():
            earlier.fraction_done = 1
        name = now.phase[:64]
        stages[name] = Stage(name, now.fraction_done, now.succeeded, now.failed, now.planned_requests)
        self.run = now.run[:64]
        self.stages = [*stages.values()][-MOST_STAGES:]
        history = self.history
        # Old moments thin out evenly, and the newest is always there.
        if history[2:] and history[-1].time - history[-2].time < (time - history[0].time) / MOST_MOMENTS:
            history.pop()
        history.append(Moment(time, *(getattr(now, name) for name in Moment.__struct_fields__[1:])))
        if len(history) > MOST_MOMENTS:
            del history[1:-1:2]


def read_live(path: Path) -> Live | None:
    with suppress(OSError, ValueError), path.open("rb") as file:
        live = msgspec.json.decode(file.read(MAX_LIVE_BYTES), type=Live)
        return live if live.format_version <= LIVE_FORMAT else None
    return None


def write_live(path: Path, live: Live) -> None:
    """It is only a view, so it is not synced, and a full disk is for others to report."""
    with suppress(OSError):
        (draft := path.with_name(f".{path.name}")).write_bytes(msgspec.json.encode(live))
        draft.replace(path)


def hold(work: Path) -> int:
    """Marks a run's work folder as in use, until the descriptor is closed or the process dies."""
    descriptor = os.open(work, os.O_RDONLY)
    with suppress(OSError):  # some network file systems have no locks
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    return descriptor


def is_held(work: Path) -> bool:
    with suppress(OSError):
        descriptor = os.open(work, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        finally:
            os.close(descriptor)
    return False
