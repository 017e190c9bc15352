"""Opens a file, and tells JSON, JSON Lines, CSV, Parquet and plain text apart by how it begins."""

import csv
import gzip
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from prony_common.errors import UsageError
from prony_common.text import decoded
from prony_workload.datasets import hints, tables
from prony_workload.datasets.account import Account, quoted
from prony_workload.datasets.printed_tables import TABLE_FRAME, refuse_vertical
from prony_workload.datasets.tables import NO_SEPARATOR, Block

TITLE_LINES = 30
SEPARATORS = ",;\t|"
IN_ENCODING = {"utf_8_sig": "", "utf_16": " in UTF-16", "cp1252": " in Windows-1252"}
TABLE_SUFFIXES = {".csv", ".tsv"}
JSON_SUFFIXES = {".jsonl", ".json", ".ndjson"}
PROSE_SUFFIXES = {".txt", ".md", ".text"}
NOT_READ = {
    b"PK\x03\x04": "a zip archive or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
    b"\xfd7zX": "compressed with xz",
    b"BZh9": "compressed with bzip2",
    b"%PDF": "a PDF",
}
# An array, an indented object, or an object that holds the rows under "data".
JSON_DOCUMENT_START = re.compile(
    r'\[\s*(\{\s*"|\]|\[\s*\{|"(?:[^"\\\n]|\\.)*+("\s*[,\]]|\Z))|\{\s*\n|\{\s*"data"\s*:\s*\['
)
JSON_LINE_START = re.compile(r'\s*\{\s*"')
NUMBERS_AND_DATES = re.compile(r"[\d\s.:TZ-]+[,;|\t ]\s*[\d.][\d\s.:TZ,;|-]*")
AS_TEXT = "pass --custom-dataset-type text"

KnownColumns = Callable[[list[str]], int]
"""How many of a line's values are known names of columns. It gives 0 if they are not enough for a request."""


class Header(NamedTuple):
    known: int
    columns: int
    line: int
    separator: str


def _split(lines: list[str], separator: str) -> list[list[str]]:
    cut = (line[:100_000] for line in lines)
    csv.field_size_limit(tables.MAX_LINE_CHARACTERS)
    return [row for row in csv.reader(cut, delimiter=separator, skipinitialspace=separator != "\t") if any(row)]


def _fits(header: Header, head: list[str], suffixes: set[str]) -> bool:
    """Whether the lines around it bear out that this one is a header, and no prompt or row."""
    above = _split(head[: header.line], header.separator)
    unframed = [line for line in head[header.line :] if not TABLE_FRAME.fullmatch(line.strip())]
    names, *below = _split(unframed, header.separator)
    if suffixes & TABLE_SUFFIXES:
        return header.known > 1 or not above or len(names) == 1 or sum(map(bool, above[-1])) != len(names)
    if len(names) == 1:
        is_yaml = names[0].rstrip().endswith(":") and any(row[0].startswith("- ") for row in below)
        return not above and not is_yaml and not suffixes & PROSE_SUFFIXES
    is_regular = 2 * sum(len(row) == len(names) for row in below) > len(below)
    return is_regular and not any(len(name.split()) > 3 or name.endswith(("?", ".", "!")) for name in names)


def _header(head: list[str], suffixes: set[str], known_columns: KnownColumns) -> Header | None:
    """The line with the most known names."""
    found = []
    for number, line in enumerate(head):
        marks = [mark for mark in SEPARATORS if mark in line] or [NO_SEPARATOR]
        for mark in marks:
            for names in _split([line], mark):
                if len(names) <= tables.MAX_COLUMNS and (known := known_columns(names)):
                    found.append(Header(known, len(names), number, mark))
    found.sort(key=lambda header: (-header.known, header.line, -header.columns))
    return next((header for header in found if _fits(header, head, suffixes)), None)


def _json_start(source: str, head: list[str], suffixes: set[str]) -> int | None:
    """The number of lines above the JSON, or None if the file is something else."""
    filled = [number for number, line in enumerate(head) if line.strip()]
    objects = [number for number in filled if JSON_LINE_START.match(head[number])]
    if suffixes & JSON_SUFFIXES:  # a line that looks like JSON is a damaged row, and no title
        return next((number for number in filled if re.search(r'[{}"]|^\s*\[', head[number])), None)
    if filled and JSON_DOCUMENT_START.match("".join(line[:4096] for line in head).lstrip()):
        return 0
    if 2 * len(objects) <= len(filled):
        return None
    title = [head[number] for number in filled if number < objects[0]]
    if suffixes & PROSE_SUFFIXES and not all(line.startswith(("#", "//")) for line in title):
        cause = f"{source}, line {objects[0] + 1}: JSON follows plain text, which may be a title or prompts."
        raise UsageError(cause, f"Remove the title. If each line is a prompt, {AS_TEXT}.")
    return objects[0]


