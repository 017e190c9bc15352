"""Moves the costs and the unknown limits until simulations of the measured loads give the measured figures."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from msgspec.structs import replace

from prony_analysis.timeline import Floats
from prony_prediction.first_costs import STEP_COSTS, first_costs, steps_of
from prony_prediction.least_squares import loss, solve
from prony_prediction.limit_evidence import Evidence
from prony_prediction.observations import Observation
from prony_prediction.server_model import ASSUMED_CHUNK, LIMIT_TITLES, Costs, Limit, Limits, ServerModel
from prony_prediction.short_prefill import find_short_prefill
from prony_prediction.simulate import Times, simulate

CHUNKS = [2**power for power in (7, 8, 9, 10, 11, 12, 14, 15, 17)]
ROUND_SIZES = sorted({round(2**power * each) for power in range(15) for each in (1, 1.25, 1.5, 1.75)} | {100, 200, 500})
SMALLEST_USUAL_CHUNK = 512
EVIDENCE = 8
"""By how much a limit must lower the loss to be believed."""
SPEED_NOISE = 0.02
"""How much a server's speed differs from run to run. Near saturation that moves the figures far more."""
ROUNDS = 9


@dataclass
class Trial:
    costs: Floats
    limits: Limits
    times: list[Times]
    misses: list[Floats]


