"""A load like the one that a run had, for runs that do not say when each request was sent."""

import re
from math import ceil
from typing import Any

import numpy as np

from prony_analysis.runs import Run
from prony_analysis.timeline import Floats
from prony_prediction.observations import Observation, Typical
from prony_prediction.simulate import ITL, LATENCY, THROUGHPUT, TTFT, Load

INPUT = "input_sequence_length"
OUTPUT = "output_sequence_length"
EXCERPT_WAVES = 7
MOST_REQUESTS = 8000
KEPT_UP = 0.93
LEVEL_QUEUE = 0.72
"""The median wait over its 95th percentile. It is 0.53 in a queue that grows all the time."""
UNFINISHED = re.compile(r"The run ended with ([\d,]+) requests? unfinished")
Lengths = tuple[Floats, Floats, Floats]


def number_in(phase: dict[str, Any], key: str) -> float | None:
    value = phase.get(key)
    return value if isinstance(value, int | float) and 0 < value < 1e12 else None


def _spread(run: Run, tag: str) -> float:
    """The standard deviation over the mean, of lengths of which only the mean was kept."""
    if std := run.figure(tag, "std"):
        return std / run.figure(tag)
    name = " ".join(str(each.get("dataset", "")) for each in run.config.get("datasets", [])).lower()
    if "sharegpt" in name:
        return 1
    if name.startswith(("random", "sonnet")) or run.figure(OUTPUT) % 1 == 0:
        return 0
    # Where replies differ in length, so do their latencies.
    latency = run.figure(LATENCY)
    if run.figure(LATENCY, "std"):
        return min(1.5, run.figure(LATENCY, "std") / latency)
    return 1 if latency > 1.2 * run.figure(LATENCY, "p50") > 0 else 0.2


def _random_range(run: Run, tag: str) -> dict[float, float]:
    """The ends of the `random` data set's lengths. They reach up to the length in SGLang, and lie around it in vLLM."""
    for dataset in run.config.get("datasets", []):
        length = number_in(dataset, "random_input_len" if tag == INPUT else "random_output_len")
        if length and (mean := run.figure(tag)):
            ratio = (number_in(dataset, "random_range_ratio") or 0) % 1
            reach = min(mean, length - mean if mean < 0.97 * length else ratio * length)
            return {0: mean - reach, 1: mean + reach}
    return {}


def _lengths(run: Run, tag: str, count: int, rng: np.random.Generator) -> Floats:
    """They follow the summary's percentiles, and have its mean."""
    mean = run.figure(tag)
    places = {"min": 0, **{f"p{each}": each for each in (1, 5, 10, 25, 50, 75, 90, 95, 99)}, "max": 100}
    known = {place / 100: value for name, place in places.items() if (value := run.figure(tag, name))}
    if len(known) < 2:
        known = _random_range(run, tag)
    # Each block covers the range evenly, so that chance moves the figures of a short run less.
    block = min(32, max(1, round(run.figure("request_count"))))
    blocks = rng.permuted(np.tile(np.arange(block), (ceil(count / block), 1)), axis=1)
    shares = ((blocks + (0.5 + 0.618 * np.arange(len(blocks)))[:, None] % 1) / block).ravel()[:count]
    if known and min(known) <= 0.1 and max(known) >= 0.9:
        lengths = np.interp(shares, list(known), list(known.values()))
        low = lengths.min()
        if len(known) == 2 and low < mean < lengths.max() and not 0.3 < (mean - low) / np.ptp(lengths) < 0.7:
            lengths = low + np.ptp(lengths) * shares ** (np.ptp(lengths) / (mean - low) - 1)
    elif (spread := _spread(run, tag)) > 1e-3:
        lengths = np.quantile(rng.gamma(spread**-2, size=4096), shares)
    else:
        lengths = np.ones(count)
    return np.asarray(np.maximum(1, np.round(lengths * mean / max(1e-300, lengths.mean()))))


def cached_share(run: Run) -> float:
    """Of the prompt tokens, by the replies or else by the server's metrics."""
    by_replies = run.figure("usage_prompt_cache_read_tokens") / max(1, run.figure(INPUT))
    return min(1, max(0, by_replies or run.figure("prefix_cache_hit_rate") / 100))


def _arrivals(run: Run, phase: dict[str, Any], rate: float, count: int, rng: np.random.Generator) -> Floats:
    # inference-perf's constant load draws its gaps at random too.
    if phase.get("type") == "constant" and not (run.source and run.source.tool == "inference-perf"):
        return np.arange(count) / rate
    gaps = rng.gamma(number_in(phase, "smoothness") or 1, size=count) + 1e-12
    return np.asarray((gaps.cumsum() - gaps[0]) / gaps.mean() / rate)


