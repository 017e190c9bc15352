"""One HTTP/1.1 connection. It uses a bare socket, so that every read has the kernel's arrival time.

`_on_readable` runs once for every token, and is the worker's main cost. It takes the bytes and their timestamp from
`recvmsg`, so a busy worker does not inflate a latency. Then there are two paths:

- The general path parses HTTP with httptools, and gives the body to the `Reply` (see prony_workload.reply).
- The fast path parses nothing. Once the reply knows the shape of its events, a read that is exactly one HTTP chunk of
  that shape only has its text and its time appended. The HTTP parser never sees such a read. That is safe because the
  parser was between two chunks before it, and would be again after it.

A read has the timestamp of its last TCP segment, so a late read makes the earlier events in it look late. To protect
the TTFT, a connection that awaits its first token is read before the others, and one event at a time if it is late.
"""

import asyncio
import errno
import fcntl
import os
import re
import socket
import struct
import termios
from collections.abc import Callable
from http import HTTPStatus
from time import monotonic_ns
from typing import Any, Literal, Protocol

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from prony_common.plan import MILLISECOND, SECOND
from prony_common.records import CLIENT_FAILURE, Failure
from prony_worker.assignment import Assignment
from prony_worker.clock import Clock, ask_for_stamps
from prony_worker.poller import Poller
from prony_workload.reply import MAX_ERROR_BYTES, Reply, Shape, error_in_body, needs_escape
from prony_workload.requests import Conversation, Request

READ_BYTES = 16384
MAX_HEAD_BYTES = 256 << 10
MAX_REPLY_BYTES = 128 << 20
CONTROL_BYTES = 32  # room for one timestamp
FRESH_NS = 5 * MILLISECOND  # a timestamp this close to now needs no further check
# After a reply this quick, the next one's first token gets no special care, which would cost more than it gains.
INSTANT_NS = MILLISECOND
CLIENT_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM)

Address = tuple[socket.AddressFamily, Any]
State = Literal["connecting", "open", "closed"]
"""A connection only moves forward through these. "connecting" includes the TLS handshake."""

_timespec = struct.Struct("@2l").unpack
# For a read of each length, the size line that it begins with if it is exactly one HTTP chunk.
_SIZE_LINES = {len(b"%x\r\n" % size) + size + len(b"\r\n"): b"%x\r\n" % size for size in range(1, 2048)}
_EVENT_END = re.compile(rb"\n\r?\n(\r\n)?")


class Exchange:
    """One request and its reply. The times are those of a row in prony_common.records."""

    # Defaults are on the class, so that creating an exchange does not pay for them.
    connection: "Connection | None" = None
    sent = 0
    written = 0
    first_byte = 0
    received = 0  # bytes
    doubtful = 0  # reads without a reliable kernel timestamp
    addresses_tried = 0
    status = 0
    reused = False
    reopened = False
    prefilling = False  # it holds a slot of --prefill-concurrency

    def __init__(
        self, assignment: Assignment, conversation: Conversation, request: Request, reply: Reply, due: int, ready: int
    ) -> None:
        self.assignment = assignment
        self.conversation = conversation
        self.reply = reply
        self.due = due
        self.ready = ready
        self.wire, self.asked_input, self.asked_output = request
        self.began = monotonic_ns()


class Owner(Protocol):
    """What a connection needs from the engine."""

    clock: Clock
    poller: Poller

    def finish(self, exchange: Exchange, at: int, failure: Failure | None) -> None: ...

    def release(self, connection: "Connection", exchange: Exchange) -> None:
        """The connection is idle, and may be used again."""

    def reopen(self, exchange: Exchange) -> None:
        """The server had closed the connection, and the request is known not to have reached it."""

    def unreachable(self, exchange: Exchange, address: Address, error: OSError) -> None: ...

    def prefilled(self, exchange: Exchange, at: int) -> None:
        """The first token has arrived."""

    def linger(self, exchange: Exchange) -> None:
        """The stream has had its last event, but the HTTP body has not ended yet."""


