"""Standard output and error that may be closed, full or hung up, without costing a run its results."""

import errno
import io
import os
import sys
from typing import TYPE_CHECKING

from prony_common.errors import PronyError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Stream(io.FileIO):
    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if self.fileno() == 2 or error.errno == errno.EIO:  # notes matter less than the run; or nobody is there
                return memoryview(data).nbytes
            if isinstance(error, BrokenPipeError):
                raise
            raise PronyError(f"Cannot write the output: {error.strerror}.", "Send it to another place.") from None


def _text(descriptor: int) -> io.TextIOWrapper:
    # Always with a buffer: under PYTHONUNBUFFERED, Python drops the rest of a long write that the kernel cuts short.
    buffered = io.BufferedWriter(_Stream(descriptor, "w", closefd=False))
    return io.TextIOWrapper(buffered, encoding="utf-8", errors="replace", line_buffering=True)


def open_standard_streams() -> None:
    # A closed one would be taken by the next file that is opened, which would then get the output.
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = _text(1)
    sys.stderr = _text(2)
