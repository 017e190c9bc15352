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

LATE_WAKE_NS = MILLISECOND  # a wake-up this late turns spinning on
KEEP_SPINNING_NS = 5 * SECOND  # for this long
SPIN_NS = 4 * MILLISECOND  # before each send
SPIN_SLICE_NS = 100_000  # between turns of the event loop
CONTENDED_SHARE = 0.1  # of the time spent waiting for a core, above which there is no spinning
CLOCK_MONOTONIC = 1
TFD_TIMER_ABSTIME = 1


class Alarm:
    """Calls back at a monotonic time: to microseconds with Linux's timerfd, and elsewhere to a millisecond."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._callback = callback
        self._at: int | None = None
        self._handle: asyncio.TimerHandle | None = None
        self._libc = ctypes.CDLL(None)
        self._descriptor = -1
        if sys.platform == "linux":
            self._descriptor = self._libc.timerfd_create(CLOCK_MONOTONIC, os.O_NONBLOCK)
        if self._descriptor >= 0:
            self._loop.add_reader(self._descriptor, self._ring)

    def set(self, at: int) -> None:
        """An earlier time that is already set stays."""
        if self._at is not None and self._at <= at:
            return
        self._at = at
        if self._descriptor >= 0:
            seconds, nanoseconds = divmod(max(at, 1), SECOND)  # a time of 0 would switch the timer off
            itimerspec = struct.pack("4l", 0, 0, seconds, nanoseconds)
            self._libc.timerfd_settime(self._descriptor, TFD_TIMER_ABSTIME, itimerspec, None)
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
    """An alarm for sends.

    A virtual machine's idle core can wake milliseconds late. After seeing that, the pacer wakes early and spins until
    the send is due. It does not spin while other processes need the core.
    """

    def __init__(self, callback: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._callback = callback
        self._alarm = Alarm(self._ring)
        self._at: int | None = None
        self._spin_until = 0
        self._spinning = False
        self._contended = False
        self._checked_at = monotonic_ns()
        self._cpu_wait_ns = cpu_wait_ns()
        self.spun_ns = 0

    def set(self, at: int) -> None:
        """An earlier time that is already set stays."""
        if self._at is None or at < self._at:
            self._at = at
            if not self._spinning:
                self._alarm.set(at - SPIN_NS if at < self._spin_until else at)

    def next_at(self) -> int | None:
        return self._at

    def adapt(self, now: int, woke_late_ns: int) -> None:
        """Turns spinning on or off."""
        elapsed = now - self._checked_at
        if elapsed > SECOND // 2:
            total_wait = cpu_wait_ns()
            self._contended = total_wait - self._cpu_wait_ns > CONTENDED_SHARE * elapsed
            self._checked_at = now
            self._cpu_wait_ns = total_wait
        if self._contended:
            self._spin_until = 0
        elif woke_late_ns > LATE_WAKE_NS:
            self._spin_until = now + KEEP_SPINNING_NS

    def _ring(self) -> None:
        self._spinning = False
        if self._at is None:
            return
        began = now = monotonic_ns()
        while now < self._at and now - began < SPIN_SLICE_NS:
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
