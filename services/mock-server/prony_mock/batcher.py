"""The scheduler that predictions use, one step at a time, with a prefix cache of real words and the faults of speed."""

from collections import OrderedDict

from msgspec.structs import replace

from prony_mock.settings import Settings
from prony_prediction.scheduler import Request, Scheduler
from prony_prediction.server_model import Costs, Limits

BLOCK_TOKENS = 16


class Sequence(Request):
    """A request in the engine. Each word is one token."""

    def __init__(self, prompt: list[str], limit: int) -> None:
        super().__init__(len(prompt), limit)
        self.prompt = prompt
        self.generated = 0
        self.cached: int | None = None  # prompt tokens found in the prefix cache when it was first admitted
        self.blocks: list[int] = []  # a hash for each block of the prompt, which covers all before it too
        for end in range(BLOCK_TOKENS, len(prompt) + 1, BLOCK_TOKENS):
            self.blocks.append(hash((*self.blocks[-1:], *prompt[end - BLOCK_TOKENS : end])))

    @property
    def size(self) -> int:
        return len(self.prompt) + self.generated


class Batcher(Scheduler[Sequence]):
    def __init__(self, settings: Settings, like: Costs | None = None) -> None:
        """`like` has the costs for which there is no setting."""
        costs = replace(
            like or Costs(),
            step_ms=settings.step_ms,
            step_ms_per_request=settings.step_ms_per_request,
            prefill_ms_per_token=settings.prefill_ms_per_token,
        )
        super().__init__(costs, Limits(settings.max_batch, settings.prefill_chunk, settings.kv_tokens))
        self._settings = settings
        self._cache: OrderedDict[int, None] = OrderedDict()
        self.cache_queries = 0
        self.cache_hits = 0
        self.busy_s = 0.0

    def step(self) -> tuple[float, list[Sequence]]:
        """The step's length in seconds, and the requests that have one more token after it."""
        milliseconds, _, _ = self.begin()
        served = [sequence for sequence in self.running if not sequence.to_prefill]
        for sequence in served:
            sequence.generated += 1
        self.commit(1)
        seconds = milliseconds / 1000 * self._slowness()
        self.busy_s += seconds
        return seconds, served

    def _slowness(self) -> float:
        settings = self._settings
        throttled = settings.gpu_fault in ("thermal", "power", "clock") and self.busy_s > settings.fault_after
        slowed = throttled or self.busy_s < settings.cold_seconds
        return (settings.slowdown if slowed else 1) * (1 + settings.drift * self.busy_s)

    def admitted(self, request: Sequence) -> None:
        hits = next((n for n, block in enumerate(request.blocks) if block not in self._cache), len(request.blocks))
        request.reused = hits * BLOCK_TOKENS
        if request.cached is None:
            request.cached = request.reused
            self.cache_queries += len(request.prompt)
            self.cache_hits += request.cached
        for block in reversed(request.blocks):  # a prefix is evicted from its end
            self._cache[block] = None
            self._cache.move_to_end(block)
        while len(self._cache) * BLOCK_TOKENS > self._settings.prefix_cache_tokens:
            self._cache.popitem(last=False)
