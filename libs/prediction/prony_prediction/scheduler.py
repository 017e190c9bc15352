"""Continuous batching as arithmetic: which requests a step serves, and how long it takes. It owns no clock.

The mock server takes one step at a time, and the simulator many. While no request joins, prefills or leaves, each
step is longer than the last by the same amount, because only the context grows. `begin` says how long such a stretch
can be, and `commit` takes any part of it at once. No work is done for each running request: a decoding request is
filed under the step that will end it.
"""

from collections import deque
from heapq import heappop, heappush
from math import log2
from typing import Generic, TypeVar

from prony_prediction.server_model import ASSUMED_CHUNK, Costs, Limits

NO_LIMIT = 1 << 60


class Request:
    __slots__ = ("ends_at", "held", "input_tokens", "limit", "reused", "to_prefill")

    def __init__(self, input_tokens: int, limit: int, reused: int = 0) -> None:
        self.input_tokens = input_tokens
        self.limit = limit
        self.reused = reused  # prompt tokens that the prefix cache has
        self.held = input_tokens  # tokens in its context when it was last admitted, or will next be
        self.to_prefill = 0
        self.ends_at = 0  # the step that gives its last token; 0 unless it is decoding


R = TypeVar("R", bound=Request)


class Scheduler(Generic[R]):
    def __init__(self, costs: Costs, limits: Limits) -> None:
        self.costs = costs
        self._max_batch = limits.max_batch or NO_LIMIT
        self._chunk = limits.prefill_chunk or ASSUMED_CHUNK
        self._kv_tokens = limits.kv_tokens or NO_LIMIT
        self.waiting: deque[R] = deque()
        self.running: dict[R, None] = {}  # in the order of admission
        self.starting: list[R] = []  # those whose prefill ends in the step that has begun
        self.decoding = 0
        self.kv_used = 0
        self.preemptions = 0
        self.most_prefilled = 0
        self._prefilling: deque[R] = deque()
        self._context = 0  # of the decoding requests
        self._steps = 0
        self._ending: dict[int, list[R]] = {}
        self._ends: list[int] = []  # a heap of the keys of `_ending`

    def admitted(self, request: R) -> None:
        """Called as a request joins the batch. This is the moment to set its `reused`."""

    def begin(self) -> tuple[float, float, int]:
        """The next step's length in ms, how much longer each further one is, and how many can be taken together."""
        running = self.running
        while self.kv_used + len(running) > self._kv_tokens and len(running) > 1:
            self._preempt()
        if self.waiting:
            self._admit()
        costs = self.costs
        batch = len(running)
        decoding = self.decoding
        length = costs.step_ms + costs.step_ms_per_request * batch + costs.step_ms_per_context_token * self._context
        if decoding > 1:
            length += costs.step_ms_per_doubling * log2(decoding)
        tokens = decoding
        if self._prefilling or self.starting:
            prefilled, pairs = self._prefill()
            if prefilled:
                length += costs.prefill_ms + costs.prefill_ms_per_token * prefilled + costs.prefill_ms_per_pair * pairs
                if prefilled < costs.short_prefill_below_tokens:
                    length += costs.short_prefill_ms_per_token * prefilled
                if decoding:  # some servers run the two as separate passes
                    length += costs.prefill_ms_beside_decoding
            if prefilled > self.most_prefilled:
                self.most_prefilled = prefilled
            tokens += prefilled
            steps = 1
        else:
            steps = self._ends[0] - self._steps
            if self.kv_used + steps * batch > self._kv_tokens and batch > 1:
                steps = (self._kv_tokens - self.kv_used) // batch
        if tokens > costs.compute_from_tokens:
            length += costs.compute_ms_per_token * (tokens - costs.compute_from_tokens)
        return length, costs.step_ms_per_context_token * decoding, steps

    def commit(self, steps: int) -> list[R]:
        """Takes that many of the steps that `begin` offered, and gives the requests that have ended."""
        self._steps = now = self._steps + steps
        made = self.decoding * steps
        self._context += made
        self.kv_used += made
        if self.starting:
            for request in self.starting:
                request.ends_at = end = now + request.input_tokens + request.limit - request.held - 1
                if end in self._ending:
                    self._ending[end].append(request)
                else:
                    self._ending[end] = [request]
                    heappush(self._ends, end)
                self._context += request.held + 1
            self.decoding += len(self.starting)
            self.kv_used += len(self.starting)
            self.starting = []
        if now not in self._ending:
            return []
        heappop(self._ends)
        ended = self._ending.pop(now)
        for request in ended:
            size = request.input_tokens + request.limit
            self._context -= size
            self.kv_used -= size
            del self.running[request]
        self.decoding -= len(ended)
        return ended

    def drop(self, request: R) -> None:
        """Between steps, for a request whose client has gone."""
        if request in self.running:
            self._remove(request)
        elif request in self.waiting:
            self.waiting.remove(request)

    def _remove(self, request: R) -> None:
        del self.running[request]
        if request.ends_at:
            request.held = request.input_tokens + request.limit - (request.ends_at - self._steps)
            self._ending[request.ends_at].remove(request)
            request.ends_at = 0
            self._context -= request.held
            self.decoding -= 1
        elif self._prefilling[-1] is request:
            self._prefilling.pop()
        else:
            self._prefilling.remove(request)
        self.kv_used -= request.held

    def _preempt(self) -> None:
        newest = next(reversed(self.running))
        self._remove(newest)
        self.waiting.appendleft(newest)
        self.preemptions += 1

    def _admit(self) -> None:
        waiting = self.waiting
        running = self.running
        while waiting and len(running) < self._max_batch:
            if running and self.kv_used + waiting[0].held + len(running) + 1 > self._kv_tokens:
                break
            request = waiting.popleft()
            self.admitted(request)
            running[request] = None
            self.kv_used += request.held
            request.to_prefill = request.held - request.reused
            (self._prefilling if request.to_prefill else self.starting).append(request)

    def _prefill(self) -> tuple[int, float]:
        """The prompt tokens of this step, and the pairs of tokens that attend to each other."""
        prefilling = self._prefilling
        budget = whole = max(1, self._chunk - int(min(1, self.costs.chunk_tokens_per_request) * self.decoding))
        pairs = 0.0
        while prefilling and budget:
            request = prefilling[0]
            tokens = request.to_prefill if request.to_prefill < budget else budget
            pairs += tokens * (request.held - request.to_prefill + tokens / 2)
            budget -= tokens
            request.to_prefill -= tokens
            if not request.to_prefill:
                self.starting.append(prefilling.popleft())
        return whole - budget, pairs


def overhead_ms(costs: Costs, input_tokens: int, last_step_ms: float, chance: float) -> float:
    """What a reply is late by, outside the steps. An idle server has no last step.

    `chance` is an exponential draw with a mean of 1.
    """
    fixed = costs.overhead_ms + costs.overhead_ms_per_token * input_tokens
    return fixed + (costs.lag_steps * last_step_ms if last_step_ms else costs.wake_ms) + costs.jitter_ms * chance
