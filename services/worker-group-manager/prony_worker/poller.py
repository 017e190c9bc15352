"""Watches the load's sockets. Each turn reads those that are ready, and then handles what it has time for.

A read has the timestamp of its last TCP segment, so a late read makes the earlier events in it look late. That is why
reading comes before handling, and the streams that await their first token before the others. If the worker was held
up anyway, those are read in pieces.
"""

import asyncio
import os
import select
import socket
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from time import monotonic_ns
from types import ModuleType

from prony_common.plan import MILLISECOND, SECOND
from prony_worker import reading
from prony_worker.clock import Clock

READER_VARIABLE = "PRONY_READER"
LATE_NS = 5 * MILLISECOND
HANDLING_NS = MILLISECOND
OLDEST_STAMP_NS = 60 * SECOND
BACKLOGGED_HANDLING_NS = 300_000
READS_PER_TURN = 96
MAX_WAITING_READS = 32
# Waking up costs more than a read. So with many streams, and an event every few microseconds, it naps between turns.
# A stream that awaits its first token ends the nap.
NAP_NS = 200_000
NAP_FROM_STREAMS = 128
STREAMS_PER_READY = 16  # so that a turn takes a small part of one stream's gap


class Watched:
    __slots__ = ("descriptor", "reads", "socket")

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.descriptor = connection.fileno()
        self.reads: list[reading.Read] = []  # not handled yet

    def handle(self) -> None:
        """Takes what was read."""
        raise NotImplementedError

    def piece_sizes(self, waiting: bytes) -> list[int]:
        """How to read these bytes so that each event keeps its own timestamp."""
        raise NotImplementedError


def chosen_reader() -> ModuleType:
    if os.environ.get(READER_VARIABLE) != "python":
        with suppress(ImportError):
            return import_module("prony_worker._reading")
    return reading


