"""Simulates pairs of runs with correlated latencies, and counts what `prony compare` says of them."""

from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from prony_analysis.compare import Side, compare_pair
from prony_analysis.requests import Requests
from prony_analysis.runs import Run
from prony_common.files import file_names

SLOTS = 8
TOKENS = 50


def wander(dice, count, correlation):
    """Log-normal with a deviation of 20%; neighbours have this correlation."""
    shocks = dice.normal(size=count + 1000) * (1 - correlation**2) ** 0.5
    return np.exp(0.2 * lfilter([1], [1, -correlation], shocks)[1000:])


def queued(dice, count, busy):
    """Waits before one server with random arrivals and service times, in units of the service time."""
    level = (dice.exponential(1, count + 2000) - dice.exponential(1 / busy, count + 2000)).cumsum()
    return 1 + (level - np.minimum.accumulate(np.minimum(level, 0)))[2000:]


SHAPES = {
    "independent": lambda dice, count: (wander(dice, count, 0), wander(dice, count, 0)),
    "correlation 0.5": lambda dice, count: (wander(dice, count, 0.5), wander(dice, count, 0.5)),
    "correlation 0.9": lambda dice, count: (wander(dice, count, 0.9), wander(dice, count, 0.9)),
    "correlation 0.98": lambda dice, count: (wander(dice, count, 0.98), wander(dice, count, 0.98)),
    "a queue, 80% busy": lambda dice, count: (queued(dice, count, 0.8), wander(dice, count, 0.9)),
}


def simulated(dice, shape, count, slowness=1.0):
    first, gap = SHAPES[shape](dice, count)
    first = 100 * slowness * first
    gap = 20 * slowness * gap
    latency = first + (TOKENS - 1) * gap
    metrics = {"time_to_first_token": first, "inter_token_latency": gap, "request_latency": latency}
    start = (latency.cumsum() - latency) / 1000 / SLOTS
    rate = 1000 * SLOTS / latency.mean()
    summary = {tag: {f"p{p}": float(np.percentile(values, p)) for p in (50, 99)} for tag, values in metrics.items()}
    rates = {"request_count": count, "request_throughput": rate, "output_token_throughput": rate * TOKENS}
    summary |= {tag: {"avg": float(value)} for tag, value in rates.items()}
    summary["input_config"] = {"phases": [{"type": "concurrency"}]}
    side = Side("run", [Run(Path(), summary, file_names())], [])
    metrics["output_sequence_length"] = np.full(count, TOKENS)
    side.requests = Requests(0, start, start, start + latency / 1000, np.ones(count, bool), metrics, [], [], True)
    return side


def share_called(verdicts, shape, count, slowness, pairs, seed=0):
    """The share of pairs in which any row has one of the verdicts."""
    dice = np.random.default_rng([seed, count])
    sides = ((simulated(dice, shape, count), simulated(dice, shape, count, slowness)) for _ in range(pairs))
    return np.mean([any(row.verdict in verdicts for row in compare_pair(*two, [], 0.95).changes) for two in sides])


if __name__ == "__main__":
    counts = (100, 300, 1000, 3000, 10_000)
    print(f"| Latencies | {' | '.join(f'{count:,} requests' for count in counts)} |\n|---{'|---' * len(counts)}|")
    for shape in SHAPES:
        alarms = (share_called(("better", "worse"), shape, count, 1, 1000) for count in counts)
        caught = (share_called(("worse",), shape, count, 1.1, 1000, seed=1) for count in counts)
        print(f"| {shape} | {' | '.join(f'{a:.1%} / {c:.0%}' for a, c in zip(alarms, caught, strict=True))} |")
