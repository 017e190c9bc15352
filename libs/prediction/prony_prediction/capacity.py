"""The highest load that meets targets, and the fewest replicas that do. Each try is a simulation."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil, floor, inf, sqrt
from typing import NamedTuple

import numpy as np

from prony_analysis.search import WAITING_TAGS
from prony_analysis.targets import Target
from prony_common.outcomes import DEFAULT_MAX_ERROR_RATE
from prony_prediction.simulate import LARGEST_BATCH, Load, max_throughput
from prony_prediction.summary import SESSION_TAGS, TOTAL_TAGS, Figures, summary_of
from prony_prediction.traffic import Deployment, Traffic

PRECISION = 1.01
HIGHEST_USE = 0.99
"""A queue that is fed at exactly the rate at which it is served still grows without end."""
LOWEST_USE = 0.001
MOST_REPLICAS = 10_000
MOST_CONCURRENCY = 65_536
MOST_SIMULATED_REPLICAS = 16
MOST_SHORT_RUNS = 25


class Goal(NamedTuple):
    targets: list[Target]
    goodput: dict[str, float] = {}
    seconds: float | None = None
    requests: int | None = None
    """With either, the targets need only hold in the usual run of that length, which begins with an empty server."""

    @property
    def limits_waiting(self) -> bool:
        """Whether a target would ever notice a queue."""
        return any(target.metric.tag in WAITING_TAGS for target in self.targets)

    def missed(self, summary: Figures) -> str | None:
        """What the first missed target's figure is."""
        return next((check.detail for target in self.targets if not (check := target.check(summary)).passed), None)


def simulated(deployment: Deployment, traffic: Traffic, load: Load, goodput: dict[str, float]) -> Figures:
    return summary_of(load, deployment.run(load), goodput, traffic.has_whole_sessions and load.after is not None)


def most_requests_per_second(deployment: Deployment, load: Load) -> float:
    return deployment.replicas * max_throughput(deployment.model, load, deployment.limits)


def offered_rate(traffic: Traffic, load: Load) -> float | None:
    """The mean, in requests a second. None for a load that waits for the server."""
    phase = traffic.phase
    if phase.users or load.arrivals is None:
        return None
    if phase.rate and not phase.rate_series:
        return phase.rate
    seconds = float(np.ptp(load.arrivals))
    return (len(load) - 1) / seconds if seconds else None


def missed_when_idle(deployment: Deployment, traffic: Traffic, goal: Goal) -> str | None:
    """No load is lighter than one request at a time, so no number of replicas does better."""
    sample = traffic.sample(deployment)
    room = deployment.model.limits(deployment.limits).kv_tokens or inf
    if (refused := (sample.input_tokens + sample.output_tokens > room).mean()) > DEFAULT_MAX_ERROR_RATE:
        return f"{refused:.0%} of the requests do not fit in the KV cache"
    targets = [each for each in goal.targets if each.metric.distributed and each.metric.tag not in SESSION_TAGS]
    return Goal(targets).missed(simulated(deployment, traffic, sample, {}))


def rate_of_the_cap(deployment: Deployment, traffic: Traffic) -> float:
    """The most requests a second that the concurrency lets through, however many replicas there are."""
    load = traffic.one_at_a_time(deployment)
    seconds = float(np.nanmax(deployment.run(load).end))
    return (traffic.phase.concurrency or inf) * len(load) / seconds


def _short_runs(load: Load, rate: float | None, goal: Goal) -> list[Load]:
    """A settled load, cut into runs of the goal's length. Sessions are not cut."""
    if not (goal.seconds or goal.requests) or load.after is not None:
        return []
    if not rate or load.arrivals is None:
        return [replace(load.head(goal.requests or len(load)), duration=goal.seconds)]
    count = max(1, round(min(goal.requests or inf, rate * (goal.seconds or inf))))
    runs = []
    for first in range(0, len(load) - count + 1, count)[:MOST_SHORT_RUNS]:
        part = slice(first, first + count)
        arrivals = load.arrivals[part] - (load.arrivals[first - 1] if first else 0)
        cached = None if load.cached_tokens is None else load.cached_tokens[part]
        arrivals *= count / rate / arrivals[-1]  # a search picks arrivals whose rate is the asked one
        runs.append(Load(load.input_tokens[part], load.output_tokens[part], arrivals, load.concurrency, cached))
    return runs


