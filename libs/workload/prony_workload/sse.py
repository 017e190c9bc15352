"""Server-sent events, as the HTML standard defines them: bytes in, events out."""

from codecs import BOM_UTF8

MAX_EVENT_BYTES = 4 << 20
CARRIAGE_RETURN = ord("\r")


class EventTooLarge(Exception):
    pass


class EventParser:
    """Gives (name, data) pairs.

    A strict parser would miss two servers' errors: the `error:` field of older llama.cpp, and Dynamo's `event: error`
    whose only text is a comment. Both come out as events named `error`.
    """

    __slots__ = ("_after_cr", "_comment", "_data", "_first_line", "_name", "_size", "_tail")

    def __init__(self) -> None:
        self._tail: list[bytes] = []  # the pieces of an unfinished line
        self._data: list[bytes] = []
        self._name = b""
        self._comment = b""
        self._size = 0  # bytes held of the unfinished event
        self._after_cr = False
        self._first_line = True

    @property
    def between_events(self) -> bool:
        return not (self._size or self._after_cr)

    def feed(self, data: bytes) -> list[tuple[bytes, bytes]]:
        if self._after_cr and data:  # a CRLF may be split between two pieces
            data = data.removeprefix(b"\n")
            self._after_cr = False
        if not data:
            return []
        lines = data.splitlines()
        self._after_cr = data[-1] == CARRIAGE_RETURN
        unfinished = b"" if data[-1] in b"\r\n" else lines.pop()
        events = []
        if lines and self._tail:
            begun = b"".join(self._tail)
            lines[0] = begun + lines[0]
            self._tail = []
            self._size -= len(begun)
        if lines and self._first_line:
            lines[0] = lines[0].removeprefix(BOM_UTF8)
            self._first_line = False
        for line in lines:
            if line:
                self._read_line(line)
                continue
            if self._name == b"error":
                events.append((self._name, b"\n".join(self._data) or self._comment))
            elif self._data:
                events.append((self._name, b"\n".join(self._data)))
            self._data = []
            self._name = b""
            self._comment = b""
            self._size = 0
        if unfinished:
            self._tail.append(unfinished)
            self._size += len(unfinished)
        if self._size > MAX_EVENT_BYTES:
            raise EventTooLarge
        return events

    def _read_line(self, line: bytes) -> None:
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if not field:
            self._comment = value
            return
        self._size += len(line)
        if field == b"data":
            self._data.append(value)
        elif field == b"event":
            self._name = value
        elif field == b"error":
            self._name = field
            self._data.append(value)
