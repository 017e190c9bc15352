"""A first estimate of the costs, without simulating.

The time between a request's tokens is the mean length of the steps that it took part in, which is linear in what those
steps held. Timed records say what they held. Otherwise Little's law does. Neither needs the server's limits.
"""

from dataclasses import astuple, dataclass

import numpy as np

from prony_analysis.timeline import Floats
from prony_prediction.least_squares import Prior, solve
from prony_prediction.observations import Observation
from prony_prediction.server_model import USUAL_COSTS
from prony_prediction.simulate import TTFT, Load

STEP_COSTS = np.array([name.startswith(("step", "prefill", "compute_ms")) for name in USUAL_COSTS])
LARGE_STEP = 200
"""Tokens from which a GPU's arithmetic takes longer than reading the weights: its FLOPS over its bytes a second."""
ROWS = 12
FEWEST_ALONE = 8
SIGMAS = 4
BURST = 30
"""Tokens that come this many times faster than usual were held back somewhere, and say nothing of a step."""


@dataclass
class Steps:
    """The mean step of one replica, as each of some groups of requests met it."""

    length: Floats
    batch: Floats
    context: Floats
    prompts: Floats
    prefilled: Floats
    pairs: Floats


def _columns(rows: int, **given: Floats | float) -> Floats:
    return np.column_stack([np.broadcast_to(given.get(name, 0.0), rows) for name in USUAL_COSTS])


def _prefill_work(load: Load) -> tuple[Floats, Floats]:
    prefilled = np.maximum(0, load.input_tokens - (0 if load.cached_tokens is None else load.cached_tokens))
    return prefilled, prefilled * (load.input_tokens - prefilled / 2)


def _by_littles_law(seen: Observation) -> Steps:
    load = seen.load
    prefilled, pairs = _prefill_work(load)
    prompts = seen.typical.throughput * seen.typical.itl / 1000 / seen.replicas
    gaps = np.maximum(1, load.output_tokens - 1)
    batch = prompts * gaps.mean()
    # A request meets itself, and in an open loop the others as well.
    is_open = seen.offered is not None and not seen.typical.may_queue
    others = batch if is_open else max(0, batch - 1)
    prompts *= others / batch
    context = (1 + others) * np.average(load.input_tokens + load.output_tokens / 2, weights=gaps)
    values = (seen.typical.itl, 1 + others, context, prompts, prompts * prefilled.mean(), prompts * pairs.mean())
    return Steps(*np.array(values)[:, None])


def _by_the_records(seen: Observation, first: Floats, end: Floats) -> Steps | None:
    load = seen.load
    known = (1000 * (end - first) > (load.output_tokens - 1) * seen.typical.itl / BURST) & (load.output_tokens > 1)
    if not (counted := seen.counted[known]).any():
        return None
    first, end, gaps = first[known], end[known], load.output_tokens[known] - 1
    moments = np.concatenate([first, end])
    order = moments.argsort()

    def made(amounts: Floats) -> Floats:
        """By all requests while each one decoded. A request's amount is spread evenly over its own decoding."""
        rates = np.concatenate([amounts, -amounts])[order] / np.tile(end - first, 2)[order]
        total = np.concatenate([[0], (rates.cumsum()[:-1] * np.diff(moments[order])).cumsum()])
        own = np.interp(end, moments[order], total) - np.interp(first, moments[order], total)
        return np.asarray(amounts + np.maximum(0, own - amounts) / seen.replicas)

    def prefilled(amounts: Floats) -> Floats:
        total = np.concatenate([[0], amounts[known][first.argsort()].cumsum()])
        starts = np.sort(first)
        return np.asarray(total[starts.searchsorted(end, "right")] - total[starts.searchsorted(first + 1e-3)].clip(0))

    sizes = (load.input_tokens + load.output_tokens / 2)[known]
    prompts = (np.maximum(0, prefilled(each)) / seen.replicas for each in (np.ones(len(load)), *_prefill_work(load)))
    sums = (1000 * (end - first), made(gaps), made(gaps * sizes), *prompts)
    labels = np.arange(counted.sum()) * min(ROWS, counted.sum()) // counted.sum()
    steps = np.bincount(labels, gaps[counted])
    return Steps(*(np.bincount(labels, each[counted]) / steps for each in sums))


def steps_of(seen: Observation) -> Steps:
    return (seen.times and _by_the_records(seen, *seen.times)) or _by_littles_law(seen)


def _without_bursts(steps: list[Steps]) -> list[Steps]:
    least = np.quantile([np.median(each.length) for each in steps], 0.5, method="higher") / BURST
    return [Steps(*np.array(astuple(each))[:, each.length > least]) for each in steps if each.length.max() > least]


def _step_rows(steps: Steps) -> Floats:
    prefilling = np.maximum(1e-9, 1 - np.exp(-steps.prompts))
    beyond = prefilling * np.maximum(0, steps.batch + steps.prefilled / prefilling - LARGE_STEP)
    columns = _columns(
        len(steps.length),
        step_ms=1,
        step_ms_per_request=steps.batch,
        step_ms_per_doubling=np.log2(np.maximum(1, steps.batch)),
        step_ms_per_context_token=steps.context,
        prefill_ms=prefilling,
        prefill_ms_beside_decoding=prefilling,
        prefill_ms_per_token=steps.prefilled,
        prefill_ms_per_pair=steps.pairs,
        compute_ms_per_token=beyond + (1 - prefilling) * np.maximum(0, steps.batch - LARGE_STEP),
    )
    return np.asarray(columns / steps.length[:, None])


