"""A run's state as a pure fold over the facts in its log.

A phase's load is cut into seats: a share of the concurrency slots, or every n-th request of a rate. A worker
holds a seat for a tenure, and claims requests for it shortly before it needs them. The orders that answer a fact
depend on nothing but the facts before it, so a restarted timing-manager repeats its predecessor's orders exactly,
and the records-manager arrives at the same count. A leased request returns to the pool only when its own worker
hands it back, so none can go out twice.
"""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from prony_common.events import Ledger
from prony_common.messages import (
    AnyOrder,
    Claim,
    ClockSet,
    Dismissed,
    Drained,
    Fact,
    Joined,
    Lease,
    Missing,
    PhaseStarted,
    Sampling,
    Seated,
    Stop,
    Unseated,
)
from prony_common.plan import Phase

ENDLESS = 1 << 47
# A request waits for a slot of its own seat, so a small cap on a rate is not divided.
MIN_CAPPED_SLOTS = 64

Presence = Literal["live", "silent", "given-up", "exited"]


class Pool:
    """Requests that are not leased."""

    def __init__(self, indices: range) -> None:
        self.spans = deque([indices] if indices else [])

    def __len__(self) -> int:
        return sum(map(len, self.spans))

    def take(self, count: int) -> range:
        if not self.spans:
            return range(0)
        first = self.spans.popleft()
        if first[count:]:
            self.spans.appendleft(first[count:])
        return first[:count]

    def give_back(self, spans: list[range]) -> None:
        self.spans = deque(sorted((*self.spans, *filter(None, spans)), key=lambda span: span.start))


@dataclass
class Seat:
    number: int
    slots: int | None
    pool: Pool
    tenure: int | None = None
    expired: bool = False

    @property
    def vacant(self) -> bool:
        return self.tenure is None and not self.expired and bool(self.pool.spans)


@dataclass
class Tenure:
    worker: str
    phase: int
    seat: Seat
    claims: int = 0


