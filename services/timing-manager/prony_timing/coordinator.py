"""The timing-manager's decisions: given the log, heartbeats and ticks, what to append."""

from collections import Counter

from prony_common.messages import (
    AnyEntry,
    AnyOrder,
    Assigned,
    Dismissed,
    Fact,
    Heartbeat,
    Joined,
    Lease,
    Missing,
    PhaseStarted,
    Revoked,
    Sampling,
    Stop,
)
from prony_common.plan import MILLISECOND, Plan
from prony_common.run_state import RunState

# Silence is counted in ticks during which the bus carried this service's own messages. An outage or a stall on
# this side therefore takes no worker for dead.
TICK_S = 0.25
SILENT_TICKS = 14
GIVE_UP_TICKS = SILENT_TICKS + 40
NO_WORKER_TICKS = 120
GATHERING_TICKS = 2400
STOPPING_TICKS = FIRST_SAMPLE_TICKS = 4
# Time for the first leases to reach the workers before anything is due.
LEAD_NS = 30 * MILLISECOND
LEAD_PER_WORKER_NS = 2 * MILLISECOND
REPLAY_LEAD_NS = 300 * MILLISECOND  # a trace's first burst is prepared in advance


class Coordinator:
    def __init__(self, plan: Plan) -> None:
        self.state = RunState(plan.phases, sampling=not plan.telemetry.sources)
        self._wanted_workers = plan.workers
        self._undelivered: dict[tuple[str, int], AnyOrder] = {}
        self._silence: Counter[str] = Counter()
        self._ticks_unmanned = self._ticks_stopping = 0
        self._phases_announced = 0

    def read(self, entry: AnyEntry) -> None:
        if isinstance(entry, Assigned | Lease | Revoked | Dismissed):
            self._undelivered.pop((entry.worker, entry.number), None)
        elif isinstance(entry, Fact):
            self._undelivered.update({(order.worker, order.number): order for order in self.state.apply(entry)})

    def decide(self, now_ns: int) -> list[AnyEntry]:
        """Call it only once the replay is over, or orders that are in the log already are given again."""
        entries: list[AnyEntry] = list(self._undelivered.values())
        self._undelivered.clear()
        state = self.state
        phase = len(self.state.starts)
        between_phases = state.phase_over and not state.ended and not state.stop and self._phases_announced <= phase
        if between_phases and state.sampling and len(state.live) >= (1 if phase else self._wanted_workers):
            self._phases_announced = phase + 1
            entries.append(PhaseStarted(phase, now_ns + self.lead_ns(phase)))
        return entries

    def lead_ns(self, phase: int) -> int:
        return (REPLAY_LEAD_NS if self.state.phases[phase].replay else LEAD_NS) + len(
            self.state.live
        ) * LEAD_PER_WORKER_NS

    def hear(self, heartbeat: Heartbeat) -> list[AnyEntry]:
        if not heartbeat.ready:
            return []
        self._silence[heartbeat.worker] = 0
        if self.state.workers.get(heartbeat.worker) in ("live", "exited"):
            return []
        return [Joined(heartbeat.worker, heartbeat.replaces, heartbeat.cause)]

    def tick(self) -> list[AnyEntry]:
        state = self.state
        entries = list[AnyEntry]()
        for worker, presence in state.workers.items():
            self._silence[worker] += 1
            if presence == "live" and self._silence[worker] > SILENT_TICKS:
                entries.append(Missing(worker))
            elif presence == "silent" and self._silence[worker] > GIVE_UP_TICKS:
                entries.append(Missing(worker, given_up=True))
        self._ticks_unmanned = 0 if state.starts and state.live else self._ticks_unmanned + 1
        self._ticks_stopping += state.stop is not None
        if not state.sampling and self._ticks_unmanned > FIRST_SAMPLE_TICKS:
            entries.append(Sampling())  # the load does not wait for a telemetry service that is slow or absent
        if state.stop:
            if self._ticks_stopping > STOPPING_TICKS:
                entries.append(Stop(state.stop.reason, now=True))
        elif not state.starts and self._ticks_unmanned > GATHERING_TICKS:
            entries.append(Stop(f"Only {len(state.live)} of {self._wanted_workers} workers joined in 10 minutes."))
        elif state.starts and self._ticks_unmanned > NO_WORKER_TICKS:
            entries.append(Stop("No worker was left, and none joined in 30 s.", now=True))
        return entries
