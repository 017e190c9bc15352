"""From the phases that the user asked for to the plan's."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import count

from msgspec.structs import replace

from prony_common.errors import UsageError
from prony_common.plan import MILLISECOND, SECOND, Lanes, Phase, Replay, Workload
from prony_plan.options import Options, PhaseOptions
from prony_plan.pace import rate_of, series_of, wants_replay
from prony_plan.phase_checks import SMOOTHNESS, has_end, latest_start
from prony_plan.schema import shared_fields
from prony_plan.settings.base import MAX_REQUESTS
from prony_plan.settings.load import PhaseConfig
from prony_workload.arrivals import timetable
from prony_workload.datasets.packed import NO_TIME, Dataset
from prony_workload.script import Script, priming_spread_s

DEFAULT_GRACE_S = 30
ENDLESS_S = 1e8
UNCOUNTED = 1 << 32  # conversations set aside for a phase of unknown length
# A trace's times that are this large are dates, and offsets then count from its first row.
DATES_FROM_NS = 10 * 366 * 86400 * SECOND


def _replay_window(config: PhaseConfig, dataset: Dataset, speedup: float) -> tuple[Replay, range]:
    """The conversations that lie between the offsets."""
    numbers = range(len(dataset))
    first_ns = dataset.start_time(0)
    largest_offset_ns = max(config.start_offset or 0, config.end_offset or 0) * MILLISECOND
    zero = first_ns if first_ns > DATES_FROM_NS > largest_offset_ns else 0
    start = first_ns if config.start_offset is None else zero + round(config.start_offset * MILLISECOND)
    end = math.inf if config.end_offset is None else zero + round(config.end_offset * MILLISECOND)
    first = bisect_left(numbers, start, key=dataset.start_time)
    chosen = numbers[first : bisect_right(numbers, end, key=dataset.start_time)]
    if not chosen:
        times = " to ".join(f"{(dataset.start_time(n) - zero) / MILLISECOND:,.0f}" for n in (0, len(dataset) - 1))
        raise UsageError("No row of the file lies between the offsets.", f"Its times run from {times} ms.")
    keeps_lead = config.auto_offset is False and config.start_offset is None
    return Replay(zero if keeps_lead else start, speedup), chosen


def _grace(config: PhaseConfig) -> float | None:
    """None waits for every reply."""
    if not config.duration:
        return None
    if config.grace_period is None:
        return DEFAULT_GRACE_S if config.kind == "profiling" else None
    return config.grace_period if config.grace_period < ENDLESS_S else None


def _default_length(phase: Phase) -> tuple[int | None, int | None]:
    """The conversations, or else the requests, of a phase that was given no end."""
    if phase.users:
        return max(10, 2 * phase.users), None
    if phase.rate:
        return None, max(10, math.ceil(10 * phase.rate))
    return max(10, 4 * (phase.concurrency or 1)), None


class PhasePlanner:
    def __init__(
        self, options: Options, workload: Workload, dataset: Dataset | None, note: Callable[[str], None]
    ) -> None:
        self._options = options
        self._workload = workload
        self._dataset = dataset
        self._note = note
        self._script = Script(workload, dataset)

    def phases(self, asked: list[PhaseOptions]) -> list[Phase]:
        phases: list[Phase] = []
        first = 0
        for each in asked:
            lanes = self._lanes(each)
            phase = self._phase(each, len(phases) + bool(lanes), first, lanes)
            phases += [self._priming(phase, each.config), phase] if lanes else [phase]
            first += phases[-1].conversations or UNCOUNTED
        if self._options.config.dataset.replay_speedup != 1 and not any(phase.replay for phase in phases):
            raise UsageError(f"{self._options.name('dataset.replay_speedup')} needs a fixed schedule.", "Leave it out.")
        return phases

    def _lanes(self, asked: PhaseOptions) -> Lanes | None:
        config = asked.config
        if config.timing_mode != "agentic_replay" or config.kind == "warmup":
            return None
        dataset = self._dataset
        info = self._workload.dataset
        if not dataset or not info or not info.graphs or (dataset.rows["at"] == NO_TIME).any():
            cause = "Sessions can begin partway only in an agent trace that has times, such as Weka's."
            raise UsageError(cause, "Leave out --scenario, or see docs/traces.md.")
        earliest, latest = (0, 1) if self._options.config.scenario else (0.25, 0.75)
        if config.trajectory_start_min_ratio is not None:
            earliest = config.trajectory_start_min_ratio
        latest = latest_start(config, max(earliest, latest))
        count = min(config.concurrency or 1, config.sessions or MAX_REQUESTS)
        return Lanes(
            count, min(earliest, latest), latest, config.burst_phase_starts, config.warmup_requests_per_lane or 0
        )

    def _priming(self, main: Phase, config: PhaseConfig) -> Phase:
        assert main.lanes
        sessions = min(main.lanes.count, main.sessions or MAX_REQUESTS)
        phase = Phase(
            kind="warmup",
            name=f"{main.title}-priming",
            concurrency=sessions,
            multi_turn=True,
            sessions=sessions,
            first=main.first,
            lanes=main.lanes,
            idle_cap=main.idle_cap,
            prefill_concurrency=main.prefill_concurrency,
        )
        phase = replace(phase, requests=self._script.count_requests(phase, range(sessions)))
        grace = config.agentic_warmup_grace_period
        if grace is None or grace >= ENDLESS_S:
            return phase
        if main.lanes.ahead:  # these are sent as replies come, so the whole time is open to them
            return replace(phase, duration=priming_spread_s(phase) + 1 + grace, grace=0)
        return replace(phase, duration=priming_spread_s(phase) + 1, grace=grace)

    def _replays(self, config: PhaseConfig) -> bool:
        timed = bool(self._workload.dataset and self._workload.dataset.timed)
        if wants_replay(config) and not timed:
            cause = "A fixed schedule needs an input file with timestamps."
            raise UsageError(cause, "See what prony dataset inspect finds.")
        if not timed or config.fixed_schedule is False or config.timing_mode == "agentic_replay":
            return False
        has_own_pace = rate_of(config) or config.type or config.kind == "warmup"
        if has_own_pace and not wants_replay(config):
            if config.kind == "profiling":
                self._note("The file's times are not used, since another load was asked for.")
            return False
        if config.concurrency:
            self._note(
                "The file's times set the pace and --concurrency only caps it; --no-fixed-schedule ignores them."
            )
        if self._workload.sampling != "sequential":
            cause = "A fixed schedule sends the rows in order of time."
            raise UsageError(cause, "Add --no-fixed-schedule, or leave out --dataset-sampling-strategy.")
        return True

    def _phase(self, asked: PhaseOptions, number: int, first: int, lanes: Lanes | None) -> Phase:
        config = asked.config
        workload = self._workload
        info = workload.dataset
        rate = rate_of(config)
        replay = None
        available = min(info.conversations, workload.entries or MAX_REQUESTS) if info and not info.pools else None
        if self._replays(config) and self._dataset:
            replay, window = _replay_window(config, self._dataset, self._options.config.dataset.replay_speedup)
            first = window.start
            available = len(window)
        if config.users and not workload.multi_turn:
            cause = f"{asked.name('users')} needs conversations of two turns or more."
            raise UsageError(cause, "Add --conversation-turn-mean 5.")
        fields = shared_fields(config, Phase)
        fields.update(
            name="" if asked.title == config.kind else asked.title,
            concurrency=config.concurrency or (None if rate or replay else 1),
            rate=rate,
            smoothness=config.smoothness or SMOOTHNESS.get(config.type or "", 1.0),
            replay=replay,
            requests=None,
            sessions=None,
            grace=_grace(config),
            multi_turn=workload.multi_turn,
            first=first,
            concurrency_ramp=config.concurrency_ramp.duration or 0,
            rate_ramp=config.rate_ramp.duration or 0,
            prefill_ramp=config.prefill_ramp.duration or 0,
            rate_series=series_of(config),
            seamless=config.seamless and number > 0,
            lanes=lanes,
            idle_cap=None if rate or replay else config.system_idle_gap_cap_seconds,
            cancel_share=config.cancellation.rate / 100,
            cancel_delay=config.cancellation.delay,
        )
        phase = self._with_counts(Phase(**fields), asked, number, available)
        if info and available and phase.kind == "profiling" and phase.requests and phase.requests != info.requests:
            how = "repeats it" if (phase.conversations or 0) > available else "is limited to part of it"
            self._note(f"The file has {info.requests:,} requests; this run {how}, and sends {phase.requests:,}.")
        if replay and phase.requests and (config.requests or 0) > phase.requests and not config.duration:
            self._note(f"The file's times end after {phase.requests:,} requests. --no-fixed-schedule repeats it.")
        return phase

    def _with_counts(self, phase: Phase, asked: PhaseOptions, number: int, available: int | None) -> Phase:
        """Of conversations and requests, wherever they can be known."""
        config = asked.config
        sessions = config.sessions
        requests = config.requests
        if available and (phase.replay or not has_end(config)):
            sessions = min(sessions or available, available)
        elif not has_end(config):
            sessions, requests = _default_length(phase)
        times = timetable(self._workload, phase, number, self._dataset)
        if times and phase.duration and (phase.replay or phase.users or not phase.multi_turn):
            due = times.count_until(int(phase.duration * SECOND))
            sessions = min(due, sessions or due)
            if not sessions:
                raise UsageError(f"No request is scheduled within {asked.name('duration')}.", "Raise it, or the rate.")
        if not phase.multi_turn:
            return replace(phase, requests=min(filter(None, (sessions, requests)), default=None))
        if not sessions and not requests:
            return phase
        total = 0
        for index in range(sessions) if sessions else count():
            turns = self._script.turn_count(phase, index)
            if requests and total + turns >= requests:
                return replace(phase, sessions=index + 1, last_turns=requests - total, requests=requests)
            total += turns
        return replace(phase, sessions=sessions, requests=total)
