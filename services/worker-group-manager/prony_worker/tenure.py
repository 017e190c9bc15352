"""One seat's pacing and stock of leased requests. It owns no clock and no socket."""

from collections import deque
from math import ceil

from prony_common.messages import AnyOrder, Claim, Drained, Lease, Seated
from prony_common.plan import MILLISECOND, SECOND, Phase
from prony_workload.arrivals import Schedule

# A worker holds between these many seconds of work: enough to ride out a restart, and little to lose.
LOW_STOCK_S, FULL_STOCK_S = 1.0, 1.5
PACE_WINDOW_NS = 3 * SECOND
NOTABLE_GAP_NS = 100 * MILLISECOND
NEVER = 1 << 62


class Inbox:
    """Puts a worker's orders in order, and drops repeats."""

    def __init__(self) -> None:
        self._next = 0
        self._early: dict[int, AnyOrder] = {}

    def accept(self, order: AnyOrder) -> list[AnyOrder]:
        if order.number >= self._next:
            self._early[order.number] = order
        ready = []
        while self._next in self._early:
            ready.append(self._early.pop(self._next))
            self._next += 1
        return ready


class Tenure:
    def __init__(self, order: Seated, phase: Phase, seed: int, shift: int, now: int) -> None:
        self.order, self._phase = order, phase
        self._schedule = Schedule(phase.rate, phase.smoothness, seed, order.phase) if phase.rate else None
        self.set_shift(shift)
        self._began = max(self.start, now)
        self._free = deque([self.start if phase.rate else self._began] * (order.slots or 0))  # since when
        self._stock: deque[range] = deque()
        self._stocked = 0
        self._newest = 0
        self._used = 0  # of the first range in stock
        self.in_flight = 0
        self._finished = 0
        self._pace = deque([(self._began, 0)])
        self._claims, self._awaiting_lease, self._last_lease = 0, True, False
        self._refused_at: int | None = None
        self._finished_at_claim = 0
        self.halted = self._expired = False

    def set_shift(self, shift: int) -> None:
        self.start = self.order.start_ns - shift
        duration, grace = self._phase.duration, self._phase.grace
        self._deadline = NEVER if duration is None else self.start + int(duration * SECOND)
        self.cutoff = NEVER if grace is None else self._deadline + int(grace * SECOND)

    def _next_times(self) -> tuple[int, int] | None:
        """When the next request in stock is due, and when it is both due and has a slot."""
        if self.halted or not self._stock or (self.order.slots and not self._free):
            return None
        if self._schedule is None:
            return self._free[0], self._free[0]
        due = self.start + self._schedule.due(self._stock[0][self._used])
        return due, max(due, self._free[0]) if self._free else due

    def wake_at(self) -> int | None:
        times = self._next_times()
        return times and times[1]

    def take(self, now: int) -> tuple[int, int, int] | None:
        """The index of a request to send now, with its due and ready times."""
        times = self._next_times()
        if now >= self._deadline and not self.halted:
            # A request that is merely late still goes out. One that had no slot in time does not.
            held_back = times[1] >= self._deadline > times[0] if times else bool(self._stock)
            if self._schedule is None or held_back or now >= self.cutoff:
                self.expire()
                return None
        if times is None or times[1] > now:
            return None
        span = self._stock[0]
        index = span[self._used]
        self._used += 1
        if self._used == len(span):
            self._stock.popleft()
            self._used = 0
        if self._free:
            self._free.popleft()
        self._stocked -= 1
        self.in_flight += 1
        return index, *times

    def finish(self, at: int) -> None:
        self.in_flight -= 1
        self._finished += 1
        if self.order.slots:
            self._free.append(at)

    def receive(self, lease: Lease, now: int) -> tuple[int, int] | None:
        """Returns the gap in the load, as its start and length, if this lease came too late."""
        span, starved = range(*lease.span), not self._stock
        self._awaiting_lease, self._last_lease = False, lease.last
        self._refused_at = None if span else self._finished_at_claim
        if span:
            self._stock = deque(sorted([*self._unused(), span], key=lambda stocked: stocked.start))
            self._stocked, self._used, self._newest = self._stocked + len(span), 0, span[-1]
        ready = self.wake_at() if starved else None
        return (ready, now - ready) if ready is not None and now - ready > NOTABLE_GAP_NS else None

    def _unused(self) -> list[range]:
        return [span if n else span[self._used :] for n, span in enumerate(self._stock)]

    @property
    def out_of_stock(self) -> bool:
        return not self._stock

    def claim(self, now: int) -> Claim | None:
        if self.halted or self._awaiting_lease or self._last_lease or self._refused_at == self._finished:
            return None
        wanted = self._wanted_by_time(self._schedule, now) if self._schedule else self._wanted_by_pace(now)
        if wanted <= 0:
            return None
        self._awaiting_lease, self._claims, self._finished_at_claim = True, self._claims + 1, self._finished
        return Claim(self.order.tenure, self._claims - 1, wanted, self._stocked - len(self._free))

    def _wanted_by_pace(self, now: int) -> int:
        if now - self._pace[-1][0] > PACE_WINDOW_NS // 10:
            self._pace.append((now, self._finished))
            while len(self._pace) > 2 and now - self._pace[0][0] > PACE_WINDOW_NS:
                self._pace.popleft()
        since, finished_then = self._pace[0]
        per_second = (self._finished - finished_then) * SECOND / max(now - since, 10 * MILLISECOND)
        # All slots may come free at once, so the stock is never meant to be smaller than that.
        slots, spare = self.order.slots or 1, self._stocked - len(self._free)
        if spare >= max(slots, per_second * LOW_STOCK_S):
            return 0
        return max(slots, ceil(per_second * FULL_STOCK_S)) - spare

    def _wanted_by_time(self, schedule: Schedule, now: int) -> int:
        most = max(32, ceil(2 * (self._phase.rate or 0) / self.order.seats))  # a backlog is not claimed in advance
        covered = self.start + schedule.due(self._newest) > now + LOW_STOCK_S * SECOND
        if self._stock and (covered or self._stocked > most // 2):
            return 0
        due = schedule.count_until(now + int(FULL_STOCK_S * SECOND) - self.start)
        return min(most - self._stocked, max(0, due - self._newest) // self.order.seats + 1)

    def drained(self) -> Drained | None:
        if self.in_flight or self._awaiting_lease or not (self.halted or (self._last_lease and not self._stock)):
            return None
        return Drained(self.order.tenure, [(s.start, s.stop, s.step) for s in self._unused()], self._expired)

    def expire(self) -> None:
        self.halted = self._expired = True

    def unseat(self) -> None:
        """No lease follows the order to leave a seat."""
        self.halted, self._awaiting_lease = True, False
