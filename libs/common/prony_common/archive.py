"""Record batches that have been moved off the bus, so that a long run's log stays small.

Each records-manager has one file. It holds the messages of its share in order, each with its number in the log.
"""

import os
import struct
import zlib
from collections.abc import AsyncGenerator, Iterator
from contextlib import ExitStack, aclosing
from pathlib import Path
from typing import BinaryIO

from prony_common.bus import Bus
from prony_common.live import WORK
from prony_common.subjects import Subjects

HEAD = struct.Struct("<QII")  # the number in the log, the length, and the CRC-32 of the data
SUFFIX = ".batches"

Archived = tuple[int, bytes]


def folder_of(results: Path, run: str) -> Path:
    """Where the records-managers of a run keep what is not a result."""
    return results / WORK / f"records-{run}"


def _next_in(file: BinaryIO) -> Archived | None:
    """None at the end, and before a message that is not whole: it is being written, or a power cut has torn it."""
    start = file.tell()
    if len(head := file.read(HEAD.size)) == HEAD.size:
        sequence, length, checksum = HEAD.unpack(head)
        data = file.read(min(length, 1 << 24))
        if sequence and len(data) == length and zlib.crc32(data) == checksum:
            return sequence, data
    file.seek(start)
    return None


class Archive:
    def __init__(self, folder: Path, share: int) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path = folder / f"{share}{SUFFIX}"
        self._file = self._path.open("a+b")
        self.unsynced_bytes = 0

    def replay(self) -> Iterator[Archived]:
        """Read it to its end before the first `add`."""
        self._file.seek(0)
        while archived := _next_in(self._file):
            yield archived
        self._file.truncate()

    def add(self, sequence: int, data: bytes) -> None:
        self._file.write(HEAD.pack(sequence, len(data), zlib.crc32(data)))
        self._file.write(data)
        self.unsynced_bytes += len(data)

    def sync(self) -> None:
        """From now on, the bus may forget what was added."""
        self._file.flush()
        os.fsync(self._file.fileno())
        for folder in self._path.parents[:2]:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        self.unsynced_bytes = 0

    def close(self) -> None:
        self._file.raw.close()  # without a flush, which would fail again on a full disk


class _Merged(ExitStack):
    """All of a run's archives as one, while they grow."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._files: dict[Path, BinaryIO] = {}
        self._heads: dict[Path, Archived | None] = {}

    def between(self, after: int, before: float) -> Iterator[Archived]:
        for path in self._folder.glob(f"*{SUFFIX}"):
            if path not in self._files:
                self._files[path] = self.enter_context(path.open("rb"))
            self._heads[path] = self._heads.get(path) or _next_in(self._files[path])
        while waiting := [(head, path) for path, head in self._heads.items() if head and head[0] < before]:
            head, path = min(waiting)
            self._heads[path] = _next_in(self._files[path])
            if head[0] > after:
                yield head


async def whole_log(bus: Bus, subjects: Subjects, results: Path, to_the_end: bool) -> AsyncGenerator[bytes]:
    """Every message in order, wherever it is now. It follows the log as that grows, unless `to_the_end`."""
    position = 0
    is_caught_up = False
    # While records are being discarded, the server may announce the end too early. Facts are never discarded.
    last_fact = await bus.last_sequence(subjects.log_name, subjects.facts)
    with _Merged(folder_of(results, subjects.run)) as archives:
        async with aclosing(bus.follow(subjects.log_name, subjects.log)) as messages:
            async for message in messages:
                if message is None:
                    is_caught_up = True
                else:
                    if message.sequence > position + 1:
                        for _, data in archives.between(position, message.sequence):
                            yield data
                    position = message.sequence
                    yield message.data
                if to_the_end and is_caught_up and position >= last_fact:
                    break
        for _, data in archives.between(position, float("inf")):
            yield data
