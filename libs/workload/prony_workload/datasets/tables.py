"""Reads JSON Lines, JSON, CSV, Parquet and plain text, gzipped or not, as blocks of columns."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, TextIO

import msgspec

from prony_common.errors import UsageError

MAX_LINE_CHARACTERS = 64 << 20
MAX_DOCUMENT_CHARACTERS = 2 << 30
MAX_ROWS = 20_000_000
BLOCK_ROWS = 8192
BLOCK_CHARACTERS = 2 << 20
TITLE_LINES = 30
SEPARATORS = ",;\t|"
PLAIN_TEXT = "text"
# An array of objects, an indented object, or an object that holds the rows under "data".
JSON_DOCUMENT_START = re.compile(r"\[\s*[{\]]|\{\s*\n|\{\s*\"data\"\s*:\s*\[")
JSON_LINE_START = re.compile(r'\s*\{\s*"')


@lru_cache(maxsize=1024)
def plain_name(name: str) -> str:
    """A field's name in lower case, without spaces, underscores or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


@dataclass
class Block:
    """Some rows by column, under their fields' plain names. A missing value is None."""

    source: str
    kind: str
    lines: Sequence[int]
    columns: dict[str, Sequence[Any]]
    whole_rows: list[Any] | None = None
    """The original rows, if they were JSON objects."""

    def error(self, row: int, cause: str, fix: str) -> UsageError:
        unit = "line" if self.kind in ("csv", "jsonl", PLAIN_TEXT) else "row"
        return UsageError(f"{self.source}, {unit} {self.lines[row]}: {cause}.", fix)


def block_of(source: str, kind: str, lines: Sequence[int], rows: list[Any]) -> Block:
    block = Block(source, kind, lines, {}, rows)
    for number, row in enumerate(rows):
        if type(row) is not dict:
            raise block.error(number, "it is not a JSON object", "Write each row as {...}.")
    for key in set().union(*rows):
        values = [row.get(key) for row in rows]
        if other := block.columns.get(plain_name(key)):  # rows spell this field in more than one way
            values = [value if value is not None else old for value, old in zip(values, other, strict=True)]
        block.columns[plain_name(key)] = values
    return block


def _lines(text: TextIO, source: str) -> Iterator[str]:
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


def _json_lines(source: str, lines: Iterable[tuple[int, str]]) -> Iterator[Block]:
    decode = msgspec.json.Decoder().decode
    for numbers, texts in _nonblank_blocks(lines):
        rows: list[Any] = []
        try:
            for text in texts:
                rows.append(decode(text))
        except (msgspec.DecodeError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
            block = Block(source, "jsonl", numbers, {})
            raise block.error(len(rows), cause, "Put one JSON object on each line.") from None
        yield block_of(source, "jsonl", numbers, rows)


def _json_document(source: str, text: TextIO) -> Iterator[Block]:
    data = text.read(MAX_DOCUMENT_CHARACTERS)
    if text.read(1):
        cause = f"{source} is one JSON document of over {MAX_DOCUMENT_CHARACTERS >> 30} GiB."
        raise UsageError(cause, "Use JSON Lines.")
    try:
        document = msgspec.json.decode(data)
    except RecursionError:
        raise UsageError(f"{source} is nested too deeply.") from None
    except msgspec.DecodeError as error:
        offset = re.search(r"byte (\d+)", str(error))
        lines_above = data.encode()[: int(offset[1])].count(b"\n") if offset else data.rstrip().count("\n")
        cause = f"{source}, line {lines_above + 1}: {error}."
        raise UsageError(cause, "Give a JSON array, or one JSON object on each line.") from None
    rows = document.get("data", [document]) if isinstance(document, dict) else document
    yield from row_blocks(source, rows)


def row_blocks(source: str, rows: list[Any]) -> Iterator[Block]:
    for start in range(0, len(rows), BLOCK_ROWS):
        some = rows[start : start + BLOCK_ROWS]
        yield block_of(source, "json", range(start + 1, start + 1 + len(some)), some)


def _csv(source: str, lines: Iterator[str], skipped: int, separator: str) -> Iterator[Block]:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != "\t", strict=True)
    try:
        names = list(map(plain_name, next(reader)))
        for name in names:
            if name and names.count(name) > 1:
                raise UsageError(f"{source}, line {skipped + 1}: two columns are named {name}.", "Rename one.")
        filled = ((skipped + reader.line_num, row) for row in reader if any(row) and "".join(row).strip())
        while some := list(islice(filled, BLOCK_ROWS)):
            block = Block(source, "csv", [line for line, _ in some], {})
            for number, (_, row) in enumerate(some):
                if len(row) != len(names):
                    if any(row[len(names) :]):
                        cause = f"it has {len(row)} values under {len(names)} column names"
                        raise block.error(number, cause, f"Quote any value that contains {separator!r}.")
                    row[:] = (row + [""] * len(names))[: len(names)]
            columns = zip(*(row for _, row in some), strict=True)
            block.columns = {
                name: [cell or None for cell in cells] for name, cells in zip(names, columns, strict=True) if name
            }
            yield block
    except csv.Error as error:
        cause = f"{source}, line {skipped + reader.line_num}: {error}."
        raise UsageError(cause, "Check the quotes on that line and on the lines above it.") from None


