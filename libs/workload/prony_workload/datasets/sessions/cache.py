"""What a prefix cache of each size would serve, if it drops the block that was used longest ago.

One pass answers for all sizes. A block is still cached if the cache holds as many blocks as were used since, itself
included: its distance. As in vLLM, a prompt's last block counts as used first, so it is dropped before its prefix.
"""

import tempfile
from heapq import heapreplace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from prony_common.plan import SECOND, DatasetInfo
from prony_workload.datasets.packed import NO_TIME, Dataset, Row
from prony_workload.datasets.sessions.blocks import Blocks
from prony_workload.datasets.sessions.graph import Ids, SessionWriter
from prony_workload.tokenizer import TokenCounter

USUAL_CONCURRENCY = 16
SMALLEST_CACHE_TOKENS = 1 << 13
MAX_REQUESTS = 200_000
MAX_BYTES = 1 << 30
GROUP = 512


class Distances:
    """Takes the prompts in order. Their ids must count from 0."""

    def __init__(self, ids: int, prompts: int) -> None:
        self._last_user = np.full(ids, -1)
        self._held = np.zeros(prompts, np.int64)  # the blocks that each prompt was the last to use
        self._held_by_group = np.zeros(prompts // GROUP + 1, np.int64)
        self._count = 0

    def _hold(self, prompt: int, blocks: int) -> None:
        self._held[prompt] += blocks
        self._held_by_group[prompt // GROUP] += blocks

    def _held_after(self, prompt: int) -> int:
        group = prompt // GROUP + 1
        return int(self._held[prompt + 1 : group * GROUP].sum() + self._held_by_group[group:].sum())

    def use(self, ids: Ids) -> Ids:
        """For each leading block that was seen before, the smallest cache that has it and all before it."""
        users = self._last_user[ids]
        edges = [0, *(np.flatnonzero(np.diff(users)) + 1).tolist(), len(ids)] if len(ids) else []
        runs = [(int(users[start]), end - start) for start, end in pairwise(edges)]
        distances = [np.zeros(0, np.int64)]
        for user, length in runs:
            if user < 0:
                break
            distances.append(self._held_after(user) + np.arange(1, length + 1))
        for user, length in runs:
            if user >= 0:
                self._hold(user, -length)
        self._hold(self._count, len(ids))
        self._last_user[ids] = self._count
        self._count += 1
        return np.maximum.accumulate(np.concatenate(distances))


def _sending_order(dataset: Dataset, concurrency: int | None) -> Ids:
    """With a concurrency, a session starts when another ends. Without recorded times, all requests take as long."""
    times = dataset.rows["at"].copy()
    are_recorded = bool((times != NO_TIME).all())
    lanes = [0] * min(concurrency or 0, len(dataset))
    for first, end in pairwise(dataset.firsts.tolist()):
        own = times[first:end]
        if not concurrency:
            np.maximum.accumulate(own, out=own)
            continue
        own[:] = lanes[0] + (own - own.min() if are_recorded else np.arange(len(own)) * SECOND)
        heapreplace(lanes, int(own.max()) + SECOND)
    return np.argsort(times, kind="stable")


def _figures(dataset: Dataset, blocks: Blocks, concurrency: int | None) -> dict[str, Any]:
    size = blocks.block_size
    distances = Distances(blocks.id_count, len(dataset.rows))
    sizes = SMALLEST_CACHE_TOKENS << np.arange(40)
    served = np.zeros(len(sizes), np.int64)
    reused_blocks = needed = 0
    for row in map(Row._make, dataset.rows[_sending_order(dataset, concurrency)].tolist()):
        found = distances.use(dataset.hash_array(row))
        if len(found):
            served += np.minimum(found.searchsorted(sizes // size, "right") * size, row.input_tokens)
            reused_blocks += len(found)
            needed = max(needed, int(found[-1]) * size)
    shares = (served / max(1, int(dataset.rows["input_tokens"].sum()))).tolist()
    count = int(sizes.searchsorted(needed)) + 1
    all_blocks = blocks.prompt_blocks
    return {
        "requests": len(dataset.rows),
        "block_size": size,
        "blocks": all_blocks,
        "distinct_blocks": blocks.id_count,
        "reused_blocks": reused_blocks,
        "ideal_reuse": reused_blocks / max(1, all_blocks),
        "concurrency": concurrency and min(concurrency, len(dataset)),
        "best_hit_rate": shares[-1],
        "tokens_for_best": needed,
        "hit_rates": [{"tokens": int(sizes[n]), "hit_rate": shares[n]} for n in range(count)],
    }


def cache_figures(
    dataset: Dataset, info: DatasetInfo, count_tokens: TokenCounter | None, concurrency: int | None
) -> dict[str, Any] | None:
    """Of the first sessions, if the input is very large. None if no prompt has a block."""
    rows = dataset.rows
    if not rows["hash_count"].any() and not rows["content_size"].any() and len(rows) == len(dataset):
        return None
    fitting = min(MAX_REQUESTS, int(rows["content_size"].cumsum().searchsorted(MAX_BYTES, "right")))
    blocks = Blocks(dataset, info, count_tokens, max(1, int(dataset.firsts.searchsorted(fitting, "right")) - 1))
    with tempfile.NamedTemporaryFile() as file:
        writer = SessionWriter(file.file)  # type: ignore[arg-type]
        for session in blocks:
            writer.add(session, with_steps=False)
        writer.finish()
        if not blocks.id_count:
            return None
        return _figures(
            Dataset.open(Path(file.name)), blocks, concurrency or (None if info.timed else USUAL_CONCURRENCY)
        )
