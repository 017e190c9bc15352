"""One HTTP/1.1 connection on a bare socket, so that every read carries the kernel's arrival time."""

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
from typing import Any, Protocol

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
FRESH_NS = 5 * MILLISECOND
# After a reply this quick, reading the next one's first events one by one could gain nothing.
INSTANT_NS = MILLISECOND
CLIENT_ERRNOS = (errno.EMFILE, errno.ENFILE, errno.EADDRNOTAVAIL, errno.ENOBUFS, errno.ENOMEM)

Address = tuple[socket.AddressFamily, Any]
_timespec = struct.Struct("@2l").unpack
# For a read of each length, the size line that it begins with if it is exactly one HTTP chunk.
_SIZE_LINES = {len(line := b"%x\r\n" % size) + size + 2: line for size in range(1, 2048)}
_EVENT_END = re.compile(rb"\n\r?\n(\r\n)?")


class Exchange:
    """One request and its reply. The times are those of a row in prony_common.records."""

    connection: "Connection | None" = None
    sent = written = first_byte = received = doubtful = addresses_tried = status = 0
    reused = reopened = prefilling = False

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
    clock: Clock
    poller: Poller

    def finish(self, exchange: Exchange, at: int, failure: Failure | None) -> None: ...

    def release(self, connection: "Connection", exchange: Exchange) -> None:
        """The connection is idle, and may be used again."""

    def reopen(self, exchange: Exchange) -> None:
        """The server had closed the connection, and the request is known not to have reached it."""

    def unreachable(self, exchange: Exchange, address: Address, error: OSError) -> None: ...

    def prefilled(self, exchange: Exchange, at: int) -> None: ...

    def linger(self, exchange: Exchange) -> None:
        """The stream is over, but its HTTP body is not."""


def failure_of(error: OSError, doing: str) -> Failure:
    kind = CLIENT_FAILURE if error.errno in CLIENT_ERRNOS else type(error).__name__
    return Failure(kind, f"{error.strerror or error} while {doing}.")


def _ignore(_data: bytes, _at: int) -> None:
    pass


