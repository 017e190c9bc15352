"""Reads a trace's JSON a piece at a time, so that its size does not matter."""

import json
import re
from collections.abc import Iterator
from typing import IO, Any

import msgspec

CHUNK = 1 << 20
MAX_VALUE = 16 << 20
LOOKAHEAD = 32  # more than a number or an escape that a chunk's end can split
KEPT_KEYS = ("deviceProperties", "distributedInfo", "roctracer_version", "hip_runtime_version", "cupti_version")
_SPACE = re.compile(r"[\s\ufeff]*")
_BETWEEN_OBJECTS = re.compile(r"\}\s*,\s*\{")


class Malformed(Exception):
    """Its text completes a sentence that begins with the file's name."""


class CutOff(Malformed):
    def __init__(self) -> None:
        super().__init__("is cut off")


class Arguments(msgspec.Struct, gc=False):
    correlation: Any = None


class Event(msgspec.Struct, gc=False):
    cat: str | None = None
    name: Any = ""
    pid: Any = None
    ts: Any = None
    dur: Any = None
    args: Arguments | None = None


_decode_events = msgspec.json.Decoder(list[Event]).decode
_decode_value = json.JSONDecoder(strict=False).raw_decode  # Kineto leaves control characters in names


class TraceStream:
    """`header` is whole only after the last event, since keys come in any order."""

    def __init__(self, text: IO[str], chunk: int = CHUNK) -> None:
        self.header: dict[str, Any] = {}
        self._text = text
        self._chunk = chunk
        self._buffer = ""
        self._at = 0
        self._dropped = 0

    def _read(self, size: int) -> bool:
        more = self._text.read(size)
        self._dropped += self._at
        self._buffer = self._buffer[self._at :] + more
        self._at = 0
        return bool(more)

    def _peek(self) -> str:
        """The next character that is not a space. Empty at the end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._buffer) or not self._read(self._chunk):
                return self._buffer[self._at : self._at + 1]

    def _damaged(self, at: int, what: str) -> Malformed:
        return Malformed(f"is damaged at character {self._dropped + at + 1:,}: {what}")

    def _take(self, expected: str) -> str:
        character = self._peek()
        if not character:
            raise CutOff
        if character not in expected:
            raise self._damaged(self._at, f"expected {' or '.join(expected)}")
        self._at += 1
        return character

    def _value(self) -> Any:
        self._peek()
        has_more = True
        while True:
            try:
                value, end = _decode_value(self._buffer, self._at)
                if end + LOOKAHEAD < len(self._buffer) or not has_more:
                    self._at = end
                    return value
            except json.JSONDecodeError as error:
                if error.pos + LOOKAHEAD < len(self._buffer) and not error.msg.startswith("Unterminated"):
                    raise self._damaged(error.pos, "it is not JSON there") from None
                if not has_more:
                    raise CutOff from None
            except (RecursionError, ValueError):
                raise self._damaged(self._at, "a value is nested too deeply, or is too long a number") from None
            held = len(self._buffer) - self._at
            if held > MAX_VALUE:
                raise Malformed(f"has an event or another value of over {MAX_VALUE >> 20} MiB")
            has_more = self._read(max(self._chunk, held))

    def _many(self) -> list[Event]:
        """Cuts where an event seems to end. What comes before is valid JSON only if one does end there."""
        near_the_end = max(self._at, len(self._buffer) - self._chunk // 16)
        for _, cut in zip(range(3), _BETWEEN_OBJECTS.finditer(self._buffer, near_the_end), strict=False):
            try:
                events = _decode_events(f"[{self._buffer[self._at : cut.start() + 1]}]")
            except (msgspec.DecodeError, RecursionError):
                continue
            self._at = cut.end() - 1
            return events
        return []

    def _one(self) -> Event:
        try:
            return msgspec.convert(self._value(), Event)
        except msgspec.ValidationError:
            raise Malformed("is not a PyTorch profiler trace: its list holds something other than events") from None

    def _array(self) -> Iterator[list[Event]]:
        self._take("[")
        if self._peek() == "]":
            self._at += 1
            return
        while True:
            if len(self._buffer) - self._at < self._chunk:
                self._read(self._chunk)
            if events := self._many():
                yield events
                continue
            until = self._dropped + len(self._buffer)
            while True:
                yield [self._one()]
                if self._take(",]") == "]":
                    return
                if self._dropped + self._at >= until:
                    break

    def _object(self) -> Iterator[list[Event]]:
        self._take("{")
        has_events = False
        while self._peek() != "}":
            key = self._value()
            self._take(":")
            if key == "traceEvents" and self._peek() == "[":
                has_events = True
                yield from self._array()
            elif key in KEPT_KEYS:
                self.header[key] = self._value()
            else:
                self._value()
            if self._peek() != "}":
                self._take(",")
        self._at += 1
        if not has_events:
            raise Malformed("is JSON, but not a PyTorch profiler trace: it has no list of traceEvents")

    def batches(self) -> Iterator[list[Event]]:
        first = self._peek()
        if first not in ("{", "["):
            raise Malformed("is not a PyTorch profiler trace: it is not JSON" if first else "is empty")
        yield from self._object() if first == "{" else self._array()
        if self._peek():
            raise self._damaged(self._at, "more follows the trace's end")
