"""The connections to one server."""

import socket
from collections import deque
from contextlib import suppress

from prony_common.errors import PronyError
from prony_common.plan import SECOND, Endpoint
from prony_worker.connection import Address, Connection, Owner
from prony_worker.tls import TlsConnection
from prony_workload.requests import Destination, tls_context

# Most servers close an idle connection after 5 s. Closing it first avoids a race with that.
MAX_IDLE_NS = 4 * SECOND
MAX_STALE = 3


class Pool:
    def __init__(self, destination: Destination, endpoint: Endpoint) -> None:
        self._host = destination.host
        self._context = tls_context(endpoint) if destination.tls else None
        self._idle: list[Connection] = []
        self._opened_ahead: deque[Connection] = deque()
        self._reusing = endpoint.connection_reuse != "never"
        self._ever_reused = False
        self._stale = 0
        try:
            found = socket.getaddrinfo(destination.host, destination.port, type=socket.SOCK_STREAM)
        except OSError as error:
            cause = f"Cannot resolve {destination.host}: {error.strerror}."
            raise PronyError(cause, "Check the host in --url.") from None
        self.addresses: list[Address] = [(family, address) for family, _, _, _, address in found]

    def release(self, connection: Connection, was_reused: bool) -> None:
        if was_reused:
            self._ever_reused = True
        if self._reusing:
            self._idle.append(connection)
        else:
            connection.close()

    def note_stale(self) -> None:
        """Stops reusing connections if the server closes each after one reply: a request would race with the close."""
        self._stale += 1
        if self._stale >= MAX_STALE and not self._ever_reused:
            self._reusing = False

    def reuse(self) -> Connection | None:
        while self._idle:
            connection = self._idle.pop()
            if connection.state == "open":
                return connection
        while self._opened_ahead and self._opened_ahead[0].state != "connecting":
            connection = self._opened_ahead.popleft()
            if connection.state == "open":
                return connection
        return None

    def open_ahead(self, owner: Owner, wanted: int) -> None:
        """Opens connections before a burst of requests needs them."""
        with suppress(OSError):  # the requests will meet the error, and report it
            for _ in range(wanted - len(self._idle) - len(self._opened_ahead)):
                self._opened_ahead.append(self.connect(owner))
                self._opened_ahead[-1].open(None)

    def connect(self, owner: Owner) -> Connection:
        if self._context:
            return TlsConnection(owner, self.addresses[0], self._context, self._host)
        return Connection(owner, self.addresses[0])

    def demote(self, address: Address) -> None:
        """Moves an address that did not answer to the end."""
        self.addresses.sort(key=lambda each: each == address)

    def close_idle(self, now: int) -> None:
        while self._idle and now - self._idle[0].idle_since > MAX_IDLE_NS:
            self._idle.pop(0).close()
        while self._opened_ahead and now - self._opened_ahead[0].idle_since > MAX_IDLE_NS:
            self._opened_ahead.popleft().close()
