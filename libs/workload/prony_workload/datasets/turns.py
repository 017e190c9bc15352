"""Writes what the rows say into the packed file, and finds the lengths that they do not state."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from msgspec import msgpack

from prony_common.errors import NotOffered
from prony_workload.datasets import values
from prony_workload.datasets.account import Account
from prony_workload.datasets.contents import (
    BadRow,
    EmptyRow,
    Json,
    answer_text,
    are_token_ids,
    content_of,
    prompt_text,
    role_of,
    structured,
    without_last_answer,
)
from prony_workload.datasets.formats import Format
from prony_workload.datasets.logged_prompts import is_cut, is_redacted
from prony_workload.datasets.packed import Content
from prony_workload.datasets.source import Source
from prony_workload.datasets.tables import Block
from prony_workload.endpoints.api import LIMIT_FIELDS
from prony_workload.tokenizer import TokenCounter

MODELS_KEPT = 10
REDACTED = "Sent as its recorded length, as its prompt is redacted"
CUT_TEXT = "Sent with its text, though its recorded input is far longer (--input-columns text= sends that length)"
ASSISTANT_ROW = "Sent as a request, though its role is assistant (--custom-dataset-type message-rows makes it a reply)"


@dataclass
class FileFacts:
    """Facts about the input file that the packed form does not keep."""

    rows: int = 0
    in_order: bool = True
    estimated: set[str] = field(default_factory=set)
    """The lengths that were counted in words, because there was no tokenizer."""
    kinds: set[str] = field(default_factory=set)
    """Which of Content's fields are in use."""
    in_place_of_messages: set[str] = field(default_factory=set)
    """Of `prompt` and `input`, those that a whole body with no messages has."""
    models: set[str] = field(default_factory=set)
    """The first few that whole bodies name."""
    unstreamed: int = 0
    """How many whole bodies ask for no stream."""
    account: Account = field(default_factory=Account)
    reading: str = ""
    """One line on how the file was read."""

    def see_body(self, body: Json) -> None:
        if "messages" not in body:
            self.in_place_of_messages |= body.keys() & {"prompt", "input"}
        if isinstance(body.get("model"), str) and len(self.models) < MODELS_KEPT:
            self.models.add(body["model"])
        self.unstreamed += not body.get("stream")


def _output_limit(payload: dict[str, Any]) -> int | None:
    """The limit on output tokens that a request body sets, as a number or as text."""
    for name in LIMIT_FIELDS:
        text = str(payload.get(name)).removesuffix(".0")
        if text.isdecimal() and len(text) < 10:
            return int(text)
    return None


def _id_list(cell: Any) -> list[str]:
    return re.findall(r"[\w-]+", str(cell)) if cell is not None else []


def _id_number(name: Any) -> int:
    text = str(name)
    if text.lstrip("-").isdecimal() and len(text) < 21 and -(2**63) <= int(text) < 2**63:
        return int(text)
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())


def write_hashes(output: BinaryIO, rows: np.ndarray, cells: Sequence[Any]) -> values.Integers:
    lists = [cell if type(cell) is list else _id_list(cell) for cell in cells]
    rows["hash_count"] = list(map(len, lists))
    try:
        ids = np.fromiter(chain.from_iterable(lists), np.int64, rows["hash_count"].sum())
    except (TypeError, ValueError, OverflowError):  # other ids are hashed, since only their equality matters
        ids = np.array([_id_number(each) for each in chain.from_iterable(lists)], np.int64)
    rows["hashes_at"] = output.tell() + 8 * (rows["hash_count"].cumsum() - rows["hash_count"])
    output.write(ids.tobytes())
    return ids


