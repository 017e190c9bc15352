"""A simulated run's figures, under the tags, units and formulas of a measured run's summary."""

from typing import Any

import numpy as np

from prony_analysis.targets import PERCENTILES
from prony_common.catalogue import LARGER_IS_BETTER, METRICS
from prony_prediction.simulate import GAPS, ITL, LATENCY, TTFT, Floats, Load, Times, latencies

Figures = dict[str, dict[str, Any]]
PERCENTS = [int(name[1:]) for name in PERCENTILES]
SPEED = "output_token_throughput_per_user"
EFFECTIVE_LATENCY = "effective_latency"
PER_REQUEST_TAGS = (
    TTFT,
    ITL,
    LATENCY,
    "decode_duration",
    EFFECTIVE_LATENCY,
    SPEED,
    "e2e_output_token_throughput",
    "prefill_throughput_per_user",
    "input_sequence_length",
    "output_sequence_length",
)
RATE_TAGS = ("request_throughput", "input_token_throughput", "output_token_throughput", "total_token_throughput")
GOODPUT_TAGS = ("goodput", "good_request_count", "good_request_fraction")
TOTAL_TAGS = (*RATE_TAGS, "goodput", "good_request_count")
"""They grow with the load."""
SESSION_TAGS = ("session_duration", "session_wait", "achieved_reuse")
PREDICTED_TAGS = frozenset([*PER_REQUEST_TAGS, GAPS, *RATE_TAGS, *GOODPUT_TAGS, *SESSION_TAGS])
"""Those that a target may limit."""


def _distribution(values: Floats, weights: Floats | None = None) -> dict[str, float]:
    if weights is None:
        percentiles = np.percentile(values, PERCENTS)
    else:
        values, weights = values[weights > 0], weights[weights > 0]
        percentiles = np.percentile(values, PERCENTS, method="inverted_cdf", weights=weights)
    mean = float(np.average(values, weights=weights))
    return {
        "avg": mean,
        **dict(zip(PERCENTILES, percentiles.tolist(), strict=True)),
        "min": float(values.min()),
        "max": float(values.max()),
        "std": float(np.sqrt(np.average((values - mean) ** 2, weights=weights))),
    }


def _per_request(load: Load, times: Times) -> dict[str, Floats]:
    found = latencies(load, times)
    due = times.sent
    if load.arrivals is not None:
        due = load.arrivals if load.after is None else np.where(load.after < 0, load.arrivals, times.sent)
    return found | {
        "decode_duration": found[LATENCY] - found[TTFT],
        EFFECTIVE_LATENCY: 1000 * (times.end - due),
        SPEED: 1000 / found[ITL],
        "e2e_output_token_throughput": 1000 * load.output_tokens / found[LATENCY],
        "prefill_throughput_per_user": 1000 * load.input_tokens / found[TTFT],
        "input_sequence_length": np.where(times.done, load.input_tokens, np.nan),
        "output_sequence_length": np.where(times.done, load.output_tokens, np.nan),
    }


def _per_session(load: Load, times: Times) -> dict[str, Floats]:
    """NaN for a session that did not finish."""
    assert load.after is not None
    firsts: list[int] = []
    for number, before in enumerate(load.after.tolist()):
        firsts.append(number if before < 0 else firsts[before])
    covered_until = times.sent.tolist()
    waits = [0.0] * len(load)
    sent, ends = times.sent.tolist(), times.end.tolist()
    for number in np.argsort(times.sent).tolist():
        first = firsts[number]
        waits[first] += max(0, ends[number] - max(sent[number], covered_until[first]))
        covered_until[first] = max(covered_until[first], ends[number])
    counts = load.after < 0
    counts[np.array(firsts)[~times.done]] = False
    return {
        "session_duration": 1000 * (np.array(covered_until) - times.sent)[counts],
        "session_wait": 1000 * np.array(waits)[counts],
    }


def _totals(load: Load, times: Times, values: dict[str, Floats], goodput: dict[str, float]) -> dict[str, float]:
    done = times.done
    seconds = float(times.end[done].max())
    count = int(done.sum())
    inputs = float(load.input_tokens[done].sum())
    outputs = float(load.output_tokens[done].sum())
    totals = {
        "request_count": count,
        "benchmark_duration": seconds - float(np.nanmin(times.sent)),
        "total_isl": inputs,
        "total_osl": outputs,
        **{
            tag: total / seconds
            for tag, total in zip(RATE_TAGS, (count, inputs, outputs, inputs + outputs), strict=True)
        },
    }
    if load.after is not None:
        totals["achieved_reuse"] = 0 if load.cached_tokens is None else 100 * load.cached_tokens[done].sum() / inputs
    if goodput:
        good = done.copy()
        for tag, limit in goodput.items():
            good &= ~(values[tag] < limit if tag in LARGER_IS_BETTER else values[tag] > limit)
        sent = int((~np.isnan(times.sent)).sum())
        totals |= dict(zip(GOODPUT_TAGS, (good.sum() / seconds, good.sum(), good.sum() / sent), strict=True))
    return totals


def summary_of(load: Load, times: Times, goodput: dict[str, float], whole_sessions: bool) -> Figures:
    """Empty if no request ends."""
    if not times.done.any():
        return {}
    values = _per_request(load, times)
    if load.cached_tokens is not None:
        values["usage_prompt_cache_read_tokens"] = np.where(times.done, load.cached_tokens, np.nan)
    lists = values | (_per_session(load, times) if whole_sessions else {})
    found = {tag: _distribution(each[np.isfinite(each)]) for tag, each in lists.items() if np.isfinite(each).any()}
    if times.gap_counts.any():
        found[GAPS] = _distribution(times.gaps_ms, times.gap_counts)
    found |= {tag: {"avg": float(total)} for tag, total in _totals(load, times, values, goodput).items()}
    return {tag: {"unit": METRICS[tag].unit, **statistics} for tag, statistics in found.items()}
