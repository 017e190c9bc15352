"""Synthetic text. Any worker builds the same text for the same seed and number."""

from array import array
from collections.abc import Sequence
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.random import default_rng
from numpy.typing import NDArray

from prony_common.plan import Vocabulary
from prony_workload.draws import Purpose, scramble, scramble_each

FILLER_WORDS = 1 << 15
HEAD_WORDS = 5


class Kind(IntEnum):
    """Texts of different kinds are unrelated, even where their numbers are equal."""

    PROMPT = 0
    SYSTEM = 1
    CONTEXT = 2
    PREFIX = 3
    BLOCK = 4
    PASSAGE = 5


class BlockPrompt(NamedTuple):
    """The ids of its whole blocks, and each message's role, tokens and text."""

    ids: NDArray[np.int64]
    parts: Sequence[tuple[str, int]]
    texts: list[str]

    def repeated_by(self, ids: NDArray[np.int64], size: int, parts: Sequence[tuple[str, int]]) -> list[str]:
        """The messages with which another prompt begins too."""
        length = min(len(ids), len(self.ids))
        differing = np.flatnonzero(ids[:length] != self.ids[:length])
        room = size * int(differing[0] if len(differing) else length)
        count = 0
        for (_, tokens), (_, own_tokens) in zip(parts, self.parts, strict=False):
            room -= tokens
            if room < 0 or tokens != own_tokens:
                break
            count += 1
        return self.texts[:count]


class Prompts:
    """A text's first words encode its number, so two texts differ as early as possible and share no cached prefix.

    The rest is a slice of one long random text, which is much cheaper than drawing each word.
    """

    def __init__(self, vocabulary: Vocabulary, seed: int) -> None:
        random = default_rng([seed, Purpose.WORDS])
        self._openers = [vocabulary.openers[n] for n in random.permutation(len(vocabulary.openers)).tolist()]
        self._words = [vocabulary.words[n] for n in random.permutation(len(vocabulary.words)).tolist()]
        drawn = random.integers(len(self._words), size=FILLER_WORDS)
        # Twice, so that a slice can wrap around.
        self._filler = "".join(np.array(self._words, object)[drawn].tolist()) * 2
        lengths = np.array([len(word) for word in self._words])[drawn]
        self._offsets = array("q", np.concatenate([[0], lengths, lengths]).cumsum().tobytes())

    def text(self, number: int, tokens: int, kind: Kind = Kind.PROMPT, variant: int = 0, opens: bool = True) -> str:
        """A shorter text is a prefix of a longer one. One that `opens` a message has no leading space."""
        if tokens < 1:
            return ""
        if kind or variant:
            number += scramble(kind, variant) >> 8
        words = self._words
        first_words = self._openers if opens else self._words
        rest, digit = divmod(number, len(first_words))
        text: str = first_words[digit]
        choices = len(words)
        for _ in range(min(tokens, HEAD_WORDS) - 1):
            digit = (rest + 31 * digit + 7) % choices
            rest //= choices
            text += words[digit]
        rounds, count = divmod(max(0, tokens - HEAD_WORDS), FILLER_WORDS)
        start = number * 20_251 % FILLER_WORDS
        begin = self._offsets[start]
        if rounds:
            text += self._filler[begin : self._offsets[start + FILLER_WORDS]] * rounds
        return text + self._filler[begin : self._offsets[start + count]]

    def continued(
        self,
        earlier: BlockPrompt | None,
        ids: NDArray[np.int64],
        size: int,
        parts: Sequence[tuple[str, int]],
        variant: int,
        own: tuple[int, int],
    ) -> BlockPrompt:
        """The same texts as `blocks` gives. Those that an `earlier` prompt of this variant had are not built again."""
        ids = ids[: sum(tokens for _, tokens in parts) // size]
        texts = earlier.repeated_by(ids, size, parts) if earlier else []
        if rest := parts[len(texts) :]:
            first, skipped = divmod(sum(tokens for _, tokens in parts[: len(texts)]), size)
            texts += self.blocks(ids[first:], size, [("", skipped), *rest], variant, own)[1:]
        return BlockPrompt(ids, parts, texts)

    def blocks(
        self, ids: NDArray[np.int64], size: int, parts: Sequence[tuple[str, int]], variant: int, own: tuple[int, int]
    ) -> list[str]:
        """A long prompt, cut into `parts`. A block's text depends only on its id and the variant.

        What follows the whole blocks depends on `own`. An agent's prompt has thousands of blocks, so this works on
        all at once: each is two slices of the filler, which leaves two blocks one chance in a billion of being equal.
        """
        ends = np.cumsum([tokens for _, tokens in parts])
        total = int(ends[-1])
        known = ids[: total // size].astype(np.uint64) + np.uint64(scramble(variant))
        others = np.arange(total // size + 1 - len(known), dtype=np.uint64)
        others += np.uint64(scramble(Kind.BLOCK, variant, *own))
        blocks = scramble_each(np.concatenate([known, others]))
        # Where each slice begins: in its block, in the prompt, and in the filler.
        in_block = np.array([0, *range(min(size, HEAD_WORDS), size, FILLER_WORDS)])
        in_prompt = np.add.outer(np.arange(len(blocks)) * size, in_block).ravel()
        drawn = scramble_each(np.add.outer(blocks, in_block.astype(np.uint64)).ravel())
        in_filler = (drawn % np.uint64(FILLER_WORDS)).astype(np.int64)
        # A message's end cuts a slice in two.
        after = in_prompt.searchsorted(ends, "right")
        starts = np.insert(in_filler, after, (in_filler[after - 1] + ends - in_prompt[after - 1]) % FILLER_WORDS)[:-1]
        stops = starts + np.diff(np.insert(in_prompt, after, ends))
        offsets = np.frombuffer(self._offsets, np.int64)
        filler = self._filler
        bounds = zip(offsets[starts].tolist(), offsets[stops].tolist(), strict=True)
        slices = [filler[begin:end] for begin, end in bounds]
        borders = [0, *(after + np.arange(len(ends))).tolist()]
        return ["".join(slices[first:last]) for first, last in pairwise(borders)]
