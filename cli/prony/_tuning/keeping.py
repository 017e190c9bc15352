"""The keeper: the process that runs the user's commands, and ends them.

It has a session of its own, so no signal from the terminal reaches it. When its owner's pipe closes, for whatever
reason, it ends what it started and runs the reset commands. So the usual end and a killed owner take the same path.
"""

import os
import signal
import subprocess
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple, NoReturn

from setproctitle import setproctitle

from prony._output.notes import note
from prony._tuning import process_tree
from prony._tuning.commands import Command
from prony_common.processes import describe_exit

POLL_S = 0.05
GRACE_S = 5
KILL_LIMIT_S = 30
LOG_PIECE_BYTES = 256 << 10
LOG_BACKLOG_BYTES = 4 << 20
HURRY = signal.SIGUSR1


class Reset(NamedTuple):
    commands: list[Command]
    log: Path
    limit_s: float


class Finished(NamedTuple):
    reset_failure: str


class _Output:
    """A command writes to a file without a name, so it never waits for a reader. The log is a masked copy."""

    def __init__(self, log: Path, mask: Callable[[str], str]) -> None:
        self.file = tempfile.TemporaryFile("ab+")  # noqa: SIM115
        self._log = log
        self._mask = mask
        self._copied = 0

    def _write(self, text: str) -> None:
        with suppress(OSError), self._log.open("a", encoding="utf-8") as log:  # a full disk must not stop the end
            log.write(text)

    def _skip_to(self, place: int) -> None:
        piece = os.pread(self.file.fileno(), LOG_PIECE_BYTES, place)
        place += piece.find(b"\n") + 1
        self._write(f"[{place - self._copied:,} bytes came too fast to be masked, and are left out]\n")
        self._copied = place

    def copy(self, is_last: bool = False) -> None:
        """Whole lines only, since half of a secret would not be recognised."""
        size = os.fstat(self.file.fileno()).st_size
        if size - self._copied > LOG_BACKLOG_BYTES:
            self._skip_to(size - LOG_PIECE_BYTES)
        while self._copied < size:
            piece = os.pread(self.file.fileno(), LOG_PIECE_BYTES, self._copied)
            lines = piece[: max(piece.rfind(b"\n"), piece.rfind(b"\r")) + 1]
            piece = lines or (piece if is_last or len(piece) == LOG_PIECE_BYTES else b"")
            self._copied += len(piece)
            self._write(self._mask(piece.decode(errors="replace")))
            if not piece or not is_last:
                return


class Keeping:
    def __init__(self, mask: Callable[[str], str], has_started: bool) -> None:
        self._mask = mask
        self._outputs: list[_Output] = []
        self._process: subprocess.Popen[bytes] | None = None
        self.is_hurried = False
        self.is_told_to_end = False
        self._has_started = has_started

    def start(self, command: Command, log: Path) -> int | str:
        """The pid, or why it cannot be started."""
        try:
            self._outputs.append(output := _Output(log, self._mask))
            self._process = subprocess.Popen(
                command.arguments,
                env=command.environment,
                stdin=subprocess.DEVNULL,
                stdout=output.file,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                preexec_fn=process_tree.end_with_parent,
            )
        except OSError as error:
            return f"could not be started ({error.strerror})"
        self._has_started = True
        return self._process.pid

    def look(self) -> int | None:
        """The exit status of the last command. It also collects the orphans that have ended."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if self._process and ended[0] == self._process.pid:
                    self._process.returncode = os.waitstatus_to_exitcode(ended[1])
        return self._process.returncode if self._process else None

    def copy_logs(self, is_last: bool = False) -> None:
        for output in self._outputs:
            output.copy(is_last)

    def _wait(self, is_over: Callable[[], bool], limit_s: float) -> bool:
        deadline = time.monotonic() + limit_s
        while True:
            self.look()
            if (over := is_over()) or time.monotonic() > deadline:
                return over
            time.sleep(POLL_S)

    def _end(self, find: Callable[[], set[int]]) -> None:
        def kill() -> bool:
            process_tree.send(left := find(), signal.SIGKILL)
            return not left

        pids = find()
        process_tree.send(pids, signal.SIGTERM)
        process_tree.send(pids, signal.SIGCONT)  # a stopped process cannot act on SIGTERM
        self._wait(lambda: self.is_hurried or not find(), GRACE_S)
        if not self._wait(kill, KILL_LIMIT_S):
            note(f"These processes could not be ended: {', '.join(str(abs(pid)) for pid in sorted(find()))}.")
        self.copy_logs(is_last=True)

    def _running_group(self) -> set[int]:
        return {-self._process.pid} if self._process and self._process.returncode is None else set()

    def end_command(self) -> None:
        """What an earlier command left running stays: it may be the server."""
        if not (group := self._running_group()):
            self.copy_logs(is_last=True)
            return
        tree = process_tree.descendants([-pid for pid in group])
        self._end(lambda: process_tree.descendants(tree) or self._running_group())

    def end_all(self) -> None:
        self._end(lambda: process_tree.descendants() or self._running_group())
        while self._outputs:
            self._outputs.pop().file.close()

    def _run_to_end(self, command: Command, log: Path, limit_s: float) -> str:
        """How it failed, if it did."""
        if isinstance(started := self.start(command, log), str):
            return started
        has_ended = self._wait(lambda: self.look() is not None, limit_s)
        status = self.look()
        self.end_command()
        return (describe_exit(status) if status else "") if has_ended else f"did not end in {limit_s:g} s"

    def finish(self, reset: Reset) -> str:
        """How a reset failed, if one did. What a reset leaves running stays: it may be the user's own server."""
        self.end_command()
        left_running = process_tree.descendants()
        failures = [self._run_to_end(each, reset.log, reset.limit_s) for each in reset.commands if self._has_started]
        self._end(lambda: process_tree.descendants(left_running))
        return next(filter(None, failures), "")

    def answer(self, pipe: Connection) -> None:
        """Until the owner is done or gone."""
        with suppress(EOFError, OSError):
            while not self.is_told_to_end:
                if pipe.poll(4 * POLL_S):
                    if not (request := pipe.recv()):
                        return
                    method, *arguments = request
                    pipe.send(method(self, *arguments))
                self.look()
                self.copy_logs()


def keep(pipe: Connection, mask: Callable[[str], str], reset: Reset, has_started: bool) -> NoReturn:
    """Its last word on the pipe is a `Finished`."""
    keeping = Keeping(mask, has_started)
    try:
        os.setsid()
        setproctitle("prony keeper")
        signal.signal(HURRY, lambda *_: setattr(keeping, "is_hurried", True))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(keeping, "is_told_to_end", True))
        process_tree.adopt_orphans()
        try:
            keeping.answer(pipe)
        finally:
            failure = keeping.finish(reset)
        try:
            pipe.send(Finished(failure))
        except OSError:
            if failure:
                note(f"The --reset command {failure}. Its log is {reset.log}.")
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
