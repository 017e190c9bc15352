"""A stream of bytes to a server: a bare socket, perhaps through a proxy's tunnel, perhaps with TLS.

TLS runs in memory, so that every read still has the kernel's arrival time.
"""

import asyncio
import errno
import fcntl
import os
import socket
import ssl
import termios
from collections.abc import Callable
from time import monotonic_ns
from typing import Any, Literal, NamedTuple, Protocol

from prony_common.records import Failure
from prony_worker.clock import ask_for_stamps
from prony_worker.poller import Poller, Watched
from prony_worker.tls import Tls
from prony_worker.transport import MAX_HEAD_BYTES, failure_of
from prony_workload.connecting import NO_HTTP2, tunnel_refusal

Address = tuple[socket.AddressFamily, Any]
State = Literal["connecting", "tunnelling", "handshaking", "open", "closed"]

TLS_HEADER_BYTES = 5
MAX_PIECES = 64


class Route(NamedTuple):
    """How to get to a server, once the socket is connected."""

    host: str
    tunnel_request: bytes | None
    tls: ssl.SSLContext | None
    needs_http2: bool


class Listener(Protocol):
    """The protocol that is spoken on a link."""

    def on_open(self) -> None: ...

    def on_unreachable(self, failure: Failure, address: Address | None) -> None:
        """The link never opened, and is closed. With an `address`, that one did not answer, and another may."""

    def on_data(self, data: bytes, at: int) -> None:
        """A negative time is not the kernel's."""

    def on_written(self) -> None:
        """What a write had left over has gone out too."""

    def on_end(self, error: OSError | None) -> None:
        """The server has closed the link, or it has broken."""

    def piece_sizes(self, waiting: bytes) -> list[int]: ...


def unit_sizes(waiting: bytes, header_bytes: int, length_field: slice) -> list[int]:
    """Of the records or frames in these bytes. If they begin inside one, the sizes mean nothing, and do no harm."""
    sizes: list[int] = []
    start = 0
    while start < len(waiting) and len(sizes) < MAX_PIECES:
        size = header_bytes + int.from_bytes(waiting[start : start + header_bytes][length_field])
        sizes.append(min(size, len(waiting) - start))
        start += size
    return sizes