@dataclass
class Board:
    phases: list[Phase]
    count_requests: Callable[[int, range], int] = lambda _phase, conversations: len(conversations)
    clock: ClockSet | None = None
    workers: dict[str, Presence] = field(default_factory=dict)
    starts: list[int] = field(default_factory=list)
    seats: list[Seat] = field(default_factory=list)
    tenures: dict[int, Tenure] = field(default_factory=dict)
    leased: Counter[int] = field(default_factory=Counter)
    incidents: list[str] = field(default_factory=list)
    departures: int = 0
    stop: Stop | None = None
    sampling: bool = False
    phase_over: bool = True
    ended: bool = False
    _tenure_count: int = 0
    _order_counts: Counter[str] = field(default_factory=Counter)
    _orders: list[AnyOrder] = field(default_factory=list)

    @property
    def live(self) -> list[str]:
        return [worker for worker, presence in self.workers.items() if presence == "live"]

    def apply(self, fact: Fact) -> list[AnyOrder]:
        if self.ended:
            return []
        self._orders = []
        match fact:
            case Claim():
                self._claim(fact)
                return self._orders
            case ClockSet():
                self.clock = fact
            case Sampling():
                self.sampling = True
            case Joined():
                self._join(fact)
            case Missing():
                self._miss(fact)
            case PhaseStarted():
                self._start(fact)
            case Drained():
                self._drain(fact)
            case Stop():
                self._stop(fact)
        self._settle()
        return self._orders

    def ledger(self, phase: int, succeeded: int, failed: int, cancelled: int) -> Ledger:
        leased = self.leased[phase]
        planned = self.phases[phase]
        scheduled = leased if planned.open_ended else planned.requests or 0
        lost = leased - succeeded - failed - cancelled
        return Ledger(scheduled, succeeded, failed, cancelled, lost, unsent=scheduled - leased)

    def _order(self, kind: type[AnyOrder], worker: str, *fields: Any) -> None:
        self._orders.append(kind(worker, self._order_counts[worker], *fields))
        self._order_counts[worker] += 1

    def _join(self, fact: Joined) -> None:
        if fact.replaces and self.workers.get(fact.replaces) != "exited":
            self.incidents.append(f"Worker {fact.replaces} {fact.cause}.")
            self._remove(fact.replaces, "exited")
        if self.workers.get(fact.worker) != "exited":
            self.workers[fact.worker] = "live"

    def _miss(self, fact: Missing) -> None:
        presence = self.workers.get(fact.worker)
        if presence == "live" and not fact.given_up:
            self.incidents.append(f"Worker {fact.worker} fell silent: it was frozen, cut off or killed.")
            self._remove(fact.worker, "silent")
        elif presence == "silent" and fact.given_up:
            self.workers[fact.worker] = "given-up"

    def _remove(self, worker: str, presence: Presence) -> None:
        self.workers[worker] = presence
        for seat in self.seats:
            if seat.tenure is not None and self.tenures[seat.tenure].worker == worker:
                self._order(Unseated, worker, seat.tenure, False)
                seat.tenure = None

    def _start(self, fact: PhaseStarted) -> None:
        if fact.phase != len(self.starts) or not self.phase_over or self.stop:
            return
        self.starts.append(fact.start_ns)
        phase = self.phases[fact.phase]
        total = ENDLESS if phase.conversations is None else phase.conversations
        slots = phase.concurrency and min(phase.concurrency, total)
        most = total if slots is None else slots // MIN_CAPPED_SLOTS if phase.paced else slots
        count = max(1, min(len(self.live), most, phase.prefill_concurrency or most))
        shared = Pool(range(total))
        self.seats = [
            Seat(n, slots and len(range(n, slots, count)), Pool(range(n, total, count)) if phase.paced else shared)
            for n in range(count)
        ]

    def _claim(self, claim: Claim) -> None:
        tenure = self.tenures.get(claim.tenure)
        if not tenure or tenure.seat.tenure != claim.tenure or claim.number != tenure.claims or self.stop:
            return
        tenure.claims += 1
        wanted = claim.wanted
        seat = tenure.seat
        phase = self.phases[tenure.phase]
        if not phase.paced and len(self.seats) > 1 and seat.slots and phase.concurrency:
            # Stock shrinks with what is left, so that no worker idles at the end while another holds some.
            fair_stock = len(seat.pool) * seat.slots // (2 * phase.concurrency)
            wanted = min(wanted, max(0, fair_stock - claim.spare))
        self._lease(claim.tenure, wanted)

    def _lease(self, number: int, count: int) -> None:
        tenure = self.tenures[number]
        span = tenure.seat.pool.take(count)
        self.leased[tenure.phase] += self.count_requests(tenure.phase, span)
        self._order(Lease, tenure.worker, number, (span.start, span.stop, span.step), not tenure.seat.pool.spans)

    def _drain(self, fact: Drained) -> None:
        if not (tenure := self.tenures.pop(fact.tenure, None)):
            return
        unused = [range(*span) for span in fact.unused]
        self.leased[tenure.phase] -= fact.skipped + sum(self.count_requests(tenure.phase, span) for span in unused)
        tenure.seat.pool.give_back(unused)
        tenure.seat.expired |= fact.expired
        if tenure.seat.tenure == fact.tenure:
            tenure.seat.tenure = None
        if fact.leaving and self.workers[tenure.worker] != "exited":
            self.incidents.append(f"Worker {tenure.worker} was shut down.")
            self.departures += 1
            self._remove(tenure.worker, "exited")

    def _stop(self, fact: Stop) -> None:
        if self.stop is None:
            self.stop = fact
            for number, tenure in self.tenures.items():
                self._order(Unseated, tenure.worker, number, True)
        self.ended = fact.now

    def _settle(self) -> None:
        phase = len(self.starts) - 1
        vacant = [] if self.stop else [seat for seat in self.seats if seat.vacant]
        if vacant and (live := self.live):
            held = Counter(self.tenures[seat.tenure].worker for seat in self.seats if seat.tenure is not None)
            for seat in vacant:
                if seat.vacant:
                    worker = min(live, key=held.__getitem__)
                    held[worker] += 1
                    self._seat(seat, worker, phase)
        awaited = any(self.workers[tenure.worker] in ("live", "silent") for tenure in self.tenures.values())
        self.phase_over = not awaited and not vacant
        self.ended |= self.phase_over and (self.stop is not None or len(self.starts) == len(self.phases))
        if self.ended:
            for worker in self.workers:
                self._order(Dismissed, worker)

    def _seat(self, seat: Seat, worker: str, phase: int) -> None:
        self._tenure_count += 1
        seat.tenure = number = self._tenure_count
        self.tenures[number] = Tenure(worker, phase, seat)
        self._order(Seated, worker, number, phase, self.starts[phase], seat.number, len(self.seats), seat.slots)
        self._lease(number, 1 if self.phases[phase].paced else seat.slots or 1)