def failure_of(error: OSError, doing: str) -> Failure:
    kind = CLIENT_FAILURE if error.errno in CLIENT_ERRNOS else type(error).__name__
    return Failure(kind, f"{error.strerror or error} while {doing}.")


def _ignore(_data: bytes, _at: int) -> None:
    pass


class Connection:
    # The fast path touches only the first few, so they are together in the processor's cache.
    __slots__ = (
        *("_socket", "_clock", "_shape", "_bytes_left", "_awaiting_first_token", "_decrypt", "_arrived", "_reply"),
        *("_exchange", "_owner", "_address", "_loop", "_descriptor", "_parser", "_sink", "_last_piece", "_unsent"),
        *("_error_body", "_byte_limit", "_status", "_framed", "_keep_alive", "_complete", "_watching_writes"),
        *("_last_was_instant", "idle_since", "state"),
    )

    def __init__(self, owner: Owner, address: Address) -> None:
        self.idle_since = monotonic_ns()
        self.state: State = "connecting"
        self._owner = owner
        self._clock = owner.clock
        self._address = address
        self._loop = asyncio.get_running_loop()
        self._socket = socket.socket(address[0], socket.SOCK_STREAM)
        self._socket.setblocking(False)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        ask_for_stamps(self._socket)
        self._descriptor = self._socket.fileno()
        self._parser = HttpResponseParser(self)
        self._decrypt: Callable[[bytes], bytes] | None = None
        self._unsent = memoryview(b"")
        self._watching_writes = False
        self._last_was_instant = False
        # The rest is about the current exchange.
        self._exchange: Exchange | None = None
        self._reply = Reply()
        self._awaiting_first_token = False
        self._shape: Shape | None = None  # set while the fast path is open
        self._sink: Callable[[bytes, int], None] = _ignore  # takes the body
        self._last_piece = b""  # of the body, in the latest parsed read
        self._arrived = 0  # the time of the latest parsed read
        self._error_body = bytearray()
        self._byte_limit = 0
        self._bytes_left = 0
        # What the HTTP parser has found.
        self._status = 0
        self._framed = False  # the body has a length or is chunked, so a close does not mark its end
        self._keep_alive = False
        self._complete = False

    def open(self, exchange: Exchange | None) -> None:
        """Connects, and then sends the exchange's request if there is one."""
        self._exchange = exchange
        if exchange:
            exchange.connection = self
        status = self._socket.connect_ex(self._address[1])
        if status in (0, errno.EINPROGRESS):
            self._watch_writes(self._on_connect)
        else:
            self._loop.call_soon(self._on_connect, status)

    def _on_connect(self, status: int = 0) -> None:
        if self.state == "closed":
            return
        status = status or self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        if status:
            exchange = self._exchange
            self.close()
            if exchange:
                self._owner.unreachable(exchange, self._address, OSError(status, os.strerror(status)))
            return
        self._watch_writes(None)
        self._on_open()

    def _on_open(self) -> None:
        self._owner.poller.watch(self._descriptor, self._on_readable)
        self.state = "open"
        if self._exchange:
            self.send(self._exchange)

    def _watch_writes(self, callback: Callable[[], None] | None) -> None:
        if callback:
            self._loop.add_writer(self._descriptor, callback)
        elif self._watching_writes:
            self._loop.remove_writer(self._descriptor)
        self._watching_writes = callback is not None

    @property
    def sending(self) -> bool:
        return bool(self._unsent)

    def _encode(self, data: bytes) -> bytes:
        return data

    def send(self, exchange: Exchange) -> None:
        self._exchange = exchange
        exchange.connection = self
        self._reply = exchange.reply
        self._bytes_left = self._byte_limit = MAX_HEAD_BYTES
        self._status = 0
        self._complete = False
        self._awaiting_first_token = not self._last_was_instant
        data = self._encode(exchange.wire)
        exchange.sent = monotonic_ns()
        self._write(data)
        exchange.written = monotonic_ns()
        if self._awaiting_first_token:
            self._owner.poller.prioritize(self._descriptor)

    def _write(self, data: bytes) -> None:
        if self._unsent:
            self._unsent = memoryview(bytes(self._unsent) + data)
        else:
            try:
                count = self._socket.send(data)
            except OSError:
                count = 0  # _on_writable meets the same error, and handles it outside this call stack
            else:
                if count == len(data):
                    return
            self._unsent = memoryview(data)[count:]
        self._watch_writes(self._on_writable)

    def _on_writable(self) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            return
        except OSError:
            # The next read tells why. The server may have refused the request before it was all sent.
            self._watch_writes(None)
            return
        if not self._unsent:
            self._watch_writes(None)
            if self._exchange and self._exchange.sent:
                self._exchange.written = monotonic_ns()

    def _on_readable(self, now: int) -> None:
        # This is one long function on purpose: a call would be paid for every token.
        try:
            size = self._first_read_size() if self._awaiting_first_token else READ_BYTES
            data, control, _, _ = self._socket.recvmsg(size, CONTROL_BYTES)
        except BlockingIOError:
            return
        except OSError as error:
            self._on_end(None if error.errno == errno.EPIPE else error)
            return
        if not data:
            self._on_end(None)
            return

        at = 0
        if control:
            seconds, nanoseconds = _timespec(control[0][2])
            at = seconds * SECOND + nanoseconds - self._clock.wall_offset
        if not -FRESH_NS < now - at < FRESH_NS and not self._clock.is_plausible(at):
            at = monotonic_ns()
            if self._exchange:
                self._exchange.doubtful += 1
        if self._decrypt:
            data = self._decrypt(data)
            if not data:
                return
        length = len(data)
        self._bytes_left -= length

        # The fast path: one chunk with one event, which differs from the earlier ones only in its text.
        if self._shape and self._bytes_left > 0:
            before, after, output, stamps = self._shape
            size_line = _SIZE_LINES.get(length)
            if size_line:
                start = len(size_line)
                if data[:start] == size_line and data.startswith(before, start) and data.endswith(after):
                    text = data[start + len(before) : -len(after)]
                    if text and not needs_escape(text):
                        output += text
                        stamps.append(at)
                        return

        self._arrived = at
        is_first_read = self._bytes_left + length == MAX_HEAD_BYTES
        self._parse(data)
        if is_first_read and size < READ_BYTES and self._awaiting_first_token and self.state != "closed":
            self._on_readable(now)  # that was the HTTP head, and the first token may be waiting behind it

    def _first_read_size(self) -> int:
        """If the worker is late, it reads only the first waiting event, so that this keeps its own timestamp."""
        if monotonic_ns() - self._owner.poller.last_turn < FRESH_NS:
            return READ_BYTES
        return self._first_event_size(self._socket.recv(READ_BYTES, socket.MSG_PEEK)) or READ_BYTES

    def _first_event_size(self, waiting: bytes) -> int:
        end = _EVENT_END.search(waiting)
        return end.end() if end else 0

    def _parse(self, data: bytes) -> None:
        reply = self._reply
        self._last_piece = b""
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if not self._complete:
                self._fail(Failure("ProtocolError", f"The reply is not valid HTTP/1.1: {error}."))
                return
            self._keep_alive = False  # the reply is good, but junk follows it
        if self._complete or reply.over or self._bytes_left < 0:
            self._shape = None
            self._on_reply_end()
        elif reply.stamps:
            self._awaiting_first_token = False
            self._owner.poller.deprioritize(self._descriptor)
            if self._exchange and self._exchange.prefilling:
                self._owner.prefilled(self._exchange, self._arrived)
            between_chunks = self._last_piece and data.endswith(self._last_piece + b"\r\n")
            self._shape = reply.shape(self._last_piece, b"\r\n") if between_chunks else None

    # httptools calls the on_* methods from within _parse.

    def on_message_begin(self) -> None:
        self._framed = False
        if self._complete or not self._exchange:  # a reply that nobody asked for; the connection must be closed
            self._sink = _ignore
            self._keep_alive = False
            self._bytes_left = -1
        elif not self._exchange.first_byte:
            self._exchange.first_byte = self._arrived

    def on_header(self, name: bytes, _value: bytes) -> None:
        if name.lower() in (b"content-length", b"transfer-encoding"):
            self._framed = True

    def on_headers_complete(self) -> None:
        status = self._parser.get_status_code()
        if status >= 200 and self._exchange and not self._complete:
            self._exchange.status = status
            self._status = status
            self._keep_alive = self._parser.should_keep_alive()
            limit = MAX_REPLY_BYTES if status < 300 else MAX_ERROR_BYTES + READ_BYTES
            self._bytes_left += limit
            self._byte_limit += limit
            self._sink = self._reply.feed if status < 300 else self._keep_error

    def on_body(self, data: bytes) -> None:
        self._last_piece = data
        self._sink(data, self._arrived)

    def on_message_complete(self) -> None:
        self._complete = self._status != 0  # an interim 1xx reply leaves the status at 0

    def _keep_error(self, data: bytes, _at: int) -> None:
        self._error_body += data

    def _on_reply_end(self) -> None:
        if not self._exchange:
            if self._bytes_left < 0:
                self.close()
        elif self._complete or self._reply.failure or len(self._error_body) > MAX_ERROR_BYTES:
            self._finish(self._arrived, self._reply_failure(cut=False))
        elif self._bytes_left < 0:
            if self._status:
                message = f"The reply is over {MAX_REPLY_BYTES >> 20} MiB."
            else:
                message = f"The reply's HTTP headers are over {MAX_HEAD_BYTES >> 10} KiB."
            self._fail(Failure("ReplyTooLarge", message))
        else:
            self._owner.linger(self._exchange)

    def _reply_failure(self, cut: bool) -> Failure | None:
        if self._status < 300:
            return self._reply.end(self._arrived, cut)
        phrase = next((status.phrase for status in HTTPStatus if status == self._status), f"HTTP {self._status}")
        message = error_in_body(bytes(self._error_body))
        self._error_body = bytearray()
        return Failure(phrase, message or phrase, self._status)

    def _on_end(self, error: OSError | None) -> None:
        """The server has closed the connection, or it has broken."""
        exchange = self._exchange
        if not exchange:
            self.close()
        elif self._status:
            self._keep_alive = False
            self._finish(monotonic_ns(), self._reply_failure(cut=self._framed or error is not None))
        elif exchange.reused and not exchange.first_byte and not error and self._closed_before_arrival():
            self.close()
            self._owner.reopen(exchange)
        elif error:
            self._fail(failure_of(error, "waiting for the reply"))
        else:
            self._fail(Failure("ConnectionClosed", "The server closed the connection without a reply."))

    def _closed_before_arrival(self) -> bool:
        """Whether the server closed before the request reached it: its FIN acknowledges all that it had received."""
        try:
            return bool(self._unsent) or any(fcntl.ioctl(self._descriptor, termios.TIOCOUTQ, bytes(4)))
        except OSError:
            return False

    def _fail(self, failure: Failure) -> None:
        self._complete = False
        self._finish(monotonic_ns(), failure)

    def _finish(self, at: int, failure: Failure | None) -> None:
        exchange = self._exchange
        stamps = self._reply.stamps
        self._shape = None
        self._awaiting_first_token = False
        if not exchange:
            self.close()
            return
        exchange.received = max(0, self._byte_limit - self._bytes_left)
        self._last_was_instant = at - exchange.sent < INSTANT_NS
        if not self._keep_alive and stamps and stamps[-1] == self._arrived:
            exchange.doubtful += 1  # a FIN gives its own timestamp to data that is still unread
        if self._complete and self._keep_alive and not self._unsent:
            self._exchange = None
            self._sink = _ignore
            self.idle_since = at
            self._owner.release(self, exchange)
        else:
            self.close()
        self._owner.finish(exchange, at, failure)

    def close(self) -> None:
        if self.state != "closed":
            self.state = "closed"
            self._exchange = None
            self._owner.poller.forget(self._descriptor)
            self._watch_writes(None)
            self._socket.close()
            # These refer back to this object, and the garbage collector seldom runs during a load.
            del self._parser, self._decrypt, self._sink
