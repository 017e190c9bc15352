"""How far a prediction can be trusted: its range, what lies beyond the data, and whether the fit is poor.

Three doubts add up, as independent errors do. The model missed held-out loads by some amount. The server may be a
little slower or faster than the model, which matters most near saturation. And other costs explain the data as well,
which matters most beyond it. The last two are simulated.
"""

from dataclasses import dataclass
from math import exp, hypot, log1p

import numpy as np
from msgspec.structs import asdict, replace

from prony_analysis.targets import counted
from prony_prediction.server_model import (
    ASSUMED_CHUNK,
    LIMIT_FLAGS,
    LIMIT_TITLES,
    Costs,
    Limit,
    Limits,
    ServerModel,
    Span,
)
from prony_prediction.simulate import (
    GAPS,
    ITL,
    LATENCY,
    THROUGHPUT,
    TTFT,
    Load,
    Routing,
    Times,
    figures,
    max_throughput,
    simulate,
)

CAPACITY = "capacity"
COVERAGE = 0.8
SIGMAS = 1.28
"""A normal error is smaller than this many standard deviations 8 times in 10."""
NEAR_SATURATION = 0.75
LEAST_SPEED_DOUBT = 0.04
DOUBT_OF_ONE_REQUEST = 0.7
"""It falls with the root of their number. A server that gives a fit few requests is a CPU, whose speed wanders."""
UNTESTED = 3
MARGIN = 1.25
FAR = 2
MOST_SIMULATED = 4000
MANY_CHECKS = 10
SMALL_LIMITS = {"max_batch": 64, "kv_tokens": 32_768}
"""Few servers on a GPU have less."""
GOOD = {
    f"{ITL}.p50": (0.05, "inter-token latency"),
    f"{GAPS}.avg": (0.05, "time between tokens"),
    f"{LATENCY}.p50": (0.05, "request latency"),
    f"{TTFT}.p50": (0.10, "time to first token"),
    THROUGHPUT: (0.10, "throughput"),
}
"""The median errors of a good fit."""
LEAST_ERRORS = {TTFT: 0.08, ITL: 0.03, GAPS: 0.04, LATENCY: 0.03}
TAILS = {"p90": 1.5, "p95": 2, "p99": 3}
NEAREST_STATISTIC = {"max": "p99", "p75": "p50", "p25": "p50", "p10": "p50", "p5": "p50", "p1": "p50", "min": "p50"}


@dataclass
class Trust:
    factors: dict[str, tuple[float, float]]
    """By `TAG.STATISTIC`, and for the capacity: what a prediction is multiplied by for the ends of its range."""
    utilisation: float | None
    beyond: list[str]
    poor: str | None
    caveat: str | None = None
    """Why the answer as a whole may be wrong, in a sentence that goes with it."""

    def range(self, tag: str, statistic: str, value: float) -> tuple[float, float] | None:
        key = THROUGHPUT if tag.endswith("throughput") else f"{tag}.{NEAREST_STATISTIC.get(statistic, statistic)}"
        factors = self.factors.get(f"{tag}.{statistic}") or self.factors.get(key)
        return (value * factors[0], value * factors[1]) if factors else None


def crowd_doubt(in_flight: float) -> float:
    """With hundreds of streams on a replica, the client and the server's HTTP side delay first tokens by themselves."""
    return min(0.25, in_flight / 1500)


def _held_out_errors(model: ServerModel, key: str) -> list[float]:
    """Those below saturation, where there are some. Near it, a small error of speed is a large one of latency."""
    found = [(check.utilisation or 0, check.errors[key]) for check in model.checks if key in check.errors]
    calm = [error for utilisation, error in found if utilisation < NEAR_SATURATION]
    return calm if calm and key != THROUGHPUT else [error for _, error in found]


def _usual_error(errors: list[float]) -> float:
    return float(np.quantile([abs(log1p(each)) for each in errors], COVERAGE)) if errors else 0


def poor_fit(model: ServerModel) -> str | None:
    """With few loads, each is far from the others and hard to predict from them. That alone is no poor fit."""
    unseen = []
    seen = []
    for key, (good, words) in GOOD.items():
        error = float(np.median(np.abs(_held_out_errors(model, key) or [0])))
        miss = model.misses.get(key, 0)
        if error > (2 if miss > good or len(model.checks) >= MANY_CHECKS else 5) * good:
            unseen.append(f"the {words} by {error:.0%}")
        elif miss > 4 * good:
            seen.append(f"the {words} by {miss:.0%}")
    if unseen:
        return f"The fit is poor: on load that it was not fitted to, it missed {' and '.join(unseen)}."
    if seen:
        return f"The fit is poor: even on load that it was fitted to, it missed {' and '.join(seen)}."
    if not model.checks:
        return "The model was not tested, because its data has only one load. Fit it to runs with different loads."
    return None