def _holds(deployment: Deployment, traffic: Traffic, goal: Goal) -> bool:
    """A steady load must hold for ever, so its own length does not count. A short burst may be above the capacity."""
    if traffic.is_steady:
        phase = traffic.phase
        replicas = deployment.replicas
        is_total = any(each.metric.tag in TOTAL_TAGS for each in goal.targets)
        if replicas > MOST_SIMULATED_REPLICAS and not (phase.concurrency or phase.users or is_total):
            # Each of many replicas fares as one of a few with the same share of the load.
            deployment = replace(deployment, replicas=MOST_SIMULATED_REPLICAS)
            traffic = traffic.without_end(rate=(phase.rate or 0) * MOST_SIMULATED_REPLICAS / replicas)
        traffic = traffic.without_end()
    load = traffic.load(deployment)
    rate = offered_rate(traffic, load) if traffic.is_steady or not goal.limits_waiting else None
    if rate and rate > HIGHEST_USE * most_requests_per_second(deployment, load):
        return False
    runs = _short_runs(load, traffic.phase.rate, goal) or [load]
    return 2 * sum(not goal.missed(simulated(deployment, traffic, each, goal.goodput)) for each in runs) >= len(runs)


def _highest_rate(deployment: Deployment, traffic: Traffic, goal: Goal) -> float | None:
    def at(rate: float) -> Traffic:
        return traffic.without_end(rate=rate, concurrency=None)

    most = most_requests_per_second(deployment, traffic.sample(deployment))
    high = HIGHEST_USE / PRECISION * most_requests_per_second(deployment, at(most / 2).load(deployment))
    low = high
    while not _holds(deployment, at(low), goal):
        high = low
        low /= 2 if low > most / 8 else 4
        if low < LOWEST_USE * most:
            return None
    while high > PRECISION * low:
        middle = sqrt(low * high)
        low, high = (middle, high) if _holds(deployment, at(middle), goal) else (low, middle)
    return low


def _last_true(is_true: Callable[[int], bool], known: int, most: int) -> int:
    """`is_true` holds up to some number, and for `known`. Large numbers are found to within PRECISION."""
    low, high, step = known, None, 1
    while low < most and (high is None or high > max(low + 1, PRECISION * low)):
        middle = min(most, low + step) if high is None else (low + high) // 2
        step = max(2 * step, low // 4)
        low, high = (middle, high) if is_true(middle) else (low, middle)
    return low


def _highest_concurrency(deployment: Deployment, traffic: Traffic, goal: Goal) -> float | None:
    def holds(concurrency: int) -> bool:
        return _holds(deployment, traffic.without_end(rate=None, concurrency=concurrency), goal)

    batch = deployment.model.limits(deployment.limits).max_batch or LARGEST_BATCH
    waits = goal.limits_waiting
    most = (
        MOST_CONCURRENCY
        if waits or traffic.phase.multi_turn
        else min(MOST_CONCURRENCY, 2 * batch * deployment.replicas)
    )
    found = _last_true(holds, 0, most)
    return inf if found == most else found or None


def capacity(deployment: Deployment, traffic: Traffic, goal: Goal, over: str) -> float | None:
    """None if no load meets the targets, and inf for a concurrency that no target limits."""
    if missed_when_idle(deployment, traffic, goal):
        return None
    return (_highest_rate if over == "rate" else _highest_concurrency)(deployment, traffic, goal)


def replicas_needed(deployment: Deployment, traffic: Traffic, goal: Goal) -> int | None:
    """None if no number up to MOST_REPLICAS meets the targets."""
    if missed_when_idle(deployment, traffic, goal):
        return None
    one = replace(deployment, replicas=1)
    load = (traffic.without_end() if traffic.is_steady else traffic).load(replace(one, replicas=MOST_REPLICAS))
    # The cache of so many replicas serves all that it can, so no smaller number can keep up with the rate.
    rate = offered_rate(traffic, load) if traffic.is_steady else None
    too_few = floor((rate or 0) / (HIGHEST_USE * most_requests_per_second(one, load)))
    most = min(MOST_REPLICAS, len(load), ceil(4 * (traffic.phase.concurrency or MOST_REPLICAS)))

    def misses(replicas: int) -> bool:
        return not _holds(replace(deployment, replicas=replicas), traffic, goal)

    found = _last_true(misses, too_few, most)
    if found >= most:
        return None
    return next(replicas for replicas in range(found + 1, most + 1) if replicas == most or not misses(replicas))
