"""The share of a workload's input tokens that a prefix cache of unlimited size would serve.

Only what the workload shares on purpose counts: prefixes, a system prompt and a trace's blocks. A prompt that is sent
again because the distinct ones ran out does not.
"""

from collections.abc import Iterator
from math import ceil

import msgspec

from prony_common.plan import Workload
from prony_workload.datasets.packed import Dataset, Row

MOST_BLOCKS = 500_000
TEXT_BLOCK_BYTES = 256


def _synthetic(workload: Workload, conversations: int, mean_tokens: float) -> float:
    own = mean_tokens - workload.system_tokens - workload.context_tokens - workload.prefix_tokens
    prefix = workload.prefix_tokens + workload.prefix_share * max(0, own)
    pool = workload.prefix_pool or 1
    prefixes_used = pool * (1 - (1 - 1 / pool) ** conversations)  # each conversation draws one at random
    reused = workload.system_tokens * (conversations - 1) + prefix * (conversations - prefixes_used)
    return reused / conversations / mean_tokens


def _blocks(dataset: Dataset, row: Row, block_size: int) -> Iterator[tuple[int, float]]:
    """Each block's identity and its tokens."""
    content = dataset.content(row)
    if not content or not content.says_something:
        ids = dataset.hash_ids(row)[: ceil(row.input_tokens / block_size)]
        yield from ((block, min(block_size, row.input_tokens - n * block_size)) for n, block in enumerate(ids))
        return
    payload = content.payload or {}
    parts = [content.system, content.messages, content.texts, *map(payload.get, ("system", "messages", "prompt"))]
    text = msgspec.json.encode([part for part in parts if part])
    for start in range(0, len(text) - TEXT_BLOCK_BYTES + 1, TEXT_BLOCK_BYTES):
        yield hash(text[start : start + TEXT_BLOCK_BYTES]), max(0, row.input_tokens) * TEXT_BLOCK_BYTES / len(text)


def _in_file(dataset: Dataset, block_size: int, entries: range) -> tuple[float, float] | None:
    """The mean number of reused tokens in a first turn, and of all its tokens. None if there is too much to read."""
    seen = set[int]()
    reused = tokens = 0.0
    read = 0
    for entry in entries:
        row = dataset.row(entry, 0)
        prefix = 0
        for block, size in _blocks(dataset, row, block_size):
            prefix = hash((prefix, block))
            reused += size * (prefix in seen)
            seen.add(prefix)
            read += 1
        tokens += max(0, row.input_tokens)
        read += 1
        if read > MOST_BLOCKS:
            return None
    return reused / len(entries), tokens / len(entries)


def possible_reuse(workload: Workload, dataset: Dataset | None, sent: range, mean_tokens: float) -> float | None:
    """Among the first turns of the conversations `sent`, which had `mean_tokens`. None if it is not known."""
    info = workload.dataset
    entries = min(info.conversations, workload.entries or info.conversations) if info else workload.entries
    distinct = min(len(sent), entries or len(sent))
    if not distinct or mean_tokens <= 0:
        return None
    if not info:
        return min(1, _synthetic(workload, distinct, mean_tokens))
    if not dataset or not entries or info.pools or (workload.sampling != "sequential" and distinct < entries):
        return None
    found = _in_file(dataset, info.block_size, sent if sent.stop <= entries else range(distinct))
    if not found:
        return None
    reused, tokens = found
    added = workload.system_tokens + workload.context_tokens + workload.prefix_tokens
    if workload.context_tokens:  # each conversation has its own, before the file's text
        reused = 0
    return min(1, (reused + (_synthetic(workload, distinct, added) * added if added else 0)) / (tokens + added or 1))
