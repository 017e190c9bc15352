"""Turns finished exchanges and the worker's own vitals into record batches."""

import socket
from time import monotonic_ns, process_time_ns

from prony_common.credentials import Credentials
from prony_common.machine import cpu_wait_ns, throttled_ns
from prony_common.plan import Export
from prony_common.records import (
    GRACE_ENDED,
    TIMED_OUT,
    UNKNOWN,
    Batch,
    Choice,
    Failure,
    HttpTrace,
    Media,
    Said,
    Speculation,
    Vitals,
    pack_output,
    pack_row,
)
from prony_worker.clock import Clock, ask_for_stamps
from prony_worker.raw import raw_line
from prony_worker.transport import Exchange
from prony_workload.connecting import Destination
from prony_workload.forms import as_json
from prony_workload.reply import Reply

MAX_MESSAGE_CHARACTERS = 500
BATCH_ROWS = 4096
BATCH_STAMP_BYTES = 1 << 17  # the bus and the records-manager each need many times a batch's size


def _meters() -> tuple[int, ...]:
    return monotonic_ns(), process_time_ns(), cpu_wait_ns(), throttled_ns()


def _choice_of(reply: Reply) -> Choice:
    return Choice(reply.stamps.tobytes(), reply.answer_event, reply.ending, len(reply.answer) + len(reply.reasoning))


class Recorder:
    def __init__(
        self,
        clock: Clock,
        credentials: Credentials,
        destinations: list[Destination],
        keep_texts: bool,
        trust_usage: bool,
        export: Export = Export(),  # noqa: B008
        checks: bool = False,
    ) -> None:
        """With `keep_texts`, a reply's text is kept for the tokenizer, unless its usage is trusted and fits it."""
        self._clock = clock
        self._credentials = credentials
        self._destinations = destinations
        self._keep_texts = keep_texts
        self._trust_usage = trust_usage
        self._export = export
        self._checks = checks
        # The kernel starts timestamping a moment after the first socket asks for it. This socket keeps it on.
        self._stamping = socket.socket()
        self._kernel_stamps = ask_for_stamps(self._stamping)
        self.phase: int | None = None
        self._start_batch()
        self.restart_meters()

    def _start_batch(self) -> None:
        self.rows: list[bytes] = []
        self.loop_lags: list[int] = []
        self.load_gaps: list[tuple[int, int]] = []
        self._stamps = bytearray()
        self._failures: dict[int, Failure] = {}
        self._texts: dict[int, tuple[str, str]] = {}
        self._raw: list[bytes] = []
        self._outputs = bytearray()
        self._cut_off: dict[int, bytes] = {}
        self._choices: dict[int, list[Choice]] = {}
        self._speculation: dict[int, Speculation] = {}
        self._media: dict[int, Media] = {}
        self._traces: dict[int, HttpTrace] = {}
        self._said: dict[int, Said] = {}

    @property
    def is_full(self) -> bool:
        return bool(self._raw) or len(self.rows) >= BATCH_ROWS or len(self._stamps) >= BATCH_STAMP_BYTES

    def restart_meters(self) -> None:
        self._last_meters = _meters()

    def record(self, exchange: Exchange, end: int, outcome: int, failure: Failure | None) -> None:
        reply = exchange.reply
        conversation = exchange.conversation
        text_bytes = len(reply.answer) + len(reply.reasoning)
        secrets = self._credentials
        is_stored = self._export.level == "raw" or (failure and exchange.received)  # the server may repeat a secret
        if is_stored and exchange.request.has_own_fields:
            secrets = secrets.with_those_in(as_json(exchange.request.body))
        if failure:
            message = secrets.redact(failure.message)[:MAX_MESSAGE_CHARACTERS]
            message = message.encode(errors="replace").decode()  # a lone surrogate cannot be stored
            self._failures[len(self.rows)] = Failure(failure.type, message, failure.code)
            if failure is GRACE_ENDED or failure.type == TIMED_OUT:
                self._cut_off[len(self.rows)] = reply.stamps.tobytes()
        else:
            self._stamps += reply.stamps
            if self._keep_texts and not (self._trust_usage and 0 < len(reply.stamps) <= reply.usage[1] <= text_bytes):
                self._texts[len(self.rows)] = reply.texts()
            if conversation.several and reply.choices:
                self._choices[len(self.rows)] = [_choice_of(choice) for choice in reply.choices]
            if reply.speculation:
                self._speculation[len(self.rows)] = reply.speculation
            if reply.media:
                self._media[len(self.rows)] = reply.media
            if self._checks:
                self._hand_over(exchange)
        self._outputs += pack_output(reply.ending, text_bytes)
        if reply.raw_pieces is not None:
            self._record_wire(exchange, reply.raw_pieces, secrets)
        self.rows.append(
            pack_row(
                conversation.index,
                conversation.turn,
                conversation.phase,
                conversation.destination,
                conversation.model,
                outcome,
                reply.streamed,
                exchange.reused,
                exchange.reopened,
                exchange.due,
                exchange.ready,
                exchange.began,
                exchange.sent,
                exchange.written,
                exchange.first_byte,
                end,
                exchange.bytes_sent,
                exchange.received,
                0 if failure else len(reply.stamps),
                reply.answer_event,
                reply.first_tokens,
                exchange.doubtful,
                exchange.request.asked_input,
                exchange.request.asked_output or UNKNOWN,
                *reply.usage,
            )
        )

    def _hand_over(self, exchange: Exchange) -> None:
        from prony_workload.said import said_in

        request = exchange.request
        if request.asked and (said := said_in(exchange.reply, request.asked, request.asked_output, exchange.sent)):
            self._said[len(self.rows)] = said

    def _record_wire(self, exchange: Exchange, pieces: list[tuple[int, bytes]], secrets: Credentials) -> None:
        row = len(self.rows)
        destination = self._destinations[exchange.conversation.destination]
        if self._export.level == "raw":
            self._raw.append(raw_line(exchange, destination, pieces, self._failures.get(row), secrets))
        if self._export.http_trace:
            from prony_worker.http_trace import trace_of

            self._traces[row] = trace_of(exchange, destination, self._credentials)

    def batch(self, spun_ns: int, is_compiled: bool) -> Batch:
        """Time spent spinning until a send was due does not count as work."""
        before = self._last_meters
        self._last_meters = _meters()
        clock = self._clock
        wall, cpu, cpu_wait, throttled = (new - old for new, old in zip(self._last_meters, before, strict=True))
        vitals = Vitals(
            host=socket.gethostname(),
            kernel_stamps=self._kernel_stamps,
            clock_offset_ns=clock.wall_offset - clock.shift,
            clock_uncertainty_ns=clock.uncertainty,
            clock_steps=clock.steps,
            wall_ns=wall,
            cpu_ns=max(0, cpu - spun_ns),
            cpu_wait_ns=cpu_wait,
            throttled_ns=throttled,
            loop_lags_ns=self.loop_lags,
            load_gaps=self.load_gaps,
            reader="compiled" if is_compiled else "python",
        )
        batch = Batch(
            shift_ns=clock.shift,
            rows=b"".join(self.rows),
            stamps=bytes(self._stamps),
            failures=self._failures,
            texts=self._texts,
            vitals=vitals,
            raw=self._raw,
            outputs=bytes(self._outputs),
            cut_off=self._cut_off,
            choices=self._choices,
            speculation=self._speculation,
            phase=self.phase,
            media=self._media,
            traces=self._traces,
            said=self._said,
        )
        self._start_batch()
        return batch

    def close(self) -> None:
        self._stamping.close()
