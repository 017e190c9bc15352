"""Runs a worker's assignments: sends each request when it is due, and refills a slot as soon as it is free."""

from collections import Counter
from collections.abc import Callable
from time import monotonic_ns

from prony_common.credentials import Credentials
from prony_common.messages import Assigned, Claim, Drained, Lease, Revoked, Sent, Stop
from prony_common.plan import MILLISECOND, SECOND, Plan
from prony_common.records import CANCELLED, FAILED, GRACE_ENDED, SUCCEEDED, TIMED_OUT, Batch, Failure
from prony_common.scenarios import CONTEXT_OVERFLOW
from prony_worker.alarm import Alarm, Pacer
from prony_worker.assignment import NEVER, Assignment
from prony_worker.canceller import Canceller
from prony_worker.clock import Clock
from prony_worker.parts import kind_of_pieces, requests_of, transports_of
from prony_worker.poller import Poller
from prony_worker.recorder import Recorder
from prony_worker.transport import Exchange
from prony_workload.arrivals import timetable
from prony_workload.datasets.packed import Dataset
from prony_workload.requests import Request
from prony_workload.sessions import Conversation, Ready, Session

TICK_NS = 20 * MILLISECOND
BATCH_EVERY_NS = 250 * MILLISECOND
VITALS_EVERY_NS = 2 * SECOND
BUILD_BUDGET_NS = 400_000
LOOK_AHEAD_NS = 200 * MILLISECOND
MAX_PREPARED = 1024
PREPARE_BUDGET_NS = 5 * MILLISECOND
LINGER_NS = 250 * MILLISECOND  # the wait for the end of the HTTP body, after a stream's last event
# After a longer stall its shards may have moved, so the worker waits for a heartbeat's reply before it sends again.
FROZEN_NS = 2 * SECOND
RUN_STOPPED = Failure("RequestCancellationError", "The run was stopped.", 499)
SHUT_DOWN = Failure("RequestCancellationError", "The worker was shut down.", 499)

Report = Claim | Drained | Sent | Stop | Batch


