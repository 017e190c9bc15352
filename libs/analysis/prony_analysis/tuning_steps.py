"""Which setting of a tuning is tried next, and at which loads.

A capacity lies between the highest load that passed and the lowest that failed. Most of a search's time goes into
narrowing that interval, and only the best setting needs that. So there are two rounds:

1. Each setting is tried just below the best capacity so far, and dropped if it fails there. If it passes, short
   trials find a rough interval, and its search pauses.
2. The leader is started again, and its interval is narrowed. Any other setting that may still match it is tried just
   below the leader's capacity, and where the leader failed. Only if it passes both is it searched in full.
"""

import math
from typing import NamedTuple

from prony_analysis import search
from prony_analysis.search import PRECISION, Range, Search, Trial, bracket
from prony_analysis.tuning import Candidate, Tuning, best_of, in_rising_order, may_match

ROUGH_PRECISION = 1.5
GROWTH = 2
TRIALS_WITH_SLOW_GROWTH = 4
MOST_STARTS = 3
FIGURES = (
    "output_tokens_per_second",
    "output_tokens_per_second_per_gpu",
    "cost_per_million_output_tokens",
    "cost_per_million_tokens",
)


class Bar(NamedTuple):
    """The leader's interval, for as many GPUs as the setting that is to beat it has."""

    capacity: float
    fails_at: float | None
    is_rough: bool


class Approach(NamedTuple):
    """How one setting is searched. `known` is its own rough interval, as two trials. The default is a usual search."""

    bar: Bar | None = None
    known: tuple[Trial, ...] = ()
    may_pause: bool = False


def _promise(setting: Candidate) -> tuple[float, bool, float]:
    """Rough intervals are often equal. The setting that did more work at that load is then the likelier winner."""
    return setting.score, setting.confirmed, (setting.output_tokens_per_second or 0) / (setting.gpus or 1)


def _leader(tuning: Tuning) -> Candidate | None:
    held = [each for each in tuning.settings if each.status in ("measured", "rough")]
    return max(held, key=_promise, default=None)


def _next_untried(untried: list[Candidate], tuning: Tuning) -> Candidate:
    """The sooner the best is found, the more are dropped. So: the highest values, the middle, then near the leader."""
    axes = {name: in_rising_order(values) or values for name, values in tuning.varied.items()}

    def place(setting: Candidate) -> list[float]:
        return [values.index(setting.values[name]) for name, values in axes.items()]

    goal: list[float] = [len(values) - 1 for values in axes.values()]
    if (leader := _leader(tuning)) and sum(each.has_result for each in tuning.settings) > 1:
        goal = place(leader)
    elif len(untried) < len(tuning.settings):
        goal = [highest / 2 for highest in goal]
    return min(untried, key=lambda each: math.dist(place(each), goal))


def next_setting(tuning: Tuning) -> Candidate | None:
    """None when the tuning is over."""
    if untried := [each for each in tuning.settings if each.status == "untried"]:
        return _next_untried(untried, tuning)
    if rough := [each for each in tuning.settings if each.status == "rough"]:
        return max(rough, key=_promise)
    # The leader for which a setting was dropped may have done worse in its full search, or may have died.
    best = best_of(tuning.settings)
    dropped = [each for each in tuning.settings if each.status == "dropped"]
    doubted = [each for each in dropped if not best or may_match(each, best, tuning.over)]
    return next((each for each in doubted if tuning.order.count(each.folder) < MOST_STARTS), None)


def approach_to(setting: Candidate, tuning: Tuning) -> Approach:
    if tuning.full_grid:
        return Approach()
    is_first_round = setting.status == "untried"
    leader = _leader(tuning) if is_first_round else best_of(tuning.settings)
    if setting.capacity and setting.fails_at and (not leader or leader.score < setting.score):
        low = Trial(load=setting.capacity, outcome="passed", reason="")
        return Approach(known=(low, Trial(load=setting.fails_at, outcome="failed", reason="")))
    bar = None
    if leader and leader.capacity:
        scale = (setting.gpus or 1) / (leader.gpus or 1)
        bar = Bar(leader.capacity * scale, leader.fails_at and leader.fails_at * scale, leader.status == "rough")
    return Approach(bar, may_pause=is_first_round and sum(each.status == "untried" for each in tuning.settings) > 1)


def is_dropped(trials: list[Trial], approach: Approach) -> bool:
    return approach.bar is not None and len(trials) == 1 and trials[0].load > 0 and trials[0].outcome == "failed"


