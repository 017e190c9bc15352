"""Packs an input file for the workers. No row is dropped: a bad row is an error that gives its line number."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from msgspec import msgpack

from prony_common.errors import NotOffered, UsageError, nearest
from prony_common.plan import MAX_TURNS, DatasetInfo
from prony_workload.datasets import values
from prony_workload.datasets.contents import NESTED, BadRow, content_of, flatten, prompt_text, rows_of
from prony_workload.datasets.formats import BY_NAME, CONTENT_FIELDS, Format, recognise
from prony_workload.datasets.packed import COUNTS, NO_TIME, ROW
from prony_workload.datasets.tables import MAX_ROWS, PLAIN_TEXT, Block, plain_name, read_blocks, row_blocks
from prony_workload.endpoints.api import LIMIT_FIELDS
from prony_workload.tokenizer import TokenCounter


@dataclass
class Source:
    """A file, a folder of files, or rows written in the config."""

    where: Path | list[Any]
    format: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    time_unit: str | None = None
    block_size: int | None = None
    may_read: Callable[[Path], bool] = lambda _: True
    """Decides whether a file that the input refers to may be read."""


@dataclass
class FileFacts:
    """Facts about the input file that the packed form does not keep."""

    rows: int = 0
    empty_rows: int = 0
    in_order: bool = True
    estimated: set[str] = field(default_factory=set)
    """The lengths that were counted in words, because there was no tokenizer."""
    kinds: set[str] = field(default_factory=set)
    """Which of Content's fields are in use."""


def _output_limit(payload: dict[str, Any]) -> int | None:
    """The limit on output tokens that a request body sets, as a number or as text."""
    for name in LIMIT_FIELDS:
        text = str(payload.get(name)).removesuffix(".0")
        if text.isdecimal() and len(text) < 10:
            return int(text)
    return None


