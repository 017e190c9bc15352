"""A file of lines to which all of a run's records-managers append."""

import heapq
import os
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple


class Part(NamedTuple):
    """What one of them wrote. Each piece has a place in the log, and a start and a length in the file."""

    places: "array[int]"
    starts: "array[int]"
    lengths: "array[int]"

    def add(self, place: int, start: int, length: int) -> None:
        if self.places and (self.places[-1], self.starts[-1] + self.lengths[-1]) == (place, start):
            self.lengths[-1] += length
            return
        self.places.append(place)
        self.starts.append(start)
        self.lengths.append(length)

    def pieces(self) -> Iterator[tuple[int, int, int]]:
        return zip(self.places, self.starts, self.lengths, strict=True)


class Draft:
    def __init__(self, path: Path, scratch: Path) -> None:
        self.part = Part(array("q"), array("q"), array("q"))
        self.others: list[Part] = []
        self._path = path
        self._whole_path = scratch / f"whole-{path.name}"
        self._file = path.open("a+b", buffering=0)
        self._whole: BinaryIO | None = None

    def write(self, place: int, lines: Iterable[bytes]) -> None:
        for piece in lines:
            rest = memoryview(piece)
            while rest:
                length = self._file.write(rest)
                self.part.add(place, self._file.tell() - length, length)
                rest = rest[length:]

    def whole(self) -> BinaryIO:
        """A file with every line once, which the caller may move. The shared one stays, in case this process dies."""
        parts = [self.part, *self.others]
        if self._path.parent == self._whole_path.parent:  # it is not shared
            return self._file
        if sum(sum(part.lengths) for part in parts) == self._path.stat().st_size:
            with suppress(OSError):  # not every file system has hard links
                os.link(self._path, self._whole_path)
                self._whole = self._whole_path.open("rb")
        if not self._whole:  # a records-manager was restarted, and has written its lines again
            self._whole = self._whole_path.open("wb")
            for _, start, length in heapq.merge(*(part.pieces() for part in parts)):
                self._whole.write(os.pread(self._file.fileno(), length, start))
        return self._whole

    def close(self) -> None:
        self._file.close()
        if self._whole:
            with suppress(OSError):  # it would flush, and fail again on a full disk
                self._whole.close()
