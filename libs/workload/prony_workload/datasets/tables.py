"""Reads JSON Lines, JSON, CSV, Parquet, Arrow and plain text as blocks of columns."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from typing import IO, Any, TextIO

import msgspec

from prony_common.errors import UsageError
from prony_workload.datasets.account import Account
from prony_workload.datasets.frames import rows_in_frame, with_hits_as_rows
from prony_workload.datasets.names import CONTENT_FIELDS, by_meaning, plain_name
from prony_workload.datasets.printed_tables import AS_CSV, PSQL_RULE, TABLE_FRAME, goes_on

MAX_LINE_CHARACTERS = 64 << 20
MAX_DOCUMENT_CHARACTERS = 2 << 30
MAX_ROWS = 20_000_000
MAX_COLUMNS = 2000
BLOCK_ROWS = 8192
BLOCK_CHARACTERS = 2 << 20
PLAIN_TEXT = "text"
NO_SEPARATOR = "\x1f"  # for a table of one column, whose commas are text
# The names under which an object may hold a file's rows.
WRAPPERS = re.compile(
    "data|rows|records|items|results?|logs|requests|prompts|questions|examples|samples|instances|entries|dataset|train"
    "|test|value|observations|generations|conversations"
)
TOTAL = re.compile(r"(?i)\**(grand ?|sub ?)?(totals?|sum|average|mean|summe|gesamt)\W*")
WHITE_SPACE = re.compile(r"[\s,]*")


@dataclass
class Block:
    """Some rows by column. A missing value is None."""

    source: str
    kind: str
    lines: Sequence[int]
    columns: dict[str, Sequence[Any]]
    whole_rows: list[Any] | None = None
    """The original rows, if they were JSON objects."""
    origins: dict[str, str] = field(default_factory=dict)
    """What the file calls a column, once the columns are under Prony's names."""

    def __len__(self) -> int:
        return len(self.lines)

    def place(self, row: int) -> str:
        return f"{'line' if self.kind in ('csv', 'jsonl', PLAIN_TEXT) else 'row'} {self.lines[row]}"

    def error(self, row: int, cause: str, fix: str) -> UsageError:
        return UsageError(f"{self.source}, {self.place(row)}: {cause}.", fix)

    def named(self, name: str) -> list[str]:
        """The columns with this name, however it is spelled."""
        if name in self.columns and self.kind == "csv":
            return [name]
        return [each for each in self.columns if plain_name(each) == plain_name(name)]

    def rows(self) -> Iterator[dict[str, Any]]:
        for _, *values in zip(self.lines, *self.columns.values(), strict=True):
            yield {name: value for name, value in zip(self.columns, values, strict=True) if value is not None}

    def take(self, rows: Sequence[int]) -> "Block":
        return replace(
            self,
            lines=[self.lines[row] for row in rows],
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
            whole_rows=self.whole_rows and [self.whole_rows[row] for row in rows],
        )


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and ("role" in value or "from" in value)


def _as_object(row: Any) -> Any:
    """A text is a prompt, and a list of messages is a chat."""
    if isinstance(row, str):
        return {"text": row}
    return {"messages": row} if isinstance(row, list) and row and _is_message(row[0]) else row


def block_of(source: str, kind: str, lines: Sequence[int], rows: list[Any]) -> Block:
    if set(map(type, rows)) != {dict}:
        rows = list(map(_as_object, rows))
        for number, row in enumerate(rows):
            if type(row) is not dict:
                raise Block(source, kind, lines, {}).error(
                    number, "it is not a JSON object", "Write each row as {...}."
                )
    keys = set().union(*rows)
    if len(keys) > MAX_COLUMNS:
        raise UsageError(f"{source} has over {MAX_COLUMNS:,} fields.", "Give a list of rows with the same fields.")
    ordered = dict.fromkeys([*chain(*rows[:1]), *sorted(keys, key=str)])
    return Block(source, kind, lines, {str(key): [row.get(key) for row in rows] for key in ordered}, rows)


def _wrapper_key(row: Any) -> str | None:
    """The key under which an object holds rows, if it is no row itself."""
    if not isinstance(row, dict) or by_meaning(row).keys() & {*CONTENT_FIELDS, "input_length", "end_time"}:
        return None
    for key, value in row.items():
        if isinstance(value, list) and WRAPPERS.fullmatch(plain_name(key)):
            holds_chats = bool(value) and isinstance(value[0], dict) and bool(value[0].keys() & {"messages", key})
            if holds_chats or plain_name(key) != "conversations":
                return str(key)
    return None


def _unwrapped(values: list[Any], account: Account) -> list[Any]:
    """The rows in some JSON values, each of which is a row, a list of rows, or a page of an API's reply."""
    values = list(map(with_hits_as_rows, values))
    key = _wrapper_key(values[0])
    if len(values) == 1 and (not key or len(values[0]) > 1) and (frame := rows_in_frame(values[0])):
        return frame
    rows = []
    for value in values:
        if key and isinstance(value, dict) and isinstance(value.get(key), list):
            rows += value[key]
            for other in value:
                if other != key:
                    account.see(other)
        elif isinstance(value, list) and (len(values) == 1 or not value or not _is_message(value[0])):
            rows += value
        else:
            rows.append(value)
    return rows


