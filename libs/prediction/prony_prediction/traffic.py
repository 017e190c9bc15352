"""The requests that a run would send, as the simulator takes them: their lengths, their times and what is cached."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import count, islice
from math import ceil, inf, log2
from typing import Any, Self

import numpy as np
from msgspec.structs import replace

from prony_common.errors import UsageError
from prony_common.plan import SECOND, Phase, Workload
from prony_prediction.prefix_cache import Node, PrefixCache
from prony_prediction.server_model import Limits, ServerModel
from prony_prediction.session_times import Session, Turn, link, timed
from prony_prediction.simulate import Load, Numbers, Routing, Times, max_throughput, simulate
from prony_workload.arrivals import timetable
from prony_workload.datasets.packed import Dataset
from prony_workload.datasets.steps import Step
from prony_workload.prompts import Prompts
from prony_workload.reuse import SharedPrefixes
from prony_workload.script import Script

MOST_REQUESTS = 2_000_000
MOST_OF_A_STEADY_LOAD = 200_000
STEADY_REQUESTS = 4096
MOST_STEADY_REQUESTS = 65_536
LATENCIES_TO_SETTLE = 24
SAMPLE = 512
FIRST_STEP = Step()


@dataclass(frozen=True)
class Deployment:
    """Replicas of a model, with limits that may differ from those that it was fitted with."""

    model: ServerModel
    replicas: int = 1
    limits: Limits = field(default_factory=Limits)
    routing: Routing = "round_robin"
    prefix_cache_tokens: int | None = None
    """Of each replica. Default: its KV cache's size."""

    @property
    def cache_tokens(self) -> float:
        own = self.prefix_cache_tokens
        return self.replicas * ((self.model.limits(self.limits).kv_tokens or inf) if own is None else own)

    def run(self, load: Load) -> Times:
        return simulate(self.model, load, self.replicas, self.limits, routing=self.routing)

    def idle_latency_s(self, new_tokens: float, output_tokens: float) -> float:
        """No request is quicker."""
        costs = self.model.costs
        steps_ms = output_tokens * (costs.step_ms + costs.step_ms_per_request)
        return (steps_ms + new_tokens * costs.prefill_ms_per_token + costs.overhead_ms) / 1000


class _NoText(Prompts):
    def __init__(self) -> None:
        pass

    def text(self, *_: Any, **__: Any) -> str:
        return ""

    def blocks(self, _ids: Any, _size: int, parts: Sequence[tuple[str, int]], *_: Any) -> list[str]:
        return [""] * len(parts)


class _Lengths(Script):
    """The same draws as a run's, without the work of writing the prompts."""

    @cached_property
    def prompts(self) -> Prompts:
        return _NoText()


