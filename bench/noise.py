"""Simulates pairs of runs with correlated latencies, and counts what `prony compare` and its gates say of them."""

from pathlib import Path

import numpy as np
from scipy.signal import lfilter

from prony_analysis.compare import Side, compare_pair
from prony_analysis.requests import Requests
from prony_analysis.runs import Run
from prony_analysis.targets import parse_targets
from prony_common.files import file_names

PAIRS = 300
SLOTS = 8
TOKENS = 50
RULES = "ttft.p50>+10%,itl.p50>+10%,latency.mean>+10%,throughput<-10%"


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


def in_waves(dice, count, slots, deviation):
    """Requests that are in flight together share a level, and differ by 10% around it."""
    return np.exp(np.repeat(dice.normal(0, deviation, count), slots)[:count] + dice.normal(0, 0.1, count))


def simulated(dice, shape, count, slowness=1.0):
    return side_of(*SHAPES[shape](dice, count), SLOTS, slowness, np.ones(count, bool))


def short_run(dice, slots, deviation, slowness=1.0, errors=0.0):
    """With as many requests as `prony profile` sends by default."""
    count = max(10, 4 * slots)
    first, gap = (in_waves(dice, count, slots, deviation) for _ in range(2))
    ok = dice.random(count) >= errors
    ok[0] |= not ok.any()
    return side_of(first, gap, slots, slowness, ok)


def side_of(first, gap, slots, slowness, ok):
    count = len(ok)
    first = 100 * slowness * first
    gap = 20 * slowness * gap
    latency = first + (TOKENS - 1) * gap
    metrics = {"time_to_first_token": first, "inter_token_latency": gap, "request_latency": latency}
    start = np.concatenate([np.zeros(slots), latency[:-slots]])
    for slot in range(slots):  # each slot sends its next request when the last one ends
        start[slot::slots] = start[slot::slots].cumsum() / 1000
    rate = 1000 * slots * ok.mean() / latency.mean()
    summary = {
        tag: {"avg": float(values[ok].mean()), **{f"p{p}": float(np.percentile(values[ok], p)) for p in (50, 99)}}
        for tag, values in metrics.items()
    }
    metrics = {tag: np.where(ok, values, np.nan) for tag, values in metrics.items()}
    rates = {"request_count": ok.sum(), "error_request_count": count - ok.sum()}
    rates |= {"request_throughput": rate, "output_token_throughput": rate * TOKENS}
    summary |= {tag: {"avg": float(value)} for tag, value in rates.items()}
    summary["input_config"] = {"phases": [{"type": "concurrency"}]}
    side = Side("run", [Run(Path(), summary, file_names())], [])
    metrics["output_sequence_length"] = np.full(count, TOKENS)
    side.requests = Requests(0, start, start, start + latency / 1000, ok, metrics, [], [], True)
    return side


def share_called(verdicts, shape, count, slowness, pairs, seed=0):
    """The share of pairs in which any row has one of the verdicts."""
    dice = np.random.default_rng([seed, count])
    sides = ((simulated(dice, shape, count), simulated(dice, shape, count, slowness)) for _ in range(pairs))
    return np.mean([any(row.verdict in verdicts for row in compare_pair(*two, [], 0.95).changes) for two in sides])


def share_failed(rules, slots, deviation, pairs, slowness=1.0, errors=0.0, base_errors=0.0):
    """The share of pairs of short runs that fail a gate."""
    dice = np.random.default_rng([slots, pairs])
    targets = parse_targets([rules], "--fail-on", changes=True)
    failed = 0
    for _ in range(pairs):
        base = short_run(dice, slots, deviation, errors=base_errors)
        new = short_run(dice, slots, deviation, slowness, errors)
        failed += not all(check.passed for check in compare_pair(base, new, targets, 0.95).checks)
    return failed / pairs


def print_short_runs(pairs):
    loads = (1, 4, 8, 32)
    titles = (f"Concurrency {slots}, {max(10, 4 * slots)} requests" for slots in loads)
    print(f"| Pair | {' | '.join(titles)} |\n|---{'|---' * len(loads)}|")
    cases = {
        "equal, waves differ by 10%": (RULES, 0.1, {}),
        "equal, by 20%": (RULES, 0.2, {}),
        "equal, 2% errors in both": (RULES, 0.1, {"errors": 0.02, "base_errors": 0.02}),
        "doubled, waves differ by 10%": ("ttft.p50>+10%", 0.1, {"slowness": 2}),
        "doubled, by 20%": ("ttft.p50>+10%", 0.2, {"slowness": 2}),
        "no errors, then a quarter": ("ttft.p50>+10%", 0.1, {"errors": 0.25}),
    }
    for name, (rules, deviation, change) in cases.items():
        shares = (share_failed(rules, slots, deviation, pairs, **change) for slots in loads)
        print(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")


def print_long_runs(pairs):
    counts = (100, 300, 1000, 3000, 10_000)
    print(f"| Latencies | {' | '.join(f'{count:,} requests' for count in counts)} |\n|---{'|---' * len(counts)}|")
    for shape in SHAPES:
        alarms = (share_called(("better", "worse"), shape, count, 1, pairs) for count in counts)
        caught = (share_called(("worse",), shape, count, 1.1, pairs, seed=1) for count in counts)
        print(f"| {shape} | {' | '.join(f'{a:.1%} / {c:.0%}' for a, c in zip(alarms, caught, strict=True))} |")


if __name__ == "__main__":
    print_short_runs(PAIRS)
    print()
    print_long_runs(PAIRS)
