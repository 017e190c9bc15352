"""A worker's clocks: its own monotonic one, the kernel's wall-clock stamps, and the run's."""

import socket
import sys
from collections import deque
from time import monotonic_ns, time_ns

from prony_common.plan import SECOND

SO_TIMESTAMPNS = 35
STEP_NS = 100_000
DISTRUST_AFTER_STEP_NS = SECOND


def ask_for_stamps(connection: socket.socket) -> bool:
    if sys.platform != "linux":
        return False
    try:
        connection.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    except OSError:
        return False
    return True


def wall_minus_monotonic() -> int:
    """The best of three readings, since the process may be interrupted between two clocks."""
    readings = ((monotonic_ns(), time_ns(), monotonic_ns()) for _ in range(3))
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2


class Clock:
    """A monotonic time plus `wall_offset` is a kernel timestamp, and plus `shift` it is a time on the run's clock."""

    def __init__(self) -> None:
        self.wall_offset = wall_minus_monotonic()
        self.shift = self.wall_offset
        self.uncertainty = 0
        self.steps = 0
        self._distrust_until = 0
        self._samples: deque[tuple[int, int]] = deque(maxlen=20)

    def watch_for_step(self) -> None:
        if abs(time_ns() - monotonic_ns() - self.wall_offset) > STEP_NS:
            offset = wall_minus_monotonic()
            if abs(offset - self.wall_offset) > STEP_NS:
                self.wall_offset = offset
                self.steps += 1
                self._distrust_until = monotonic_ns() + DISTRUST_AFTER_STEP_NS

    def is_steady(self, now: int) -> bool:
        """Whether the wall clock has not stepped lately, so that a timestamp that is not recent can be used."""
        self.watch_for_step()
        return now > self._distrust_until

    def compare(self, asked: int, run_time: int, answered: int) -> None:
        """Takes a reading of the run's clock. The shift changes only if the quickest recent round trip rules it out."""
        half_round_trip = (answered - asked) // 2
        midpoint = (asked + answered) // 2
        self._samples.append((half_round_trip, run_time - midpoint))
        self.uncertainty, estimate = min(self._samples)
        if abs(estimate - self.shift) > self.uncertainty + STEP_NS // 10:
            self.shift = estimate