class Requests:
    """A workload's requests. What does not depend on the load is worked out once."""

    def __init__(
        self, workload: Workload, dataset: Dataset | None, usual_output: int, fixed_output: int | None, added: int
    ) -> None:
        """`usual_output` is for a request with no limit. The server adds `added` tokens to each prompt."""
        self.workload = workload
        self.dataset = dataset
        self.usual_output = usual_output
        self._fixed_output = fixed_output
        self._added = added
        self.lacks_limits = False
        """Whether a request so far had no output limit."""
        self._script = _Lengths(workload, dataset)
        self._prefixes = lru_cache(STEADY_REQUESTS)(SharedPrefixes(workload, self._script, dataset).of)
        has_blocks = dataset and (dataset.rows["hash_count"].any() or dataset.rows["content_size"].any())
        self._shares = bool(has_blocks or workload.system_tokens or workload.prefix_pool or workload.multi_turn)
        self.single = lru_cache(8)(self._single)

    def with_seed(self, seed: int) -> "Requests":
        workload = replace(self.workload, seed=seed)
        return Requests(workload, self.dataset, self.usual_output, self._fixed_output, self._added)

    def _turn(self, phase: Phase, number: int, turn: int, step: Step, history: Turn | None = None) -> Turn:
        _, tokens, limit = self._script.turn(phase, number, turn)
        if history:
            tokens += history.input_tokens + history.output_tokens
        else:
            tokens += self._added + self.workload.system_tokens + (0 if step.agent else self.workload.context_tokens)
        if not (limit := self._fixed_output or limit):
            self.lacks_limits = True
        return Turn(number, turn, step, max(1, tokens), limit or self.usual_output, history)

    def cached_tokens(self, turns: list[Turn], cache_tokens: float) -> Numbers | None:
        """The requests are in the order of their sends."""
        if not self._shares or not cache_tokens:
            return None
        cache = PrefixCache(cache_tokens)
        nodes: dict[Turn, Node] = {}
        found = []
        for each in turns:
            if each.history in nodes:
                cached, node = cache.go_on(nodes[each.history], each.input_tokens, each.output_tokens)
            else:
                prefixes = self._prefixes(each.number, each.turn, each.step, each.input_tokens - self._added, 0)
                cached, node = cache.send(prefixes, each.input_tokens, each.output_tokens)
            if self.workload.multi_turn:
                nodes[each] = node
            found.append(min(round(cached), each.input_tokens - 1))  # the last token is always computed
        return np.array(found)

    def _single(self, first: int, requests: int, cache_tokens: float) -> tuple[Numbers, Numbers, Numbers | None]:
        """The input, the output and the cached tokens of requests that stand alone."""
        phase = Phase()
        turns = [self._turn(phase, number, 0, FIRST_STEP) for number in range(first, first + requests)]
        return (
            np.array([each.input_tokens for each in turns]),
            np.array([each.output_tokens for each in turns]),
            self.cached_tokens(turns, cache_tokens),
        )

    def sessions(self, phase: Phase, deployment: Deployment) -> Iterator[Session]:
        def latency(turn: Turn) -> float:
            new_tokens = 0 if turn.turn else turn.input_tokens - self.workload.system_tokens
            return deployment.idle_latency_s(new_tokens, turn.output_tokens)

        for index in range(phase.sessions) if phase.sessions else count():
            number = phase.first + index
            turns: dict[int, Turn] = {}
            for place, step in self._script.graph(phase, index).steps.items():
                history = None if step.continues is None else turns[step.continues]
                turn = turns[place] = self._turn(phase, number, place, step, history)
                if place:
                    think_ns, turn.recorded_ns = self._script.pause(number, place)
                    turn.think = think_ns / SECOND
            yield link(turns, phase.replay.speedup if phase.replay else 1, latency)


def _due_in_duration(requests: Requests, phase: Phase, number: int) -> int:
    times = timetable(requests.workload, phase, number, requests.dataset)
    return times.count_until(int((phase.duration or 0) * SECOND)) if times else 0


