"""The owner's side of the keeper, which is in `keeping`."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Pipe
from pathlib import Path
from typing import Any

from prony._tuning import process_tree
from prony._tuning.commands import Command
from prony._tuning.keeping import HURRY, POLL_S, Finished, Keeping, Reset, keep
from prony_common.errors import PronyError


class Keeper:
    """Make it before any thread. `in_fork` closes what the keeper must not hold."""

    def __init__(self, mask: Callable[[str], str], reset: Reset, in_fork: Callable[[], None]) -> None:
        self._mask = mask
        self._reset = reset
        self._in_fork = in_fork
        self._has_started = False
        self._is_replacement = False
        self._group: int | None = None
        self._finished: Finished | None = None
        self._fork()

    def _fork(self) -> None:
        self._pipe, other_end = Pipe()
        self._pid = os.fork()
        if self._pid == 0:
            self._pipe.close()
            self._in_fork()
            keep(other_end, self._mask, self._reset, self._has_started)
        other_end.close()

    def _replace(self) -> None:
        """Only once, so that the reset still runs."""
        if self._is_replacement:
            self._finished = Finished("may not have run" if self._reset.commands else "")
            return
        self._is_replacement = True
        self._pipe.close()
        self._fork()

    def _send(self, request: object) -> None:
        with suppress(OSError):  # its last word may still be there to read
            self._pipe.send(request)

    def _receive(self) -> Any:
        try:
            answer = self._pipe.recv()
        except (EOFError, OSError):
            process_tree.send([-self._group] if self._group else [], signal.SIGKILL)
            self._group = None
            self._replace()
            raise PronyError("The process 'prony keeper' was killed.", "Check that no server is left.") from None
        if isinstance(answer, Finished):
            self._finished = answer
        return answer

    def _ask(self, *request: object) -> Any:
        self._send(request)
        answer = self._receive()
        if self._finished:
            raise PronyError("The process 'prony keeper' was told to end, and has ended the server.")
        return answer

    def start(self, command: Command, log: Path) -> str:
        """Why it could not, if so."""
        self._has_started = True
        started = self._ask(Keeping.start, command, log)
        self._group = started if isinstance(started, int) else None
        return started if isinstance(started, str) else ""

    def exit_status(self) -> int | None:
        status: int | None = self._ask(Keeping.look)
        return status

    def end_command(self) -> None:
        self._ask(Keeping.end_command)
        self._group = None

    def end_all(self) -> None:
        self._ask(Keeping.end_all)
        self._group = None

    def hurry(self) -> None:
        """From now on a process gets no time to end by itself."""
        if not self._finished:
            process_tree.send([self._pid], HURRY)

    def close_in_fork(self) -> None:
        self._pipe.close()

    def finish(self, should_leave: Callable[[], bool]) -> str:
        """How a reset failed, if one did. If the owner leaves, the keeper goes on alone."""
        self._send(None)
        while not self._finished and not should_leave():
            try:
                if self._pipe.poll(POLL_S):
                    self._receive()
            except PronyError:
                self._send(None)  # to its replacement
        if not self._finished:
            return ""
        os.waitpid(self._pid, 0)
        return self._finished.reset_failure
