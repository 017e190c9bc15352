"""Work that takes seconds of a core, such as a fit. One piece runs at a time, and its result is kept.

Each runs in a process of its own with a low priority. So a benchmark on the same machine comes first, the pages keep
answering, the work can be ended at its limits, and its memory is given back.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, redirect_stdout, suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any, NamedTuple, TypeVar

from prony_common.errors import PronyError

T = TypeVar("T")
TIME_LIMIT_S = 180
MEMORY_LIMIT_MIB = 512
TOO_LARGE = 75  # an exit code
WAIT_S = 1.5
MOST_KEPT = 100
FAILURE_KEPT_S = 300
NICENESS = 10
BY_COMMAND = "prony fit and prony predict have no such limit."


class Failure(NamedTuple):
    message: str
    at: float


def _in_a_process(work: Callable[[], T]) -> T:
    # With -P, no module is taken from the current folder, which may be the served one.
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(command, input=pickle.dumps(work), capture_output=True, check=False)
    if done.returncode == -signal.SIGALRM:
        raise PronyError(f"The dashboard stopped this after {TIME_LIMIT_S} s.", BY_COMMAND)
    if done.returncode == TOO_LARGE:
        raise PronyError(f"The dashboard stopped this at {MEMORY_LIMIT_MIB} MiB of memory.", BY_COMMAND)
    if done.returncode:
        last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
        cause = f"The process that works this out ended with code {done.returncode}. {last_words}"
        raise PronyError(cause.strip(), "Try prony fit and prony predict.")
    result, refusal = pickle.loads(done.stdout)
    if refusal:
        raise PronyError(*refusal)
    return result  # type: ignore[no-any-return]


class SlowWork:
    """Nothing waits in a queue: work that finds another under way begins when it is next asked for."""

    def __init__(self, memory: AbstractContextManager[Any]) -> None:
        """`memory` is held while a piece of work runs."""
        self._memory = memory
        self._lock = threading.Lock()
        self._kept: dict[Hashable, Any] = {}
        self._running: threading.Thread | None = None

    def _run(self, key: Hashable, prepare: Callable[[], Callable[[], T]]) -> None:
        result: T | Failure
        try:
            with self._memory:
                result = _in_a_process(prepare())
        except Exception as error:  # whoever asks must hear of it, or they would wait for ever
            result = Failure(str(getattr(error, "detail", error)), monotonic())
        with self._lock:
            self._kept[key] = result
            if len(self._kept) > MOST_KEPT:
                del self._kept[next(iter(self._kept))]

    def _take(self, key: Hashable) -> Any:
        """What was asked for last is kept longest."""
        found = self._kept.pop(key, None)
        if found is None or (isinstance(found, Failure) and monotonic() - found.at > FAILURE_KEPT_S):
            return None
        self._kept[key] = found
        return found

    def result(self, key: Hashable, prepare: Callable[[], Callable[[], T]]) -> T | None:
        """None if it is not there yet. `prepare` runs in this process, and gives the work, which must be picklable."""
        with self._lock:
            found = self._take(key)
            if found is None and not (self._running and self._running.is_alive()):
                self._running = threading.Thread(target=self._run, args=(key, prepare), daemon=True)
                self._running.start()
            running = self._running
        if found is None and running:
            running.join(WAIT_S)
            with self._lock:
                found = self._take(key)
        if isinstance(found, Failure):
            raise PronyError(found.message)
        return found  # type: ignore[no-any-return]


def _end_if_too_large() -> None:
    """In a pod, the kernel would end the server too. A limit on address space would count what Arrow only reserves."""
    with suppress(OSError):
        while int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") < MEMORY_LIMIT_MIB << 20:
            sleep(0.05)
        os._exit(TOO_LARGE)


def _main() -> None:
    os.nice(NICENESS)
    signal.alarm(TIME_LIMIT_S)  # its own, so that it also ends if the server has gone
    threading.Thread(target=_end_if_too_large, daemon=True).start()
    answer: tuple[object, tuple[str, str] | None]
    try:
        with redirect_stdout(sys.stderr):
            answer = pickle.load(sys.stdin.buffer)(), None
    except PronyError as error:
        answer = None, (error.cause, error.fix)
    sys.stdout.buffer.write(pickle.dumps(answer))


if __name__ == "__main__":
    _main()
