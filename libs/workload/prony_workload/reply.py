"""Reads a reply's body: its output, when each piece of that arrived, and whether it is complete.

Most of a worker's time goes here, so a piece of the body takes the cheapest of three paths that can read it:

1. The connection records it without parsing, because it matches the `Shape` of the earlier events: the same bytes
   before and after the text.
2. It is exactly one `data: {...}` event, and goes straight to the API's JSON decoder.
3. Anything else goes through the full parser of server-sent events, or is collected as one JSON document.

All three give the same result. No shape is assumed: it is learned from an event of the stream, and accepted only if a
fresh reply that reads it with a test text finds that text and nothing else.
"""

import json
import re
from array import array
from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import Any

import msgspec

from prony_common.records import AT_LIMIT, CALLED_TOOL, STOPPED, UNKNOWN, Failure, Speculation
from prony_workload.sse import MAX_EVENT_BYTES, EventParser, EventTooLarge

MAX_DOCUMENT_BYTES = 16 << 20
MAX_ERROR_BYTES = 64 << 10
NO_USAGE = (UNKNOWN,) * 4
EVENTS_PER_ATTEMPT = 16
COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd")  # how gzip and zstd begin
NEWLINE = ord("\n")
CUT_SHORT = "The connection closed before the reply was complete."
# The finish reasons of all the APIs that say more than that the model stopped.
ENDINGS: dict[str | None, int] = {
    **dict.fromkeys(["length", "model_length", "max_tokens", "MAX_TOKENS"], AT_LIMIT),
    **dict.fromkeys(["incomplete", "model_context_window_exceeded"], AT_LIMIT),
    **dict.fromkeys(["tool_calls", "function_call", "tool_use"], CALLED_TOOL),
}

Shape = tuple[bytes, bytes, bytearray, "array[int]"]
"""The bytes before and after an event's text, and the buffers to which its text and its time are appended."""
needs_escape = re.compile(rb'["\\\x00-\x1f]').search
"""Finds a byte that ends a JSON string or is special in one. A text with such a byte must be parsed."""
_TEXT = re.compile(rb'"(?:content|text|reasoning|reasoning_content|delta|thinking)": ?"([^"\\]+)"')


def token_count(number: float | None) -> int:
    return int(number) if number is not None and 0 <= number < 2**31 else UNKNOWN


def stated_error(error: Any) -> str:
    """The message of an error, in any of the forms that servers use."""
    while isinstance(error, dict):
        inner = next((error[key] for key in ("error", "message", "detail") if error.get(key)), None)
        if inner is None:
            break
        error = error["message"] if isinstance(inner, str) and error.get("message") else inner
    return error if isinstance(error, str) else json.dumps(error)


def error_in_body(body: bytes) -> str:
    if body.startswith(COMPRESSED):
        return "Its message is compressed."
    text = body.decode(errors="replace").strip()
    try:
        return stated_error(json.loads(text))
    except (ValueError, RecursionError):
        return text