class Connection:
    # The first few are all that a typical read touches, and so share the processor's cache lines.
    __slots__ = (
        *("_socket", "_clock", "_shape", "_room", "_awaiting_output", "_decrypt", "_arrived", "_reply", "_exchange"),
        *("_owner", "_address", "_loop", "_descriptor", "_parser", "_sink", "_piece", "_unsent"),
        *("_error_body", "_limit", "_status", "_framed", "_keep_alive", "_complete", "_writing", "_instant"),
        *("idle_since", "ready", "closed"),
    )

    def __init__(self, owner: Owner, address: Address) -> None:
        self.idle_since = monotonic_ns()
        self.ready = False
        self.closed = False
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
        self._sink: Callable[[bytes, int], None] = _ignore
        self._exchange: Exchange | None = None
        self._reply = Reply()
        self._shape: Shape | None = None
        self._piece = b""
        self._unsent = memoryview(b"")
        self._error_body = bytearray()
        self._arrived = self._room = self._limit = self._status = 0
        self._instant = self._awaiting_output = self._framed = self._keep_alive = self._complete = self._writing = False

    def open(self, exchange: Exchange | None) -> None:
        """Without an exchange, it becomes `ready` for one."""
        self._exchange = exchange
        if exchange:
            exchange.connection = self
        status = self._socket.connect_ex(self._address[1])
        if status in (0, errno.EINPROGRESS):
            self._watch_writes(self._on_connect)
        else:
            self._loop.call_soon(self._on_connect, status)

    def _on_connect(self, status: int = 0) -> None:
        if self.closed:
            return
        if status := status or self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            exchange = self._exchange
            self.close()
            if exchange:
                self._owner.unreachable(exchange, self._address, OSError(status, os.strerror(status)))
            return
        self._watch_writes(None)
        self._on_open()

    def _on_open(self) -> None:
        self._owner.poller.watch(self._descriptor, self._on_readable)
        self.ready = True
        if self._exchange:
            self.send(self._exchange)

    def _watch_writes(self, callback: Callable[[], None] | None) -> None:
        if callback:
            self._loop.add_writer(self._descriptor, callback)
        elif self._writing:
            self._loop.remove_writer(self._descriptor)
        self._writing = callback is not None

    @property
    def sending(self) -> bool:
        return bool(self._unsent)

    def _encode(self, data: bytes) -> bytes:
        return data

    def send(self, exchange: Exchange) -> None:
        self._exchange = exchange
        exchange.connection = self
        self._reply = exchange.reply
        self._room = self._limit = MAX_HEAD_BYTES
        self._status = 0
        self._complete = False
        self._awaiting_output = not self._instant
        data = self._encode(exchange.wire)
        exchange.sent = monotonic_ns()
        self._write(data)
        exchange.written = monotonic_ns()
        if self._awaiting_output:
            self._owner.poller.hurry(self._descriptor)

    def _write(self, data: bytes) -> None:
        try:
            if not self._unsent and (count := self._socket.send(data)) == len(data):
                return
        except OSError:
            count = 0  # the writer meets the same error, outside this call stack
        self._unsent = memoryview(bytes(self._unsent) + data) if self._unsent else memoryview(data)[count:]
        self._watch_writes(self._on_writable)

    def _on_writable(self) -> None:
        try:
            self._unsent = self._unsent[self._socket.send(self._unsent) :]
        except BlockingIOError:
            return None
        except OSError:
            # The reader will find why: the server may have refused the request before its end.
            return self._watch_writes(None)
        if not self._unsent:
            self._watch_writes(None)
            if self._exchange and self._exchange.sent:
                self._exchange.written = monotonic_ns()

    def _on_readable(self, now: int) -> None:
        try:
            size = self._first_read_size() if self._awaiting_output else READ_BYTES
            data, control, _, _ = self._socket.recvmsg(size, 32)
        except BlockingIOError:
            return None
        except OSError as error:
            return self._on_end(None if error.errno == errno.EPIPE else error)
        if not data:
            return self._on_end(None)
        at = 0
        if control:
            seconds, nanoseconds = _timespec(control[0][2])
            at = seconds * SECOND + nanoseconds - self._clock.wall_offset
        if not -FRESH_NS < now - at < FRESH_NS and not self._clock.believes(at):
            at = monotonic_ns()
            if self._exchange:
                self._exchange.doubtful += 1
        if self._decrypt and not (data := self._decrypt(data)):
            return None
        self._room = room = self._room - len(data)
        if self._shape and room > 0 and (size_line := _SIZE_LINES.get(len(data))):
            # Most reads are one chunk with one event that differs from the last only in its text.
            before, after, output, stamps = self._shape
            start = len(size_line)
            if data[:start] == size_line and data.startswith(before, start) and data.endswith(after):
                text = data[start + len(before) : -len(after)]
                if text and not needs_escape(text):
                    output += text
                    return stamps.append(at)
        self._arrived = at
        opening = self._room + len(data) == MAX_HEAD_BYTES
        self._parse(data)
        if opening and size < READ_BYTES and self._awaiting_output and not self.closed:
            self._on_readable(now)  # that was the head, and the first token may be waiting behind it

    def _first_read_size(self) -> int:
        """A read has the time of its last segment, so a late reader takes the first events one by one."""
        if monotonic_ns() - self._owner.poller.last_turn < FRESH_NS:
            return READ_BYTES
        return self._first_unit(self._socket.recv(READ_BYTES, socket.MSG_PEEK)) or READ_BYTES

    def _first_unit(self, waiting: bytes) -> int:
        end = _EVENT_END.search(waiting)
        return end.end() if end else 0

    def _parse(self, data: bytes) -> None:
        reply = self._reply
        self._piece = b""
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            if not self._complete:
                return self._fail(Failure("ProtocolError", f"The reply is not valid HTTP/1.1: {error}."))
            self._keep_alive = False
        if self._complete or reply.over or self._room < 0:
            self._shape = None
            self._conclude()
        elif reply.stamps:
            self._awaiting_output = False
            self._owner.poller.relax(self._descriptor)
            if self._exchange and self._exchange.prefilling:
                self._owner.prefilled(self._exchange, self._arrived)
            between_chunks = self._piece and data.endswith(self._piece + b"\r\n")
            self._shape = reply.shape(self._piece, b"\r\n") if between_chunks else None
        return None

    def on_message_begin(self) -> None:
        self._framed = False
        if self._complete or not self._exchange:  # a reply to nothing
            self._sink = _ignore
            self._keep_alive = False
            self._room = -1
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
            self._room = self._room + limit
            self._limit = self._limit + limit
            self._sink = self._reply.feed if status < 300 else self._keep_error

    def on_body(self, data: bytes) -> None:
        self._piece = data
        self._sink(data, self._arrived)

    def on_message_complete(self) -> None:
        self._complete = self._status != 0

    def _keep_error(self, data: bytes, _at: int) -> None:
        self._error_body += data

    def _conclude(self) -> None:
        if not self._exchange:
            if self._room < 0:
                self.close()
        elif self._complete or self._reply.failure or len(self._error_body) > MAX_ERROR_BYTES:
            self._finish(self._arrived, self._verdict(cut=False))
        elif self._room < 0:
            what = f"is over {MAX_REPLY_BYTES >> 20} MiB" if self._status else "has a head that does not end"
            self._fail(Failure("ReplyTooLarge", f"The reply {what}."))
        else:
            self._owner.linger(self._exchange)

    def _verdict(self, cut: bool) -> Failure | None:
        if self._status < 300:
            return self._reply.end(self._arrived, cut)
        phrase = next((status.phrase for status in HTTPStatus if status == self._status), f"HTTP {self._status}")
        message = error_in_body(bytes(self._error_body))
        self._error_body = bytearray()
        return Failure(phrase, message or phrase, self._status)

    def _on_end(self, error: OSError | None) -> None:
        exchange = self._exchange
        if not exchange:
            self.close()
        elif self._status:
            self._keep_alive = False
            self._finish(monotonic_ns(), self._verdict(cut=self._framed or error is not None))
        elif exchange.reused and not exchange.first_byte and not error and self._closed_before_arrival():
            self.close()
            self._owner.reopen(exchange)
        elif error:
            self._fail(failure_of(error, "waiting for the reply"))
        else:
            self._fail(Failure("ConnectionClosed", "The server closed the connection without a reply."))

    def _closed_before_arrival(self) -> bool:
        """An orderly close acknowledges all that came before it, so bytes left unacknowledged came after."""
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
        self._awaiting_output = False
        if not exchange:
            return self.close()
        exchange.received = max(0, self._limit - self._room)
        self._instant = at - exchange.sent < INSTANT_NS
        if not self._keep_alive and stamps and stamps[-1] == self._arrived:
            exchange.doubtful += 1  # a FIN restamps data that is still unread
        if self._complete and self._keep_alive and not self._unsent:
            self._exchange = None
            self._sink = _ignore
            self.idle_since = at
            self._owner.release(self, exchange)
        else:
            self.close()
        self._owner.finish(exchange, at, failure)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._exchange = None
            self._owner.poller.forget(self._descriptor)
            self._watch_writes(None)
            self._socket.close()
            # The parser refers back to this object, and cycles are seldom collected during a run.
            del self._parser, self._decrypt, self._sink
