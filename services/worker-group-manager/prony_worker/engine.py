"""Drives a worker's shards: fires requests from its own clock, and refills a slot the moment it is free."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from time import monotonic_ns

from prony_common.credentials import Credentials
from prony_common.messages import Assigned, Claim, Drained, Lease, Revoked
from prony_common.plan import MILLISECOND, SECOND, Plan
from prony_common.records import CANCELLED, FAILED, SUCCEEDED, Batch, Failure
from prony_worker.alarm import Alarm, Pacer
from prony_worker.assignment import NEVER, Assignment
from prony_worker.clock import Clock
from prony_worker.connection import Address, Connection, Exchange, failure_of
from prony_worker.poller import Poller
from prony_worker.pool import Pool
from prony_worker.recorder import Recorder
from prony_workload.arrivals import timetable
from prony_workload.datasets.packed import Dataset
from prony_workload.draws import Purpose, chance
from prony_workload.requests import Conversation, Request, Requests

TICK_NS = 20 * MILLISECOND
BATCH_EVERY_NS = 250 * MILLISECOND
VITALS_EVERY_NS = 2 * SECOND
BATCH_ROWS = 4096
SENDS_BETWEEN_READS = 16
LOOK_AHEAD_NS = 200 * MILLISECOND
MOST_PREPARED = 1024
PREPARING_NS = 5 * MILLISECOND
LINGER_NS = 250 * MILLISECOND
# After a longer stall the shards may be someone else's, so the worker asks before it sends again.
FROZEN_NS = 2 * SECOND


class Engine:
    def __init__(
        self, plan: Plan, clock: Clock, dataset: Dataset | None, report: Callable[[Claim | Drained | Batch], None]
    ) -> None:
        credentials = Credentials(plan.endpoint.secrets)
        self.clock = clock
        self._plan = plan
        self._dataset = dataset
        self._report = report
        self._requests = Requests(plan, credentials, dataset)
        self._pools = [Pool(target, plan.endpoint) for target in self._requests.targets]
        self._new_reply = self._requests.api.reply
        self._raw = plan.export.level == "raw"
        self._sticky = plan.endpoint.connection_reuse == "sticky-user-sessions"
        self._recorder = Recorder(
            clock,
            credentials,
            keep_texts=bool(plan.workload.vocabulary.tokenizer) and self._requests.api.generates,
            trust_usage=plan.endpoint.use_server_token_count,
        )
        self._loop = asyncio.get_running_loop()
        self.poller = Poller()
        self._pacer = Pacer(self._fire_all)
        self._ticker = Alarm(self._tick)
        self.assignments: dict[int, Assignment] = {}
        self.in_flight: dict[Exchange, None] = {}  # oldest first
        self._lingering: dict[Exchange, int] = {}
        self._doomed: deque[tuple[int, Exchange]] = deque()  # those to cancel, and when
        self._canceller = Alarm(self._cancel_doomed)
        self._prepared: dict[tuple[int, int], tuple[Conversation, Request]] = {}
        self._tick_due = self._batched = 0
        self._trusted_until = NEVER
        self._thawed: int | None = None
        self.congested = False  # too many records await the bus
        self.sent = 0

    def obey(self, order: Assigned | Lease | Revoked) -> None:
        now = monotonic_ns()
        if isinstance(order, Assigned):
            if not self.assignments:
                self._recorder.restart_meters()
                self._batched = now
                self._schedule_tick(now)
            phase = self._plan.phases[order.phase]
            times = timetable(self._plan.workload, phase, order.phase, self._dataset)
            self.assignments[order.assignment] = Assignment(order, phase, times, self.clock.shift, now)
        elif assignment := self.assignments.get(order.assignment):
            if isinstance(order, Revoked):
                assignment.revoke()
                if order.cancel:
                    self._cancel(assignment, "The run was stopped.")
            elif gap := assignment.receive(order, now):
                self._recorder.load_gaps.append(gap)
            self._fire(assignment)
            self._review(assignment, now)

    def confirm_membership(self, asked: int) -> None:
        if self._thawed is not None and asked > self._thawed:
            self._thawed = None
            self._trusted_until = monotonic_ns() + FROZEN_NS
            self._fire_all()

    def _fire_all(self) -> None:
        for assignment in list(self.assignments.values()):
            self._fire(assignment)

    def _fire(self, assignment: Assignment) -> None:
        for _ in range(SENDS_BETWEEN_READS):
            if (now := monotonic_ns()) > self._trusted_until:
                return
            if (turn := assignment.take(now)) is None:
                break
            self._send(assignment, *turn)
        if (wake_at := assignment.wake_at()) is not None:
            self._pacer.set(wake_at)
        elif assignment.out_of_stock or assignment.halted:
            self._review(assignment, now)

    def _begin(self, phase: int, index: int) -> tuple[Conversation, Request]:
        conversation = self._requests.begin(phase, index)
        return conversation, self._requests.build(conversation)

    def _prepare(self, assignment: Assignment, now: int) -> None:
        """A trace has bursts of large requests, so they are built and connected shortly before they are due."""
        phase = assignment.order.phase
        until = min(now + PREPARING_NS, (assignment.wake_at() or NEVER) - MILLISECOND)
        for index in assignment.upcoming(now + LOOK_AHEAD_NS):
            if (phase, index) not in self._prepared:
                if len(self._prepared) >= MOST_PREPARED or monotonic_ns() > until:
                    break
                self._prepared[phase, index] = self._begin(phase, index)
        for target, count in Counter(conversation.target for conversation, _ in self._prepared.values()).items():
            self._pools[target].open_ahead(self, count)

    def _send(self, assignment: Assignment, what: int | Conversation, due: int, ready: int) -> None:
        phase = assignment.phase
        number = assignment.order.phase
        if isinstance(what, int):
            prepared = self._prepared.pop((number, what), None)
            conversation, request = prepared or self._begin(number, what)
        else:
            conversation = what
            request = self._requests.build(what)
        exchange = Exchange(assignment, conversation, request, self._new_reply(), due, ready)
        self.in_flight[exchange] = None
        self.sent += 1
        if self._raw:
            exchange.reply.tape = []
        if phase.prefill_concurrency:
            exchange.prefilling = True
        if phase.cancel_share:
            dice = chance(self._plan.workload.seed, Purpose.CANCEL, number, conversation.index, conversation.turn)
            if dice < phase.cancel_share:
                self._doomed.append((exchange.began + int(phase.cancel_delay * SECOND), exchange))
                self._canceller.set(self._doomed[0][0])
        kept = conversation.kept
        conversation.kept = None
        if connection := kept if kept and not kept.closed else self._pools[conversation.target].reuse():
            exchange.reused = True
            connection.send(exchange)
        else:
            self._connect(exchange)

    def _cancel_doomed(self) -> None:
        """The delay counts from when the request was wholly sent."""
        now = monotonic_ns()
        waiting = []
        while self._doomed and self._doomed[0][0] <= now:
            _, exchange = self._doomed.popleft()
            at = exchange.written + int(exchange.assignment.phase.cancel_delay * SECOND)
            if exchange.written and at <= now and not (exchange.connection and exchange.connection.sending):
                self._abort(
                    exchange, Failure("RequestCancellationError", "It was cancelled on purpose.", 499), CANCELLED
                )
            elif exchange in self.in_flight:
                waiting.append((now + MILLISECOND, exchange))
        self._doomed.extendleft(waiting)
        if self._doomed:
            self._canceller.set(self._doomed[0][0])

    def prefilled(self, exchange: Exchange, at: int) -> None:
        exchange.prefilling = False
        exchange.assignment.prefilled(at)
        self._pacer.set(at)

    def _connect(self, exchange: Exchange) -> None:
        pool = self._pools[exchange.conversation.target]
        exchange.addresses_tried += 1
        try:
            pool.connect(self).open(exchange)
        except OSError as error:
            self._loop.call_soon(self.unreachable, exchange, pool.addresses[0], error)

    def unreachable(self, exchange: Exchange, address: Address, error: OSError) -> None:
        pool = self._pools[exchange.conversation.target]
        pool.demote(address)
        if exchange.addresses_tried < len(pool.addresses) and exchange in self.in_flight:
            self._connect(exchange)
        else:
            self.finish(exchange, monotonic_ns(), failure_of(error, "connecting"))

    def reopen(self, exchange: Exchange) -> None:
        exchange.reused = False
        exchange.reopened = True
        exchange.sent = 0
        exchange.written = 0
        self._pools[exchange.conversation.target].note_stale()
        self._connect(exchange)

    def release(self, connection: Connection, exchange: Exchange) -> None:
        if self._sticky:
            exchange.conversation.kept = connection
        else:
            self._pools[exchange.conversation.target].release(connection, exchange.reused)

    def linger(self, exchange: Exchange) -> None:
        self._lingering.setdefault(exchange, monotonic_ns() + LINGER_NS)

    def finish(self, exchange: Exchange, at: int, failure: Failure | None, outcome: int = FAILED) -> None:
        if exchange not in self.in_flight:
            return
        del self.in_flight[exchange]
        self._lingering.pop(exchange, None)
        exchange.connection = None
        self._recorder.record(exchange, at, outcome if failure else SUCCEEDED, failure)
        assignment = exchange.assignment
        conversation = exchange.conversation
        if exchange.prefilling:
            assignment.prefilled(at)
        if pause := self._requests.follow(conversation, None if failure else exchange.reply):
            assignment.pause(conversation, exchange.sent or exchange.began, at, *pause)
        else:
            assignment.finish(at, conversation.remaining)
            if conversation.kept:
                conversation.kept.close()
        self._fire(assignment)

    def _abort(self, exchange: Exchange, failure: Failure, outcome: int = FAILED) -> None:
        if exchange.connection:
            exchange.connection.close()
        now = monotonic_ns()
        self.finish(exchange, now, exchange.reply.end(now) if exchange.reply.over else failure, outcome)

    def _cancel(self, assignment: Assignment, reason: str) -> None:
        for exchange in [exchange for exchange in self.in_flight if exchange.assignment is assignment]:
            self._abort(exchange, Failure("RequestCancellationError", reason, 499), CANCELLED)

    def _review(self, assignment: Assignment, now: int) -> None:
        if assignment.order.assignment not in self.assignments:
            return
        if drained := assignment.drained():
            del self.assignments[assignment.order.assignment]
            self._prepared.clear()
            self._send_batch(now)
            self._report(drained)
        elif not self.congested and (claim := assignment.claim(now)):
            self._report(claim)

    def _send_batch(self, now: int) -> None:
        self._batched = now
        spun_ns = self._pacer.spun_ns
        self._pacer.spun_ns = 0
        self._report(self._recorder.batch(spun_ns))

    def _schedule_tick(self, now: int) -> None:
        if self._thawed is None:
            self._trusted_until = now + FROZEN_NS
        self._tick_due = now + TICK_NS
        self._ticker.set(self._tick_due)

    def _tick(self) -> None:
        now = monotonic_ns()
        if not self.assignments:
            return
        self._recorder.loop_lags.append(max(0, now - self._tick_due))
        self._pacer.look_around(now, now - self._tick_due)
        stalled = now - self._tick_due > FROZEN_NS - TICK_NS
        if stalled:
            self._thawed = now
            self._trusted_until = 0
        self._schedule_tick(now)
        self.clock.watch_for_step()
        if not stalled:  # replies that came during a stall are read first
            self._enforce_limits(now)
        for assignment in list(self.assignments.values()):
            assignment.set_shift(self.clock.shift)
            self._fire(assignment)
            if assignment.phase.replay:
                self._prepare(assignment, now)
            self._review(assignment, now)
        rows = len(self._recorder.rows)
        if rows >= (BATCH_ROWS if not self._raw else 1) or now - self._batched >= (
            BATCH_EVERY_NS if rows else VITALS_EVERY_NS
        ):
            self._send_batch(now)

    def _enforce_limits(self, now: int) -> None:
        timeout = self._plan.endpoint.timeout
        timed_out = Failure("TimeoutError", f"The reply was not complete within {timeout:g} s.")
        overdue = [exchange for exchange, limit in self._lingering.items() if limit < now]
        for exchange in self.in_flight:
            if now - exchange.began < timeout * SECOND:
                break
            overdue.append(exchange)
        for exchange in overdue:
            self._abort(exchange, timed_out)
        for assignment in list(self.assignments.values()):
            if now >= assignment.cutoff:
                assignment.expire()
                self._cancel(assignment, "The grace period ended.")
        for pool in self._pools:
            pool.close_idle(now)

    def close(self) -> None:
        """Cancels what is in flight, and gives up every shard."""
        for assignment in list(self.assignments.values()):
            assignment.revoke()
            self._cancel(assignment, "The worker was shut down.")
            self._review(assignment, monotonic_ns())
        for pool in self._pools:
            pool.close_idle(NEVER)
        for part in (self._pacer, self._ticker, self._canceller, self._recorder, self.poller):
            part.close()
