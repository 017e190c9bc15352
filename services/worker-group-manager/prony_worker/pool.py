"""The connections to one server."""

import socket

from prony_common.errors import PronyError
from prony_common.plan import SECOND, Endpoint
from prony_worker.connection import Address, Connection, Owner
from prony_worker.tls import TlsConnection
from prony_workload.requests import Target, tls_context

# Most servers close an idle connection after 5 s. Leaving first avoids the race.
MAX_IDLE_NS = 4 * SECOND


class Pool:
    def __init__(self, number: int, target: Target, endpoint: Endpoint) -> None:
        self._number, self._host = number, target.host
        self._context = tls_context(endpoint) if target.tls else None
        self.idle: list[Connection] = []
        try:
            found = socket.getaddrinfo(target.host, target.port, type=socket.SOCK_STREAM)
        except OSError as error:
            raise PronyError(f"Cannot resolve {target.host}: {error.strerror}.", "Check the host in --url.") from None
        self.addresses: list[Address] = [(family, address) for family, _, _, _, address in found]

    def reuse(self) -> Connection | None:
        while self.idle:
            if not (connection := self.idle.pop()).closed:
                return connection
        return None

    def connect(self, owner: Owner) -> Connection:
        if self._context:
            return TlsConnection(owner, self._number, self.addresses[0], self._context, self._host)
        return Connection(owner, self._number, self.addresses[0])

    def demote(self, address: Address) -> None:
        self.addresses.sort(key=address.__eq__)

    def close_idle(self, now: int) -> None:
        while self.idle and now - self.idle[0].idle_since > MAX_IDLE_NS:
            self.idle.pop(0).close()