class Link(Watched):
    __slots__ = ("_address", "_listener", "_poller", "_route", "_tls", "_tunnel_reply", "state", "unsent")

    def __init__(self, listener: Listener, poller: Poller, address: Address, route: Route) -> None:
        super().__init__(socket.socket(address[0], socket.SOCK_STREAM))
        self.state: State = "connecting"
        self.unsent = memoryview(b"")
        self._listener = listener
        self._poller = poller
        self._address = address
        self._route = route
        self._tunnel_reply = b""
        self._tls = Tls(route.tls, route.host) if route.tls else None
        self.socket.setblocking(False)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ask_for_stamps(self.socket)
        status = self.socket.connect_ex(address[1])
        if status in (0, errno.EINPROGRESS):
            asyncio.get_running_loop().add_writer(self.descriptor, self._on_connect)
        else:
            asyncio.get_running_loop().call_soon(self._on_connect, status)

    @property
    def is_encrypted(self) -> bool:
        return self._tls is not None

    def _advance(self) -> None:
        order = list(STATES)
        later = order[order.index(self.state) + 1 :]
        self.state = next(state for state in later if STATES[state].applies(self._route))
        STATES[self.state].enter(self)

    def _give_up(self, failure: Failure, address: Address | None = None) -> None:
        listener = self._listener
        self.close()
        listener.on_unreachable(failure, address)

    def _on_connect(self, status: int = 0) -> None:
        if self.state == "closed":
            return
        if status := status or self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            doing = "connecting to the proxy" if self._route.tunnel_request else "connecting"
            self._give_up(failure_of(OSError(status, os.strerror(status)), doing), self._address)
            return
        asyncio.get_running_loop().remove_writer(self.descriptor)
        self._poller.watch(self)
        self._advance()

    def _ask_for_tunnel(self) -> None:
        self._send(self._route.tunnel_request or b"")

    def _read_tunnel_reply(self, data: bytes, _at: int) -> None:
        self._tunnel_reply += data
        head, is_whole, rest = self._tunnel_reply.partition(b"\r\n\r\n")
        if data and not is_whole and len(head) < MAX_HEAD_BYTES:
            return
        if refusal := tunnel_refusal(head if is_whole else b""):
            self._give_up(Failure("ProxyError", refusal))
            return
        self._advance()
        if rest:  # an HTTP/2 server speaks first
            STATES[self.state].take(self, rest, -monotonic_ns())

    def _shake_hands(self, data: bytes | None = None, _at: int = 0) -> None:
        assert self._tls
        try:
            is_done = self._tls.shake_hands(data)
        except OSError as error:
            self._give_up(Failure("TlsError", f"The TLS handshake failed: {error}."))
            return
        if output := self._tls.outgoing.read():
            self._send(output)
        if is_done and self._route.needs_http2 and self._tls.session.selected_alpn_protocol() != "h2":
            self._give_up(Failure("ProtocolError", NO_HTTP2))
        elif is_done:
            self._advance()
            if self._tls.incoming.pending:
                STATES[self.state].take(self, b"", -monotonic_ns())

    def _announce(self) -> None:
        self._listener.on_open()

    def _deliver(self, data: bytes, at: int) -> None:
        if not self._tls:
            self._listener.on_data(data, at)
            return
        plain, has_ended, error = self._tls.decrypt(data)
        if plain:
            self._listener.on_data(plain, at)
        if has_ended and self.state == "open":
            self._listener.on_end(error)

    def _ignore(self, *_: object) -> None:
        pass

    def handle(self) -> None:
        reads = self.reads
        self.reads = []
        for data, at in reads:
            if type(data) is bytes and data:
                STATES[self.state].take(self, data, at)
            elif self.state == "open":
                is_error = type(data) is int and data != errno.EPIPE
                self._listener.on_end(OSError(data, os.strerror(int(data))) if is_error else None)
            else:
                STATES[self.state].take(self, b"", at)

    def piece_sizes(self, waiting: bytes) -> list[int]:
        """Encrypted events cannot be told apart, so one TLS record counts as one event."""
        if self.state != "open":
            return []
        return unit_sizes(waiting, TLS_HEADER_BYTES, slice(3, 5)) if self._tls else self._listener.piece_sizes(waiting)

    def write(self, data: bytes) -> int:
        """Returns the time just before its first byte went to the kernel. An error shows in the next read."""
        if self._tls:
            data = self._tls.encrypt(data)
        at = monotonic_ns()
        self._send(data)
        return at

    def _send(self, data: bytes) -> None:
        if self.unsent:
            self.unsent = memoryview(bytes(self.unsent) + data)
            return
        try:
            count = self.socket.send(data)
        except OSError:
            count = 0
        if count < len(data):
            self.unsent = memoryview(data)[count:]
            asyncio.get_running_loop().add_writer(self.descriptor, self._on_writable)

    def _on_writable(self) -> None:
        try:
            self.unsent = self.unsent[self.socket.send(self.unsent) :]
        except BlockingIOError:
            return
        except OSError:  # the server may have refused the request before it was all sent
            asyncio.get_running_loop().remove_writer(self.descriptor)
            return
        if not self.unsent:
            asyncio.get_running_loop().remove_writer(self.descriptor)
            if self.state == "open":
                self._listener.on_written()

    def closed_before_arrival(self) -> bool:
        """Whether the server closed before the last write reached it: its FIN acknowledges all that it had received."""
        try:
            return bool(self.unsent) or any(fcntl.ioctl(self.descriptor, termios.TIOCOUTQ, bytes(4)))
        except OSError:
            return False

    def close(self) -> None:
        if self.state == "closed":
            return
        if self.unsent or self.state == "connecting":
            asyncio.get_running_loop().remove_writer(self.descriptor)
        self.state = "closed"
        self._poller.forget(self)
        self.socket.close()
        del self._listener  # it refers back to this object, and the garbage collector seldom runs during a load


class Stage(NamedTuple):
    applies: Callable[[Route], object]
    enter: Callable[[Link], None]
    take: Callable[[Link, bytes, int], None]
    """It is given what arrives. Before the link is open, no bytes mean that the other side has closed."""


# A link goes down this table, and skips the states that do not apply. From any state it may go to the last.
STATES: dict[State, Stage] = {
    "connecting": Stage(lambda _: True, Link._ignore, Link._ignore),
    "tunnelling": Stage(lambda route: route.tunnel_request, Link._ask_for_tunnel, Link._read_tunnel_reply),
    "handshaking": Stage(lambda route: route.tls, Link._shake_hands, Link._shake_hands),
    "open": Stage(lambda _: True, Link._announce, Link._deliver),
    "closed": Stage(lambda _: True, Link._ignore, Link._ignore),
}