class Refiner:
    def __init__(self, observed: list[Observation], seed: int) -> None:
        self.observed = observed
        self._seed = seed
        self._short_prefill = find_short_prefill(observed)
        self._reach = 0.95 * max(_most_in_flight(each) for each in observed)
        self.evidence = Evidence(observed)
        costs, self.prior, self._nudges = first_costs(observed)
        self._least = np.concatenate([each.tolerances() for each in observed])
        self.tolerances = self._least
        self.best = self._trial(costs, Limits())
        self.slopes = np.zeros((len(self._least), len(costs)))
        self.owners = np.repeat(np.arange(len(observed)), [len(each) for each in self.best.misses])

    def as_costs(self, values: Floats) -> Costs:
        return Costs(*np.clip([*values, *self._short_prefill], 0, 1e9).tolist())

    def model_with(self, costs: Floats, limits: Limits) -> ServerModel:
        found = {name: Limit(getattr(limits, name)) for name in LIMIT_TITLES}
        return ServerModel(costs=self.as_costs(costs), **found)  # type: ignore[arg-type]

    def simulate(self, seen: Observation, costs: Floats, limits: Limits) -> Times:
        return simulate(self.model_with(costs, limits), seen.load, seen.replicas, seen.limits, seed=self._seed)

    def _trial(self, costs: Floats, limits: Limits) -> Trial:
        costs = costs.copy()
        costs[0] = max(costs[0], self.prior.spread[0] / 1000)  # a step takes some time
        times = [self.simulate(each, costs, limits) for each in self.observed]
        return Trial(costs, limits, times, [seen.misses(own) for seen, own in zip(self.observed, times, strict=True)])

    def _with_limits(self, limits: Limits) -> Trial:
        """Simulates only the loads that the change can touch."""
        best = self.best
        trial = Trial(best.costs, limits, list(best.times), list(best.misses))
        changed = [name for name in LIMIT_TITLES if getattr(limits, name) != getattr(best.limits, name)]
        for index, (seen, times) in enumerate(zip(self.observed, best.times, strict=True)):
            for name in changed:
                unknown = ASSUMED_CHUNK if name == "prefill_chunk" else np.inf
                smallest = min(getattr(each, name) or unknown for each in (limits, best.limits))
                if not getattr(seen.limits, name) and used(times)[name] >= 0.6 * smallest:
                    trial.times[index] = self.simulate(seen, best.costs, limits)
                    trial.misses[index] = seen.misses(trial.times[index])
                    break
        return trial

    def scaled_misses(self, trial: Trial) -> Floats:
        return np.asarray(np.concatenate(trial.misses) / self.tolerances)

    def _loss(self, trial: Trial) -> float:
        found = sum(getattr(trial.limits, name) is not None for name in LIMIT_TITLES)
        return loss(self.scaled_misses(trial)) + loss(self.prior.misses(trial.costs)) + EVIDENCE * found

    def _offer(self, trial: Trial) -> bool:
        if is_better := self._loss(trial) < self._loss(self.best):
            self.best = trial
        return is_better

    def _weigh(self) -> None:
        slower = self._trial(self.best.costs * np.where(STEP_COSTS, 1 + SPEED_NOISE, 1), self.best.limits)
        moved = np.abs(np.concatenate(slower.misses) - np.concatenate(self.best.misses))
        self.tolerances = np.hypot(self._least, np.clip(moved - SPEED_NOISE, 0, 0.3))

    def _step(self, sign: int) -> float:
        """One of Levenberg and Marquardt's. It gives the share by which the loss fell."""
        best = self.best
        misses = self.scaled_misses(best)
        before = self._loss(best)
        for index, size in enumerate(self._nudges):
            costs = best.costs.copy()
            costs[index] += (nudge := size * (sign if costs[index] > 2 * size else 1))
            self.slopes[:, index] = (self.scaled_misses(self._trial(costs, best.limits)) - misses) / nudge
        for stiffness in (0.03, 0.3, 1, 3, 10):
            costs = solve(self.slopes, misses, best.costs, self.prior, stiffness / self._nudges)
            if self._offer(self._trial(costs, best.limits)):
                break
        return 1 - self._loss(self.best) / before if before else 0

    def _possible_batches(self, sizes: list[int]) -> list[int]:
        """A limit that the client's own keeps out of reach would only fit noise."""
        return [size for size in sizes if 0 < size < self._reach and self.evidence.allows_batch(size)]

    def _candidates(self) -> list[dict[str, int | None]]:
        """Where requests queued, the batch or the cache was about as full as it can be."""
        steps = [steps_of(each) for each in self.observed]
        batch = max(float(each.batch.max()) for each in steps)
        context = max(float(each.context.max()) for each in steps)
        batches = [size for size in ROUND_SIZES if 0.85 * batch <= size <= 1.7 * batch + 1]
        contexts = [ceil(context * each) for each in (0.6, 0.75, 0.9, 1, 1.1, 1.25, 1.5, 2)]
        if not any(each.is_streamed for each in self.observed):  # a wait then looks like slow decoding
            batches = [size for size in ROUND_SIZES if size <= batch]
        elif not any(each.typical.may_queue or each.is_behind for each in self.observed):
            batches = contexts = []
        batches = self._possible_batches(batches) or self._possible_batches(
            [self.evidence.top_batch] if batches else []
        )
        contexts = contexts if self.evidence.allows_cache() else []
        # A tiny chunk that no prompt fills would only fit noise.
        longest = max(each.load.input_tokens.max() for each in self.observed)
        chunks = [size for size in CHUNKS if size >= SMALLEST_USUAL_CHUNK or size < longest]
        if all(each.typical.in_flight < 1.5 * each.replicas for each in self.observed):
            chunks = []  # to a request that is alone, more steps look like dearer prompt tokens
        return [
            *({"max_batch": size, "kv_tokens": None} for size in batches),
            *({"kv_tokens": size, "max_batch": None} for size in contexts),
            *({"max_batch": size} for size in (*batches, None)),
            *({"kv_tokens": size} for size in (*contexts, None)),
            *({"prefill_chunk": size} for size in (*chunks, None)),
        ]

    def _nearby(self) -> list[dict[str, int | None]]:
        batch, cache = self.best.limits.max_batch, self.best.limits.kv_tokens
        batches = self._possible_batches([size for size in ROUND_SIZES if batch and 0.85 <= size / batch < 1.34])
        caches = [round(cache * each) for each in (0.92, 0.97, 1.03, 1.08)] if cache else []
        sizes = {"max_batch": batches, "kv_tokens": caches}
        return [{name: size} for name, own in sizes.items() for size in own]

    def _try_limits(self, candidates: list[dict[str, int | None]]) -> bool:
        before = self.best.limits
        tried = {before}
        open_ones = [name for name in LIMIT_TITLES if not all(getattr(each.limits, name) for each in self.observed)]
        for candidate in candidates:
            limits = replace(self.best.limits, **{name: candidate[name] for name in open_ones if name in candidate})
            if limits not in tried:
                tried.add(limits)
                self._offer(self._with_limits(limits))
        return self.best.limits != before

    def refine(self) -> None:
        candidates = self._candidates()
        self._try_limits(candidates)
        idle = 0
        for number in range(ROUNDS):
            self._weigh()
            gain = self._step(-1 if number % 2 else 1)
            idle = idle + 1 if gain < 0.02 else 0
            if number in (1, 4) or idle == 2:
                if self._try_limits(candidates + self._nearby()):
                    self._try_limits(self._nearby())
                elif idle >= 2:
                    break


def _most_in_flight(seen: Observation) -> float:
    return (seen.load.concurrency or 3 * seen.typical.in_flight + 10) / seen.replicas


def used(times: Times) -> dict[str, int]:
    """The most of each limit that a simulation used."""
    return {"max_batch": times.batch, "prefill_chunk": times.prefilled, "kv_tokens": times.context_tokens}