def _first_token_row(seen: Observation) -> Floats:
    """Of a run in which a request waits for half a step, and is then prefilled in one."""
    prefilled, pairs = (float(np.median(each)) for each in _prefill_work(seen.load))
    busy = min(1, max(0, seen.typical.in_flight / seen.replicas - (seen.offered is None)))
    columns = _columns(
        1,
        step_ms=1 + busy / 2,
        step_ms_per_request=max(1, seen.typical.in_flight / seen.replicas),
        prefill_ms=1,
        prefill_ms_beside_decoding=busy,
        prefill_ms_per_token=prefilled,
        prefill_ms_per_pair=pairs,
        compute_ms_per_token=max(0, prefilled - LARGE_STEP),
        overhead_ms=1,
        overhead_ms_per_token=float(np.median(seen.load.input_tokens)),
        wake_ms=1 - busy,
        jitter_ms=0.7,
        lag_steps=busy * seen.typical.itl,
    )
    return columns / seen.measured[f"{TTFT}.p50"]


def _lone_context_cost(steps: list[Steps]) -> float:
    """How much a token of context lengthens the step of a request that is alone; 0 unless the data is clear."""
    length, batch, context, prompts, *_ = np.hstack([astuple(each) for each in steps])
    alone = (batch < 1.05) & (prompts < 0.01)
    if alone.sum() < FEWEST_ALONE or context[alone].max() < 2 * context[alone].min():
        return 0
    (slope, _), covariance = np.polyfit(context[alone], length[alone], 1, w=1 / length[alone], cov=True)
    return float(slope) if slope > SIGMAS * np.sqrt(covariance[0, 0]) else 0


def prior_for(observed: list[Observation], steps: list[Steps]) -> Prior:
    """In proportion to the fastest step that was seen, with the ratios of a dense model on a GPU.

    Its tails are heavy, so data overrules it. It decides only what the data leaves open.
    """
    step = min(float(each.length.min()) for each in steps)
    ttft = min(min(each.typical.ttft for each in observed), 10 * step)
    # A prompt token cannot cost more than the whole wait for the first token allows.
    most = min(each.typical.ttft / max(1, _prefill_work(each.load)[0].mean()) for each in observed)
    token = min(most, step / LARGE_STEP)
    # On a CPU it is a thousand times a GPU's share of the step, which is further than a fit moves from its prior.
    context = _lone_context_cost(steps)
    of_context = (context, context / 4) if context > step / 10_000 else (step / 200_000, step / 100_000)
    table = {
        "step_ms": (0.8 * step, step),
        "step_ms_per_request": (token / 2, step / 30),
        "step_ms_per_doubling": (0, step / 40),
        "step_ms_per_context_token": of_context,
        "prefill_ms": (0, step / 2),
        "prefill_ms_beside_decoding": (0, step / 2),
        "prefill_ms_per_token": (token / 2, min(most, step / 20)),
        "prefill_ms_per_pair": (token / 40_000, min(most, step / 20) / 20_000),
        "compute_ms_per_token": (token / 4, token),
        "compute_from_tokens": (LARGE_STEP, LARGE_STEP / 2),
        "chunk_tokens_per_request": (0.7, 0.5),
        "overhead_ms": (ttft / 10, ttft / 2),
        "overhead_ms_per_token": (min(0.001, most / 10), min(0.004, most / 2)),
        "wake_ms": (0, ttft / 10),
        "jitter_ms": (0, ttft / 10),
        "lag_steps": (0.35, 0.35),
    }
    return Prior(*np.array([table[name] for name in USUAL_COSTS]).T)


def first_costs(observed: list[Observation]) -> tuple[Floats, Prior, Floats]:
    """The costs; the prior; and for each cost, the change that moves the figures that feel it most by a few percent."""
    steps = _without_bursts([steps_of(each) for each in observed])
    prior = prior_for(observed, steps)
    rows = [(_step_rows(each), 0.03 * np.sqrt(len(each.length)) ** 0.5) for each in steps]
    fastest = min(each.typical.ttft / max(1, each.load.input_tokens.mean()) for each in observed)
    for each in observed:
        is_alone = each.typical.in_flight < 1.5 * each.replicas
        is_prompt = each.typical.ttft < 1.2 * fastest * each.load.input_tokens.mean() and each.typical.in_flight < 4
        if f"{TTFT}.p50" in each.measured and (is_alone or is_prompt or not each.typical.may_queue):
            rows.append((_first_token_row(each), 0.05 if is_alone else 0.2))
    matrix = np.vstack([row for row, _ in rows])
    tolerances = np.concatenate([np.full(len(row), tolerance) for row, tolerance in rows])
    slopes = matrix / tolerances[:, None]
    costs = prior.usual
    for softness in (10, 3, 1):  # so that no row starts out as wild
        costs = solve(slopes / softness, (matrix @ costs - 1) / tolerances / softness, costs, prior)
    nudges = np.minimum(0.03 / np.maximum(1e-300, matrix.max(axis=0)), prior.spread / 2)
    return costs, prior, nudges
