"""The share of a workload's input tokens that a prefix cache of unlimited size would serve.

Only what the workload shares on purpose counts: prefixes, a system prompt and a trace's blocks. A prompt that is sent
again because the distinct ones ran out does not.
"""

from collections.abc import Iterator
from math import ceil
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from prony_common.plan import Workload
from prony_workload.cache_bust import is_for_each_conversation
from prony_workload.datasets.packed import Content, Dataset, Row
from prony_workload.datasets.steps import Step
from prony_workload.draws import Purpose, scramble, scramble_each
from prony_workload.prompts import Kind
from prony_workload.script import Script

MOST_BLOCKS = 500_000
TEXT_BLOCK_BYTES = (64, 128, 256)
PROMPT_FIELDS = ("tools", "system", "instructions", "messages", "input", "inputs", "prompt")
PREFIX_BLOCK_TOKENS = 16


def _synthetic(workload: Workload, conversations: int, mean_tokens: float) -> float:
    own = mean_tokens - workload.system_tokens - workload.context_tokens - workload.prefix_tokens
    prefix = workload.prefix_tokens + workload.prefix_share * max(0, own)
    pool = workload.prefix_pool or 1
    prefixes_used = pool * (1 - (1 - 1 / pool) ** conversations)  # each conversation draws one at random
    reused = workload.system_tokens * (conversations - 1) + prefix * (conversations - prefixes_used)
    return reused / conversations / mean_tokens


def _flat(value: Any) -> bytes:
    """In which a longer list begins with a shorter one."""
    if isinstance(value, list):
        return b"".join(map(_flat, value))
    if isinstance(value, dict) and "role" in value:
        return msgspec.json.encode(value["role"]) + _flat([value.get("content"), value.get("tool_calls")])
    return b"" if value is None else value.encode() + b"\n" if isinstance(value, str) else msgspec.json.encode(value)


def prompt_bytes(content: Content) -> bytes:
    if content.payload is not None:
        return _flat([content.payload.get(name) for name in PROMPT_FIELDS])
    tools = (content.extra or {}).get("tools")
    return _flat([tools, content.system, content.messages, content.texts, content.query, content.passages])


def _text_block_bytes(dataset: Dataset) -> int:
    """About the 16 tokens of a server's block, and more where a large file would have too many of those."""
    wanted = 2 * int(dataset.rows["content_size"].sum()) // MOST_BLOCKS
    return next((size for size in TEXT_BLOCK_BYTES if size >= wanted), TEXT_BLOCK_BYTES[-1])


def _blocks(dataset: Dataset, row: Row, block_size: int, text_bytes: int) -> Iterator[tuple[int, float]]:
    """Each block's identity and its tokens."""
    content = dataset.content(row)
    if not content or not content.says_something:
        ids = dataset.hash_ids(row)[: ceil(row.input_tokens / block_size)]
        yield from ((block, min(block_size, row.input_tokens - n * block_size)) for n, block in enumerate(ids))
        return
    text = prompt_bytes(content)
    for start in range(0, len(text) - text_bytes + 1, text_bytes):
        yield hash(text[start : start + text_bytes]), max(0, row.input_tokens) * text_bytes / len(text)


def _in_file(dataset: Dataset, block_size: int, entries: range) -> tuple[float, float] | None:
    """The mean number of reused tokens in a first turn, and of all its tokens. None if there is too much to read."""
    seen = set[int]()
    reused = tokens = 0.0
    read = 0
    text_bytes = _text_block_bytes(dataset)
    for entry in entries:
        row = dataset.row(entry, 0)
        prefix = 0
        for block, size in _blocks(dataset, row, block_size, text_bytes):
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


class Prefixes(NamedTuple):
    """A prompt's blocks. An id stands for its block and all before it."""

    ids: NDArray[np.uint64]
    tokens: NDArray[np.float64]

    def common_with(self, other: "Prefixes") -> int:
        length = min(len(self.ids), len(other.ids))
        return int((self.ids[:length] == other.ids[:length]).sum())


