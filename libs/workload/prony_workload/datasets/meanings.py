"""Which of a file's columns hold which of Prony's fields, by their names and their values."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from prony_workload.datasets import characters, prompt_parts
from prony_workload.datasets.account import Account
from prony_workload.datasets.contents import are_messages, role_of, structured
from prony_workload.datasets.dates import CLOCK, DATE_ONLY
from prony_workload.datasets.formats import Format
from prony_workload.datasets.names import CONTENT_FIELDS, by_meaning, plain_name
from prony_workload.datasets.source import Source
from prony_workload.datasets.tables import Block
from prony_workload.datasets.times import first_of, unix_unit
from prony_workload.datasets.totals import shares_as_counts

NESTING_FIELDS = {
    "sharegpt": "conversations",
    "conversation": "conversations",
    "message-rows": "conversations",
    "multi-turn": "turns",
    "speed-bench": "turns",
    "inputs-json": "payloads",
}
NUMBER = re.compile(r"\s*-?[\d.,]+\s*")

Candidates = dict[str, list[str]]
"""For each field, the columns that may hold it, the best first."""


def _are_numbers(cells: Sequence[Any]) -> bool:
    given = (cell for cell in cells if cell is not None)
    return first_of(cells) is not None and all(
        isinstance(x, int | float) or NUMBER.fullmatch(str(x)[:40]) for x in given
    )


def _may_be_counts(cells: Sequence[Any]) -> bool:
    """One damaged cell must be an error at its line, and not turn every total into a single request."""
    given = [cell for cell in cells if cell is not None]
    return 2 * sum(bool(re.match(r"\s*\d", str(cell)[:40])) for cell in given) >= len(given)


def _holds_times(name: str, cells: Sequence[Any]) -> bool:
    """A column such as `time` may also hold latencies, and `created` only a day."""
    example = first_of(cells)
    if example is None or plain_name(name) == "timestamp":
        return example is not None
    if not _are_numbers(cells):
        return isinstance(example, str) and bool(re.search(r"\d", example)) and not DATE_ONLY.fullmatch(example)
    try:
        numbers = np.array([cell for cell in cells if cell is not None], np.float64)
    except (ValueError, OverflowError):
        return True  # reading them names the fault
    is_clear = re.search("timestamp|arriv|start|offset", plain_name(name)) or unix_unit(numbers[0])
    return bool(is_clear or (len(numbers) > 1 and (np.diff(numbers) >= 0).all() and "request" not in plain_name(name)))


def ends_with_an_answer(cell: Any) -> bool:
    messages = structured(cell)
    return are_messages(messages) and role_of(messages[-1]) == "assistant"


class Meanings:
    def __init__(self, source: Source, account: Account, mapped: set[str]) -> None:
        """`mapped` are the plain names of the columns whose meaning the user gave."""
        self._source = source
        self._account = account
        self._mapped = mapped
        self._time_column: str | None = None

    def candidates(self, block: Block, form: Format) -> Candidates:
        found = by_meaning(name for name in block.columns if plain_name(name) not in self._mapped)
        for column, field in form.renames:
            if names := block.named(column):
                found = {meaning: [name for name in each if name not in names] for meaning, each in found.items()}
                found[field] = names + found.get(field, [])
        self._choose_text(block, form, found)
        self._choose_parts(block, form, found)
        self._choose_time(block, form, found)
        characters.leave_out(block, found, self._source.columns, self._account)
        answers = [name for name in found.pop("answer", []) if not _are_numbers(block.columns[name])]
        if self._source.reads_answers and form.name in ("instruction", "log", "chat", "single-turn"):
            found["answer"] = answers
        if not self._source.reshaping.closed_loop:
            found.pop("duration", None)
        if form.name == "log" and found.get("timestamp"):  # a log's requests do not wait for each other
            found |= {"session_id": [], "delay": []}
        if self._source.columns.get("answer"):
            found["output_length"] = []
        for field, column in self._source.columns.items():
            found[field] = block.named(column) if column else []
        if self._source.expected:
            found["expected"] = block.named(self._source.expected)
        if "text" in self._source.columns and "messages" not in self._source.columns:
            found.pop("messages", None)
        if not self._source.reads_times:
            found |= {"timestamp": [], "delay": [], "gap": [], "end_time": []}
        return found

    def _choose_text(self, block: Block, form: Format, found: Candidates) -> None:
        texts = found.get("text", [])
        questions = found.pop("question", [])
        inputs = found.pop("input", [])
        contexts = found.pop("context", [])
        messages = found.pop("message", [])
        if "text" in self._source.columns or form.name in ("sharegpt", "conversation", "message-rows"):
            return
        if not questions and not texts and block.named("assistant"):  # elsewhere, `user` says who asked
            questions = block.named("user")
        if questions and (not texts or (form.name == "instruction" and not block.named("prompt"))):
            found["text"] = questions  # beside these, `text` is the whole example, with its answer
            found["context"] = [*inputs, *contexts]
        elif "input_length" in found:
            found["text"] = texts + [name for name in questions + inputs if not _are_numbers(block.columns[name])]
        elif not texts:
            found["text"] = inputs or messages
            found["context"] = contexts
        else:
            found["text"] = texts + questions
            prompt = str(first_of(block.columns[texts[0]]))
            if plain_name(texts[0]) == "prompt":  # it may hold its context already
                found["context"] = [name for name in contexts if str(first_of(block.columns[name])) not in prompt]
        if not any(map(found.get, CONTENT_FIELDS)) and form.name == "chat":
            found["messages"] = block.named("contents")
        for name in found.get("text", [])[:1]:
            if plain_name(name) not in ("text", "textinput") and _are_numbers(block.columns[name]):
                outputs = [each for each in found.get("answer", []) if _are_numbers(block.columns[each])]
                more = f" 'output_length={outputs[0]}'" if outputs else ""
                fix = f"Pass --input-columns 'input_length={name}'{more}, or 'text={name}'."
                raise block.error(0, f"{name} holds only numbers, which may be lengths or prompts", fix)

    def _choose_parts(self, block: Block, form: Format, found: Candidates) -> None:
        """Choices and a history belong to a text alone."""
        has_text = found.get("text") or self._source.columns.get("text")
        has_more = any(found.get(field) for field in CONTENT_FIELDS if field != "text")
        is_plain = has_text and not has_more and form.name not in ("log", "random-pool", *NESTING_FIELDS)
        for field in prompt_parts.PARTS:
            names = found.pop(field, [])
            found[field] = [x for x in names if is_plain and prompt_parts.holds_part(field, block.columns[x])]

    def _choose_time(self, block: Block, form: Format, found: Candidates) -> None:
        """One column serves the whole file, as another may hold another moment or unit."""
        names = found.get("timestamp", [])
        if form.name in (*NESTING_FIELDS, "chat") and form.collected:  # when a chat was collected is no schedule
            names = [name for name in names if plain_name(name) == "timestamp"]
        days = [name for name in found.pop("date", []) if first_of(block.columns[name]) is not None]
        for day in days[:1]:
            clocks = [name for name in names if CLOCK.match(str(first_of(block.columns[name])))]
            if clocks and DATE_ONLY.fullmatch(str(first_of(block.columns[day]))):
                pairs = zip(block.columns[day], block.columns[clocks[0]], strict=True)
                block.columns[clocks[0]] = [time and f"{date} {time}" for date, time in pairs]
                self._account.used[day] = "the date"
            elif not form.collected or form.name in ("log", "instruction"):
                names = [*names, day]
        if not self._time_column:
            is_total = "requests" in found and "end_time" in found
            self._time_column = next((x for x in names if is_total or _holds_times(x, block.columns[x])), None)
        found["timestamp"] = block.named(self._time_column) if self._time_column else []

    def counts(self, block: Block, form: Format, found: Candidates) -> list[str]:
        """The columns that may say how many requests a row of lengths stands for."""
        if not found.get("input_length") or any(map(found.get, CONTENT_FIELDS)):
            if named := self._source.columns.get("repeats") or self._source.columns.get("requests"):
                fix = "Write a row once for each time that it is sent, or send only lengths with --input-columns text=."
                raise block.error(0, f"{named} can count only rows of lengths, with no prompt", fix)
            return []
        if self._source.columns.keys() & {"repeats", "requests"}:
            self._count_shares(block, found.get("repeats", []), are_weights=True)
            return found.get("repeats") or found.get("requests", [])
        is_trace = form.name not in ("log", "columns") and (found.get("timestamp") or found.get("hash_ids"))
        names = found.get("requests", []) + ([] if is_trace else found.get("count", []))
        names = [x for x in names if _may_be_counts(block.columns[x][:100])]
        if names or found.get("timestamp") or found.get("hash_ids"):
            return names
        return self._count_shares(block, found.get("share", []), are_weights=False)

    def _count_shares(self, block: Block, names: list[str], are_weights: bool) -> list[str]:
        """Those of these columns that hold the shares of a mix, which become counts."""
        counted = {name: counts for name in names if (counts := shares_as_counts(block.columns[name], are_weights))}
        block.columns |= counted
        return list(counted)