def row_blocks(source: str, rows: list[Any]) -> Iterator[Block]:
    for start in range(0, len(rows), BLOCK_ROWS):
        some = rows[start : start + BLOCK_ROWS]
        yield block_of(source, "json", range(start + 1, start + 1 + len(some)), some)


def lines_of(text: TextIO, source: str) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), start=1):
        if len(line) == MAX_LINE_CHARACTERS:
            cause = f"{source}, line {number}: it is over {MAX_LINE_CHARACTERS >> 20} MiB."
            raise UsageError(cause, "Put each row on a line of its own.")
        yield line


def _nonblank_blocks(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[list[int], list[str]]]:
    """The lines that are not blank, a block at a time, with their numbers."""
    numbers: list[int] = []
    texts: list[str] = []
    size = 0
    for number, line in lines:
        if not line.isspace():
            numbers.append(number)
            texts.append(line)
            size += len(line)
            if size > BLOCK_CHARACTERS or len(texts) == BLOCK_ROWS:
                yield numbers, texts
                numbers = []
                texts = []
                size = 0
    if texts:
        yield numbers, texts


def json_lines(source: str, lines: Iterable[tuple[int, str]], account: Account) -> Iterator[Block]:
    decode = msgspec.json.Decoder().decode
    for numbers, texts in _nonblank_blocks(lines):
        rows: list[Any] = []
        try:
            for text in texts:
                rows.append(decode(text))
        except (msgspec.DecodeError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            fix = "Put one JSON object on each line. If the lines are prompts, pass --custom-dataset-type text."
            raise Block(source, "jsonl", numbers, {}).error(len(rows), cause, fix) from None
        if _wrapper_key(with_hits_as_rows(rows[0])) or (len(rows) == 1 and rows_in_frame(rows[0])):
            yield from row_blocks(source, _unwrapped(rows, account))
        else:
            yield block_of(source, "jsonl", numbers, rows)


def _json_values(data: str) -> list[Any]:
    """One value, or several in a row, as jq writes them."""
    try:
        return [msgspec.json.decode(data)]
    except msgspec.DecodeError as error:
        if "trailing characters" not in str(error):
            raise
    decode = json.JSONDecoder().raw_decode
    values = []
    position = 0
    while (gap := WHITE_SPACE.match(data, position)) and gap.end() < len(data):
        _, position = decode(data, gap.end())
        values.append(msgspec.json.decode(data[gap.end() : position]))  # it refuses what cannot be sent, such as NaN
    return values


def json_document(source: str, text: TextIO, skipped: int, account: Account) -> Iterator[Block]:
    data = text.read(MAX_DOCUMENT_CHARACTERS)
    if text.read(1):
        cause = f"{source} is one JSON document of over {MAX_DOCUMENT_CHARACTERS >> 30} GiB."
        raise UsageError(cause, "Use JSON Lines.")
    fix = "Give a JSON array, or one JSON object on each line."
    try:
        values = _json_values(data)
    except RecursionError:
        raise UsageError(f"{source} is nested too deeply.") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"{source}, line {skipped + error.lineno}: {error.msg}.", fix) from None
    except ValueError as error:
        offset = re.search(r"byte (\d+)", str(error))
        lines_above = data.encode()[: int(offset[1])].count(b"\n") if offset else data.rstrip().count("\n")
        raise UsageError(f"{source}, line {skipped + lines_above + 1}: {error}.", fix) from None
    yield from row_blocks(source, _unwrapped(values, account))


def _column_names(header: list[str], place: str) -> list[str]:
    if len(header) > MAX_COLUMNS:
        raise UsageError(f"{place}: it has over {MAX_COLUMNS:,} columns.", "Remove those that are not needed.")
    names = [name.strip() if plain_name(name) else f"column {number}" for number, name in enumerate(header, start=1)]
    plain = list(map(plain_name, names))
    if twice := next((name for name in plain if plain.count(name) > 1), None):
        raise UsageError(f"{place}: two columns are named {twice}.", "Rename one.")
    return names


def _is_total(row: list[str]) -> bool:
    label, *others = (cell.strip() for cell in row if cell.strip())
    return bool(TOTAL.fullmatch(label) and others) and not any(re.search(r"[^\W\d_]", cell) for cell in others)


