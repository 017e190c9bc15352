"""Synthetic prompts. Any worker builds the same prompt for the same seed and number."""

from functools import lru_cache
from itertools import accumulate

import numpy as np
from numpy.random import Generator, default_rng

from prony_common.plan import Length, Workload

BLOCK = 1024
FILLER_WORDS = 1 << 15
HEAD_WORDS = 4
_SHUFFLE, _DRAWS = range(2)


def _lengths(length: Length | None, random: Generator) -> list[int | None]:
    if length is None:
        return [None] * BLOCK
    drawn: list[int | None] = np.rint(random.normal(length.mean, length.stddev, BLOCK)).clip(1).astype(int).tolist()
    return drawn


class Prompts:
    """A prompt's first words spell its number, so no two are alike and they part as early as can be.

    The rest is cut from one long random text, which costs a copy rather than a draw for each word.
    """

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        random = default_rng([workload.seed, _SHUFFLE])
        self._openers: list[str] = random.permutation(workload.vocabulary.openers).tolist()
        self._words: list[str] = random.permutation(workload.vocabulary.words).tolist()
        filler = [self._words[n] for n in random.integers(len(self._words), size=FILLER_WORDS).tolist()]
        self._filler = "".join(filler) * 2
        self._offsets = [0, *accumulate(map(len, filler * 2))]
        self._block = lru_cache(maxsize=4)(self._draw_block)

    def _draw_block(self, block: int) -> list[tuple[int | None, int | None, int]]:
        random = default_rng([self._workload.seed, _DRAWS, block])
        starts = random.integers(FILLER_WORDS, size=BLOCK).tolist()
        return list(
            zip(_lengths(self._workload.isl, random), _lengths(self._workload.osl, random), starts, strict=True)
        )

    def build(self, number: int) -> tuple[str, int, int | None]:
        """The text, its length in tokens, and the output length to ask for."""
        if self._workload.entries:
            number %= self._workload.entries
        drawn, output_tokens, start = self._block(number // BLOCK)[number % BLOCK]
        tokens, words = drawn or 1, self._words
        rest, digit = divmod(number, len(self._openers))
        text = self._openers[digit]
        for _ in range(min(tokens, HEAD_WORDS) - 1):
            digit = (rest + 31 * digit + 7) % len(words)
            rest //= len(words)
            text += words[digit]
        rounds, count = divmod(max(0, tokens - HEAD_WORDS), FILLER_WORDS)
        begin = self._offsets[start]
        if rounds:
            text += self._filler[begin : self._offsets[start + FILLER_WORDS]] * rounds
        return text + self._filler[begin : self._offsets[start + count]], tokens, output_tokens