class Reply:
    """Reads a 2xx body, streamed or not, whatever its Content-Type says. A subclass reads one API's JSON."""

    __slots__ = (
        "_at_boundary",
        "_document",
        "_events",
        "_opening",
        "_shape",
        "_shape_attempts",
        "answer",
        "answer_event",
        "called_tool",
        "failure",
        "finish_reason",
        "first_tokens",
        "over",
        "raw_pieces",
        "reasoning",
        "speculation",
        "stamps",
        "usage",
    )

    def __init__(self) -> None:
        self.stamps = array("q")  # the arrival time of each event that had output
        self.answer = bytearray()
        self.reasoning = bytearray()
        self.answer_event = UNKNOWN  # the first event that was not reasoning
        self.first_tokens = 1  # tokens in the first event
        self.raw_pieces: list[tuple[int, bytes]] | None = None  # for the raw export
        self.usage: tuple[int, ...] = NO_USAGE  # input, output, reasoning and cached tokens
        self.finish_reason: str | None = None
        self.called_tool = False  # not every server says so in its finish reason
        self.speculation: Speculation | None = None
        self.failure: Failure | None = None
        self.over = False  # the server has said that nothing follows, or has failed
        self._at_boundary = True  # nothing is buffered, so the next piece can be read alone
        self._shape: Shape | None = None
        self._shape_attempts = 0
        self._opening = b""  # leading blanks, which do not yet tell a stream from a document
        self._events: EventParser | None = None
        self._document: bytearray | None = None

    @property
    def streamed(self) -> bool:
        return self._document is None

    @property
    def ending(self) -> int:
        return CALLED_TOOL if self.called_tool else ENDINGS.get(self.finish_reason, STOPPED)

    @property
    def choices(self) -> "Sequence[Reply]":
        """Each output by itself, if there are several."""
        return ()

    def read(self, payload: bytes, at: int) -> None:
        """Reads one JSON object. If it raises msgspec.DecodeError, it must not have changed anything."""
        raise NotImplementedError

    def fail(self, kind: str, message: str, code: int | None = None) -> None:
        self.failure = self.failure or Failure(kind, message, code)
        self.over = True

    def add_output(self, answer: str, reasoning: str, at: int) -> None:
        if answer and not self.answer:
            self.answer_event = len(self.stamps)
        if answer or reasoning:
            self.answer += answer.encode()
            self.reasoning += reasoning.encode()
            self.stamps.append(at)

    def texts(self) -> tuple[str, str]:
        return self.answer.decode(errors="replace"), self.reasoning.decode(errors="replace")

    def shape(self, piece: bytes, trailer: bytes) -> Shape | None:
        """The shape of the stream's events, if known. `piece` is the latest one; `trailer` follows it on the wire."""
        if not self._at_boundary or self._document is not None or self.raw_pieces is not None:
            return None
        # Detecting a shape is slow, and some servers' events never repeat, so try at most once in 16 events.
        if len(self.stamps) <= 1 + self._shape_attempts * EVENTS_PER_ATTEMPT:
            return self._shape
        text = _TEXT.search(piece)
        if not text:
            return self._shape
        before = piece[: text.start(1)]
        after = piece[text.end(1) :]
        if self._shape and self._shape[:2] == (before, after + trailer):
            return self._shape
        self._shape_attempts += 1
        trial = type(self)()
        trial.feed(before + b"?" + after, 0)
        has_other_effect = not trial._at_boundary or trial.over or trial.finish_reason or trial.usage != NO_USAGE
        has_only_the_text = trial.answer + trial.reasoning == b"?"
        # The first answer event must be parsed, to set `answer_event`. So the output must have begun.
        output = self.answer if trial.answer else self.reasoning
        if has_only_the_text and not has_other_effect and output and piece.endswith(b"\n"):
            self._shape = before, after + trailer, output, self.stamps
        return self._shape

    def feed(self, data: bytes, at: int) -> None:
        if self.raw_pieces is not None:
            self.raw_pieces.append((at, data))
        # Nearly every piece is exactly one `data:` line and a blank line, which needs no splitting.
        if self._at_boundary and data[:7] == b"data: {" and data.find(NEWLINE) == len(data) - 2 and data[-1] == NEWLINE:
            try:
                self.read(data[6:], at)
                return
            except (ValueError, RecursionError):
                pass  # the full parser below is more lenient, and reports what it cannot read
        if self._events is None and self._document is None:
            data = self._opening + data
            start = data.removeprefix(BOM_UTF8).lstrip()[:1]
            if not start or BOM_UTF8.startswith(data):
                self._opening = data[:64]
                self._at_boundary = False
                return
            if data.startswith(COMPRESSED):
                self.fail("CompressedReply", "The reply is compressed. Turn that off in the server or its proxy.")
                return
            if start in b"{[" and not self.stamps:
                self._document = bytearray()
            else:
                self._events = EventParser()
        if self._events is not None:
            self._feed_events(self._events, data, at)
            return
        assert self._document is not None
        self._at_boundary = False
        self._document += data
        if len(self._document) > MAX_DOCUMENT_BYTES:
            self.fail("ReplyTooLarge", f"The reply's body is over {MAX_DOCUMENT_BYTES >> 20} MiB.")

    def _feed_events(self, parser: EventParser, data: bytes, at: int) -> None:
        try:
            events = parser.feed(data)
        except EventTooLarge:
            self.fail("ReplyTooLarge", f"One event of the stream is over {MAX_EVENT_BYTES >> 20} MiB.")
            return
        self._at_boundary = parser.between_events
        for name, payload in events:
            payload = payload.strip()
            if name == b"error":
                self.fail("StreamError", error_in_body(payload) or "The server sent an error event.")
            elif payload == b"[DONE]":
                self.over = True
            elif payload:
                self._read_leniently(payload, at, required=name in (b"", b"message"))

    def _read_leniently(self, payload: bytes, at: int, required: bool = True) -> None:
        try:
            try:
                self.read(payload, at)
            except ValueError:
                # A token may end inside a character, and Python servers write NaN; msgspec accepts neither.
                value = json.loads(payload.decode(errors="replace"), parse_constant=lambda _: None)
                self.read(json.dumps(value, ensure_ascii=False).encode(errors="replace"), at)
        except (ValueError, RecursionError) as error:
            if required:
                problem = error if isinstance(error, msgspec.ValidationError) else "it is not JSON"
                self.fail("MalformedReply", f"Cannot read the reply ({problem}): {payload.decode(errors='replace')}")

    def end(self, at: int, cut: bool = False) -> Failure | None:
        """Call it when the body has ended or was `cut` short. Returns the failure, or None for a good reply."""
        if self._document is not None and not self.failure:
            if cut:
                self.fail("StreamCut", CUT_SHORT)
            else:
                self._read_leniently(bytes(self._document).removeprefix(BOM_UTF8), at)
                self.over = True
        if cut and not self.over:
            self.fail("StreamCut", CUT_SHORT)
        elif not self.stamps and not self.finish_reason:
            self.fail("EmptyReply", "The reply has no output and no finish reason. Is this an LLM endpoint?")
        elif not self.over and not self.finish_reason:
            self.fail("StreamCut", "The stream ended with no finish reason and no [DONE].")
        return self.failure