@dataclass(frozen=True)
class Traffic:
    """Requests, and the phase that sends them. A phase with no end is run until its figures have settled."""

    requests: Requests
    phase: Phase
    number: int = 0
    """The phase's place in its run, which decides its arrivals."""

    @property
    def is_steady(self) -> bool:
        """Whether the load would be the same for ever."""
        return not (self.phase.replay or self.phase.rate_series or self.phase.rate_ramp)

    @property
    def has_whole_sessions(self) -> bool:
        """A rate counts turns, so it ends in the middle of many sessions."""
        return self.phase.multi_turn and not (self.phase.rate and not self.phase.users)

    @property
    def has_end(self) -> bool:
        return bool(self.phase.requests or self.phase.sessions or self.phase.duration)

    def without_end(self, **load: float | None) -> Self:
        """`load` has another rate or concurrency."""
        ends = dict.fromkeys(["requests", "sessions", "last_turns", "duration", "grace", "replay"])
        phase = replace(self.phase, **ends, rate_ramp=0, rate_series=[], **load)
        return type(self)(self.requests, phase, self.number)

    def with_seed(self, seed: int) -> Self:
        """Other draws of the lengths and the arrivals. How many are due within a duration is drawn too."""
        requests = self.requests.with_seed(seed)
        phase = self.phase
        if phase.rate and phase.duration and not phase.multi_turn:
            due = [_due_in_duration(each, phase, self.number) for each in (self.requests, requests)]
            phase = replace(
                phase, requests=max(1, due[1] if phase.requests == due[0] else min(due[1], phase.requests or 1))
            )
        elif phase.multi_turn:
            ends_by_requests = phase.last_turns is not None
            phase = replace(phase, last_turns=None, **{"sessions" if ends_by_requests else "requests": None})
        return type(self)(requests, phase, self.number)

    def one_at_a_time(self, deployment: Deployment) -> Load:
        """Some sessions with their pauses, each alone on the server."""
        return self.without_end(rate=None, users=None, concurrency=1)._load(deployment, SAMPLE)

    def sample(self, deployment: Deployment) -> Load:
        """Some requests, each alone on the server."""
        alone = self.one_at_a_time(deployment)
        return Load(alone.input_tokens, alone.output_tokens, concurrency=1, cached_tokens=alone.cached_tokens)

    def _requests_to_settle(self, deployment: Deployment) -> int:
        sample = self.sample(deployment)
        phase = self.phase
        latency_s = 2 * deployment.idle_latency_s(float(sample.input_tokens.mean()), float(sample.output_tokens.mean()))
        in_flight = min((phase.rate or inf) * latency_s, phase.concurrency or inf)
        wanted = max(STEADY_REQUESTS, LATENCIES_TO_SETTLE * in_flight)
        if phase.multi_turn:
            sessions = list(islice(self.requests.sessions(phase, deployment), 32))
            turns = np.mean([len(each) for each in sessions])
            seconds = np.mean([each[-1].end for each in sessions])
            at_once = phase.users or min((phase.rate or inf) * seconds / turns, phase.concurrency or inf)
            wanted = max(wanted, float(LATENCIES_TO_SETTLE / 2 * at_once * turns))
        wanted = max(min(wanted, MOST_STEADY_REQUESTS), 4 * min(in_flight, MOST_OF_A_STEADY_LOAD / 4))
        return int(2 ** ceil(log2(wanted)))  # few different counts, so that their lengths are drawn once

    def _requests_in_duration(self, deployment: Deployment) -> int:
        """Of a closed loop: more than it can send."""
        sample = self.sample(deployment)
        slots = self.phase.concurrency or 1
        most = deployment.replicas * max_throughput(deployment.model, sample, deployment.limits)
        rate = min(most, slots / deployment.idle_latency_s(0, float(sample.output_tokens.mean())))
        return ceil(1.3 * rate * (self.phase.duration or 0)) + 2 * slots + 32

    def load(self, deployment: Deployment) -> Load:
        """A steady load is cut to its first MOST_OF_A_STEADY_LOAD requests."""
        phase = self.phase
        if not self.has_end:
            load = self._load(deployment, self._requests_to_settle(deployment))
            if phase.rate and self.is_steady and not phase.users and load.arrivals is not None:
                # A sample's own rate is off by a percent or two, which matters near saturation.
                load.arrivals *= len(load) / phase.rate / load.arrivals.max()
            return load
        wanted = phase.requests or inf
        if phase.duration and not phase.multi_turn and not phase.paced:
            wanted = min(wanted, self._requests_in_duration(deployment))
        if self.is_steady:
            return self._load(deployment, int(min(wanted, MOST_OF_A_STEADY_LOAD)))
        if MOST_REQUESTS < wanted < inf:
            cause = f"This load has {wanted:,} requests, and at most {MOST_REQUESTS:,} are simulated."
            raise UsageError(cause, "Predict its busiest part, with --benchmark-duration or the schedule's offsets.")
        return self._load(deployment, int(min(wanted, MOST_REQUESTS)))

    def _load(self, deployment: Deployment, requests: int) -> Load:
        phase = self.phase
        times = timetable(self.requests.workload, phase, self.number, self.requests.dataset)
        if phase.multi_turn:
            turns = list(islice(timed(self.requests.sessions(phase, deployment), phase, times), requests))
            load = self._of_sessions(sorted(turns, key=lambda turn: turn.start), deployment)
        else:
            inputs, outputs, cached = self.requests.single(phase.first, requests, deployment.cache_tokens)
            arrivals = np.fromiter(map(times.due, range(requests)), np.float64, requests) / SECOND if times else None
            load = Load(inputs, outputs, arrivals, cached_tokens=cached)
        if template := deployment.model.cached_template_tokens:
            load.input_tokens = load.input_tokens + template
            if deployment.cache_tokens:
                load.cached_tokens = template + (
                    np.zeros(len(load)) if load.cached_tokens is None else load.cached_tokens
                )
        load.concurrency = phase.concurrency
        load.duration = phase.duration
        if phase.duration and phase.grace is not None:
            load.cutoff = phase.duration + phase.grace
        return load

    def _of_sessions(self, turns: list[Turn], deployment: Deployment) -> Load:
        places = {turn: place for place, turn in enumerate(turns)}
        return Load(
            np.array([each.input_tokens for each in turns]),
            np.array([each.output_tokens for each in turns]),
            np.array([each.due for each in turns]) if self.phase.paced else None,
            cached_tokens=self.requests.cached_tokens(turns, deployment.cache_tokens),
            after=np.array([places[each.after] if each.after else -1 for each in turns]),
            delays=np.array([each.delay for each in turns]),
        )
