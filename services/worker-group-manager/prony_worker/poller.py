"""Watches the load's sockets. On Linux they share one epoll, so the event loop makes one callback for many reads."""

import asyncio
import select
from collections.abc import Callable
from time import monotonic_ns

Reader = Callable[[int], None]
"""Called with the time at which its socket was found readable."""

READS_PER_TURN = 64


class Poller:
    """When more sockets are readable than one turn takes, the urgent ones are read first."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._readers: dict[int, Reader] = {}
        self._urgent: set[int] = set()
        # One for every socket, and one for the urgent sockets.
        self._epolls = (select.epoll(), select.epoll()) if hasattr(select, "epoll") else None
        self._backlogged = False
        self.last_turn = 0
        """Whatever an urgent socket holds arrived after this time."""
        if self._epolls:
            self._loop.add_reader(self._epolls[0].fileno(), self._turn, *self._epolls)

    def _turn(self, every: "select.epoll", urgent: "select.epoll") -> None:
        now = monotonic_ns()
        reader_of = self._readers.get
        epolls = (urgent, every) if self._backlogged else (every,)
        for epoll in epolls:
            ready = epoll.poll(0, READS_PER_TURN)
            for descriptor, _ in ready:
                if reader := reader_of(descriptor):
                    reader(now)
        if self._backlogged or len(ready) < READS_PER_TURN:
            self.last_turn = now
        self._backlogged = len(ready) == READS_PER_TURN

    def watch(self, descriptor: int, reader: Reader) -> None:
        if not self._epolls:
            self._loop.add_reader(descriptor, lambda: reader(monotonic_ns()))
        elif descriptor not in self._readers:
            self._epolls[0].register(descriptor, select.EPOLLIN)
        self._readers[descriptor] = reader

    def prioritize(self, descriptor: int) -> None:
        if self._epolls and len(self._readers) > 2 * READS_PER_TURN and descriptor not in self._urgent:
            self._urgent.add(descriptor)
            self._epolls[1].register(descriptor, select.EPOLLIN)

    def deprioritize(self, descriptor: int) -> None:
        if self._epolls and descriptor in self._urgent:
            self._urgent.remove(descriptor)
            self._epolls[1].unregister(descriptor)

    def forget(self, descriptor: int) -> None:
        self.deprioritize(descriptor)
        if not self._readers.pop(descriptor, None):
            return
        if self._epolls:
            self._epolls[0].unregister(descriptor)
        else:
            self._loop.remove_reader(descriptor)

    def close(self) -> None:
        if self._epolls:
            self._loop.remove_reader(self._epolls[0].fileno())
            for epoll in self._epolls:
                epoll.close()