def _speed_doubt(model: ServerModel) -> float:
    if not model.checks:
        return UNTESTED * LEAST_SPEED_DOUBT
    full = [each.errors.get(THROUGHPUT, 0) for each in model.checks if (each.utilisation or 0) >= NEAR_SATURATION]
    calm = [each.errors.get(f"{GAPS}.avg", 0) for each in model.checks if (each.utilisation or 0) < NEAR_SATURATION]
    of_few = DOUBT_OF_ONE_REQUEST / model.requests**0.5 if model.requests else 0
    return min(1, max(LEAST_SPEED_DOUBT, of_few, _usual_error(full), _usual_error(calm)))


def _scaled(model: ServerModel, factor: float) -> ServerModel:
    times = {name: value * factor for name, value in asdict(model.costs).items() if "_ms" in name}
    return replace(model, costs=replace(model.costs, **times))


def _at_seen_limits(model: ServerModel) -> ServerModel:
    """An unknown batch limit or KV cache may be not much larger than what the data used."""
    limits = {name: getattr(model, name) for name in SMALL_LIMITS}
    sizes = {name: max(SMALL_LIMITS[name], round(1.5 * each.at_least)) for name, each in limits.items()}
    return replace(model, **{name: Limit(sizes[name]) for name, each in limits.items() if not each.value})


def _with(model: ServerModel, costs: Costs) -> ServerModel:
    return replace(model, costs=costs)


def slower_and_faster(model: ServerModel) -> tuple[ServerModel, ServerModel]:
    doubt = _speed_doubt(model)
    return _scaled(_at_seen_limits(model), exp(doubt)), _scaled(model, exp(-doubt))


def variants(model: ServerModel) -> list[ServerModel]:
    """The slower and the faster model, and then the others that the data allows."""
    return [*slower_and_faster(model), *(_with(model, each) for each in model.alternatives)]


def _factors(error: float, middle: float, others: list[float]) -> tuple[float, float]:
    """`others` are the values of the variants."""
    moves = np.log(np.maximum(1e-12, others) / middle)
    spread = SIGMAS * float(np.sqrt(np.mean(moves[2:] ** 2))) if len(moves) > 2 else 0
    # No alternative may stand for the low side of a queue that another one blew up.
    down = min(spread, 2 * max(0, -float(moves[2:].min(initial=0))))
    return exp(-hypot(error, min(0, *moves[:2]), down)), exp(min(20, hypot(error, max(0, *moves[:2]), spread)))


def _error(model: ServerModel, key: str) -> float:
    tag, _, statistic = key.partition(".")
    if tag not in LEAST_ERRORS:
        return 0.01
    least = LEAST_ERRORS[tag] * TAILS.get(statistic, 1)
    stand_ins = (key, f"{tag}.p95" if statistic in TAILS else f"{tag}.avg", f"{GAPS}.avg" if tag != TTFT else key)
    errors = next((found for each in stand_ins if (found := _held_out_errors(model, each))), [])
    return max(least, _usual_error(errors)) if errors else UNTESTED * least


def _lengths_beyond(what: str, lengths: np.typing.NDArray[np.float64], seen: tuple[int, int], span: Span) -> list[str]:
    low, high = np.quantile(lengths, [0.05, 0.95])
    words = f"the data had {'an estimated ' if span.are_lengths_estimated else ''}{seen[0]:,} to {seen[1]:,}"
    if high > MARGIN * seen[1]:
        return [f"{what} reach {high:,.0f} tokens, and {words}."]
    return [f"{what} are as short as {counted(round(low), 'token')}, and {words}."] if low < seen[0] / 2 else []


def _lacks_first_tokens(model: ServerModel) -> bool:
    return bool(model.misses) and not any(key.startswith(TTFT) for key in model.misses)


