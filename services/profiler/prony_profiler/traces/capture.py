"""The traces that a server writes during one run."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

from prony_common.errors import PronyError
from prony_common.kernel_traces import Trace
from prony_profiler.traces.reduce import TraceBuilder, trace_files, without_repeats

# Both servers write before they answer the request to stop. The waits are for a shared disk, and for a router.
FIRST_FILE_S = 15
QUIET_S = 2
POLL_S = 0.25
Stamps = dict[Path, tuple[int, int]]


class Capture:
    """Make it before the profiler starts. No clocks are compared, since the server's may differ."""

    def __init__(self, folder: Path, pause: Callable[[float], None] = sleep) -> None:
        self._folder = folder
        self._pause = pause
        self._before = set(self._stamps())

    def _stamps(self) -> Stamps:
        stamps = {}
        with suppress(PronyError):  # the server makes the folder with its first trace
            for path in trace_files(self._folder):
                with suppress(OSError):
                    status = path.stat()
                    stamps[path] = status.st_size, status.st_mtime_ns
        return stamps

    def _new(self) -> Stamps:
        """By name, since an earlier run's trace may still have been growing."""
        return {path: stamp for path, stamp in self._stamps().items() if path not in self._before}

    def _settled(self, deadline: float) -> Stamps:
        seen = self._new()
        quiet_s = 0.0
        while quiet_s < (QUIET_S if seen else FIRST_FILE_S) and monotonic() < deadline:
            self._pause(POLL_S)
            now = self._new()
            quiet_s = quiet_s + POLL_S if now == seen else 0
            seen = now
        return seen

    def read(self, limit_s: float) -> Trace:
        """Waits for at most `limit_s`. A file that cannot be read is a warning, unless no other has GPU work."""
        deadline = monotonic() + limit_s
        while True:
            files = self._settled(deadline)
            if not files:
                trace_files(self._folder)  # it says why, if the folder cannot be read
                raise PronyError(
                    f"The server wrote no trace in {self._folder}.",
                    "Give the folder that its profiler writes to, as this machine sees it.",
                )
            builder = TraceBuilder()
            errors = []
            for path in without_repeats(sorted(files)):
                try:
                    builder.add(path)
                except PronyError as error:
                    errors.append(error)
            if self._new() == files or monotonic() >= deadline:
                break
        if errors and not builder.has_kernels:
            raise errors[0]
        builder.warnings += (f"{error.cause} It is left out." for error in errors)
        return builder.trace()
