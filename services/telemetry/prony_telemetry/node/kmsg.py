"""The kernel's ring buffer, or a file that stands in for it, read from a position that outlasts a restart."""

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
    """Where to go on after it: the next sequence number, or in a file the next byte."""
    line: str
    text: str
    priority: int | None
    since_boot_s: float | None


def _record(line: str, position: int | None) -> Record:
    if found := _RECORD.match(line):
        after = int(found[2]) + 1 if position is None else position
        return Record(after, found[0], found[4], int(found[1]) & 7, int(found[3]) / 1e6)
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
        """A position holds only within one of these."""
        return "ring" if self.is_ring else str(os.fstat(self.descriptor).st_ino)

    @property
    def was_replaced(self) -> bool:
        """As by a log's rotation."""
        now = self.path.stat()
        return not self.is_ring and (str(now.st_ino) != self.identity or now.st_size < self.position)

    def _from_the_ring(self) -> Iterator[Record]:
        while True:
            try:
                if not (data := os.read(self.descriptor, READ_BYTES)):
                    return
            except BlockingIOError:
                return
            except BrokenPipeError:  # the kernel has overwritten records; the gap in the numbers counts them
                continue
            if (record := _record(data.decode(errors="replace"), None)).position > self.position:
                self.overruns += (record.position - self.position - 1) * bool(self.position)
                yield record

    def _from_the_file(self) -> Iterator[Record]:
        """A line that is still being written waits for its end."""
        with os.fdopen(os.dup(self.descriptor), "rb") as file:
            file.seek(self.position)
            while (data := file.readline(READ_BYTES)).endswith(b"\n") or len(data) == READ_BYTES:
                yield _record(data.decode(errors="replace").rstrip(), file.tell())

    def read(self) -> Iterator[Record]:
        """What there is now."""
        for record in self._from_the_ring() if self.is_ring else self._from_the_file():
            self.position = record.position
            yield record

    def close(self) -> None:
        os.close(self.descriptor)
