"""Checks the phases that the user asked for, and fills in what a warm-up inherits. It needs no server or file."""

from collections.abc import Iterator
from itertools import pairwise

from prony_common.errors import UsageError
from prony_plan.options import Options, PhaseOptions
from prony_plan.pace import is_paced, rate_of, series_of, wants_replay
from prony_plan.settings.base import MAX_REQUESTS
from prony_plan.settings.load import PhaseConfig

SMOOTHNESS = {"poisson": 1.0, "constant": None, "gamma": 1.0}


def has_end(config: PhaseConfig) -> bool:
    return bool(config.requests or config.sessions or config.duration)


def latest_start(config: PhaseConfig, default: float) -> float:
    return default if config.trajectory_start_max_ratio is None else config.trajectory_start_max_ratio


def _pace_problems(phase: PhaseOptions) -> Iterator[tuple[str, str]]:
    """Each is a cause and its fix."""
    config = phase.config
    name = phase.name
    rate = rate_of(config)
    rates = [name(key) for key in ("user_rate", "rate_series", "rate") if getattr(config, key)]
    rate_name = rates[0] if rates else name("rate")
    series = series_of(config)
    by_users = bool(config.user_rate or config.type == "user_centric")
    shapes_arrivals = config.type in SMOOTHNESS or config.smoothness or config.rate_ramp.duration
    shape_name = next((name(key) for key in ("smoothness", "rate_ramp.duration") if key in phase.names), name("type"))
    if rates[1:]:
        yield f"{rates[1]} and {rates[0]} contradict each other.", "Keep only one."
    if series and by_users:
        yield f"{name('rate_series')} has no meaning with a number of users.", "Leave it out."
    if any(later <= earlier for (earlier, _), (later, _) in pairwise(series)):
        yield f"The times in {name('rate_series')} must rise.", "Put the points in order, each with its own time."
    if rate and config.type == "concurrency":
        yield f"{rate_name} contradicts {name('type')}, which is concurrency.", "Choose poisson."
    if rate and wants_replay(config):
        yield f"{rate_name} contradicts a fixed schedule.", "Use --replay-speedup to change its pace."
    if not rate and (shapes_arrivals or by_users):
        yield f"{shape_name} needs a rate.", f"Add {name('rate')}."
    if by_users and shapes_arrivals:
        yield f"{shape_name} has no meaning with {rate_name}.", "Leave it out."
    if by_users != bool(config.users):
        yield f"{name('user_rate')} and {name('users')} need each other.", "Give both."
    if config.smoothness and config.type not in (None, "gamma"):
        yield f"{name('smoothness')} has no meaning for {config.type} arrivals.", f"Set {name('type')} to gamma."
    if (rate or 0) * (config.duration or 0) > MAX_REQUESTS:
        yield f"That rate and duration make over {MAX_REQUESTS:,} requests.", "Lower one of them."


def _problems(phase: PhaseOptions) -> Iterator[tuple[str, str]]:
    yield from _pace_problems(phase)
    config = phase.config
    name = phase.name
    if config.grace_period is not None and not config.duration:
        yield f"{name('grace_period')} needs a duration.", f"Add {name('duration')}."
    if config.concurrency_ramp.duration and not config.concurrency:
        yield f"{name('concurrency_ramp.duration')} needs a concurrency.", f"Add {name('concurrency')}."
    if config.cancellation.delay and not config.cancellation.rate:
        yield f"{name('cancellation.delay')} needs a rate.", f"Add {name('cancellation.rate')}."
    if (config.trajectory_start_min_ratio or 0) > latest_start(config, 1):
        yield f"{name('trajectory_start_min_ratio')} is above the highest ratio.", "Swap them."
    if is_paced(config) and config.timing_mode == "agentic_replay":
        yield f"{name('timing_mode')} takes a concurrency.", "Leave out the rate or the fixed schedule."
    if is_paced(config) and "system_idle_gap_cap_seconds" in phase.names:
        yield f"{name('system_idle_gap_cap_seconds')} takes a concurrency.", "Leave out the rate or the fixed schedule."
    if config.requests == 0:
        yield f"{name('requests')}: expected a whole number of at least 1.", "Correct that value."
    if config.auto_offset and config.start_offset is not None:
        yield f"{name('auto_offset')} contradicts {name('start_offset')}.", "Keep only one."


def _check(phase: PhaseOptions) -> None:
    if problem := next(_problems(phase), None):
        raise UsageError(*problem)


def _inherit_load(warmup: PhaseConfig, main: PhaseConfig) -> None:
    warmup.requests = warmup.requests or None
    warmup.concurrency = warmup.concurrency or main.concurrency
    if warmup.type not in (None, *SMOOTHNESS):
        return
    if not warmup.rate_series:
        first_of_series = next((rate for _, rate in series_of(main)), None)
        warmup.rate = warmup.rate or main.rate or main.user_rate or first_of_series
    if not warmup.type and main.type in SMOOTHNESS:
        warmup.type = main.type
    if not warmup.smoothness and warmup.type in (None, "gamma"):
        warmup.smoothness = main.smoothness


def _inherit_flags(warmup: PhaseConfig, main: PhaseOptions) -> None:
    """As in AIPerf, these flags hold for the warm-up too. A config's keys hold only for their own phase."""
    flagged = {key.partition(".")[0] for key, name in main.names.items() if name.startswith("--")}
    if "prefill_concurrency" in flagged:
        warmup.prefill_concurrency = warmup.prefill_concurrency or main.config.prefill_concurrency
    ramped = {
        "concurrency_ramp": warmup.concurrency,
        "prefill_ramp": warmup.prefill_concurrency,
        "rate_ramp": warmup.rate,
    }
    for key, load in ramped.items():
        if key in flagged and load and not getattr(warmup, key).duration:
            setattr(warmup, key, getattr(main.config, key))


def checked_phases(options: Options) -> list[PhaseOptions]:
    """A warm-up takes the load that it does not name from the first measured phase."""
    measured = [phase for phase in options.phases if phase.config.kind == "profiling"]
    if not measured:
        raise UsageError("Every phase is left out of the results.", "Give one profiling phase.")
    if options.phases[0].config.seamless:
        raise UsageError(f"{options.phases[0].name('seamless')}: no phase comes before it.", "Leave it out.")
    for phase in measured:
        if (series := series_of(phase.config)) and not has_end(phase.config):
            phase.config.duration = (phase.config.rate_ramp.duration or 0) + series[-1][0]
        _check(phase)
    for phase in options.phases:
        if phase.config.kind == "profiling":
            continue
        if has_end(phase.config):
            _inherit_load(phase.config, measured[0].config)
            _inherit_flags(phase.config, measured[0])
            _check(phase)
        elif stray := [name for key, name in phase.names.items() if key not in ("requests", "kind", "name")]:
            if not stray[0].startswith("--"):
                raise UsageError(f"{stray[0]} needs a warm-up.", "Give it requests, sessions or a duration.")
            options.notes.append(f"{stray[0]} has no effect without --warmup-request-count or --warmup-duration.")
    return [phase for phase in options.phases if phase.config.kind == "profiling" or has_end(phase.config)]