class Engine:
    def __init__(self, plan: Plan, clock: Clock, dataset: Dataset | None, report: Callable[[Report], None]) -> None:
        credentials = Credentials(plan.endpoint.secrets)
        self.clock = clock
        self._credentials = credentials
        self._plan = plan
        self._dataset = dataset
        self._report = report
        self._requests = requests_of(plan, credentials, dataset)
        self._pacer = Pacer(self._send_all_due)
        self.poller = Poller(clock, self._pacer.next_at)
        self._transports = transports_of(plan, self._requests, self, self.poller)
        self._new_pieces = kind_of_pieces(plan.export)
        self._recorder = Recorder(
            clock,
            credentials,
            self._requests.destinations,
            keep_texts=bool(plan.workload.vocabulary.tokenizer) and self._requests.api.generates,
            trust_usage=plan.endpoint.use_server_token_count,
            export=plan.export,
            checks=bool(plan.replies),
        )
        self._before_seamless = {number - 1 for number, phase in enumerate(plan.phases) if phase.seamless}
        self._ticker = Alarm(self._tick)
        self.assignments: dict[int, Assignment] = {}
        self.in_flight: dict[Exchange, None] = {}  # oldest first
        self._lingering: dict[Exchange, int] = {}
        self._canceller = Canceller(plan.workload.seed, self.in_flight, self._abort)
        self._prepared: dict[tuple[int, int], tuple[Conversation, Request | None]] = {}
        self._tick_due = 0
        self._sent_until = 0
        self._last_batch_at = 0
        self._may_send_until = NEVER
        self._stall_ended_at: int | None = None
        self.congested = False  # too many records are waiting for the bus, so nothing more is claimed
        self.sent = 0

    def carry_out(self, order: Assigned | Lease | Revoked) -> None:
        now = monotonic_ns()
        if isinstance(order, Assigned):
            if not self.assignments:
                self._recorder.restart_meters()
                self._last_batch_at = now
                self._schedule_tick(now)
            self._recorder.phase = order.phase
            phase = self._plan.phases[order.phase]
            times = timetable(self._plan.workload, phase, order.phase, self._dataset)
            self.assignments[order.assignment] = Assignment(order, phase, times, self.clock.shift, now)
            self.assignments[order.assignment].follow(self.assignments.values())
        elif assignment := self.assignments.get(order.assignment):
            if isinstance(order, Revoked):
                assignment.revoke()
                if order.cancel:
                    self._cancel(assignment, RUN_STOPPED)
            elif gap := assignment.receive(order, now):
                self._recorder.load_gaps.append(gap)
            self._send_due(assignment)
            self._claim_or_drain(assignment, now)

    def confirm_membership(self, asked: int) -> None:
        """The timing-manager still counted this worker as live in its reply to the heartbeat sent at `asked`."""
        if self._stall_ended_at is not None and asked > self._stall_ended_at:
            self._stall_ended_at = None
            self._may_send_until = monotonic_ns() + FROZEN_NS
            self._send_all_due()

    def _send_all_due(self) -> None:
        for assignment in list(self.assignments.values()):
            self._send_due(assignment)

    def _send_due(self, assignment: Assignment) -> None:
        """Python runs much slower just after a system call, so several requests are built before any is sent."""
        exchanges = []
        now = monotonic_ns()
        until = now + BUILD_BUDGET_NS
        while now <= self._may_send_until and now < until and (turn := assignment.take(now)):
            if exchange := self._exchange(assignment, now, *turn):
                exchanges.append(exchange)
            now = monotonic_ns()
        for exchange in exchanges:
            self._transports[exchange.conversation.destination].send(exchange)
        if exchanges:
            self._sent_until = monotonic_ns()
        if now > self._may_send_until:
            return
        wake_at = assignment.wake_at()
        if wake_at is not None:
            self._pacer.set(wake_at)
        elif assignment.out_of_requests or assignment.halted:
            self._claim_or_drain(assignment, now)

    def _begin(self, phase: int, index: int) -> tuple[Conversation, Request | None]:
        """There is no request yet if the session begins with a wait."""
        conversation = self._requests.begin(phase, index)
        if conversation.session and not conversation.session.begins_with_a_request:
            return conversation, None
        return conversation, self._requests.build(conversation)

    def _prepare(self, assignment: Assignment, now: int) -> None:
        """A trace has bursts of large requests, so they are built and connected shortly before they are due."""
        phase = assignment.order.phase
        until = min(now + PREPARE_BUDGET_NS, (assignment.wake_at() or NEVER) - MILLISECOND)
        for index in assignment.upcoming(now + LOOK_AHEAD_NS):
            if (phase, index) not in self._prepared:
                if len(self._prepared) >= MAX_PREPARED or monotonic_ns() > until:
                    break
                self._prepared[phase, index] = self._begin(phase, index)
        wanted = Counter(conversation.destination for conversation, _ in self._prepared.values())
        for destination, count in wanted.items():
            self._transports[destination].open_ahead(count)

    def _exchange(
        self, assignment: Assignment, now: int, taken: int | Conversation, due: int, ready: int
    ) -> Exchange | None:
        """`taken` is the index of a conversation to begin, or a conversation to continue."""
        phase = assignment.phase
        number = assignment.order.phase
        if isinstance(taken, int):
            prepared = self._prepared.pop((number, taken), None)
            conversation, request = prepared or self._begin(number, taken)
            if session := conversation.session:
                self._hold(assignment, session.begin(conversation, now + assignment.ahead), now)
            if not request:
                assignment.put_back(now)
                self._leave(assignment, session, now)
                return None
        else:
            conversation = taken
            request = self._requests.build(conversation)
        reply = self._requests.new_reply(conversation)
        reply.media = request.media
        exchange = Exchange(assignment, conversation, request, reply, due, ready, now)
        self.in_flight[exchange] = None
        self.sent += 1
        if self._new_pieces:
            exchange.reply.raw_pieces = self._new_pieces()
        if phase.prefill_concurrency:
            exchange.prefilling = True
        if conversation.session:
            self._hold(assignment, conversation.session.sent(conversation, now + assignment.ahead), now)
        if phase.cancel_share:
            self._canceller.consider(exchange)
        return exchange

    def _hold(self, assignment: Assignment, ready: Ready, sent: int) -> None:
        for conversation, at in ready:
            assignment.pause(conversation, sent, at, *self._requests.pause(conversation))

    @staticmethod
    def _leave(assignment: Assignment, session: Session | None, at: int) -> None:
        """A session keeps its slot until it is over."""
        if session and not session.is_over:
            assignment.leave(at)
            return
        assignment.finish(at, session.unsent if session else 0)
        for connection in session.kept.values() if session else ():
            connection.close()

    def _go_on(self, exchange: Exchange, session: Session, at: int, failure: Failure | None) -> None:
        assignment = exchange.assignment
        phase = assignment.phase
        if failure and phase.lanes and phase.kind == "warmup" and failure not in (RUN_STOPPED, SHUT_DOWN):
            said = self._credentials.redact(failure.message)[:300].encode(errors="replace").decode()
            fix = " --max-context-length leaves out such traces." if CONTEXT_OVERFLOW.search(said) else ""
            self._report(Stop(f"A request that was to fill the server's cache failed: {said}{fix}"))
        if failure and self._plan.workload.has_graphs and CONTEXT_OVERFLOW.search(failure.message):
            assignment.abandon(session)  # its later requests are longer still
        reply = None if failure else exchange.reply
        ready = self._requests.follow(exchange.conversation, session, reply, at + assignment.ahead)
        self._hold(assignment, ready, exchange.sent or exchange.began)
        self._leave(assignment, session, at)

    def prefilled(self, exchange: Exchange, at: int) -> None:
        exchange.prefilling = False
        exchange.assignment.prefilled(at)
        self._pacer.set(at)

    def linger(self, exchange: Exchange) -> None:
        self._lingering.setdefault(exchange, monotonic_ns() + LINGER_NS)

    def finish(self, exchange: Exchange, at: int, failure: Failure | None, outcome: int = FAILED) -> None:
        if exchange not in self.in_flight:
            return
        del self.in_flight[exchange]
        self._lingering.pop(exchange, None)
        exchange.carrier = None
        self._recorder.record(exchange, at, outcome if failure else SUCCEEDED, failure)
        assignment = exchange.assignment
        conversation = exchange.conversation
        if exchange.prefilling:
            assignment.prefilled(at)
        if conversation.session:
            self._go_on(exchange, conversation.session, at, failure)
        else:
            assignment.finish(at)
            if conversation.kept:
                conversation.kept.close()
        self.poller.after_handling(self._send_all_due)

    def _abort(self, exchange: Exchange, failure: Failure, outcome: int = FAILED) -> None:
        if exchange.carrier:
            exchange.carrier.cancel(exchange)
        now = monotonic_ns()
        if exchange.reply.over:  # only the end of the HTTP body is missing, so the reply itself decides
            self.finish(exchange, now, exchange.reply.end(now), outcome)
        else:
            self.finish(exchange, now, failure, outcome)

    def _cancel(self, assignment: Assignment, reason: Failure) -> None:
        exchanges = [exchange for exchange in self.in_flight if exchange.assignment is assignment]
        for exchange in exchanges:
            self._abort(exchange, reason, CANCELLED)

    def _claim_or_drain(self, assignment: Assignment, now: int) -> None:
        if assignment.order.assignment not in self.assignments:
            return
        if drained := assignment.drained():
            del self.assignments[assignment.order.assignment]
            self._prepared.clear()
            self._send_batch(now)  # its records must be in the log before it ends
            self._report(drained)
            return
        if assignment.order.phase in self._before_seamless:
            own = (exchange.conversation for exchange in self.in_flight if exchange.assignment is assignment)
            if sent := assignment.sent(own):
                self._report(sent)
        if not self.congested:
            claim = assignment.claim(now)
            if claim:
                self._report(claim)

    def _send_batch(self, now: int) -> None:
        self._last_batch_at = now
        spun_ns = self._pacer.spun_ns
        self._pacer.spun_ns = 0
        self._report(self._recorder.batch(spun_ns, self.poller.is_compiled))

    def _schedule_tick(self, now: int) -> None:
        if self._stall_ended_at is None:
            self._may_send_until = now + FROZEN_NS
        self._tick_due = now + TICK_NS
        self._ticker.set(self._tick_due)

    def _tick(self) -> None:
        now = monotonic_ns()
        if not self.assignments:
            return
        lag = now - self._tick_due
        self._recorder.loop_lags.append(max(0, lag))
        if any(assignment.phase.paced for assignment in self.assignments.values()):
            self._pacer.adapt(now, min(lag, now - self._sent_until))  # spinning does not help a worker that was busy
        stalled = lag > FROZEN_NS - TICK_NS
        if stalled:
            self._stall_ended_at = now
            self._may_send_until = 0
        self._schedule_tick(now)
        self.clock.watch_for_step()
        if not stalled:  # replies that arrived during a stall are read before anything is timed out
            self._enforce_limits(now)
        for assignment in list(self.assignments.values()):
            assignment.set_shift(self.clock.shift)
            self._send_due(assignment)
            if assignment.phase.replay:
                self._prepare(assignment, now)
            self._claim_or_drain(assignment, now)
        interval = BATCH_EVERY_NS if self._recorder.rows else VITALS_EVERY_NS
        if self._recorder.is_full or now - self._last_batch_at >= interval:
            self._send_batch(now)

    def _enforce_limits(self, now: int) -> None:
        timeout = self._plan.endpoint.timeout
        timed_out = Failure(TIMED_OUT, f"The reply was not complete within {timeout:g} s.")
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
                self._cancel(assignment, GRACE_ENDED)
        for transport in self._transports:
            transport.close_idle(now)

    def close(self) -> None:
        """Cancels what is in flight, and hands back the leased requests of every assignment."""
        for assignment in list(self.assignments.values()):
            assignment.revoke()
            self._cancel(assignment, SHUT_DOWN)
            self._claim_or_drain(assignment, monotonic_ns())
        for transport in self._transports:
            transport.close_idle(NEVER)
        for part in (self._pacer, self._ticker, self._canceller, self._recorder, self.poller):
            part.close()
