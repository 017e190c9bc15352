"""An input file as workers get it: one block of bytes in which any turn can be looked up directly.

In order, it holds the turns' hash ids and contents; a `Row` for each turn; the number of each conversation's first
row; and the counts of rows and of conversations.
"""

import hashlib
import mmap
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec import Struct, msgpack

from prony_common.errors import PronyError

if TYPE_CHECKING:
    from prony_common.runlog import RunLog

NO_TIME = -(1 << 63)
PACKED_NAME = ".run/dataset"


class Content(Struct, omit_defaults=True, gc=False):
    """What one turn says. Media are URLs. A `payload` is a whole body; `messages` are a whole conversation."""

    texts: list[str] = []
    images: list[str] = []
    audios: list[str] = []
    videos: list[str] = []
    query: str | None = None
    passages: list[str] = []
    role: str = "user"
    system: str | None = None
    messages: list[dict[str, Any]] | None = None
    payload: dict[str, Any] | None = None
    extra: dict[str, Any] | None = None
    expected: list[str] = []
    """The right answers, of which a reply must give one."""

    @property
    def says_something(self) -> bool:
        return any((self.texts, self.images, self.audios, self.videos, self.query, self.messages, self.payload))


class Row(NamedTuple):
    """`at` and `delay` are nanoseconds or NO_TIME. The `*_at` fields are offsets. An unknown length is negative."""

    at: int
    delay: int
    hashes_at: int
    content_at: int
    hash_count: int
    content_size: int
    input_tokens: int
    output_tokens: int


_CODES = "qqqqiiii"
ROW = np.dtype([(name, f"<{code}") for name, code in zip(Row._fields, _CODES, strict=True)])
COUNTS = struct.Struct("<qq")
_unpack_row = struct.Struct(f"<{_CODES}").unpack_from
_decode = msgpack.Decoder(Content).decode


class Dataset:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self._data = data
        rows, conversations = COUNTS.unpack(data[-COUNTS.size :])
        firsts_at = len(data) - COUNTS.size - 8 * (conversations + 1)
        self._rows_at = firsts_at - rows * ROW.itemsize
        self.firsts = np.frombuffer(data, "<i8", conversations + 1, firsts_at)
        self.rows = np.frombuffer(data, ROW, rows, self._rows_at)

    @classmethod
    def open(cls, path: Path) -> "Dataset":
        with path.open("rb") as file:
            return cls(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def __len__(self) -> int:
        return len(self.firsts) - 1

    def turn_count(self, conversation: int) -> int:
        return int(self.firsts[conversation + 1] - self.firsts[conversation])

    def row(self, conversation: int, turn: int) -> Row:
        number = int(self.firsts[conversation]) + turn
        return Row._make(_unpack_row(self._data, self._rows_at + number * ROW.itemsize))

    def start_time(self, conversation: int) -> int:
        return self.row(conversation, 0).at

    def hash_ids(self, row: Row) -> tuple[int, ...]:
        return struct.unpack_from(f"<{row.hash_count}q", self._data, row.hashes_at)

    def hash_array(self, row: Row) -> np.ndarray:
        return np.frombuffer(self._data, "<i8", row.hash_count, row.hashes_at)

    def packed_contents(self, conversation: int) -> list[memoryview]:
        rows = self.rows[self.firsts[conversation] : self.firsts[conversation + 1]]
        data = memoryview(self._data)
        return [
            data[at : at + size]
            for at, size in zip(rows["content_at"].tolist(), rows["content_size"].tolist(), strict=True)
        ]

    def each_packed_content(self) -> Iterator[tuple[int, bytes]]:
        """With its row's number."""
        for number in map(int, np.flatnonzero(self.rows["content_size"])):
            row = Row._make(_unpack_row(self._data, self._rows_at + number * ROW.itemsize))
            yield number, self._data[row.content_at : row.content_at + row.content_size]

    def content(self, row: Row) -> Content | None:
        return _decode(self._data[row.content_at : row.content_at + row.content_size]) if row.content_size else None

    def sha256(self) -> str:
        """A hash of the requests, so it does not depend on the input file's name, layout or line ends."""
        digest = hashlib.sha256(memoryview(self._data)[: self._rows_at])
        for start in range(0, len(self.rows), 1 << 16):
            rows = self.rows[start : start + (1 << 16)].copy()
            rows["input_tokens"][rows["content_size"] > 0] = 0  # a text's length depends on the tokenizer
            digest.update(rows.tobytes())
        digest.update(self.firsts.tobytes())
        return digest.hexdigest()


async def fetch_dataset(log: "RunLog", folder: Path | None) -> Dataset | None:
    """Processes on the run's own host share the file in its `folder`. Others get it from the bus."""
    if not log.plan.workload.dataset:
        return None
    if folder and (folder / PACKED_NAME).exists():
        return Dataset.open(folder / PACKED_NAME)
    with tempfile.TemporaryFile() as file:  # a mapped file, so that it does not count as the worker's memory
        if await log.bus.copy_blob(log.subjects.dataset_blob, file):
            file.flush()
            return Dataset(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    raise PronyError("The run's input file is not on the bus.")
