"""The kernel's ring buffer, or a file that stands in for it, read from a position that can be saved."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

KMSG = Path("/dev/kmsg")
READ_BYTES = 1 << 16
_RECORD = re.compile(r"(\d+),(\d+),(\d+),[^;]*;(.*)")


class Record(NamedTuple):
    position: int
    """Where to resume after it: the next sequence number, or in a file the next byte."""
    line: str
    text: str
    priority: int | None
    since_boot_s: float | None


def _record(line: str, position: int | None) -> Record:
    if match := _RECORD.match(line):
        next_position = int(match[2]) + 1 if position is None else position
        return Record(next_position, match[0], match[4], int(match[1]) & 7, int(match[3]) / 1e6)
    return Record(position or 0, line, line, None, None)


class KernelLog:
    def __init__(self, path: Path, position: int = 0) -> None:
        self.path = path
        self.position = position
        self.overruns = 0
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self.is_ring = stat.S_ISCHR(os.fstat(self.descriptor).st_mode)

    @property
    def identity(self) -> str:
        """A position is valid only while this stays the same."""
        return "ring" if self.is_ring else str(os.fstat(self.descriptor).st_ino)

    @property
    def was_replaced(self) -> bool:
        """Whether the file was rotated or truncated."""
        now = self.path.stat()
        return not self.is_ring and (str(now.st_ino) != self.identity or now.st_size < self.position)

    def _from_the_ring(self) -> Iterator[Record]:
        while True:
            try:
                data = os.read(self.descriptor, READ_BYTES)
            except BlockingIOError:
                return
            except BrokenPipeError:  # the kernel has overwritten records; the gap in the numbers counts them
                continue
            if not data:
                return
            record = _record(data.decode(errors="replace"), None)
            if record.position > self.position:
                if self.position:
                    self.overruns += record.position - self.position - 1
                yield record

    def _from_the_file(self) -> Iterator[Record]:
        """Stops before a line that is still being written."""
        with os.fdopen(os.dup(self.descriptor), "rb") as file:
            file.seek(self.position)
            while data := file.readline(READ_BYTES):
                if not data.endswith(b"\n") and len(data) < READ_BYTES:
                    return
                yield _record(data.decode(errors="replace").rstrip(), file.tell())

    def read(self) -> Iterator[Record]:
        """The records that are available now. It does not block."""
        records = self._from_the_ring() if self.is_ring else self._from_the_file()
        for record in records:
            self.position = record.position
            yield record

    def close(self) -> None:
        os.close(self.descriptor)
