"""One shard's pacing and stock of leased requests. It owns no clock and no socket."""

from collections import deque
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import chain
from math import ceil

from prony_common.messages import AnyOrder, Assigned, Claim, Drained, Lease
from prony_common.plan import MILLISECOND, SECOND, Phase
from prony_workload.arrivals import Timetable
from prony_workload.requests import Conversation

# A worker holds between these many seconds of work: enough to ride out a restart, and little to lose.
LOW_STOCK_S = 1.0
FULL_STOCK_S = 1.5
PACE_WINDOW_NS = 3 * SECOND
NOTABLE_GAP_NS = 100 * MILLISECOND
MOST_IN_A_BURST = 20_000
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


def _earliest(free: list[int] | None) -> int:
    """Since when a slot has been free. None stands for no limit."""
    return 0 if free is None else free[0] if free else NEVER


class Assignment:
    def __init__(self, order: Assigned, phase: Phase, timetable: Timetable | None, shift: int, now: int) -> None:
        self.order = order
        self.phase = phase
        self._timetable = timetable
        self.set_shift(shift)
        began = max(self.start, now)
        # Heaps of the times since which each slot has been free, or from which a ramp allows it.
        ramp_ns = phase.concurrency_ramp * SECOND / max(1, (phase.concurrency or 1) - 1)
        allowed = (self.start + int(ramp_ns * (order.shard + n * order.shards)) for n in range(order.slots or 0))
        self._free = [at if timetable else max(at, began) for at in allowed] if order.slots else None
        prefills = len(range(order.shard, phase.prefill_concurrency or 0, order.shards))
        self._prefill_free = [self.start] * prefills if prefills else None
        # A rate counts every turn, so with conversations its ticks are not the leased indices.
        self._ticked = timetable is not None and phase.multi_turn and not phase.replay and not phase.users
        self._tick = order.shard
        if timetable and self._ticked and now > self.start + NOTABLE_GAP_NS:
            self._tick += timetable.count_until(now - self.start) // order.shards * order.shards
        self._waiting: list[tuple[int, int, Conversation]] = []
        self._stock: deque[range] = deque()
        self._stocked = self._newest = 0
        self._used = 0  # of the first range in stock
        self.in_flight = self._finished = self._skipped = 0
        self._pace = deque([(began, 0)])
        self._claims = 0
        self._awaiting_lease = True
        self._last_lease = False
        self._refused_at: int | None = None
        self._finished_at_claim = 0
        self.halted = self._expired = False

    def set_shift(self, shift: int) -> None:
        self.start = self.order.start_ns - shift
        duration = self.phase.duration
        grace = self.phase.grace
        self._deadline = NEVER if duration is None else self.start + int(duration * SECOND)
        self.cutoff = NEVER if grace is None else self._deadline + int(grace * SECOND)

    def _next(self) -> tuple[int, int, bool]:
        """When the next request is due, when it is also free to go (NEVER if none is), and if it is a later turn."""
        if self.halted:
            return NEVER, NEVER, False
        due = ready = _earliest(self._free) if self._stock else NEVER
        tick = self.start + self._timetable.due(self._tick) if self._timetable and self._ticked else 0
        if self._timetable and self._stock:
            due = tick or self.start + self._timetable.due(self._stock[0][self._used])
            ready = max(due, ready)
        if later := bool(self._waiting and self._waiting[0][0] <= ready):
            due = ready = max(tick, self._waiting[0][0])
        return due, ready if self._prefill_free is None else max(ready, _earliest(self._prefill_free)), later

    def wake_at(self) -> int | None:
        return None if (ready := self._next()[1]) == NEVER else ready

    def take(self, now: int) -> tuple[int | Conversation, int, int] | None:
        """A conversation to go on with or the index of one to begin, with the request's due and ready times."""
        due, ready, later = self._next()
        if now >= self._deadline and not self.halted:
            # A request that is merely late still goes out. One that had no slot in time does not.
            held_back = ready > self._deadline and (self._stock or self._waiting)
            if self._timetable is None or self._ticked or held_back or now >= self.cutoff:
                self.expire()
                return None
        if ready > now:
            return None
        self.in_flight += 1
        self._tick += self.order.shards
        if self._prefill_free:
            heappop(self._prefill_free)
        if later:
            return heappop(self._waiting)[2], due, ready
        span = self._stock[0]
        index = span[self._used]
        self._used += 1
        if self._used == len(span):
            self._stock.popleft()
            self._used = 0
        if self._free:
            heappop(self._free)
        self._stocked -= 1
        return index, due, ready

    def upcoming(self, until: int) -> Iterator[int]:
        """The indices in stock that are due by then."""
        for index in chain.from_iterable(self._unused()):
            if self.halted or not self._timetable or self.start + self._timetable.due(index) > until:
                return
            yield index

    def prefilled(self, at: int) -> None:
        if self._prefill_free is not None:
            heappush(self._prefill_free, at)

    def finish(self, at: int, skipped: int = 0) -> None:
        """A conversation is over, with that many of its turns never sent."""
        self.in_flight -= 1
        self._finished += 1
        self._skipped += skipped
        if self._free is not None:
            heappush(self._free, at)

    def pause(self, conversation: Conversation, sent: int, at: int, think_ns: int, trace_ns: int | None) -> None:
        """A conversation keeps its slot until its next turn."""
        phase = self.phase
        ready = at + think_ns
        if phase.replay:
            own_time = (
                0
                if trace_ns is None
                else self.start + round((trace_ns - phase.replay.origin_ns) / phase.replay.speedup)
            )
            ready = max(at + round(think_ns / phase.replay.speedup), own_time)
        elif phase.users and phase.rate:
            ready = max(ready, sent + round(phase.users / phase.rate * SECOND))
        self.in_flight -= 1
        heappush(self._waiting, (ready, conversation.index, conversation))

    def receive(self, lease: Lease, now: int) -> tuple[int, int] | None:
        """Returns the gap in the load, as its start and length, if this lease came too late."""
        span = range(*lease.span)
        starved = not self._stock
        self._awaiting_lease = False
        self._last_lease = lease.last
        self._refused_at = None if span else self._finished_at_claim
        if span:
            self._stock = deque(sorted([*self._unused(), span], key=lambda stocked: stocked.start))
            self._stocked = self._stocked + len(span)
            self._used = 0
            self._newest = span[-1]
        ready = self.wake_at() if starved else None
        return (ready, now - ready) if ready is not None and now - ready > NOTABLE_GAP_NS else None

    def _unused(self) -> list[range]:
        return [span if n else span[self._used :] for n, span in enumerate(self._stock)]

    @property
    def out_of_stock(self) -> bool:
        return not self._stock

    @property
    def _spare(self) -> int:
        return self._stocked - len(self._free or ())

    def claim(self, now: int) -> Claim | None:
        if self.halted or self._awaiting_lease or self._last_lease or self._refused_at == self._finished:
            return None
        if self._ticked:
            enough = ceil((self.phase.rate or 0) / self.order.shards * LOW_STOCK_S) + 1
            wanted = enough - self._stocked if self._stocked <= enough // 2 else 0
        else:
            wanted = self._wanted_by_time(self._timetable, now) if self._timetable else self._wanted_by_pace(now)
        if wanted <= 0:
            return None
        self._awaiting_lease = True
        self._claims = self._claims + 1
        self._finished_at_claim = self._finished
        return Claim(self.order.assignment, self._claims - 1, wanted, self._spare)

    def _wanted_by_pace(self, now: int) -> int:
        if now - self._pace[-1][0] > PACE_WINDOW_NS // 10:
            self._pace.append((now, self._finished))
            while len(self._pace) > 2 and now - self._pace[0][0] > PACE_WINDOW_NS:
                self._pace.popleft()
        since, finished_then = self._pace[0]
        per_second = (self._finished - finished_then) * SECOND / max(now - since, 10 * MILLISECOND)
        # All slots may come free at once, so the stock is never meant to be smaller than that.
        slots = self.order.slots or 1
        if self._spare >= max(slots, per_second * LOW_STOCK_S):
            return 0
        return max(slots, ceil(per_second * FULL_STOCK_S)) - self._spare

    def _wanted_by_time(self, timetable: Timetable, now: int) -> int:
        usual = 2 * self.phase.rate / self.order.shards if self.phase.rate else self.order.slots or MOST_IN_A_BURST
        most = max(32, ceil(usual))  # a backlog is not claimed in advance
        covered = self.start + timetable.due(self._newest) > now + LOW_STOCK_S * SECOND
        if self._stock and (covered or self._stocked > most // 2):
            return 0
        due = timetable.count_until(now + int(FULL_STOCK_S * SECOND) - self.start)
        return min(most - self._stocked, max(0, due - self._newest) // self.order.shards + 1)

    def drained(self) -> Drained | None:
        done = self.halted or (self._last_lease and not self._stock and not self._waiting)
        if self.in_flight or self._awaiting_lease or not done:
            return None
        skipped = self._skipped + sum(conversation.remaining for _, _, conversation in self._waiting)
        unused = [(span.start, span.stop, span.step) for span in self._unused()]
        return Drained(self.order.assignment, unused, self._expired, skipped=skipped)

    def expire(self) -> None:
        self.halted = self._expired = True

    def revoke(self) -> None:
        """No lease follows the order to leave a shard."""
        self.halted = True
        self._awaiting_lease = False