def _beyond(model: ServerModel, load: Load, times: Times, limits: Limits, utilisation: float) -> list[str]:
    span = model.span
    found = _lengths_beyond("Prompts", load.input_tokens, span.input_tokens, span)
    found += _lengths_beyond("Replies", load.output_tokens, span.output_tokens, span)
    for name, words, reached, seen in (
        ("max_batch", "The batch reaches {:,} requests", times.batch, span.batch),
        ("kv_tokens", "This load puts up to {:,} tokens in the KV cache", times.context_tokens, span.context_tokens),
    ):
        if reached > MARGIN * seen:
            unknown = f" The {LIMIT_TITLES[name]} is not known: give {LIMIT_FLAGS[name]}."
            found.append(
                f"{words.format(reached)}, and the data had {seen:,}.{'' if getattr(limits, name) else unknown}"
            )
    if not limits.prefill_chunk and times.prefilled > 2 * max(model.prefill_chunk.at_least, 1024):
        assumed = f"The prefill chunk is not known, and {ASSUMED_CHUNK:,} is assumed: give --prefill-chunk."
        found.append(f"A step prefills up to {times.prefilled:,} tokens, more than any in the data. {assumed}")
    if _lacks_first_tokens(model):
        found.append("The data has no time to the first token, so that figure is a guess.")
    if utilisation > NEAR_SATURATION and not span.saturated:
        found.append("The load is near the server's capacity or above it, and no run in the data was.")
    if limits.kv_tokens and (longest := int((load.input_tokens + load.output_tokens).max())) > limits.kv_tokens:
        found.append(f"A request of {longest:,} tokens does not fit in the KV cache. A real server would refuse it.")
    return found


def _caveat(model: ServerModel, load: Load, times: Times, limits: Limits) -> str | None:
    """Lengths beyond the data move a figure. These can undo an answer."""
    span = model.span
    reasons = []
    if poor_fit(model):
        reasons.append("the fit is poor" if model.checks else "the model was not tested")
    if _lacks_first_tokens(model):
        reasons.append("the data does not tell waiting from decoding")
    used = {"max_batch": (times.batch, span.batch), "kv_tokens": (times.context_tokens, span.context_tokens)}
    if unknown := [name for name, (now, seen) in used.items() if now > FAR * seen and not getattr(limits, name)]:
        titles = " and ".join(LIMIT_TITLES[name] for name in unknown)
        reasons.append(f"the load needs far more than the data did of an unknown {titles}")
    if limits.kv_tokens and (count := int((load.input_tokens + load.output_tokens > limits.kv_tokens).sum())):
        share = "all" if count == len(load) else f"{count:,} of {len(load):,}"
        reasons.append(f"{share} requests are too long for the KV cache, and would be refused")
    return f"Do not rely on this: {'; '.join(reasons)}." if reasons else None


def range_factors(
    model: ServerModel, load: Load, middle: dict[str, float], replicas: int, limits: Limits | None, routing: Routing
) -> dict[str, tuple[float, float]]:
    """`middle` has the model's own figures for the load."""
    theirs = [figures(load, simulate(each, load, replicas, limits, routing=routing)) for each in variants(model)]
    crowd = SIGMAS * crowd_doubt(middle.get(THROUGHPUT, 0) * middle.get(f"{LATENCY}.avg", 0) / 1000 / replicas)
    errors = {key: hypot(_error(model, key), crowd * key.startswith(TTFT)) for key in middle}
    return {
        key: _factors(errors[key], value, [each.get(key, value) for each in theirs])
        for key, value in middle.items()
        if value > 0
    }


def assess(
    model: ServerModel,
    load: Load,
    replicas: int = 1,
    limits: Limits | None = None,
    *,
    routing: Routing = "round_robin",
    whole: Times | None = None,
) -> Trust:
    """Only the beginning of a long load is simulated here. `whole` is the simulation of all of it, if there is one."""
    part = load.head(max(MOST_SIMULATED, 4 * (load.concurrency or 0), min(500 * replicas, 5 * MOST_SIMULATED)))
    times = simulate(model, part, replicas, limits, routing=routing)
    middle = figures(part, times)
    factors = range_factors(model, part, middle, replicas, limits, routing)
    capacity = max_throughput(model, load, limits)
    factors[CAPACITY] = _factors(0.03, capacity, [max_throughput(each, load, limits) for each in variants(model)[:6]])
    utilisation = None
    if load.arrivals is not None and not load.concurrency and load.after is None and (span := np.ptp(load.arrivals)):
        utilisation = (len(load) - 1) / float(span) / (replicas * capacity)
    reached = utilisation or middle.get(THROUGHPUT, 0) / (replicas * capacity)
    simulated = (model, load, whole or times, model.limits(limits))
    return Trust(factors, utilisation, _beyond(*simulated, reached), poor_fit(model), _caveat(*simulated))
