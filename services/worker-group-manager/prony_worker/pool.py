"""The connections to one server."""

import socket
from collections import deque
from contextlib import suppress

from prony_common.errors import PronyError
from prony_common.plan import SECOND, Endpoint
from prony_worker.connection import Address, Connection, Owner
from prony_worker.tls import TlsConnection
from prony_workload.requests import Destination, tls_context

# Most servers close an idle connection after 5 s. Leaving first avoids the race.
MAX_IDLE_NS = 4 * SECOND
MOST_STALE = 3


class Pool:
    def __init__(self, target: Destination, endpoint: Endpoint) -> None:
        self._host = target.host
        self._context = tls_context(endpoint) if target.tls else None
        self._idle: list[Connection] = []
        self._opened_ahead: deque[Connection] = deque()
        self._reusing = endpoint.connection_reuse != "never"
        self._ever_reused = False
        self._stale = 0
        try:
            found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise PronyError(f"Cannot resolve {target.host}: {error.strerror}.", "Check the host in --url.") from None
        self.addresses: list[Address] = [(family, address) for family, _, _, _, address in found]

    def release(self, connection: Connection, was_reused: bool) -> None:
        self._ever_reused |= was_reused
        self._idle.append(connection) if self._reusing else connection.close()

    def note_stale(self) -> None:
        """A server that closes after every reply would sooner or later do so just as a request arrives."""
        self._stale += 1
        self._reusing &= self._ever_reused or self._stale < MOST_STALE

    def reuse(self) -> Connection | None:
        while self._idle:
            if not (connection := self._idle.pop()).closed:
                return connection
        while self._opened_ahead and (self._opened_ahead[0].ready or self._opened_ahead[0].closed):
            if not (connection := self._opened_ahead.popleft()).closed:
                return connection
        return None

    def open_ahead(self, owner: Owner, wanted: int) -> None:
        """So that a burst of requests need not wait for as many connections."""
        with suppress(OSError):  # the requests will meet the error, and report it
            for _ in range(wanted - len(self._idle) - len(self._opened_ahead)):
                self._opened_ahead.append(self.connect(owner))
                self._opened_ahead[-1].open(None)

    def connect(self, owner: Owner) -> Connection:
        if self._context:
            return TlsConnection(owner, self.addresses[0], self._context, self._host)
        return Connection(owner, self.addresses[0])

    def demote(self, address: Address) -> None:
        self.addresses.sort(key=address.__eq__)

    def close_idle(self, now: int) -> None:
        while self._idle and now - self._idle[0].idle_since > MAX_IDLE_NS:
            self._idle.pop(0).close()
        while self._opened_ahead and now - self._opened_ahead[0].idle_since > MAX_IDLE_NS:
            self._opened_ahead.popleft().close()