def _ends_with_sums(rows: list[list[str]]) -> bool:
    """Whether the last row has no label, and its whole numbers are the sums of those above."""
    *above, last = rows
    if len(above) < 2 or any(re.search(r"[^\W\d_]", cell) for cell in last):
        return False
    sums = []
    for *cells, total in zip(*rows, strict=False):
        numbers = [cell.strip().replace(",", "") or "0" for cell in (*cells, total)]
        if total.strip() and all(each.isdecimal() and len(each) < 20 for each in numbers):
            *parts, whole = map(int, numbers)
            if sum(parts) != whole:
                return False
            if whole > max(parts):
                sums.append(whole != 2 * parts[-1])  # lengths that double are sums too
    has_a_blank = any(over.strip() and not cell.strip() for over, cell in zip(above[-1], last, strict=False))
    return bool(sums) if has_a_blank else len(above) > 2 and sum(sums) > 1


def csv_table(source: str, lines: Iterator[str], skipped: int, separator: str, account: Account) -> Iterator[Block]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    head = list(islice(lines, 2))
    is_from_psql = separator == "|" and any(PSQL_RULE.fullmatch(line.strip()) for line in head)
    reader = csv.reader(
        chain(head, lines),
        delimiter=separator,
        quotechar=None if is_from_psql else '"',
        skipinitialspace=separator != "\t",
        strict=True,
    )

    def filled_rows(header: list[str]) -> Iterator[tuple[int, list[str]]]:
        above: list[str] = []
        for row in reader:
            if is_from_psql and goes_on(above, row):
                cause = f"{source}, line {skipped + reader.line_num}: a cell of the line above goes on here."
                raise UsageError(cause, AS_CSV)
            above = row
            if row == header:  # as in files that were joined
                account.count("Left out, as a repeat of the header", f"line {skipped + reader.line_num}")
            elif row == ["```"]:
                account.count("Left out, as the end of a Markdown block", f"line {skipped + reader.line_num}")
            elif separator == "|" and TABLE_FRAME.fullmatch("|".join(row)):
                account.count(
                    "Left out, as the frame of a printed table", f"line {skipped + reader.line_num}", noun="line"
                )
            elif any(row) and "".join(row).strip():
                yield skipped + reader.line_num, [cell.strip() for cell in row] if separator == "|" else row

    try:
        header = next(reader)
        names = _column_names(header, f"{source}, line {skipped + 1}")
        filled = filled_rows(header)
        is_first = True
        while some := list(islice(filled, BLOCK_ROWS)):
            while len(some) in range(2, BLOCK_ROWS) and _is_total(some[-1][1]):
                account.count("Left out, as a total below the rows", f"line {some.pop()[0]}")
            if is_first and len(some) < BLOCK_ROWS and _ends_with_sums([row for _, row in some]):
                account.count("Left out, as the sum of the rows above", f"line {some.pop()[0]}")
            is_first = False
            block = Block(source, "csv", [line for line, _ in some], {})
            for number, (_, row) in enumerate(some):
                if len(row) != len(names):
                    if any(row[len(names) :]):
                        cause = f"it has {len(row)} values under {len(names)} column names"
                        raise block.error(number, cause, f"Quote any value that contains {separator!r}.")
                    row[:] = (row + [""] * len(names))[: len(names)]
            for name, title, cells in zip(names, header, zip(*(row for _, row in some), strict=True), strict=True):
                if title.strip() or any(cells):
                    block.columns[name] = [cell or None for cell in cells]
            yield block
    except csv.Error as error:
        cause = f"{source}, line {skipped + reader.line_num}: {error}."
        raise UsageError(cause, "Check the quotes on that line and on the lines above it.") from None


def _arrow_batches(file: IO[bytes], kind: str) -> Iterator[Any]:
    import pyarrow.ipc
    import pyarrow.parquet

    if kind == "Parquet":
        yield from pyarrow.parquet.ParquetFile(file).iter_batches(BLOCK_ROWS, use_threads=False)
        return
    reader = pyarrow.ipc.open_file(file)
    for batch in map(reader.get_batch, range(reader.num_record_batches)):
        yield from (batch.slice(start, BLOCK_ROWS) for start in range(0, len(batch), BLOCK_ROWS))


def arrow_table(source: str, file: IO[bytes], kind: str) -> Iterator[Block]:
    """`kind` is Parquet or Arrow."""
    import pyarrow

    try:
        count = 0
        for batch in _arrow_batches(file, kind):
            columns: dict[str, Sequence[Any]] = {}
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                if pyarrow.types.is_duration(column.type):
                    columns[name] = [
                        n if n is None else f"{n} {column.type.unit}" for n in column.cast("int64").to_pylist()
                    ]
                elif pyarrow.types.is_temporal(column.type):
                    columns[name] = column.cast("string").to_pylist()
                else:
                    columns[name] = column.to_pylist()
            yield Block(source, "parquet", range(count + 1, count + len(batch) + 1), columns)
            count += len(batch)
    except pyarrow.ArrowException as error:
        raise UsageError(f"Cannot read {source} as {kind}: {error}.", "Check that the file is complete.") from None


def plain_text(source: str, lines: Iterable[str]) -> Iterator[Block]:
    for numbers, texts in _nonblank_blocks(enumerate(lines, start=1)):
        yield Block(source, PLAIN_TEXT, numbers, {"text": [line.strip() for line in texts]})