def _text_ids(text: bytes, block_bytes: int) -> NDArray[np.uint64]:
    words = block_bytes // 8
    blocks = np.frombuffer(text, np.uint64, len(text) // block_bytes * words).reshape(-1, words)
    ids: NDArray[np.uint64] = scramble_each(blocks ^ scramble_each(np.arange(words, dtype=np.uint64))).sum(axis=1)
    return ids


def _messages(content: Content, step: Step, tokens: int) -> list[tuple[str, float]]:
    """Each one's role and tokens."""
    messages = content.messages or (content.payload or {}).get("messages")
    if step.parts or not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
        return [*step.parts] or [("user", tokens)]
    sizes = [len(msgspec.json.encode(message)) for message in messages]
    scale = tokens / max(1, sum(sizes))
    return [(str(message.get("role")), size * scale) for message, size in zip(messages, sizes, strict=True)]


class SharedPrefixes:
    """The start of a prompt that other prompts may have too. It is for a request that carries no history."""

    def __init__(self, workload: Workload, script: Script, dataset: Dataset | None) -> None:
        self._workload = workload
        self._script = script
        info = workload.dataset
        self._dataset = None if not info or info.pools else dataset
        self._text_bytes = _text_block_bytes(dataset) if dataset else TEXT_BLOCK_BYTES[0]
        self._is_marked = is_for_each_conversation(workload.cache_bust_at)

    def of(self, number: int, turn: int, step: Step, tokens: int, model: int) -> Prefixes | None:
        workload = self._workload
        entry = self._script.entry(number)
        context = 0 if step.agent else workload.context_tokens
        blocks = [(scramble(Kind.SYSTEM), workload.system_tokens), (scramble(Kind.CONTEXT, number), context)]
        own = tokens - workload.system_tokens - context
        if turn == 0:
            member = scramble(workload.seed, Purpose.PREFIX, entry) % (workload.prefix_pool or 1)
            prefix = scramble(Kind.PREFIX, member)
            shared = 0 if workload.dataset else round(workload.prefix_share * (own - workload.prefix_tokens))
            blocks.append((prefix, workload.prefix_tokens))
            blocks += [(prefix, PREFIX_BLOCK_TOKENS)] * (shared // PREFIX_BLOCK_TOKENS)
        blocks = [block for block in blocks if block[1]]
        if not blocks and not self._dataset:
            return None
        ids = np.array([block for block, _ in blocks], np.uint64)
        sizes = np.array([size for _, size in blocks], np.float64)
        content = Content()
        if self._dataset:
            row = self._dataset.row(entry, turn)
            content = self._dataset.content(row) or content
            more, size = self._in_row(self._dataset, row, content, number)
            ids = np.concatenate([ids, more])
            sizes = np.concatenate([sizes, np.full(len(more), size)])
        if self._is_marked:
            messages = [("system", workload.system_tokens), ("user", context), *_messages(content, step, own)]
            ids[sizes.cumsum() > self._mark_at(messages)] ^= np.uint64(scramble(number))
        places = scramble_each(np.arange(len(ids), dtype=np.uint64) + np.uint64(scramble(model)))
        return Prefixes(scramble_each(ids ^ places).cumsum(), sizes)

    def _in_row(self, dataset: Dataset, row: Row, content: Content, number: int) -> tuple[NDArray[np.uint64], float]:
        """Its whole blocks, and the tokens in each."""
        info = self._workload.dataset
        assert info
        entries = min(info.conversations, self._workload.entries or info.conversations)
        lap = np.uint64(scramble(0 if self._is_marked and info.graphs else number // entries))
        if content.says_something:
            text = prompt_bytes(content)
            ids = _text_ids(text, self._text_bytes)
            return ids ^ lap, max(0, row.input_tokens) * self._text_bytes / max(1, len(text))
        whole = dataset.hash_array(row)[: max(0, row.input_tokens) // info.block_size]
        return whole.astype(np.uint64) ^ lap, info.block_size

    def _mark_at(self, messages: list[tuple[str, float]]) -> float:
        """The tokens before the mark of --cache-bust."""
        place = self._workload.cache_bust_at
        roles = [role if tokens else "" for role, tokens in messages]
        wanted = ("system", "developer", "user") if "system" in place else ("user",)
        at = next((roles.index(role) for role in wanted if role in roles), 0)
        return sum(tokens for _, tokens in messages[: at + place.endswith("_suffix")])
