"""The transport to one server: its connections, and which one takes a request."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress
from time import monotonic_ns
from typing import Protocol

from prony_common.errors import PronyError
from prony_common.plan import SECOND, Endpoint
from prony_common.records import Failure
from prony_worker.link import Address, Link, Route
from prony_worker.poller import Poller
from prony_worker.transport import Exchange, Owner, failure_of
from prony_workload.connecting import Destination, first_hop, tls_context, tunnel_request
from prony_workload.shapes import Shapes

# Most servers close an idle connection after 5 s. Closing it first avoids a race with that.
MAX_IDLE_NS = 4 * SECOND
MAX_STALE = 3
MAX_RESENDS = 8


class Connection(Protocol):
    link: Link
    idle_since: int | None

    def send(self, exchange: Exchange) -> None:
        """If the link is not open yet, the request goes out when it is."""

    def close(self) -> None: ...


class Pool:
    def __init__(
        self,
        owner: Owner,
        poller: Poller,
        destination: Destination,
        endpoint: Endpoint,
        new_connection: "Callable[[Pool], Connection]",
    ) -> None:
        self.owner = owner
        self.poller = poller
        self.destination = destination
        self.route = Route(
            destination.host,
            tunnel_request(destination) if destination.proxy else None,
            tls_context(endpoint) if destination.tls else None,
            endpoint.http2,
        )
        self.shapes = Shapes()
        self._new_connection = new_connection
        self._is_sticky = endpoint.connection_reuse == "sticky-user-sessions"
        self.is_shared = endpoint.connection_reuse == "pooled"
        self._with_room: dict[Connection, None] = {}  # the last is used first
        self._ever_reused = False
        self._stale = 0
        host, port = first_hop(destination)
        try:
            found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        except OSError as error:
            fix = f"Check the host in {'--proxy' if destination.proxy else '--url'}."
            raise PronyError(f"Cannot resolve {host}: {error.strerror}.", fix) from None
        self.addresses: list[Address] = [(family, address) for family, _, _, _, address in found]

    def send(self, exchange: Exchange) -> None:
        connection = exchange.conversation.kept
        exchange.conversation.kept = None
        while not connection or connection.link.state == "closed":
            if not self._with_room:
                self._connect(exchange)
                return
            connection, _ = self._with_room.popitem()
        exchange.reused = connection.link.state == "open"
        connection.send(exchange)

    def _connect(self, exchange: Exchange) -> None:
        exchange.reused = False
        exchange.carrier = None
        try:
            self._new_connection(self).send(exchange)
        except OSError as error:
            failure = failure_of(error, "connecting")
            asyncio.get_running_loop().call_soon(self.owner.finish, exchange, monotonic_ns(), failure)

    def open_ahead(self, requests: int) -> None:
        wanted = min(requests, 1) if self.route.needs_http2 and self.is_shared else requests
        with suppress(OSError):  # the requests will meet the error, and report it
            opened = [self._new_connection(self) for _ in range(wanted - len(self._with_room))]
            self._with_room = dict.fromkeys([*reversed(opened), *self._with_room])

    def close_idle(self, now: int) -> None:
        for connection in list(self._with_room):
            if connection.idle_since is None:
                continue
            if now - connection.idle_since <= MAX_IDLE_NS:
                break
            del self._with_room[connection]
            connection.close()

    # The connections call these.

    def offer(self, connection: Connection) -> None:
        """It has room for another request."""
        self._with_room[connection] = None

    def release(self, connection: Connection, exchange: Exchange) -> None:
        """The exchange is over, and the connection may be used again."""
        if exchange.reused:
            self._ever_reused = True
        if self.is_shared:
            self._with_room[connection] = None
        elif self._is_sticky:
            exchange.conversation.kept = connection
        else:
            connection.close()

    def withdraw(self, connection: Connection) -> None:
        self._with_room.pop(connection, None)

    def unreachable(self, exchange: Exchange, failure: Failure, address: Address | None) -> None:
        exchange.tries += 1
        self.addresses.sort(key=lambda each: each == address)
        if address and exchange.tries < len(self.addresses):
            self._connect(exchange)
        else:
            self.owner.finish(exchange, monotonic_ns(), failure)

    def send_again(self, exchange: Exchange) -> None:
        """The server is known not to have taken the request."""
        exchange.reopened = True
        exchange.sent = exchange.written = 0
        exchange.tries += 1
        if exchange.tries > MAX_RESENDS:
            failure = Failure("ConnectionClosed", f"The server turned the request away {exchange.tries} times.")
            self.owner.finish(exchange, monotonic_ns(), failure)
        elif self.route.needs_http2:
            self.send(exchange)
        else:
            # If the server closes each connection after one reply, a request would race with the close.
            self._stale += 1
            if self._stale >= MAX_STALE and not self._ever_reused:
                self.is_shared = False
            self._connect(exchange)
