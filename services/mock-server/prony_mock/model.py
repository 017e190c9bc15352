"""Runs the batcher in real time, and keeps vLLM's metrics."""

import asyncio
import random
from collections.abc import AsyncGenerator
from time import monotonic

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from prony_mock.batcher import Batcher, Sequence
from prony_mock.settings import Settings
from prony_prediction.scheduler import overhead_ms
from prony_prediction.server_model import Costs

BUCKET_SECONDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120)
COUNTERS = ("prompt_tokens", "generation_tokens", "request_success")
BATCHER_COUNTERS = {
    "num_preemptions": "preemptions",
    "prefix_cache_queries": "cache_queries",
    "prefix_cache_hits": "cache_hits",
}
HISTOGRAMS = ("time_to_first_token", "inter_token_latency", "request_queue_time", "e2e_request_latency")


class Model:
    def __init__(self, settings: Settings, like: Costs | None = None) -> None:
        batcher = Batcher(settings, like)
        self._rng = random.Random(settings.seed)
        self._step_ms = 0.0  # of the step under way; 0 while idle
        self.batcher = batcher
        self._listeners: dict[Sequence, asyncio.Queue[None]] = {}
        self._queued_at: dict[Sequence, float] = {}
        self._work = asyncio.Event()
        self.registry = CollectorRegistry()
        self._counters = {
            name: Counter(f"vllm:{name}", name, ["model_name"], registry=self.registry).labels(settings.model)
            for name in (*COUNTERS, *BATCHER_COUNTERS)
        }
        self._histograms = {
            name: Histogram(
                f"vllm:{name}_seconds", name, ["model_name"], registry=self.registry, buckets=BUCKET_SECONDS
            ).labels(settings.model)
            for name in HISTOGRAMS
        }
        gauges = {
            "num_requests_running": lambda: len(batcher.running),
            "num_requests_waiting": lambda: len(batcher.waiting),
            "kv_cache_usage_perc": lambda: min(1.0, batcher.kv_used / settings.kv_tokens),
        }
        for name, read in gauges.items():
            gauge = Gauge(f"vllm:{name}", name, ["model_name"], registry=self.registry)
            gauge.labels(settings.model).set_function(read)

    async def run(self) -> None:
        batcher = self.batcher
        clock = monotonic()
        while True:
            if not batcher.waiting and not batcher.running:
                self._step_ms = 0
                self._work.clear()
                await self._work.wait()
                clock = monotonic()
            before = {name: getattr(batcher, attribute) for name, attribute in BATCHER_COUNTERS.items()}
            seconds, served = batcher.step()
            self._step_ms = 1000 * seconds
            for name, attribute in BATCHER_COUNTERS.items():
                self._counters[name].inc(getattr(batcher, attribute) - before[name])
            for sequence in (*batcher.running, *served):
                if queued_at := self._queued_at.pop(sequence, None):
                    self._histograms["request_queue_time"].observe(monotonic() - queued_at)
            clock = max(clock + seconds, monotonic())  # so that the time spent sending does not add to a step
            await asyncio.sleep(clock - monotonic())
            self._counters["generation_tokens"].inc(len(served))
            for sequence in served:
                if listener := self._listeners.get(sequence):
                    listener.put_nowait(None)

    async def generate(self, sequence: Sequence) -> AsyncGenerator[int]:
        """Yields the number of each token when it is ready."""
        began = previous = monotonic()
        if late := overhead_ms(self.batcher.costs, len(sequence.prompt), self._step_ms, self._rng.expovariate(1)):
            await asyncio.sleep(late / 1000)
        tokens: asyncio.Queue[None] = asyncio.Queue()
        self._listeners[sequence] = tokens
        self._queued_at[sequence] = monotonic()
        self.batcher.waiting.append(sequence)
        self._work.set()
        try:
            for number in range(sequence.limit):
                await tokens.get()
                now = monotonic()
                self._histograms["inter_token_latency" if number else "time_to_first_token"].observe(now - previous)
                previous = now
                yield number
            self._histograms["e2e_request_latency"].observe(previous - began)
            self._counters["prompt_tokens"].inc(len(sequence.prompt))
            self._counters["request_success"].inc()
        finally:
            self.batcher.drop(sequence)
            del self._listeners[sequence]
            self._queued_at.pop(sequence, None)
