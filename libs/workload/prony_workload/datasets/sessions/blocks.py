"""Turns any packed input into whole prompts of numbered blocks, with no text. Ids count from 0 as they first occur.

A text takes the ids of the earlier prompt with which it shares its start, and new ones from there on. Texts are
compared in small chunks, and each new chunk is counted once. The counts are scaled to the prompt's own length, which
may have been recorded with another tokenizer.

A reply that a later request repeats is in the server's cache, as the server wrote it. So its ids follow its prompt's.
"""

import re
from collections.abc import Iterator
from itertools import accumulate
from math import ceil

import numpy as np

from prony_common.plan import DatasetInfo
from prony_workload.datasets.packed import NO_TIME, Content, Dataset, Row
from prony_workload.datasets.sessions.graph import NO_IDS, Ids, Request, Session
from prony_workload.datasets.steps import Step, decode_step
from prony_workload.datasets.values import MAX_TOKENS
from prony_workload.reuse import prompt_bytes
from prony_workload.tokenizer import TokenCounter

TEXT_BLOCK_TOKENS = 16
CHUNK_BYTES = 32
MAX_CHUNKS = 2_000_000


def steps_of(dataset: Dataset, info: DatasetInfo, session: int) -> list[tuple[Row, Step]]:
    """A plain conversation's steps say only whose history each turn continues."""
    rows = [dataset.row(session, turn) for turn in range(dataset.turn_count(session))]
    if info.graphs:
        return [(row, decode_step(data).step) for row, data in zip(rows, dataset.packed_contents(session), strict=True)]
    steps = []
    for turn, row in enumerate(rows):
        content = dataset.content(row) if turn and info.history else None
        is_whole = content and (content.messages or content.payload)
        steps.append((row, Step(continues=turn - 1 if turn and info.history and not is_whole else None)))
    return steps


class Blocks:
    def __init__(
        self, dataset: Dataset, info: DatasetInfo, count_tokens: TokenCounter | None, sessions: int | None = None
    ) -> None:
        """Of the first `sessions`."""
        self._dataset = dataset
        self._info = info
        self._count_tokens = count_tokens
        self._sessions = range(len(dataset))[:sessions]
        rows = dataset.rows[: dataset.firsts[len(self._sessions)]]
        self.block_size = info.block_size if rows["hash_count"].any() else TEXT_BLOCK_TOKENS
        times = rows["at"][rows["at"] != NO_TIME]
        self._origin = int(times.min()) if len(times) else 0
        self.id_count = 0
        self.prompt_blocks = 0
        self._recorded = self._distinct_ids(rows)
        self._numbers = np.full(len(self._recorded), -1)
        size = max(CHUNK_BYTES, int(rows["content_size"].sum()) // MAX_CHUNKS)
        self._chunk = re.compile(rb".{1,%d}\S{0,%d}" % (size, CHUNK_BYTES), re.DOTALL)  # it ends with a word
        self._prefixes: dict[int, tuple[Ids, float]] = {}  # a prompt that begins so, and the tokens up to there

    def _distinct_ids(self, rows: np.ndarray) -> Ids:
        with_ids = rows[rows["hash_count"] > 0]
        batches = np.split(with_ids, np.flatnonzero(np.diff(with_ids["hash_count"].cumsum() >> 20)) + 1)
        found = [
            np.unique(np.concatenate([NO_IDS, *(self._dataset.hash_array(Row(*row)) for row in batch.tolist())]))
            for batch in batches
        ]
        return np.unique(np.concatenate(found))

    def _fresh(self, number: int) -> Ids:
        self.id_count += number
        return np.arange(self.id_count - number, self.id_count)

    def _renumbered(self, row: Row) -> Ids:
        places = self._recorded.searchsorted(self._dataset.hash_array(row)[: ceil(row.input_tokens / self.block_size)])
        new = places[self._numbers[places] < 0]
        self._numbers[new] = self._fresh(len(new))
        return self._numbers[places]

    def _weights(self, chunks: list[bytes]) -> list[int]:
        if self._count_tokens and chunks:
            return self._count_tokens([chunk.decode(errors="ignore") for chunk in chunks])
        return [len(chunk.split()) for chunk in chunks]

    def _ids_of_text(self, text: bytes, tokens: int) -> Ids:
        chunks = self._chunk.findall(text)
        keys = list(accumulate(chunks, lambda key, chunk: hash((key, chunk)), initial=0))
        known = next((number for number, key in enumerate(keys[1:]) if key not in self._prefixes), len(chunks))
        earlier, shared = self._prefixes.get(keys[known], (NO_IDS, 0.0))
        shared = min(shared, tokens)
        ids = earlier[: round(shared) // self.block_size]
        ids = np.concatenate([ids, self._fresh(tokens // self.block_size - len(ids))])
        ends = list(accumulate(self._weights(chunks[known:])))
        for key, end in zip(keys[known + 1 :], ends, strict=True):
            self._prefixes[key] = ids, shared + (tokens - shared) * end / max(1, ends[-1])
        return ids

    def _own_ids(self, row: Row, is_continued: bool) -> Ids:
        content = self._dataset.content(row) or Content()
        if content.says_something:
            return self._ids_of_text(prompt_bytes(content), max(0, row.input_tokens))
        if row.hash_count:
            return self._renumbered(row)
        return self._extended(NO_IDS, 0, max(0, row.input_tokens)) if is_continued else NO_IDS

    def _extended(self, ids: Ids, tokens: int, to_tokens: int) -> Ids:
        """The whole blocks of `tokens`, and new ones after them."""
        whole = ids[: tokens // self.block_size]
        return np.concatenate([whole, self._fresh(to_tokens // self.block_size - len(whole))])

    def _session(self, number: int) -> Session:
        steps = steps_of(self._dataset, self._info, number)
        last_uses = {step.continues: turn for turn, (_, step) in enumerate(steps)}
        histories: dict[int, tuple[Ids, int]] = {}
        session = []
        for turn, (row, step) in enumerate(steps):
            tokens = max(0, row.input_tokens)
            if step.continues is None:
                ids = self._own_ids(row, turn in last_uses)
            else:
                earlier, history = histories[step.continues]
                if last_uses[step.continues] == turn:
                    del histories[step.continues]
                tokens = min(history + tokens, MAX_TOKENS)
                ids = self._extended(earlier, history, tokens)
            self.prompt_blocks += len(ids)
            if turn in last_uses:
                with_reply = min(tokens + max(0, row.output_tokens), MAX_TOKENS)
                ids = self._extended(ids, tokens, with_reply)
                histories[turn] = ids, with_reply
            at = row.at if row.at == NO_TIME else row.at - self._origin
            request = Request(tokens, row.output_tokens, at, ids, None, step.agent, list(step.waits), step.delay_ns)
            request.continues = step.continues
            request.model = step.model
            request.parts = step.parts
            request.row_delay = row.delay
            session.append(request)
        return session

    def keeps_history(self) -> bool:
        """Whether a trace can say which requests carry the server's own replies. In plain turns, all or none do."""
        if not self._info.history or self._info.graphs:
            return self._info.history
        later = (step for number in self._sessions for _, step in steps_of(self._dataset, self._info, number)[1:])
        return {step.continues is not None for step in later} == {True}

    def __iter__(self) -> Iterator[Session]:
        return map(self._session, self._sessions)