class Poller:
    def __init__(self, clock: Clock, next_send: Callable[[], int | None]) -> None:
        self._is_handling = False
        self._after_handling: Callable[[], None] | None = None
        self._clock = clock
        self._next_send = next_send
        self._loop = asyncio.get_running_loop()
        module = chosen_reader()
        self.is_compiled = module is not reading
        self._sockets: dict[int, socket.socket] = {}
        self.reader: reading.Reader = module.Reader(self._sockets)
        self._inlets: dict[int, Watched] = {}
        # Descriptors that are read in pieces, or not at all.
        self._urgent: set[int] = set()
        self.multiplexed: set[int] = set()
        self._full: set[int] = set()
        self._needy: deque[Watched] = deque()
        self._urgently_needy: deque[Watched] = deque()  # once handled, their reads cost less
        self._next_turn: asyncio.Handle | None = None
        self._last_turn = monotonic_ns()
        # On Linux the sockets share one epoll, so the event loop makes one callback for many reads.
        self._epoll = select.epoll() if hasattr(select, "epoll") else None
        self._urgent_epoll = select.epoll() if self._epoll else None
        self._in_urgent_epoll: set[int] = set()
        if self._epoll:
            self._loop.add_reader(self._epoll.fileno(), self._turn)

    def _turn(self, descriptor: int = -1) -> None:
        began = monotonic_ns()
        elapsed = began - self._last_turn
        oldest = max(1, self._last_turn - OLDEST_STAMP_NS) if self._clock.is_steady(began) else began - LATE_NS
        self._last_turn = began
        careful = self.multiplexed | self._urgent if elapsed > LATE_NS else self.multiplexed
        if self._epoll:
            ready = self._epoll.poll(0, READS_PER_TURN)
        else:
            ready = [(descriptor, 0)] if descriptor in self._inlets else []
        is_backlogged = len(ready) == READS_PER_TURN
        if is_backlogged and self._urgent_epoll and self._in_urgent_epoll:
            self._read(self._urgent_epoll.poll(0, len(self._in_urgent_epoll)), careful, oldest)
        self._read(ready, careful, oldest)
        if self._needy or self._urgently_needy:
            self._handle(BACKLOGGED_HANDLING_NS if is_backlogged else HANDLING_NS)
        if len(ready) * NAP_NS > 2 * elapsed and not is_backlogged and not self._next_turn:
            self._nap(len(ready), began)

    def _read(self, ready: list[tuple[int, int]], careful: set[int], oldest: int) -> None:
        if self._full:
            ready = [each for each in ready if each[0] not in self._full]
        if careful:
            for descriptor, _ in ready:
                if descriptor in careful:
                    self._read_in_pieces(self._inlets[descriptor], oldest)
            ready = [each for each in ready if each[0] not in careful]
        for descriptor, got in self.reader.read(ready, self._clock.wall_offset, oldest):
            self._queue(self._inlets[descriptor], got)

    def _queue(self, inlet: Watched, got: reading.Read) -> None:
        if not inlet.reads:
            (self._urgently_needy if inlet.descriptor in self._in_urgent_epoll else self._needy).append(inlet)
        elif len(inlet.reads) >= MAX_WAITING_READS:
            self._full.add(inlet.descriptor)
        inlet.reads.append(got)

    def _read_in_pieces(self, inlet: Watched, oldest: int) -> None:
        try:
            sizes = inlet.piece_sizes(inlet.socket.recv(reading.READ_BYTES, socket.MSG_PEEK))
        except BlockingIOError:
            return
        except OSError as error:  # a socket tells its error only once
            self._queue(inlet, (error.errno or 0, -monotonic_ns()))
            return
        for size in sizes or [reading.READ_BYTES]:
            if got := reading.read(inlet.socket, size, self._clock.wall_offset, oldest):
                self._queue(inlet, got)

    def _handle(self, limit_ns: int) -> None:
        until = monotonic_ns() + limit_ns
        self._is_handling = True
        while (needy := self._urgently_needy or self._needy) and monotonic_ns() < until:
            inlet = needy.popleft()
            self._full.discard(inlet.descriptor)
            inlet.handle()
        self._is_handling = False
        if call := self._after_handling:
            self._after_handling = None
            call()
        if needy and not self._next_turn:
            self._next_turn = self._loop.call_soon(self._go_on)

    def after_handling(self, call: Callable[[], None]) -> None:
        """Once for all that this turn handles, or at once outside a turn."""
        if self._is_handling:
            self._after_handling = call
        else:
            call()

    def _go_on(self) -> None:
        self._next_turn = None
        self._turn()

    def _nap(self, ready: int, now: int) -> None:
        send_at = self._next_send()
        is_send_near = send_at is not None and send_at < now + MILLISECOND
        has_many_streams = len(self._inlets) >= max(NAP_FROM_STREAMS, STREAMS_PER_READY * ready)
        if has_many_streams and not is_send_near and self._urgent_epoll:
            with suppress(ValueError):  # select takes only low descriptors, but its time limit is finer than epoll's
                select.select([self._urgent_epoll], [], [], NAP_NS / SECOND)

    def prioritize(self, descriptor: int) -> None:
        self._urgent.add(descriptor)
        if self._urgent_epoll and len(self._inlets) > READS_PER_TURN and descriptor not in self._in_urgent_epoll:
            self._in_urgent_epoll.add(descriptor)
            self._urgent_epoll.register(descriptor, select.EPOLLIN)

    def deprioritize(self, descriptor: int) -> None:
        self._urgent.discard(descriptor)
        if self._urgent_epoll and descriptor in self._in_urgent_epoll:
            self._in_urgent_epoll.remove(descriptor)
            self._urgent_epoll.unregister(descriptor)

    def watch(self, inlet: Watched) -> None:
        descriptor = inlet.descriptor
        self._inlets[descriptor] = inlet
        self._sockets[descriptor] = inlet.socket
        if self._epoll:
            self._epoll.register(descriptor, select.EPOLLIN)
        else:
            self._loop.add_reader(descriptor, self._turn, descriptor)

    def forget(self, inlet: Watched) -> None:
        descriptor = inlet.descriptor
        if not self._inlets.pop(descriptor, None):
            return
        del self._sockets[descriptor]
        self.deprioritize(descriptor)
        self.multiplexed.discard(descriptor)
        self._full.discard(descriptor)
        if self._epoll:
            self._epoll.unregister(descriptor)
        else:
            self._loop.remove_reader(descriptor)

    def close(self) -> None:
        if self._next_turn:
            self._next_turn.cancel()
        if self._epoll and self._urgent_epoll:
            self._loop.remove_reader(self._epoll.fileno())
            self._epoll.close()
            self._urgent_epoll.close()
