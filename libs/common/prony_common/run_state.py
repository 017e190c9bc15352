"""A run's state as a pure fold over the facts in its log.

A phase's load is cut into shards: a share of the concurrency slots, or every n-th request of a rate. A worker
holds a shard for an assignment, and claims requests for it shortly before it needs them. The orders that answer a fact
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
    Assigned,
    Claim,
    ClockSet,
    Dismissed,
    Drained,
    Fact,
    Joined,
    Lease,
    Missing,
    PhaseStarted,
    Revoked,
    Sampling,
    Stop,
)
from prony_common.plan import Phase

ENDLESS = 1 << 47
# A request waits for a slot of its own shard, so a small cap on a rate is not divided.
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
class Shard:
    number: int
    slots: int | None
    pool: Pool
    assignment: int | None = None
    expired: bool = False

    @property
    def vacant(self) -> bool:
        return self.assignment is None and not self.expired and bool(self.pool.spans)


@dataclass
class Assignment:
    worker: str
    phase: int
    shard: Shard
    claims: int = 0


@dataclass
class RunState:
    phases: list[Phase]
    count_requests: Callable[[int, range], int] = lambda _phase, conversations: len(conversations)
    clock: ClockSet | None = None
    workers: dict[str, Presence] = field(default_factory=dict)
    starts: list[int] = field(default_factory=list)
    shards: list[Shard] = field(default_factory=list)
    assignments: dict[int, Assignment] = field(default_factory=dict)
    leased: Counter[int] = field(default_factory=Counter)
    incidents: list[str] = field(default_factory=list)
    departures: int = 0
    stop: Stop | None = None
    sampling: bool = False
    phase_over: bool = True
    ended: bool = False
    _assignment_count: int = 0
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
        for shard in self.shards:
            if shard.assignment is not None and self.assignments[shard.assignment].worker == worker:
                self._order(Revoked, worker, shard.assignment, False)
                shard.assignment = None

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
        self.shards = [
            Shard(n, slots and len(range(n, slots, count)), Pool(range(n, total, count)) if phase.paced else shared)
            for n in range(count)
        ]

    def _claim(self, claim: Claim) -> None:
        assignment = self.assignments.get(claim.assignment)
        if (
            not assignment
            or assignment.shard.assignment != claim.assignment
            or claim.number != assignment.claims
            or self.stop
        ):
            return
        assignment.claims += 1
        wanted = claim.wanted
        shard = assignment.shard
        phase = self.phases[assignment.phase]
        if not phase.paced and len(self.shards) > 1 and shard.slots and phase.concurrency:
            # Stock shrinks with what is left, so that no worker idles at the end while another holds some.
            fair_stock = len(shard.pool) * shard.slots // (2 * phase.concurrency)
            wanted = min(wanted, max(0, fair_stock - claim.spare))
        self._lease(claim.assignment, wanted)

    def _lease(self, number: int, count: int) -> None:
        assignment = self.assignments[number]
        span = assignment.shard.pool.take(count)
        self.leased[assignment.phase] += self.count_requests(assignment.phase, span)
        self._order(
            Lease, assignment.worker, number, (span.start, span.stop, span.step), not assignment.shard.pool.spans
        )

    def _drain(self, fact: Drained) -> None:
        if not (assignment := self.assignments.pop(fact.assignment, None)):
            return
        unused = [range(*span) for span in fact.unused]
        self.leased[assignment.phase] -= fact.skipped + sum(
            self.count_requests(assignment.phase, span) for span in unused
        )
        assignment.shard.pool.give_back(unused)
        assignment.shard.expired |= fact.expired
        if assignment.shard.assignment == fact.assignment:
            assignment.shard.assignment = None
        if fact.leaving and self.workers[assignment.worker] != "exited":
            self.incidents.append(f"Worker {assignment.worker} was shut down.")
            self.departures += 1
            self._remove(assignment.worker, "exited")

    def _stop(self, fact: Stop) -> None:
        if self.stop is None:
            self.stop = fact
            for number, assignment in self.assignments.items():
                self._order(Revoked, assignment.worker, number, True)
        self.ended = fact.now

    def _settle(self) -> None:
        phase = len(self.starts) - 1
        vacant = [] if self.stop else [shard for shard in self.shards if shard.vacant]
        if vacant and (live := self.live):
            held = Counter(
                self.assignments[shard.assignment].worker for shard in self.shards if shard.assignment is not None
            )
            for shard in vacant:
                if shard.vacant:
                    worker = min(live, key=held.__getitem__)
                    held[worker] += 1
                    self._assign(shard, worker, phase)
        awaited = any(self.workers[assignment.worker] in ("live", "silent") for assignment in self.assignments.values())
        self.phase_over = not awaited and not vacant
        self.ended |= self.phase_over and (self.stop is not None or len(self.starts) == len(self.phases))
        if self.ended:
            for worker in self.workers:
                self._order(Dismissed, worker)

    def _assign(self, shard: Shard, worker: str, phase: int) -> None:
        self._assignment_count += 1
        shard.assignment = number = self._assignment_count
        self.assignments[number] = Assignment(worker, phase, shard)
        self._order(Assigned, worker, number, phase, self.starts[phase], shard.number, len(self.shards), shard.slots)
        self._lease(number, 1 if self.phases[phase].paced else shard.slots or 1)
