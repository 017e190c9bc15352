"""Watches the load's sockets. On Linux the event loop sees them as one, which spares it a handle for each read."""

import asyncio
import select
from collections.abc import Callable
from time import monotonic_ns

Reader = Callable[[int], None]
"""Is told when its socket was found readable."""

READS_A_TURN = 64


class Poller:
    """When reads queue up, those of urgent sockets go first."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._readers: dict[int, Reader] = {}
        self._urgent: set[int] = set()
        self._epolls = (select.epoll(), select.epoll()) if hasattr(select, "epoll") else None
        self._queued = False
        self.last_turn = 0
        """Whatever an urgent socket holds arrived after this time."""
        if self._epolls:
            self._loop.add_reader(self._epolls[0].fileno(), self._turn, *self._epolls)

    def _turn(self, every: "select.epoll", urgent: "select.epoll") -> None:
        now = monotonic_ns()
        reader_of = self._readers.get
        for poller in (urgent, every) if self._queued else (every,):
            ready = poller.poll(0, READS_A_TURN)
            for descriptor, _ in ready:
                if reader := reader_of(descriptor):
                    reader(now)
        if self._queued or len(ready) < READS_A_TURN:
            self.last_turn = now
        self._queued = len(ready) == READS_A_TURN

    def watch(self, descriptor: int, reader: Reader) -> None:
        if not self._epolls:
            self._loop.add_reader(descriptor, lambda: reader(monotonic_ns()))
        elif descriptor not in self._readers:
            self._epolls[0].register(descriptor, select.EPOLLIN)
        self._readers[descriptor] = reader

    def hurry(self, descriptor: int) -> None:
        if self._epolls and len(self._readers) > 2 * READS_A_TURN and descriptor not in self._urgent:
            self._urgent.add(descriptor)
            self._epolls[1].register(descriptor, select.EPOLLIN)

    def relax(self, descriptor: int) -> None:
        if self._epolls and descriptor in self._urgent:
            self._urgent.remove(descriptor)
            self._epolls[1].unregister(descriptor)

    def forget(self, descriptor: int) -> None:
        self.relax(descriptor)
        if self._readers.pop(descriptor, None):
            self._epolls[0].unregister(descriptor) if self._epolls else self._loop.remove_reader(descriptor)

    def close(self) -> None:
        if self._epolls:
            self._loop.remove_reader(self._epolls[0].fileno())
            for epoll in self._epolls:
                epoll.close()