class ContentWriter:
    def __init__(self, source: Source, output: BinaryIO, count_tokens: TokenCounter | None, facts: FileFacts) -> None:
        self._source = source
        self._output = output
        self._count_tokens = count_tokens
        self._facts = facts

    def lengths(self, texts: list[str], name: str) -> list[int]:
        if not texts:
            return []
        if self._count_tokens:
            return self._count_tokens(texts)
        self._facts.estimated.add(name)
        return [len(text.split()) for text in texts]

    def _locate(self, name: str, beside: Path) -> Path:
        """A media file is looked for in the working folder, and then beside the input file."""
        allowed = [path for path in (Path(name), beside / name) if self._source.may_read(path)]
        if not allowed:
            raise NotOffered(f"The input names the file {name[:200]}, which this service does not offer.")
        return next((path for path in allowed if path.exists()), allowed[0])

    def content(self, block: Block, number: int, row: Json, form: Format) -> Content | None:
        """Raises EmptyRow for a row that is left out."""
        account = self._facts.account
        try:
            content = content_of(row, partial(self._locate, beside=Path(block.source).parent))
        except BadRow as error:
            if form.collected and isinstance(error, EmptyRow):
                raise
            if form.name != "log" or "input_length" not in row:
                raise block.error(number, str(error), "Correct or remove that row.") from None
            account.count("Sent as its lengths, as its messages are in another form", block.place(number))
            return None
        if content and form.name == "log" and not content.says_something:
            return None  # the recorded length includes the system prompt and the tools
        if content and form.name == "log" and "input_length" in row and is_redacted(content):
            account.count(REDACTED, block.place(number))
            return None
        if content and any("role" in each and not role_of(each) for each in content.messages or ()):
            account.count("Sent with a role that is not user, assistant, system or tool", block.place(number))
        if content and content.role == "assistant" and not content.messages:
            account.count(ASSISTANT_ROW, block.place(number))
        if content and content.messages and content.messages[-1].get("role") == "assistant":
            if not form.collected:
                account.count("Sent with an assistant's message at its end", block.place(number))
                return content
            content.messages, answer = without_last_answer(content.messages)
            if not any(message.get("role") != "system" for message in content.messages):
                raise EmptyRow
            account.count("Sent without its last message, which is the answer", block.place(number))
            if self._source.reads_answers:
                row["answer"] = answer
        return content

    def write(self, content: Content) -> tuple[int, int]:
        """Its offset and its size."""
        self._facts.kinds.update(name for name in content.__struct_fields__ if getattr(content, name))
        if not content.says_something:
            self._facts.kinds.add("texts")
        return self._output.tell(), self._output.write(msgpack.encode(content))

    def _baseten_extra(self, row: Json, output_tokens: int) -> Json:
        how = self._source.reshaping
        extra: Json = {}
        if how.pins_output:
            extra["min_tokens"] = max(1, int(how.output_lengths(np.array([output_tokens]))[0]))
        if how.sends_cache_hints:
            hints = {"hash_ids": structured(row.get("cache_hints")), "block_size": row.get("cache_block_size")}
            extra |= {name: value for name, value in hints.items() if value}
        return extra

    def add(self, block: Block, rows: np.ndarray, form: Format) -> tuple[np.ndarray, np.ndarray]:
        """Returns which rows have something to send, and which have a prompt of their own."""
        kept = np.ones(len(rows), bool)
        has_prompt = np.zeros(len(rows), bool)
        places = np.zeros((len(rows), 2), np.int64)
        inputs = rows["input_tokens"].tolist()
        outputs = rows["output_tokens"].tolist()
        prompts: dict[int, str] = {}
        answers: dict[int, str] = {}
        for number, row in enumerate(block.rows()):
            if form.name == "baseten":
                row["extra"] = self._baseten_extra(row, outputs[number])
            try:
                content = self.content(block, number, row, form)
            except EmptyRow:
                kept[number] = False
                continue
            if content is None:
                self._facts.kinds.add("texts")
                continue
            try:
                places[number] = self.write(content)
            except OverflowError:
                raise block.error(number, "it has a number of over 64 bits", "Write that number as text.") from None
            has_prompt[number] = content.says_something
            body = content.payload or {}
            if body:
                self._facts.see_body(body)
            if are_token_ids(body.get("prompt")):
                rows["input_tokens"][number] = len(body["prompt"])
            elif inputs[number] < 0 or (inputs[number] == 0 and content.says_something):
                prompts[number] = prompt_text(content)
            elif content.says_something and is_cut(content, places[number, 1], inputs[number], self._count_tokens):
                self._facts.account.count(CUT_TEXT, block.place(number))
                prompts[number] = prompt_text(content)
            if outputs[number] < 0:
                limit = _output_limit(content.payload) if content.payload else None
                if limit is not None and limit <= values.MAX_TOKENS:
                    rows["output_tokens"][number] = limit
                elif "answer" in row and (answer := answer_text(row["answer"])) is not None:
                    answers[number] = answer
        rows["content_at"], rows["content_size"] = places.T
        for column, texts in (("input_tokens", prompts), ("output_tokens", answers)):
            rows[column][list(texts)] = self.lengths(list(texts.values()), column)
        return kept, has_prompt
