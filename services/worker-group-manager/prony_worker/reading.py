"""Takes bytes and their arrival times from sockets. It runs once for every token, so `_reading.c` has `Reader` in C.

Reading is kept apart from handling. A read is cheap and fixes the time, so whatever follows can wait without harm.
"""

import re
import socket
import struct
from array import array
from time import monotonic_ns

from prony_common.plan import SECOND
from prony_workload.shapes import Shape

READ_BYTES = 65536
CONTROL_BYTES = 32  # room for one timestamp
MAX_EVENTS = 1024  # taken for one socket, until they are collected
CLOCK_SLACK_NS = 200_000  # the wall clock may drift this far before that counts as a step

Read = tuple[bytes | int, int]
"""The bytes, or the number of an error; and the time, which is negative if it is not the kernel's."""
Events = tuple[bytes, bytes, int, bytes]
"""Their texts, joined; their times, as int64; their length on the wire; and the whole of the last."""

_timespec = struct.Struct("@2l").unpack
_size_line = re.compile(rb"[1-9a-fA-F][0-9a-fA-F]{0,2}\r\n").match


def read(connection: socket.socket, size: int, wall_offset: int, oldest: int) -> Read | None:
    """A timestamp before `oldest`, or in the future, comes from a step of the wall clock."""
    try:
        data, control, _, _ = connection.recvmsg(size, CONTROL_BYTES)
    except BlockingIOError:
        return None
    except OSError as error:
        return error.errno or 0, -monotonic_ns()
    now = monotonic_ns()
    if control:
        seconds, nanoseconds = _timespec(control[0][2])
        at = seconds * SECOND + nanoseconds - wall_offset
        if oldest <= at <= now + CLOCK_SLACK_NS:
            return data, at
    return data, -now


class _Stream:
    __slots__ = ("is_direct", "last", "match", "stamps", "texts", "wire_bytes")

    def __init__(self, shape: Shape, is_direct: bool) -> None:
        self.match = shape.pattern.fullmatch
        self.is_direct = is_direct
        self.texts = bytearray()
        self.stamps = array("q")
        self.wire_bytes = 0
        self.last = b""

    def take(self, data: bytes, at: int) -> int:
        taken = 0
        while taken < len(data) and len(self.stamps) < MAX_EVENTS and (size_line := _size_line(data, taken)):
            start = size_line.end()
            end = start + int(size_line[0], 16)
            event = self.match(data, start, end)
            if not event or data[end : end + 2] != b"\r\n":
                break
            self.texts += event[1]
            self.stamps.append(at)
            self.last = event[0]
            taken = end + 2
        self.wire_bytes += taken
        return taken


class Reader:
    """It takes the HTTP chunks that are one event of an expected shape, and passes on everything else."""

    def __init__(self, sockets: dict[int, socket.socket]) -> None:
        """`sockets` is kept up to date by the caller, and is keyed by descriptor."""
        self._sockets = sockets
        self._streams: dict[int, _Stream] = {}

    def expect(self, descriptor: int, shape: Shape, is_direct: bool) -> None:
        """If it `is_direct`, `read` takes events until it has to pass something on. Otherwise only `take` does."""
        self._streams[descriptor] = _Stream(shape, is_direct)

    def take(self, descriptor: int, data: bytes, at: int) -> int:
        """Returns how many bytes it took from the start."""
        return self._streams[descriptor].take(data, at)

    def collect(self, descriptor: int) -> Events:
        """Ends what `expect` began."""
        stream = self._streams.pop(descriptor)
        return bytes(stream.texts), stream.stamps.tobytes(), stream.wire_bytes, stream.last

    def read(self, ready: list[tuple[int, int]], wall_offset: int, oldest: int) -> list[tuple[int, Read]]:
        """Reads each socket once."""
        passed_on = []
        for descriptor, _ in ready:
            got = read(self._sockets[descriptor], READ_BYTES, wall_offset, oldest)
            if got is None:
                continue
            stream = self._streams.get(descriptor)
            if stream and stream.is_direct:
                data, at = got
                if at > 0 and type(data) is bytes and (taken := stream.take(data, at)):
                    if taken == len(data):
                        continue
                    got = data[taken:], at
                stream.is_direct = False
            passed_on.append((descriptor, got))
        return passed_on
