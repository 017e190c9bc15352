"""From the phases that the user asked for to the plan's."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import count

from msgspec.structs import replace

from prony._config import MAX_REQUESTS, PhaseConfig
from prony._config_file import NamedPhase, Request
from prony_common.errors import UsageError
from prony_common.plan import MILLISECOND, SECOND, Phase, Replay, Workload
from prony_plan.validation import one_of
from prony_workload.arrivals import timetable
from prony_workload.datasets.packed import Dataset
from prony_workload.script import Script

DEFAULT_GRACE_S = 30
UNCOUNTED = 1 << 32  # conversations set aside for a phase of unknown length
SMOOTHNESS = {"poisson": 1.0, "constant": None, "gamma": 1.0}
TYPES = (*SMOOTHNESS, "concurrency", "user_centric", "fixed_schedule")
# A trace's times that are this large are dates, and offsets then count from its first row.
DATES_FROM_NS = 10 * 366 * 86400 * SECOND


def _has_end(config: PhaseConfig) -> bool:
    return bool(config.requests or config.sessions or config.duration)


def _wants_replay(config: PhaseConfig) -> bool:
    offsets = config.start_offset is not None or config.end_offset is not None or config.auto_offset
    return bool(config.fixed_schedule or config.type == "fixed_schedule" or offsets)


def _check(phase: NamedPhase) -> None:
    config = phase.config
    name = phase.name
    pattern = one_of(config.type, TYPES, name("type")) if config.type else None
    rate = config.rate or config.user_rate
    rate_name = name("user_rate" if config.user_rate else "rate")
    by_users = bool(config.user_rate or pattern == "user_centric")
    paced_name = next((name(key) for key in ("smoothness", "rate_ramp.duration") if key in phase.names), name("type"))
    for wrong, cause, fix in (
        (config.rate and config.user_rate, f"{name('rate')} and {name('user_rate')} contradict each other", "Keep one"),
        (
            rate and pattern == "concurrency",
            f"{rate_name} contradicts {name('type')}, which is concurrency",
            "Choose poisson",
        ),
        (
            rate and _wants_replay(config),
            f"{rate_name} contradicts a fixed schedule",
            "Use --replay-speedup to change its pace",
        ),
        (
            not rate and (pattern in SMOOTHNESS or by_users or config.smoothness or config.rate_ramp.duration),
            f"{paced_name} needs a rate",
            f"Add {name('rate')}",
        ),
        (
            by_users and (pattern in SMOOTHNESS or config.smoothness or config.rate_ramp.duration),
            f"{paced_name} has no meaning with {rate_name}",
            "Leave it out",
        ),
        (by_users != bool(config.users), f"{name('user_rate')} and {name('users')} need each other", "Give both"),
        (
            config.smoothness and pattern not in (None, "gamma"),
            f"{name('smoothness')} has no meaning for {pattern} arrivals",
            f"Set {name('type')} to gamma",
        ),
        (
            config.grace_period is not None and not config.duration,
            f"{name('grace_period')} needs a duration",
            f"Add {name('duration')}",
        ),
        (
            config.concurrency_ramp.duration and not config.concurrency,
            f"{name('concurrency_ramp.duration')} needs a concurrency",
            f"Add {name('concurrency')}",
        ),
        (
            config.cancellation.delay and not config.cancellation.rate,
            f"{name('cancellation.delay')} needs a rate",
            f"Add {name('cancellation.rate')}",
        ),
        (config.requests == 0, f"{name('requests')}: expected a whole number of at least 1", "Correct that value"),
        (
            config.auto_offset and config.start_offset is not None,
            f"{name('auto_offset')} contradicts {name('start_offset')}",
            "Keep one",
        ),
        (config.seamless, f"{name('seamless')}: Prony drains each phase before the next", "Leave it out"),
        (
            (rate or 0) * (config.duration or 0) > MAX_REQUESTS,
            f"That rate and duration make over {MAX_REQUESTS:,} requests",
            "Lower one of them",
        ),
    ):
        if wrong:
            raise UsageError(f"{cause}.", f"{fix}.")
    for key, ramp in (("concurrency_ramp", config.concurrency_ramp), ("rate_ramp", config.rate_ramp)):
        one_of(ramp.strategy, ["linear"], name(f"{key}.strategy"))


def asked_phases(request: Request) -> list[NamedPhase]:
    """Checked for contradictions. A warm-up takes from the first measured phase the load that it does not name."""
    main = next((phase.config for phase in request.phases if phase.config.kind == "profiling"), None)
    if main is None:
        raise UsageError("Every phase is left out of the results.", "Give one profiling phase.")
    phases = []
    for phase in sorted(request.phases, key=lambda phase: phase.config.kind == "warmup"):
        config = phase.config
        if config.kind == "warmup":
            if not _has_end(config):
                if stray := next(
                    (name for key, name in phase.names.items() if key not in ("requests", "kind", "name")), None
                ):
                    raise UsageError(f"{stray} needs a warm-up.", "Add --warmup-request-count or --warmup-duration.")
                continue
            config.requests = config.requests or None
            config.concurrency = config.concurrency or main.concurrency
            if config.type in (None, *SMOOTHNESS):
                config.rate = config.rate or main.rate or main.user_rate
                config.type = config.type or (main.type if main.type in SMOOTHNESS else None)
                config.smoothness = config.smoothness or (main.smoothness if config.type in (None, "gamma") else None)
        _check(phase)
        phases.append(phase)
    return [phase for phase in request.phases if any(phase is kept for kept in phases)]


def _window(asked: NamedPhase, dataset: Dataset, speedup: float) -> tuple[Replay, range]:
    config = asked.config
    numbers = range(len(dataset))
    first_ns = dataset.start_time(0)
    zero = (
        first_ns
        if first_ns > DATES_FROM_NS > max(config.start_offset or 0, config.end_offset or 0) * MILLISECOND
        else 0
    )
    start = first_ns if config.start_offset is None else zero + round(config.start_offset * MILLISECOND)
    end = math.inf if config.end_offset is None else zero + round(config.end_offset * MILLISECOND)
    chosen = numbers[
        bisect_left(numbers, start, key=dataset.start_time) : bisect_right(numbers, end, key=dataset.start_time)
    ]
    if not chosen:
        times = " to ".join(f"{(dataset.start_time(n) - zero) / MILLISECOND:,.0f}" for n in (0, len(dataset) - 1))
        raise UsageError("No row of the file lies between the offsets.", f"Its times run from {times} ms.")
    return Replay(zero if config.auto_offset is False and config.start_offset is None else start, speedup), chosen


class Planner:
    def __init__(
        self, request: Request, workload: Workload, dataset: Dataset | None, note: Callable[[str], None]
    ) -> None:
        self._request = request
        self._workload = workload
        self._dataset = dataset
        self._note = note
        self._script = Script(workload, dataset)

    def phases(self, asked: list[NamedPhase]) -> list[Phase]:
        phases = list[Phase]()
        first = 0
        for number, each in enumerate(asked):
            phases.append(self._phase(each, number, first))
            first += phases[-1].conversations or UNCOUNTED
        if self._request.config.dataset.replay_speedup != 1 and not any(phase.replay for phase in phases):
            raise UsageError(f"{self._request.name('dataset.replay_speedup')} needs a fixed schedule.", "Leave it out.")
        return phases

    def _replays(self, asked: NamedPhase) -> bool:
        config = asked.config
        info = self._workload.dataset
        if _wants_replay(config) and not (info and info.timed):
            raise UsageError(
                "A fixed schedule needs an input file with timestamps.", "See what prony dataset inspect finds."
            )
        if not info or not info.timed or config.fixed_schedule is False:
            return False
        if _wants_replay(config) or not (config.rate or config.user_rate or config.type or config.kind == "warmup"):
            if config.concurrency:
                self._note(
                    "The file's times set the pace and --concurrency only caps it; --no-fixed-schedule ignores them."
                )
            if self._workload.sampling != "sequential":
                raise UsageError(
                    "A fixed schedule sends the rows in order of time.",
                    "Add --no-fixed-schedule, or drop the sampling.",
                )
            return True
        if config.kind == "profiling":
            self._note("The file's times are not used, since another load was asked for.")
        return False

    def _phase(self, asked: NamedPhase, number: int, first: int) -> Phase:
        config = asked.config
        workload = self._workload
        info = self._workload.dataset
        rate = config.rate or config.user_rate
        replay = None
        available = min(info.conversations, workload.entries or MAX_REQUESTS) if info and not info.pools else None
        if self._replays(asked) and self._dataset:
            replay, window = _window(asked, self._dataset, self._request.config.dataset.replay_speedup)
            first = window.start
            available = len(window)
        if config.users and not workload.multi_turn:
            raise UsageError(
                f"{asked.name('users')} needs conversations of two turns or more.", "Add --session-turns-mean 5."
            )
        grace = DEFAULT_GRACE_S if config.grace_period is None and config.kind == "profiling" else config.grace_period
        phase = Phase(
            kind="warmup" if config.kind == "warmup" else "profiling",
            name="" if asked.title == config.kind else asked.title,
            concurrency=config.concurrency or (None if rate or replay else 1),
            rate=rate,
            smoothness=config.smoothness or SMOOTHNESS.get(config.type or "", 1.0),
            users=config.users,
            replay=replay,
            duration=config.duration,
            grace=grace if config.duration and grace is not None and grace < 1e8 else None,
            multi_turn=workload.multi_turn,
            first=first,
            prefill_concurrency=config.prefill_concurrency,
            concurrency_ramp=config.concurrency_ramp.duration or 0,
            rate_ramp=config.rate_ramp.duration or 0,
            cancel_share=config.cancellation.rate / 100,
            cancel_delay=config.cancellation.delay,
        )
        phase = self._bounded(phase, asked, number, available)
        if info and available and phase.kind == "profiling" and phase.requests and phase.requests != info.requests:
            how = "repeats it" if (phase.conversations or 0) > available else "is limited to part of it"
            self._note(f"The file has {info.requests:,} requests; this run {how}, and sends {phase.requests:,}.")
        return phase

    def _bounded(self, phase: Phase, asked: NamedPhase, number: int, available: int | None) -> Phase:
        """With its counts of conversations and requests, wherever they can be known."""
        config = asked.config
        sessions = config.sessions
        requests = config.requests
        if available and (phase.replay or not _has_end(config)):
            sessions = min(sessions or available, available)
        elif not _has_end(config):
            by_slots = (
                2 * phase.users
                if phase.users
                else math.ceil(10 * phase.rate)
                if phase.rate
                else 4 * (phase.concurrency or 1)
            )
            sessions = max(10, by_slots)
            sessions, requests = (None, sessions) if phase.rate and not phase.users else (sessions, None)
        times = timetable(self._workload, phase, number, self._dataset)
        if times and phase.duration and (phase.replay or phase.users or not phase.multi_turn):
            due = times.count_until(int(phase.duration * SECOND))
            if not (sessions := min(due, sessions or due)):
                raise UsageError(f"No request falls due within {asked.name('duration')}.", "Raise it, or the rate.")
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