def _parquet(source: str, file: IO[bytes]) -> Iterator[Block]:
    import pyarrow
    import pyarrow.parquet

    try:
        count = 0
        for batch in pyarrow.parquet.ParquetFile(file).iter_batches(BLOCK_ROWS, use_threads=False):
            columns: dict[str, Sequence[Any]] = {}
            for name, column in zip(batch.schema.names, batch.columns, strict=True):
                if pyarrow.types.is_timestamp(column.type):
                    column = column.cast("string")
                columns[plain_name(name)] = column.to_pylist()
            yield Block(source, "parquet", range(count + 1, count + len(batch) + 1), columns)
            count += len(batch)
    except pyarrow.ArrowException as error:
        raise UsageError(f"Cannot read {source} as Parquet: {error}.", "Check that the file is complete.") from None


def _plain_text(source: str, lines: Iterable[str]) -> Iterator[Block]:
    for numbers, texts in _nonblank_blocks(enumerate(lines, start=1)):
        yield Block(source, PLAIN_TEXT, numbers, {"text": [line.strip() for line in texts]})


def _title_length(above: list[str]) -> int:
    """How many of the lines above the first JSON object are a title. One that looks like JSON is a damaged row."""
    for number, line in enumerate(above):
        if re.search(r'[{}"]', line):
            return number
    return len(above)


def _header_separator(line: str, is_header: Callable[[set[str]], bool], min_columns: int) -> str | None:
    """The separator with which this line is a known header. The one that gives the most columns is tried first."""
    line = line[:10_000].strip("\r\n")
    splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for mark in SEPARATORS}
    for separator, names in sorted(splits.items(), key=lambda split: -len(split[1])):
        if len(names) >= min_columns and is_header(set(map(plain_name, names))):
            return separator
    return None


def _text_blocks(path: Path, text: TextIO, is_header: Callable[[set[str]], bool]) -> Iterator[Block]:
    """Tells JSON, JSON Lines, CSV and plain text apart by how the file begins."""
    source = str(path)
    suffixes = {suffix.lower() for suffix in path.suffixes}
    opening = text.read(4096).lstrip()
    text.seek(0)
    if JSON_DOCUMENT_START.match(opening):
        return _json_document(source, text)
    lines = _lines(text, source)
    head = list(islice(lines, TITLE_LINES))
    min_columns = 1 if suffixes & {".csv", ".tsv"} else 2  # in other files, one word alone is more likely a prompt
    for number, line in enumerate(head):
        if JSON_LINE_START.match(line):
            skipped = _title_length(head[:number])
            return _json_lines(source, enumerate(chain(head[skipped:], lines), start=skipped + 1))
        if separator := _header_separator(line, is_header, min_columns):
            return _csv(source, chain(head[number:], lines), number, separator)
    if suffixes & {".csv", ".tsv", ".jsonl", ".json", ".ndjson"} and "".join(head).strip():
        first = next(line for line in head if line.strip()).strip()[:100]
        raise UsageError(
            f"{source} has no header or row that Prony recognises. It begins with {first!r}.",
            "Name its columns, as in --input-columns text=Question, or pass --custom-dataset-type text.",
        )
    return _plain_text(source, chain(head, lines))


def read_blocks(path: Path, is_header: Callable[[set[str]], bool], plain: bool = False) -> Iterator[Block]:
    """`is_header` recognises a table's header by its plain names. A title above the header is skipped."""
    try:
        with path.open("rb") as raw:
            file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            magic = file.peek(4)[:4]
            if magic == b"PK\x03\x04":
                raise UsageError(f"{path} is a zip archive or a spreadsheet.", "Unpack it, or save it as CSV.")
            encoding = "utf-16" if magic[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"
            if magic == b"PAR1":
                yield from _parquet(str(path), file)
            elif plain:
                yield from _plain_text(str(path), _lines(io.TextIOWrapper(file, encoding), str(path)))
            else:
                yield from _text_blocks(path, io.TextIOWrapper(file, encoding), is_header)
    except UnicodeError:
        raise UsageError(f"{path} is not text in UTF-8 or UTF-16.", "Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read {path}: {reason}.", "Check the file.") from None