class Packer:
    def __init__(self, source: Source, output: BinaryIO, count_tokens: TokenCounter | None) -> None:
        self._source = source
        self._output = output
        self._count_tokens = count_tokens
        self._format: Format | None = None  # unless it is given, the first block decides
        if source.format:
            self._format = BY_NAME[source.format]
        elif source.columns:
            self._format = BY_NAME["columns"]
        self.facts = FileFacts()
        self._rows = bytearray()
        self._day_first_times = bytearray()
        self._sessions = bytearray()
        self._session_numbers: dict[str, int] = {}
        self._has_hash_ids = False
        # Only the whole file shows whether these are errors, so they are kept until the end.
        self._missing_time_error: UsageError | None = None
        self._ambiguous_date_error: UsageError | None = None

    def _is_header(self, names: set[str]) -> bool:
        mapped = set(map(plain_name, self._source.columns.values()))
        return bool(mapped & names) if mapped else bool(recognise(names))

    def _files(self) -> Iterator[tuple[str, Iterator[Block]]]:
        where = self._source.where
        plain = self._source.format == PLAIN_TEXT
        if isinstance(where, list):
            yield "records", row_blocks("records", where)
        elif where.is_dir():
            if self._format not in (None, BY_NAME["random-pool"]):
                raise UsageError(f"{where} is a folder, but only the format random-pool reads one.", "Name one file.")
            self._format = BY_NAME["random-pool"]
            for path in sorted(path for path in where.iterdir() if path.is_file() and not path.name.startswith(".")):
                if not self._source.may_read(path):
                    raise NotOffered(f"{path.name} points to a file that this service does not offer.")
                yield path.name.partition(".")[0], read_blocks(path, self._is_header)
        else:
            yield where.name.partition(".")[0], read_blocks(where, self._is_header, plain)

    def pack(self) -> DatasetInfo:
        pools = []
        for name, blocks in self._files():
            first = self._count
            for block in blocks:
                self.facts.rows += len(block.lines)
                if self.facts.rows > MAX_ROWS:
                    raise UsageError(f"{block.source} has over {MAX_ROWS:,} rows.", "Split it.")
                self._add(self._renamed(block))
            if self._count == first:
                raise UsageError(f"The input {name} has no rows.", "Check --input-file.")
            pools.append((name, first, self._count - first))
        if not self._format or not pools:
            raise UsageError(f"{self._source.where} has no files.", "Check --input-file.")
        return self._finish(self._format, pools if self._format.name == "random-pool" else [])

    @property
    def _count(self) -> int:
        return len(self._rows) // ROW.itemsize

    def _renamed(self, block: Block) -> Block:
        """A row for each turn, under Prony's own field names."""
        if not self._format:
            self._format = BY_NAME["text"] if block.kind == PLAIN_TEXT else recognise(set(block.columns))
        if not self._format:
            cause = f"its fields ({', '.join(sorted(block.columns)[:12])}) match no known format"
            raise block.error(0, cause, "Say what they mean, as in --input-columns text=question.")
        if self._format.name in NESTED:
            block = flatten(block, NESTED[self._format.name])
        if self._format.name == "raw-payload":
            block.columns = {"payload": block.whole_rows or list(rows_of(block))}
        if self._format.name == "bailian":
            block.columns["sessionid"] = self._bailian_sessions(block)
        fields = self._format.fields()
        if self._format.name == "sharegpt":
            fields["answer"] = "answer"
        columns = {name: block.columns[plain] for plain, name in fields.items() if plain in block.columns}
        for name, column in self._source.columns.items():
            if plain_name(column) not in block.columns and not self._count:
                fix = nearest(plain_name(column), block.columns, f"It has {', '.join(sorted(block.columns)[:12])}.")
                raise UsageError(f"{block.source} has no column {column}.", fix)
            columns[name] = block.columns.get(plain_name(column), [None] * len(block.lines))
        block.columns = columns or {"text": [None] * len(block.lines)}
        return block

    def _bailian_sessions(self, block: Block) -> list[int]:
        """A chat that continues another belongs to that one's session."""
        numbers = self._session_numbers
        absent = [None] * len(block.lines)
        pairs = zip(block.columns.get("chatid", absent), block.columns.get("parentchatid", absent), strict=True)
        sessions = []
        for chat, parent in pairs:
            session = numbers.get(f"chat {parent}", len(numbers))
            sessions.append(numbers.setdefault(f"chat {chat}", session))
        return sessions

    def _add(self, block: Block) -> None:
        columns = block.columns
        rows = np.zeros(len(block.lines), ROW)
        rows["at"] = NO_TIME
        rows["delay"] = NO_TIME
        for name, column in (("input_length", "input_tokens"), ("output_length", "output_tokens")):
            rows[column] = values.counts(block, name, columns[name]) if name in columns else -1
        if "delay" in columns:
            rows["delay"] = values.durations(block, "delay", columns["delay"], self._source.time_unit or "ms")
        self._add_times(block, rows)
        if "hash_ids" in columns:
            self._add_hashes(rows, columns["hash_ids"])
        if columns.keys() & {*CONTENT_FIELDS, "extra"} or (rows["input_tokens"] < 0).any():
            self._add_contents(block, rows)
        self.facts.empty_rows += int(((rows["output_tokens"] == 0) | (rows["input_tokens"] == 0)).sum())
        numbers = self._session_numbers
        first = self._count
        sessions = np.arange(first, first + len(rows))  # a session is identified by the number of its first row
        for row, session in enumerate(columns.get("session_id", ())):
            if session is not None:
                sessions[row] = numbers.setdefault(str(session).strip(), first + row)
        self._sessions += sessions.tobytes()
        self._rows += rows.tobytes()

    def _add_times(self, block: Block, rows: np.ndarray) -> None:
        day_first = rows["at"]
        if "timestamp" in block.columns and self._format:
            unit = self._source.time_unit or self._format.time_unit
            rows["at"], day_first = values.times(block, "timestamp", block.columns["timestamp"], unit)
        self._day_first_times += day_first.tobytes()
        differs = rows["at"] != day_first
        if not self._ambiguous_date_error and differs.any():
            row = int(differs.argmax())
            cause = f"{block.columns['timestamp'][row]!r} may have the day or the month first"
            self._ambiguous_date_error = block.error(row, cause, "Write dates as year-month-day.")
        sessionless = np.array([session is None for session in block.columns.get("session_id", [None] * len(rows))])
        missing = sessionless & (np.maximum(rows["at"], day_first) == NO_TIME)
        if not self._missing_time_error and missing.any():
            cause = "it has no timestamp, though other rows do"
            self._missing_time_error = block.error(int(missing.argmax()), cause, "Add a timestamp to that row.")

    def _add_hashes(self, rows: np.ndarray, cells: Sequence[Any]) -> None:
        lists = [cell if type(cell) is list else self._id_list(cell) for cell in cells]
        rows["hash_count"] = list(map(len, lists))
        try:
            ids = np.fromiter(chain.from_iterable(lists), np.int64, rows["hash_count"].sum())
        except (
            TypeError,
            ValueError,
            OverflowError,
        ):  # other ids are hashed, since only their equality matters
            ids = np.array([self._id_number(each) for each in chain.from_iterable(lists)], np.int64)
        rows["hashes_at"] = self._output.tell() + 8 * (rows["hash_count"].cumsum() - rows["hash_count"])
        self._output.write(ids.tobytes())
        if len(ids):
            self._has_hash_ids = True

    @staticmethod
    def _id_list(cell: Any) -> list[str]:
        return re.findall(r"[\w-]+", str(cell)) if cell is not None else []

    @staticmethod
    def _id_number(name: Any) -> int:
        text = str(name)
        if text.lstrip("-").isdecimal() and len(text) < 21 and -(2**63) <= int(text) < 2**63:
            return int(text)
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest())

    def _lengths(self, texts: list[str], name: str) -> list[int]:
        if not texts:
            return []
        if self._count_tokens:
            return self._count_tokens(texts)
        self.facts.estimated.add(name)
        return [len(text.split()) for text in texts]

    def _locate(self, name: str, beside: Path) -> Path:
        """A media file is looked for in the working folder, and then beside the input file."""
        allowed = [path for path in (Path(name), beside / name) if self._source.may_read(path)]
        if not allowed:
            raise NotOffered(f"The input names the file {name[:200]}, which this service does not offer.")
        return next((path for path in allowed if path.exists()), allowed[0])

    def _add_contents(self, block: Block, rows: np.ndarray) -> None:
        prompts: dict[int, str] = {}
        answers: dict[int, str] = {}
        for number, row in enumerate(rows_of(block)):
            try:
                content = content_of(row, partial(self._locate, beside=Path(block.source).parent))
            except BadRow as error:
                raise block.error(number, str(error), "Correct or remove that row.") from None
            if content is None:
                self.facts.kinds.add("texts")
                continue
            self.facts.kinds.update(name for name in content.__struct_fields__ if getattr(content, name))
            rows["content_at"][number] = self._output.tell()
            rows["content_size"][number] = self._output.write(msgpack.encode(content))
            if rows["input_tokens"][number] < 0:
                prompts[number] = prompt_text(content)
            if "answer" in row:
                answers[number] = row["answer"]
            limit = _output_limit(content.payload or {})
            if limit is not None and limit <= values.MAX_TOKENS and rows["output_tokens"][number] < 0:
                rows["output_tokens"][number] = limit
        for column, texts in (("input_tokens", prompts), ("output_tokens", answers)):
            rows[column][list(texts)] = self._lengths(list(texts.values()), column)

    def _resolve_dates(self, rows: np.ndarray) -> bool:
        """Chooses between month-first and day-first dates. Returns whether the file has times."""
        month_first = rows["at"]
        day_first = np.frombuffer(self._day_first_times, np.int64)
        given = np.maximum(month_first, day_first) != NO_TIME
        if not given.any():
            return False
        if self._missing_time_error:
            raise self._missing_time_error
        readings = [times for times in (month_first, day_first) if (times[given] != NO_TIME).all()]
        # Only the gaps matter, so dates that give the same gaps either way are not ambiguous.
        if self._ambiguous_date_error and (not readings or np.ptp(readings[0][given] - readings[-1][given])):
            raise self._ambiguous_date_error
        rows["at"] = readings[0]
        self.facts.in_order = bool((np.diff(rows["at"][given]) >= 0).all())
        return True

    def _finish(self, form: Format, pools: list[tuple[str, int, int]]) -> DatasetInfo:
        rows = np.frombuffer(self._rows, ROW)
        sessions = np.frombuffer(self._sessions, np.int64)
        timed = self._resolve_dates(rows) and not pools
        if pools:
            sessions = np.arange(len(rows))
        keys = [sessions]
        if timed:
            times = np.where(rows["at"] == NO_TIME, np.iinfo(np.int64).max, rows["at"])
            starts = times.copy()
            np.minimum.at(starts, sessions, times)
            all_timed = np.ones(len(rows), bool)
            all_timed[sessions[rows["at"] == NO_TIME]] = False
            if (rows["at"][sessions] == NO_TIME).any():
                cause = "A session's first row has no timestamp, though other rows do."
                raise UsageError(cause, "Add a timestamp to that row.")
            # Sessions are sorted by their start. A session's turns are sorted by time if each of them has one.
            keys = [np.where(all_timed[sessions], times, 0), sessions, starts[sessions]]
        order = np.lexsort(keys)
        firsts = np.append(np.flatnonzero(np.diff(sessions[order], prepend=-1)), len(rows))
        if np.diff(firsts).max() > MAX_TURNS:
            raise UsageError(f"A conversation has over {MAX_TURNS:,} turns.", "Split it, or check session_id.")
        for start in range(0, len(order), 1 << 16):
            self._output.write(rows[order[start : start + (1 << 16)]].tobytes())
        self._output.write(firsts.astype("<i8").tobytes() + COUNTS.pack(len(rows), len(firsts) - 1))
        self._output.flush()
        return DatasetInfo(
            format=form.name,
            conversations=len(firsts) - 1,
            requests=len(rows),
            history=form.history and not self._has_hash_ids,  # hash ids describe the whole prompt, history included
            timed=timed,
            block_size=self._source.block_size or form.block_size,
            pools=pools,
        )
