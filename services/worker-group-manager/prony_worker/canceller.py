"""Cancels a share of the requests on purpose, for --request-cancellation-rate."""

from collections import deque
from collections.abc import Callable, Container
from time import monotonic_ns

from prony_common.plan import MILLISECOND, SECOND
from prony_common.records import CANCELLED, Failure
from prony_worker.alarm import Alarm
from prony_worker.transport import Exchange
from prony_workload.draws import Purpose, chance

ON_PURPOSE = Failure("RequestCancellationError", "Cancelled by --request-cancellation-rate.", 499)


def _delay_ns(exchange: Exchange) -> int:
    return int(exchange.assignment.phase.cancel_delay * SECOND)


class Canceller:
    def __init__(
        self, seed: int, in_flight: Container[Exchange], abort: Callable[[Exchange, Failure, int], None]
    ) -> None:
        self._seed = seed
        self._in_flight = in_flight
        self._abort = abort
        self._chosen: deque[tuple[int, Exchange]] = deque()  # by time
        self._alarm = Alarm(self._cancel_due)

    def consider(self, exchange: Exchange) -> None:
        conversation = exchange.conversation
        draw = chance(
            self._seed, Purpose.CANCEL, exchange.assignment.order.phase, conversation.index, conversation.turn
        )
        if draw < exchange.assignment.phase.cancel_share:
            self._chosen.append((exchange.began + _delay_ns(exchange), exchange))
            self._alarm.set(self._chosen[0][0])

    def _cancel_due(self) -> None:
        """The delay counts from when the whole request has been sent."""
        now = monotonic_ns()
        waiting = []
        while self._chosen and self._chosen[0][0] <= now:
            _, exchange = self._chosen.popleft()
            still_sending = exchange.carrier and exchange.carrier.is_sending(exchange)
            if exchange.written and exchange.written + _delay_ns(exchange) <= now and not still_sending:
                self._abort(exchange, ON_PURPOSE, CANCELLED)
            elif exchange in self._in_flight:
                waiting.append((now + MILLISECOND, exchange))
        self._chosen.extendleft(waiting)
        if self._chosen:
            self._alarm.set(self._chosen[0][0])

    def close(self) -> None:
        self._alarm.close()
