"""From a file's own rows and columns to a row for each request, under Prony's fields."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from prony_common.errors import UsageError, nearest
from prony_workload.datasets import (
    conversations,
    hints,
    logs,
    message_rows,
    prompt_parts,
    subtotals,
    times,
    totals,
    values,
)
from prony_workload.datasets.account import Account, listed
from prony_workload.datasets.formats import BY_NAME, Format, recognise
from prony_workload.datasets.meanings import NESTING_FIELDS, Candidates, Meanings, ends_with_an_answer
from prony_workload.datasets.names import CONTENT_FIELDS, FIELDS, by_meaning, is_limit, plain_name
from prony_workload.datasets.source import Source
from prony_workload.datasets.tables import PLAIN_TEXT, Block
from prony_workload.datasets.times import first_of

OF_A_CONVERSATION = ("timestamp", "system", "output_length")
OF_A_REQUEST = {*FIELDS, "expected"} - {"conversations", "turns", "requests", "repeats", "end_time"}
OF_A_POOL = {"text", "texts", "image", "images", "audio", "audios", "video", "videos", "query", "passages"}
# Where every row has the first, the others would not be sent.
REPLACES = {
    "payload": {*OF_A_POOL, "messages", "context", "choices", "history", "role", "system", "output_length", "answer"},
    "messages": {*OF_A_POOL, "context", "choices", "history", "role"},
    "output_length": {"answer"},
}


class Columns:
    """Unless the format is given, the first block decides it."""

    def __init__(self, source: Source, account: Account) -> None:
        self._source = source
        self._account = account
        self._mapped = set(map(plain_name, [*source.columns.values(), *source.filters, source.expected or ""])) - {""}
        self.format: Format | None = BY_NAME[source.format] if source.format else None
        self.rows = 0
        self._is_first = True
        self._has_nested = False
        self._meanings = Meanings(source, account, self._mapped)
        self._totals = totals.Totals(source, account)
        self._has_hinted = False
        self._elapsed_ns = 0
        self._conversations = 0
        self._chats: dict[str, int] = {}

    def known_columns(self, names: list[str]) -> int:
        known = sum(map(len, by_meaning(names).values()))
        mapped = sum(plain_name(name) in self._mapped or plain_name(name) in self._parents() for name in names)
        is_header = mapped or recognise(names) or (known and "usage" in map(plain_name, names))
        return known + mapped if is_header else 0

    def _parents(self) -> set[str]:
        return {plain_name(column.partition(".")[0]) for column in self._source.columns.values()} - {""}

    def format_of(self, block: Block) -> Format:
        if block.kind == PLAIN_TEXT:
            return BY_NAME["text"]
        form = recognise(list(block.columns), block.whole_rows is not None)
        given = {field for field, column in self._source.columns.items() if column}
        if given & {"conversations", "turns"}:
            return BY_NAME["multi-turn" if "turns" in given else "conversation"]
        if form and form.name == "mooncake" and by_meaning(block.columns).keys().isdisjoint({"timestamp", "extra"}):
            chats = chain.from_iterable(block.columns[name] for name in block.named("messages"))
            form = BY_NAME["chat"] if any(map(ends_with_an_answer, chats)) else form
        if form and form.name in ("single-turn", "instruction") and message_rows.names_speakers(block):
            form = BY_NAME["message-rows"]
        stays = form and (form.name in (*NESTING_FIELDS, "log", "chat", "instruction") or not given)
        if given & {*CONTENT_FIELDS, "input_length"} or (given and not stays):
            return BY_NAME["columns"]
        if not form:
            cause = f"its fields ({listed(list(block.columns))}) match no known format"
            raise block.error(0, cause, "Say what they mean, as in --input-columns text=question.")
        return form

    def requests(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """The blocks of one file."""
        prepared: Iterator[Block] = (each for block in blocks if len(each := self._prepared(block)))
        first = next(prepared, None)
        if not first or not self.format:
            return
        prepared = chain([first], prepared)
        if self.format.name == "message-rows":
            prepared = message_rows.grouped(prepared, self._source, self._account)
        for block in prepared:
            if field := NESTING_FIELDS.get(self.format.name):
                yield self._turns(block, self.format, field)
            elif self.format.name == "raw-payload":
                self._account.used |= dict.fromkeys(block.columns, "the body")
                yield Block(block.source, block.kind, block.lines, {"payload": block.whole_rows or list(block.rows())})
            else:
                yield from self._single_requests(block, self.format)

    def _prepared(self, block: Block) -> Block:
        """With its nested values as columns, and only the rows that are asked for."""
        self.rows += len(block)
        if block.named("captureData") and self.format in (None, BY_NAME["sagemaker"]):
            self.format = BY_NAME["sagemaker"]
            block = logs.sagemaker_rows(block)
        if "end_time" in by_meaning(block.columns):
            block = logs.with_a_row_for_each_result(block)
        if not len(block):
            return block
        own = list(block.columns)
        if block.kind != PLAIN_TEXT:
            for name in own:
                self._account.see(name)
        if self._is_first or self._has_nested or self._mapped or (self.format and self.format.name == "log"):
            self._has_nested |= logs.add_nested_columns(block, self._mapped, self._account)
        self.format = self.format or self.format_of(block)
        filters = self._source.filters | ({"category": self.format.category} if self.format.category else {})
        if self._is_first:
            self._check_names(block, [*self._source.columns.values(), *filters])
        self._is_first = False
        block = subtotals.without_subtotals(block, self._account)
        for column, value in filters.items():
            block = self._filtered(block, column, value)
        if self.format.name in ("raw-payload", "openai-batch"):  # a body is sent whole
            block.columns = {name: block.columns[name] for name in own}
            self._has_nested = False
        return logs.model_calls(block, self._account) if self.format.name == "log" else block

    def _check_names(self, block: Block, asked: list[str]) -> None:
        for column in asked:
            if column and not block.named(column):
                fix = nearest(column, block.columns, f"It has {listed(list(block.columns))}.")
                raise UsageError(f"{block.source} has no column {column}.", fix)

    def _filtered(self, block: Block, column: str, value: str) -> Block:
        names = block.named(column)
        cells = [str(cell).strip() for cell in block.columns[names[0]]] if names else [""] * len(block)
        self._account.used |= dict.fromkeys(names, "a filter")
        matches = np.array([cell.casefold() == value.strip().casefold() for cell in cells], bool)
        if not matches.all():
            place = block.place(int(matches.argmin()))
            self._account.count(f"Left out, as {column} is not {value}", place, int((~matches).sum()))
        return block.take(np.flatnonzero(matches).tolist())

    def _merged(self, block: Block, field: str, names: list[str], prefix: str) -> Sequence[Any] | None:
        """Each row takes the first of these columns that it has a value in."""
        is_log = self.format == BY_NAME["log"]
        merged = None
        for name in names:
            cells = logs.cleaned(field, block.columns[name]) if is_log else block.columns[name]
            if field in ("input_length", "output_length"):
                if any(isinstance(cell, str) and values.SHORTENED.fullmatch(cell) for cell in cells[:100]):
                    self._account.remarks.append("In a count of tokens, k is read as 1,000 and M as 1,000,000.")
                cells = logs.with_tokens_counted_apart(block, name, cells, self._account)
            if is_log and field == "output_length" and is_limit(name) and not is_limit(names[0]):
                logs.count_limits_for_lengths(block, name, merged, self._account)
            if merged is None and first_of(cells) is not None:
                merged = cells
            elif merged and any(old is None and new is not None for old, new in zip(merged, cells, strict=True)):
                merged = [new if old is None else old for old, new in zip(merged, cells, strict=True)]
            else:
                continue
            if block.kind != PLAIN_TEXT:
                self._account.used.setdefault(prefix + name, field)
        return merged

    def _select(self, block: Block, found: Candidates, prefix: str = "") -> Block:
        chosen = Block(block.source, block.kind, block.lines, {})
        replaced: set[str] = set()
        for field in [*(each for each in REPLACES if each in found), *(each for each in found if each not in REPLACES)]:
            if field in replaced:
                continue
            if (cells := self._merged(block, field, found[field], prefix)) is not None:
                chosen.columns[field] = cells
                chosen.origins[field] = found[field][0]
                if field in REPLACES and None not in cells and self.format != BY_NAME["openai-batch"]:
                    replaced |= REPLACES[field]
        return chosen

    def _check_first(self, block: Block, chosen: Block, form: Format) -> None:
        """Looks in the first rows for what the file may have meant instead."""
        self._has_hinted = True
        settled = set(self._source.columns)
        if not self._source.reads_times or form.name in ("chat", "random-pool"):
            settled |= {"timestamp", "delay"}
        is_confirmed = self._source.format or not settled.isdisjoint({"input_length", "requests"})
        if not is_confirmed and chosen.columns.keys().isdisjoint(CONTENT_FIELDS):
            totals.refuse_uncounted_totals(block, chosen, self._source.time_unit)
        unused = self._account.unused()
        self._account.remarks += hints.on_unused_columns(block, unused, chosen, settled)
        if "text" not in settled:
            self._account.remarks += hints.on_logged_messages(chosen)
            self._account.remarks += message_rows.on_unread_speakers(block, unused)

    def _gaps_as_times(self, block: Block) -> None:
        pauses = replace(block, columns={"delay": block.columns.pop("gap")}, origins={"delay": block.origins["gap"]})
        gaps = times.Delays(self._source.time_unit, Account())
        elapsed = self._elapsed_ns + gaps.read(pauses).clip(0).cumsum()
        gaps.finish()
        self._elapsed_ns = int(elapsed[-1])
        block.columns["timestamp"] = [f"{each} ns" for each in elapsed.tolist()]

    def _single_requests(self, block: Block, form: Format) -> Iterator[Block]:
        found = self._meanings.candidates(block, form)
        found["requests"] = self._meanings.counts(block, form, found)
        if any(str(cell) != "1" for name in found["requests"][:1] for cell in block.columns[name]):
            fields = ("requests", "input_length", "output_length", "timestamp", "end_time")
            counted = self._select(block, {field: found.get(field, []) for field in fields})
            has_periods = bool(found["timestamp"] or by_meaning(block.columns).keys() & {"timestamp", "date"})
            if not has_periods and self._source.reads_times and "timestamp" not in self._source.columns:
                self._account.remarks += hints.on_unused_times(block, self._account.unused())
            yield from self._totals.requests(counted, has_periods)
            return
        fields_read = OF_A_POOL if form.name == "random-pool" else OF_A_REQUEST | {field for _, field in form.renames}
        chosen = self._select(block, {field: names for field, names in found.items() if field in fields_read})
        if not self._has_hinted and not found["requests"]:
            self._check_first(block, chosen, form)
        if "input_length" in chosen.columns and "session_id" not in chosen.columns:
            logs.count_repeated_ids(block, self._account)
        if chosen.kind == "csv":
            hints.count_missing_prompts(chosen, self._account)
        prompt_parts.count_token_ids(chosen, self._account)
        prompt_parts.join_parts(chosen)
        if "gap" in chosen.columns:
            self._gaps_as_times(chosen)
        if form.name == "bailian":
            chosen.columns["session_id"] = self._bailian_sessions(chosen)
        yield chosen

    def _bailian_sessions(self, block: Block) -> list[int]:
        """A chat that continues another belongs to that one's session."""
        absent = [None] * len(block)
        sessions = []
        for chat, parent in zip(
            block.columns.get("chat", absent), block.columns.get("parent_chat", absent), strict=True
        ):
            session = self._chats.get(str(parent), len(self._chats))
            sessions.append(self._chats.setdefault(str(chat), session))
        return sessions

    def _turns(self, block: Block, form: Format, field: str) -> Block:
        whole = block
        found: Candidates = {}
        if form.name != "message-rows":
            found = self._meanings.candidates(block, form)
            whole = self._select(block, {each: found.get(each, []) for each in (field, *OF_A_CONVERSATION)})
        turns, owners = conversations.flatten(whole, field, form.collected, self._account)
        if field == "turns":
            prefix = f"{whole.origins.get(field, field)}."
            for name in turns.columns:
                self._account.see(prefix + name)
            of_turns = Meanings(self._source, self._account, self._mapped)  # they may have their own column of times
            inner = of_turns.candidates(turns, form._replace(renames=()))
            inner["answer"] = [name for name in turns.named("answer") if name not in inner.get("expected", ())]
            turns = self._select(
                turns, {each: inner[each] for each in inner if each in OF_A_REQUEST - {"session_id"}}, prefix
            )
        if form.name != "sharegpt" and not self._source.reads_answers:
            turns.columns.pop("answer", None)
        for each in whole.columns.keys() & set(OF_A_CONVERSATION):
            cells = list(turns.columns.get(each, [None] * len(turns)))
            for row, owner in enumerate(owners):
                is_first = row == 0 or owners[row - 1] != owner
                if cells[row] is None and (is_first or each == "output_length"):
                    cells[row] = whole.columns[each][owner]
            turns.columns[each] = cells
            turns.origins.setdefault(each, whole.origins[each])
        turns.columns["session_id"] = [self._conversations + owner for owner in owners]
        self._conversations += len(block)
        return turns
