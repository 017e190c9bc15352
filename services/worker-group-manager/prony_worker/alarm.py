"""Timers that are more exact than the event loop's."""

import asyncio
import ctypes
import os
import struct
import sys
from collections.abc import Callable
from time import monotonic_ns

from prony_common.machine import cpu_wait_ns
from prony_common.plan import MILLISECOND, SECOND

LATE_WAKE_NS = MILLISECOND
LEAD_NS = 4 * MILLISECOND
STAY_AWAKE_NS = 5 * SECOND
DOZE_NS = 100_000
CROWDED_SHARE = 0.1


class Alarm:
    """Calls back at a monotonic time. On Linux it is good to microseconds; the loop's own timers, to a millisecond."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._callback = callback
        self._at: int | None = None
        self._handle: asyncio.TimerHandle | None = None
        self._libc = ctypes.CDLL(None)
        self._descriptor: int = self._libc.timerfd_create(1, os.O_NONBLOCK) if sys.platform == "linux" else -1
        if self._descriptor >= 0:
            self._loop.add_reader(self._descriptor, self._ring)

    def set(self, at: int) -> None:
        """An earlier time that is already set stays."""
        if self._at is not None and self._at <= at:
            return
        self._at = at
        if self._descriptor >= 0:
            self._libc.timerfd_settime(self._descriptor, 1, struct.pack("4l", 0, 0, *divmod(max(at, 1), SECOND)), None)
            return
        if self._handle:
            self._handle.cancel()
        self._handle = self._loop.call_later(max(at - monotonic_ns(), MILLISECOND) / SECOND, self._ring)

    def _ring(self) -> None:
        if self._descriptor >= 0:
            try:
                os.read(self._descriptor, 8)
            except BlockingIOError:
                return
        self._at = None
        self._callback()

    def close(self) -> None:
        if self._handle:
            self._handle.cancel()
        if self._descriptor >= 0:
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)


class Pacer:
    """An alarm for sends. A virtual machine's idle core can wake milliseconds late, and where that is seen, the
    pacer wakes early and spins until the time comes. It does not while other processes want the core.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._callback = callback
        self._alarm = Alarm(self._ring)
        self._at: int | None = None
        self._awake_until = 0
        self._spinning = self._crowded = False
        self._looked = monotonic_ns(), cpu_wait_ns()
        self.spun_ns = 0

    def set(self, at: int) -> None:
        """An earlier time that is already set stays."""
        if self._at is None or at < self._at:
            self._at = at
            if not self._spinning:
                self._alarm.set(at - LEAD_NS if at < self._awake_until else at)

    def look_around(self, now: int, woke_late_ns: int) -> None:
        if now - self._looked[0] > SECOND // 2:
            before = self._looked
            self._looked = (now, cpu_wait_ns())
            self._crowded = self._looked[1] - before[1] > CROWDED_SHARE * (now - before[0])
        if self._crowded:
            self._awake_until = 0
        elif woke_late_ns > LATE_WAKE_NS:
            self._awake_until = now + STAY_AWAKE_NS

    def _ring(self) -> None:
        self._spinning = False
        if self._at is None:
            return
        began = now = monotonic_ns()
        while now < self._at and now - began < DOZE_NS:
            now = monotonic_ns()
        self.spun_ns += now - began
        if now < self._at:
            self._spinning = True
            self._loop.call_soon(self._ring)  # replies are read in between
        else:
            self._at = None
            self._callback()

    def close(self) -> None:
        self._at = None
        self._alarm.close()
