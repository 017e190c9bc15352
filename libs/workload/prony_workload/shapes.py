"""The shapes of a server's events, by which most events of a stream need no parsing.

A shape is an event with holes: one for its text, and others for numbers, ids and padding. No shape is assumed. It is
learned from the stream, and accepted only if a fresh reply that reads it with a test text finds that text alone.
"""

import json
import re
from typing import NamedTuple

from prony_workload.reply import NO_USAGE, Reply

START, TEXT, STRING, NUMBER = b"^", b"t", b"s", b"n"
MAX_EVENT_BYTES = 0xFFF
MAX_SHAPES = 6
MAX_CANDIDATES = 64
EVENTS_PER_ATTEMPT = 16
TEXT_KEYS = {
    b"content",
    b"text",
    b"reasoning",
    b"reasoning_content",
    b"delta",
    b"thinking",
    b"arguments",
    b"partial_json",
}
UNREAD_KEYS = {b"id", b"item_id", b"obfuscation", b"p"}

# Half of a surrogate pair is left to the parser.
_CHARACTERS = rb'(?:[^"\\\x00-\x1f]++|\\["\\/bfnrt]|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4})'
_HOLES = {START: b"", TEXT: b"(%s++)" % _CHARACTERS, STRING: _CHARACTERS + b"*+", NUMBER: rb"[-+.0-9eE]++"}
_FIELD = re.compile(rb'"(\w+)": ?(?:"((?:[^"\\]++|\\.)*+)"|(-?\d[-+.\deE]*))')

Parts = tuple[bytes, ...]
"""Each is one byte for the kind of a hole, and then the bytes that follow that hole."""


class Shape(NamedTuple):
    parts: Parts
    pattern: re.Pattern[bytes]
    is_answer: bool
    has_usage: bool


def pattern_of(parts: Parts) -> re.Pattern[bytes]:
    return re.compile(b"".join(_HOLES[part[:1]] + re.escape(part[1:]) for part in parts))


def _parts_of(event: bytes) -> Parts | None:
    parts = []
    kind = START
    position = 0
    has_text = False
    for field in _FIELD.finditer(event):
        if field[3]:
            hole, (start, end) = NUMBER, field.span(3)
        elif field[1] in TEXT_KEYS and field[2] and not has_text:
            hole, (start, end) = TEXT, field.span(2)
            has_text = True
        elif field[1] in UNREAD_KEYS:
            hole, (start, end) = STRING, field.span(2)
        else:
            continue
        parts.append(kind + event[position:start])
        kind = hole
        position = end
    return (*parts, kind + event[position:]) if has_text else None


def _tried(parts: Parts, kind: type[Reply]) -> Shape | None:
    fillings = {START: b"", TEXT: b"?", STRING: b"", NUMBER: b"1"}
    trial = kind()
    trial.feed(b"".join(fillings[part[:1]] + part[1:] for part in parts), 0)
    if trial.answer + trial.reasoning != b"?" or trial.over or trial.finish_reason or not trial.may_skip_parsing:
        return None
    return Shape(parts, pattern_of(parts), bool(trial.answer), trial.usage != NO_USAGE)


class Shapes:
    """Those of one server."""

    def __init__(self) -> None:
        self._known: list[Shape] = []
        self._seen_once: set[Parts] = set()

    def find(self, event: bytes, reply: Reply) -> Shape | None:
        """The shape of the event that the reply has just read, if those that follow may be taken by it."""
        if reply.finish_reason or not reply.may_skip_parsing or len(event) > MAX_EVENT_BYTES:
            return None
        for shape in self._known:
            if shape.pattern.fullmatch(event):
                return shape
        # Learning is slow, and some servers' events never repeat.
        if len(reply.stamps) % EVENTS_PER_ATTEMPT > 2 or not (parts := _parts_of(event)):
            return None
        if parts not in self._seen_once:
            self._seen_once = {parts} if len(self._seen_once) > MAX_CANDIDATES else {parts, *self._seen_once}
            return None
        learned = _tried(parts, type(reply))
        if learned and learned.pattern.fullmatch(event):
            self._known = [learned, *self._known[: MAX_SHAPES - 1]]
            return learned
        return None


def add_matched(reply: Reply, shape: Shape, texts: bytes, stamps: bytes, last: bytes) -> None:
    """`texts` are those of all the events, joined and still escaped. `last` is the whole of the last event."""
    if b"\\" in texts:
        texts = json.loads(f'"{texts.decode(errors="replace")}"').encode()
    (reply.answer if shape.is_answer else reply.reasoning).extend(texts)
    reply.stamps.frombytes(stamps)
    if shape.has_usage:
        alone = type(reply)()
        alone.feed(last, 0)
        reply.usage = reply.usage if alone.usage == NO_USAGE else alone.usage