def _is_no_better(trials: list[Trial], bar: Bar | None) -> bool:
    """It failed where the best one did, so a narrower interval could not make it the best."""
    low, high = bracket(trials)
    if not (bar and bar.fails_at and low and high) or bar.is_rough or len(trials) != 2:
        return False
    return low.load < bar.capacity and high.load <= math.sqrt(PRECISION) * bar.fails_at  # a load is rounded


def is_paused(trials: list[Trial], approach: Approach) -> bool:
    low, high = bracket(trials)
    if not (approach.may_pause and low and high) or _is_no_better(trials, approach.bar):
        return False
    has_repeat = len({trial.load for trial in trials}) < len(trials)
    return high.load <= ROUGH_PRECISION * low.load and not has_repeat


def _load_at(bar: Bar, trials: list[Trial], space: Range) -> float | None:
    is_whole = space.over == "concurrency"
    if not trials:
        # A step lower, because a setting as good as the leader would often fail at the leader's very limit.
        load = bar.capacity / PRECISION
        return space.rounded(min(round(load), math.floor(bar.capacity)) if is_whole else load)
    if bar.fails_at and len(trials) == 1 and trials[0].outcome == "passed":
        beyond = space.rounded(math.floor(bar.fails_at) if is_whole else bar.fails_at)
        return beyond if beyond > trials[0].load else None
    return None


def _load_within(known: tuple[Trial, ...], trials: list[Trial], space: Range) -> float | None:
    """The known ends only guide it. One that is still an end at last is tried again, at full length."""
    low, high = bracket([*known, *trials])
    if not (low and high):
        return None
    middle = space.rounded(math.sqrt(low.load * high.load))
    if high.load > PRECISION * low.load and low.load < middle < high.load:
        return middle
    tried = {trial.load for trial in trials}
    return next((end.load for end in (low, high) if end.load not in tried), None)


def next_load(trials: list[Trial], space: Range, approach: Approach) -> float | None:
    """None when the setting is known to be no better than the leader, or when its search pauses or is over."""
    if is_dropped(trials, approach) or _is_no_better(trials, approach.bar) or is_paused(trials, approach):
        return None
    if approach.bar and (load := _load_at(approach.bar, trials, space)):
        return load
    if approach.known and len(trials) < search.MOST_TRIALS and (load := _load_within(approach.known, trials, space)):
        return load
    usual = search.next_load(trials, space)
    low, high = bracket(trials)
    if usual and low and not high and len(trials) < TRIALS_WITH_SLOW_GROWTH:
        # A load far past the limit takes longest to drain, and neighbouring settings are seldom far apart.
        return min(usual, space.rounded(GROWTH * low.load))
    return usual


def is_short(trials: list[Trial], approach: Approach, load: float) -> bool:
    """Whether half a trial's length will do: when the load is far from a limit, or a rough interval is enough."""
    bar = approach.bar
    is_at_the_best_ones_limit = len(trials) == 1 and bar and bar.fails_at and not bar.is_rough
    if approach.known or is_at_the_best_ones_limit or any(trial.load == load for trial in trials):
        return False
    return approach.may_pause or not bracket(trials)[1]


def _take(setting: Candidate, found: Search, approach: Approach) -> None:
    low, high = bracket(found.trials)
    if low:
        setting.status = "rough" if is_paused(found.trials, approach) else "measured"
    elif high and high.outcome == "client":
        setting.status = "failed"  # nothing is known of the server
    else:
        setting.status = "dropped" if is_dropped(found.trials, approach) else "missed"
    setting.capacity = found.answer
    setting.confirmed = found.confirmed
    setting.fails_at = min((each.load for each in found.trials if each.outcome == "failed"), default=0) or None
    if high:
        setting.reason = f"at {high.load:g}, {high.reason}" if high.load else f"even one at a time, {high.reason}"
    else:
        setting.reason = "--max was reached" if found.limit == "max" else "throughput has stopped rising"
    if deciding := low or high:
        setting.targets = deciding.targets
        setting.failed_share = deciding.failed_share
    for figure in FIGURES:
        setattr(setting, figure, getattr(found, figure))


def forget_capacity(setting: Candidate) -> None:
    for figure in ("capacity", *FIGURES):
        setattr(setting, figure, None)


def take_search(tuning: Tuning, setting: Candidate, found: Search, approach: Approach) -> None:
    """It also drops the settings that this one has beaten."""
    _take(setting, found, approach)
    leader = _leader(tuning)
    for each in tuning.settings:
        if leader and each.status == "rough" and not may_match(each, leader, tuning.over):
            each.status = "dropped"
            forget_capacity(each)
