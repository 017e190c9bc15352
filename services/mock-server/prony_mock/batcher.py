"""Continuous batching as arithmetic: which requests a step serves, and how long it takes."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field

from prony_mock.settings import Settings

BLOCK_TOKENS = 16


@dataclass(eq=False)
class Sequence:
    """A request in the engine. Each word is one token."""

    prompt: list[str]
    limit: int
    generated: int = 0
    cached: int | None = None  # prompt tokens found in the prefix cache when it was first admitted
    to_prefill: int = 0
    blocks: list[int] = field(init=False)  # a hash for each block of the prompt, which covers all before it too

    def __post_init__(self) -> None:
        self.blocks = []
        for end in range(BLOCK_TOKENS, len(self.prompt) + 1, BLOCK_TOKENS):
            self.blocks.append(hash((*self.blocks[-1:], *self.prompt[end - BLOCK_TOKENS : end])))

    @property
    def size(self) -> int:
        return len(self.prompt) + self.generated


class Batcher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.waiting: deque[Sequence] = deque()
        self.running: list[Sequence] = []
        self._cache: OrderedDict[int, None] = OrderedDict()
        self.preemptions = 0
        self.cache_queries = 0
        self.cache_hits = 0
        self.busy_s = 0.0

    @property
    def kv_used(self) -> int:
        return sum(sequence.size for sequence in self.running)

    def drop(self, sequence: Sequence) -> None:
        for sequences in (self.running, self.waiting):
            if sequence in sequences:
                sequences.remove(sequence)

    def step(self) -> tuple[float, list[Sequence]]:
        """The step's length in seconds, and the requests that have one more token after it."""
        settings = self._settings
        self._schedule()
        budget = settings.prefill_chunk
        served = []
        for sequence in self.running:
            prefilled = min(budget, sequence.to_prefill)
            budget -= prefilled
            sequence.to_prefill -= prefilled
            if not sequence.to_prefill:
                sequence.generated += 1
                served.append(sequence)
        milliseconds = settings.step_ms + settings.step_ms_per_request * len(self.running)
        milliseconds += settings.prefill_ms_per_token * (settings.prefill_chunk - budget)
        self.running = [sequence for sequence in self.running if sequence.generated < sequence.limit]
        seconds = milliseconds / 1000 * self._slowness()
        self.busy_s += seconds
        return seconds, served

    def _schedule(self) -> None:
        """Preempts the newest requests until the next tokens fit in the KV cache, and admits those that fit."""
        settings = self._settings
        used = self.kv_used
        while len(self.running) > 1 and used + len(self.running) > settings.kv_tokens:
            preempted = self.running.pop()
            self.waiting.appendleft(preempted)
            used -= preempted.size
            self.preemptions += 1
        while self.waiting and len(self.running) < settings.max_batch:
            if self.running and used + self.waiting[0].size + len(self.running) + 1 > settings.kv_tokens:
                break
            used += self.waiting[0].size
            self._admit(self.waiting.popleft())

    def _slowness(self) -> float:
        settings = self._settings
        throttled = settings.gpu_fault in ("thermal", "power", "clock") and self.busy_s > settings.fault_after
        slowed = throttled or self.busy_s < settings.cold_seconds
        return (settings.slowdown if slowed else 1) * (1 + settings.drift * self.busy_s)

    def _admit(self, sequence: Sequence) -> None:
        hits = next((n for n, block in enumerate(sequence.blocks) if block not in self._cache), len(sequence.blocks))
        sequence.to_prefill = sequence.size - hits * BLOCK_TOKENS
        if sequence.cached is None:
            sequence.cached = hits * BLOCK_TOKENS
            self.cache_queries += len(sequence.prompt)
            self.cache_hits += sequence.cached
        for block in reversed(sequence.blocks):  # a prefix is evicted from its end
            self._cache[block] = None
            self._cache.move_to_end(block)
        while len(self._cache) * BLOCK_TOKENS > self._settings.prefix_cache_tokens:
            self._cache.popitem(last=False)
        self.running.append(sequence)