def _unfinished(run: Run) -> int:
    found = (UNFINISHED.match(each) for each in run.summary.get("warnings", []))
    return next((int(each[1].replace(",", "")) for each in found if each), 0)


def _is_level(measured: dict[str, float]) -> bool:
    tail = measured.get(f"{TTFT}.p95") or measured.get(f"{TTFT}.p99")
    return bool(tail and measured.get(f"{TTFT}.p50", 0) > LEVEL_QUEUE * tail)


def rebuild(
    run: Run,
    phase: dict[str, Any],
    name: str,
    measured: dict[str, float],
    typical: Typical,
    requests: int,
    lengths: Lengths | None,
    budget: int,
    rng: np.random.Generator,
) -> Observation:
    """`budget` is how many requests may be simulated, unless more are in flight."""
    rate = number_in(phase, "rate")
    cap = number_in(phase, "concurrency")
    seconds = requests / typical.throughput
    unfinished = _unfinished(run)
    is_cut_off = bool(unfinished) or seconds <= 1.002 * (number_in(phase, "duration") or 0)
    is_guidellm = bool(run.source and run.source.tool == "guidellm")
    overloaded = bool(rate and typical.throughput < KEPT_UP * rate and typical.may_queue)
    if rate and overloaded and not cap and _is_level(measured) and typical.in_flight < requests / 4:
        # Only a limit in the client keeps the wait level when the server falls behind.
        cap = unfinished or typical.throughput * measured.get(f"{LATENCY}.p50", typical.latency) / 1000
    if not rate and not cap and (is_guidellm or is_cut_off or phase.get("type") != "all at once"):
        if phase.get("type") == "all at once" or typical.may_queue or abs(typical.in_flight - 1) < 0.02:
            cap = unfinished or typical.in_flight
        else:
            rate = typical.throughput
    concurrency = max(1, round(cap)) if cap else None
    in_flight = ceil(min(concurrency or requests, max(unfinished, typical.in_flight)))
    count = requests
    if is_cut_off:
        count = ceil(rate * seconds) if rate and not overloaded else 2 * requests + (concurrency or unfinished)
    size = max(budget, EXCERPT_WAVES * in_flight)
    grows = overloaded and not concurrency
    is_excerpt = requests > (MOST_REQUESTS if grows or not (rate or cap) else 1.5 * size)
    if is_excerpt:
        size = count = min(size, MOST_REQUESTS)
    count = min(count, 3 * MOST_REQUESTS)
    if lengths:
        inputs, outputs, cached = (np.resize(each, count) for each in lengths)
    else:
        inputs, outputs = _lengths(run, INPUT, count, rng), _lengths(run, OUTPUT, count, rng)
        if is_cut_off and not is_excerpt:
            # The summary is of the requests that ended in time, and the long ones did so less often.
            chances = np.maximum(0.01, 1 - typical.latency / 1000 * outputs / outputs.mean() / seconds)
            outputs = np.round(outputs * outputs.mean() / np.average(outputs, weights=chances))
        cached = inputs * cached_share(run)
    arrivals = _arrivals(run, phase, rate, count, rng) if rate and not (is_excerpt and overloaded and cap) else None
    load = Load(inputs, outputs, arrivals, concurrency, cached)
    counted = np.ones(count, np.bool_)
    if is_excerpt:
        edge = min(count // 3, 2 * in_flight)
        counted[:edge] = counted[count - edge :] = False
        if rate and arrivals is not None and count > 2 * edge + 1:  # so that the part that counts has the run's rate
            arrivals *= (count - 2 * edge - 1) / rate / max(1e-9, np.ptp(arrivals[counted]))
        if not concurrency and (grows or not rate):  # the wait then depends on the run's length
            measured = {key: value for key, value in measured.items() if not key.startswith((TTFT, LATENCY))}
    elif is_cut_off:
        load.cutoff = seconds
    if rate and not typical.may_queue and seconds > 1.5 * (requests / rate + 3 * typical.latency / 1000):
        # The run went on after its last request, so its throughput says nothing of the server.
        measured = {key: value for key, value in measured.items() if key != THROUGHPUT}
    if not lengths and len(set(outputs.tolist())) > 1 and not run.figure(OUTPUT, "max"):
        # The spread of the lengths is a guess, and so is all that depends on it.
        measured = {key: each for key, each in measured.items() if key not in (f"{LATENCY}.p95", f"{ITL}.p95")}
    return Observation(name, "summaries", load, counted, measured, typical, requests, rate, is_excerpt)
