"""What a reply's body amounts to: its output, when each piece came, and whether it is whole."""

import json
import re
from array import array
from codecs import BOM_UTF8
from typing import Any

import msgspec

from prony_common.records import UNKNOWN, Failure
from prony_workload.sse import MAX_EVENT_BYTES, EventParser, EventTooLarge

MAX_DOCUMENT_BYTES = 16 << 20
MAX_ERROR_BYTES = 64 << 10
NO_USAGE = (UNKNOWN,) * 4
EVENTS_A_LESSON = 16

Shape = tuple[bytes, bytes, bytearray, "array[int]"]
"""What comes before and after an event's text, and where such an event's text and time belong."""
needs_escape = re.compile(rb'["\\\x00-\x1f]').search
_TEXT = re.compile(rb'"(?:content|text|reasoning|reasoning_content|delta|thinking)": ?"([^"\\]+)"')


def token_count(number: float | None) -> int:
    return int(number) if number is not None and 0 <= number < 2**31 else UNKNOWN


def stated_error(error: Any) -> str:
    """The message in any of the shapes that servers give their errors."""
    while isinstance(error, dict):
        inner = next((error[key] for key in ("error", "message", "detail") if error.get(key)), None)
        if inner is None:
            break
        error = error["message"] if isinstance(inner, str) and error.get("message") else inner
    return error if isinstance(error, str) else json.dumps(error)


def error_in_body(body: bytes) -> str:
    text = body.decode(errors="replace").strip()
    try:
        return stated_error(json.loads(text))
    except (ValueError, RecursionError):
        return text


class Reply:
    """Reads a 2xx body, streamed or not, whatever its Content-Type says. A subclass reads one API's JSON."""

    __slots__ = (
        "_document",
        "_events",
        "_lessons",
        "_opening",
        "_plain",
        "_shape",
        "answer",
        "answer_event",
        "failure",
        "finish_reason",
        "first_tokens",
        "over",
        "reasoning",
        "stamps",
        "tape",
        "usage",
    )

    def __init__(self) -> None:
        self.stamps = array("q")
        self.answer = bytearray()
        self.reasoning = bytearray()
        self.answer_event = UNKNOWN
        self.first_tokens = 1
        self.tape: list[tuple[int, bytes]] | None = None  # for the raw export
        self.usage: tuple[int, ...] = NO_USAGE  # input, output, reasoning and cached tokens
        self.finish_reason: str | None = None
        self.failure: Failure | None = None
        self.over = False  # the server has said that nothing follows, or has failed
        self._plain = True
        self._shape: Shape | None = None
        self._lessons = 0
        self._opening = b""
        self._events: EventParser | None = None
        self._document: bytearray | None = None

    @property
    def streamed(self) -> bool:
        return self._document is None

    def read(self, payload: bytes, at: int) -> None:
        """Takes one JSON object. It raises msgspec.DecodeError before it changes anything, or not at all."""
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
        """The shape of events that need no parsing, given the latest piece of the body and what follows a piece."""
        if not self._plain or self._document is not None or self.tape is not None:
            return None
        # Learning costs several parses, and some servers' events never repeat, so it is rationed.
        if len(self.stamps) > 1 + self._lessons * EVENTS_A_LESSON and (text := _TEXT.search(piece)):
            before = piece[: text.start(1)]
            after = piece[text.end(1) :]
            if self._shape and self._shape[:2] == (before, after + trailer):
                return self._shape
            self._lessons += 1
            trial = type(self)()
            trial.feed(before + b"?" + after, 0)
            harmless = trial._plain and not trial.over and not trial.finish_reason and trial.usage == NO_USAGE
            output = self.answer if trial.answer else self.reasoning
            if harmless and trial.answer + trial.reasoning == b"?" and output and piece.endswith(b"\n"):
                self._shape = before, after + trailer, output, self.stamps
        return self._shape

    def feed(self, data: bytes, at: int) -> None:
        if self.tape is not None:
            self.tape.append((at, data))
        # Nearly every piece is exactly one `data:` line and a blank one, which needs no splitting.
        if self._plain and data[:7] == b"data: {" and data.find(10) == len(data) - 2 and data[-1] == 10:
            try:
                return self.read(data[6:], at)
            except (ValueError, RecursionError):
                pass
        if self._events is None and self._document is None:
            data = self._opening + data
            if not (start := data.removeprefix(BOM_UTF8).lstrip()[:1]) or BOM_UTF8.startswith(data):
                self._opening = data[:64]
                self._plain = False
                return None
            if start in b"{[" and not self.stamps:
                self._document = bytearray()
            else:
                self._events = EventParser()
        if self._events is not None:
            return self._feed_events(self._events, data, at)
        assert self._document is not None
        self._plain = False
        self._document += data
        if len(self._document) > MAX_DOCUMENT_BYTES:
            self.fail("ReplyTooLarge", f"The reply's body is over {MAX_DOCUMENT_BYTES >> 20} MiB.")
        return None

    def _feed_events(self, parser: EventParser, data: bytes, at: int) -> None:
        try:
            events = parser.feed(data)
        except EventTooLarge:
            return self.fail("ReplyTooLarge", f"One event of the stream is over {MAX_EVENT_BYTES >> 20} MiB.")
        self._plain = parser.between_events
        for name, payload in events:
            payload = payload.strip()
            if name == b"error":
                self.fail("StreamError", error_in_body(payload) or "The server sent an error event.")
            elif payload == b"[DONE]":
                self.over = True
            elif payload:
                self._read_leniently(payload, at, required=name in (b"", b"message"))
        return None

    def _read_leniently(self, payload: bytes, at: int, required: bool = True) -> None:
        try:
            try:
                self.read(payload, at)
            except ValueError:
                # A token may end inside a character, and Python servers write NaN; msgspec takes neither.
                value = json.loads(payload.decode(errors="replace"), parse_constant=lambda _: None)
                self.read(json.dumps(value, ensure_ascii=False).encode(errors="replace"), at)
        except (ValueError, RecursionError) as error:
            if required:
                problem = error if isinstance(error, msgspec.ValidationError) else "it is not JSON"
                self.fail("MalformedReply", f"Cannot read the reply ({problem}): {payload.decode(errors='replace')}")

    def end(self, at: int, cut: bool = False) -> Failure | None:
        """The verdict, once the body has ended or was `cut` short."""
        if self._document is not None and not self.failure:
            if cut:
                self.fail("StreamCut", "The connection closed before the reply was complete.")
            else:
                self._read_leniently(bytes(self._document).removeprefix(BOM_UTF8), at)
                self.over = True
        if cut and not self.over:
            self.fail("StreamCut", "The connection closed before the reply was complete.")
        elif not self.stamps and not self.finish_reason:
            self.fail("EmptyReply", "The reply has no output and no finish reason. Is this an LLM endpoint?")
        elif not self.over and not self.finish_reason:
            self.fail("StreamCut", "The stream ended with no finish reason and no [DONE].")
        return self.failure