def _note_title(head: list[str], length: int, account: Account) -> None:
    for number, line in enumerate(head[:length], start=1):
        if line.strip(SEPARATORS + " \n"):
            account.count("Left out, as a title above the rows", f"line {number}", noun="line")


def _refuse_unknown_table(source: str, head: list[str], suffixes: set[str]) -> None:
    filled = [line.strip() for line in head if line.strip()]
    is_numbers = len(filled) > 1 and all(NUMBERS_AND_DATES.fullmatch(x[:40]) for x in filled[1:])
    if filled and (is_numbers or suffixes & (TABLE_SUFFIXES | JSON_SUFFIXES)):
        raise UsageError(
            f"{source} has no header or row that Prony recognises. It begins with {quoted(filled[0], 100)}.",
            f"Add a header, or say what its names mean, as in --input-columns text=Question; or {AS_TEXT}.",
        )


def _text_blocks(
    source: str, text: TextIO, suffixes: set[str], known_columns: KnownColumns, account: Account
) -> tuple[str, Iterator[Block]]:
    """With the name of the layout."""
    head = list(islice(iter(lambda: text.readline(tables.MAX_LINE_CHARACTERS), ""), TITLE_LINES))
    text.seek(0)
    lines = tables.lines_of(text, source)
    if 10 * sum(line.count("\0") for line in head) > sum(map(len, head)):
        raise UsageError(f"{source} is not text: it has zero bytes.", "Save it as UTF-8.")
    refuse_vertical(source, head)
    header = _header(head, suffixes, known_columns) if suffixes & TABLE_SUFFIXES else None
    if not header and (skipped := _json_start(source, head, suffixes)) is not None:
        _note_title(list(islice(lines, skipped)), skipped, account)
        opening = "".join(line[:4096] for line in head[skipped:]).lstrip()
        if opening.startswith("[") or JSON_DOCUMENT_START.match(opening) or _is_wrapped(head[skipped:]):
            return "JSON", tables.json_document(source, text, skipped, account)
        return "JSON Lines", tables.json_lines(source, enumerate(lines, start=skipped + 1), account)
    if header := header or _header(head, suffixes, known_columns):
        _note_title(list(islice(lines, header.line)), header.line, account)
        return "CSV", tables.csv_table(source, lines, header.line, header.separator, account)
    _refuse_unknown_table(source, head, suffixes)
    if remark := hints.on_plain_text(head, suffixes):
        account.remarks.append(remark)
    return "one prompt a line", tables.plain_text(source, lines)


def _is_wrapped(head: list[str]) -> bool:
    """Whether the first object goes on in the next line, or a comma follows it."""
    return len(head) > 1 and bool(JSON_LINE_START.match(head[0])) and head[0].rstrip().endswith((",", "[", "{"))


@contextmanager
def opened(path: Path, source: str) -> Iterator[Any]:
    """Its bytes, unpacked if it is gzipped. `source` is what the user called the file."""
    try:
        with path.open("rb") as raw:
            yield gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
    except UnicodeError:
        raise UsageError(f"{source} changes its encoding partway.", "Save it as UTF-8.") from None
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise UsageError(f"Cannot read {source}: {reason}.", "Check the file.") from None


def read_blocks(
    path: Path, source: str, known_columns: KnownColumns, account: Account, plain: bool = False
) -> Iterator[Block]:
    """`plain` makes each line a prompt."""
    with opened(path, source) as file:
        magic = file.peek(6)[:6]
        if magic[:4] in NOT_READ:
            raise UsageError(f"{source} is {NOT_READ[magic[:4]]}.", "Unpack it, or save it as CSV.")
        if magic.startswith((b"PAR1", b"ARROW1")):
            account.layout = "Parquet" if magic.startswith(b"PAR1") else "Arrow"
            yield from tables.arrow_table(source, file, account.layout)
            return
        text = decoded(file, source)
        if plain:
            layout, blocks = "one prompt a line", tables.plain_text(source, tables.lines_of(text, source))
        else:
            suffixes = {suffix.lower() for suffix in Path(source).suffixes}
            layout, blocks = _text_blocks(source, text, suffixes, known_columns, account)
        account.layout = layout + IN_ENCODING[text.encoding]
        if text.encoding == "cp1252":
            account.remarks.append("The file is not UTF-8. Unless its language is West European, save it as UTF-8.")
        yield from blocks
