"""Reads a file as JSON documents, one at a time: lines, an array, indented objects, or the rows of a Parquet file."""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import IO, Any, NamedTuple, TextIO, TypeVar

import msgspec

from prony_common.errors import UsageError
from prony_common.text import decoded
from prony_workload.datasets.account import Account
from prony_workload.datasets.layouts import IN_ENCODING, opened

MAX_CHARACTERS = 2 << 30
PARQUET = b"PAR1"
BETWEEN_INDENTED_OBJECTS = re.compile(r"(?<=\n\})\s*(?=\{)")

T = TypeVar("T")


class Document(NamedTuple):
    place: str
    """The file, and the line or the row."""
    data: Any
    """JSON, or a row that is decoded already."""

    def read_as(self, kind: type[T], fix: str) -> T:
        try:
            if isinstance(self.data, dict):
                return msgspec.convert(self.data, kind, strict=False)
            return msgspec.json.decode(self.data, type=kind, strict=False)
        except (msgspec.DecodeError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)[:300]
            is_cut = not isinstance(error, msgspec.ValidationError)
            raise UsageError(f"{self.place}: {cause}.", "Check that it is whole JSON." if is_cut else fix) from None


def _within_limit(text: str, place: str) -> str:
    if len(text) >= MAX_CHARACTERS:
        raise UsageError(f"{place} is one JSON value of over {MAX_CHARACTERS >> 30} GiB.", "Split it into lines.")
    return text


def _items(whole: Document) -> Iterator[Document]:
    if not re.match(r"\s*\[", whole.data):
        yield whole
        return
    for number, item in enumerate(whole.read_as(list[msgspec.Raw], ""), start=1):
        yield Document(f"{whole.place}, item {number}", item)


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "//", "```"))


def _text_documents(text: TextIO, name: str, account: Account) -> Iterator[Document]:
    encoding = IN_ENCODING[text.encoding]
    lines = enumerate(iter(lambda: _within_limit(text.readline(MAX_CHARACTERS), name), ""), start=1)
    filled = ((number, line) for number, line in lines if not line.isspace() and not _is_comment(line))
    for number, line in filled:
        if re.match(r"\s*[\[{]", line):
            break
        account.count("Left out, as a title above the rows", f"line {number}", noun="line")
    else:
        return
    if re.match(r"\s*\{", line) and line[-100:].rstrip().endswith("}"):
        second = next(filled, None)
        account.layout = ("JSON Lines" if second else "JSON") + encoding
        for own_number, own in chain([(number, line)], [second] if second else [], filled):
            yield Document(f"{name}, line {own_number}" if second else name, own)
        return
    account.layout = "JSON" + encoding
    values = BETWEEN_INDENTED_OBJECTS.split(_within_limit(line + text.read(MAX_CHARACTERS), name))
    for number, value in enumerate(values, start=1):
        yield from _items(Document(f"{name}, object {number}" if len(values) > 1 else name, value))


def _parquet_rows(file: IO[bytes], name: str) -> Iterator[Document]:
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(file).iter_batches(1, use_threads=False)
        for number, batch in enumerate(batches, start=1):
            yield Document(f"{name}, row {number}", batch.to_pylist()[0])
    except pyarrow.ArrowException as error:
        raise UsageError(f"Cannot read {name} as Parquet: {error}.", "Check that the file is complete.") from None


def documents(path: Path, name: str, account: Account) -> Iterator[Document]:
    """`name` is what the user called the file."""
    with opened(path, name) as file:
        if file.peek(4)[:4] == PARQUET:
            account.layout = "Parquet"
            yield from _parquet_rows(file, name)
        else:
            yield from _text_documents(decoded(file, name), name, account)
