"""Turns finished exchanges and the worker's own vitals into record batches."""

import socket
from time import monotonic_ns, process_time_ns

from prony_common.credentials import Credentials
from prony_common.machine import cpu_wait_ns, throttled_ns
from prony_common.records import UNKNOWN, Batch, Failure, Vitals, pack_row
from prony_worker.clock import Clock, ask_for_stamps
from prony_worker.connection import Exchange
from prony_worker.raw import raw_line

MAX_MESSAGE_CHARACTERS = 500


def _meters() -> tuple[int, ...]:
    return monotonic_ns(), process_time_ns(), cpu_wait_ns(), throttled_ns()


class Recorder:
    def __init__(self, clock: Clock, credentials: Credentials, keep_texts: bool, trust_usage: bool) -> None:
        """With `keep_texts`, a reply's text is kept for the tokenizer, unless it came with usage that is trusted."""
        self._clock = clock
        self._credentials = credentials
        self._keep_texts = keep_texts
        self._trust_usage = trust_usage
        # The kernel starts timestamping a moment after the first socket asks for it. This socket keeps it on.
        self._stamping = socket.socket()
        self._kernel_stamps = ask_for_stamps(self._stamping)
        self.rows: list[bytes] = []
        self.loop_lags: list[int] = []
        self.load_gaps: list[tuple[int, int]] = []
        self._stamps = bytearray()
        self._failures: dict[int, Failure] = {}
        self._texts: dict[int, tuple[str, str]] = {}
        self._raw: list[bytes] = []
        self.restart_meters()

    def restart_meters(self) -> None:
        self._last_meters = _meters()

    def record(self, exchange: Exchange, end: int, outcome: int, failure: Failure | None) -> None:
        reply = exchange.reply
        conversation = exchange.conversation
        if failure:
            message = self._credentials.redact(failure.message)[:MAX_MESSAGE_CHARACTERS]
            message = message.encode(errors="replace").decode()  # a lone surrogate cannot be stored
            self._failures[len(self.rows)] = Failure(failure.type, message, failure.code)
        else:
            self._stamps += reply.stamps
            if self._keep_texts and (reply.usage[1] <= 0 or not self._trust_usage):
                self._texts[len(self.rows)] = reply.texts()
        if reply.raw_pieces is not None:
            masked_failure = self._failures.get(len(self.rows))
            self._raw.append(raw_line(exchange, reply.raw_pieces, masked_failure, self._credentials))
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
                len(exchange.wire),
                exchange.received,
                0 if failure else len(reply.stamps),
                reply.answer_event,
                reply.first_tokens,
                exchange.doubtful,
                exchange.asked_input,
                exchange.asked_output or UNKNOWN,
                *reply.usage,
            )
        )

    def batch(self, spun_ns: int) -> Batch:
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
        )
        batch = Batch(
            clock.shift, b"".join(self.rows), bytes(self._stamps), self._failures, self._texts, vitals, self._raw
        )
        self.rows = []
        self.loop_lags = []
        self.load_gaps = []
        self._stamps = bytearray()
        self._failures = {}
        self._texts = {}
        self._raw = []
        return batch

    def close(self) -> None:
        self._stamping.close()
