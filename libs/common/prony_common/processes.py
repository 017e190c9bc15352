"""Starts processes in milliseconds, by forking a launcher that has done the imports and nothing else.

The launcher and its children are one process group. The launcher kills the group when its owner's pipe closes. In
case the launcher itself is killed, each child also watches a second pipe from the owner, the lifeline.
"""

import asyncio
import gc
import os
import select
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from time import monotonic
from typing import Any, NoReturn

import structlog
import uvloop
from setproctitle import setproctitle

from prony_common.errors import PronyError
from prony_common.import_shortcuts import importing
from prony_common.observe import flush_traces
from prony_common.service import Job, race

STOPPED_LIMIT_S = 15

ProcessMain = Callable[[], Job]
"""What a process runs. It is pickled, so it is a module's function or a partial of one."""


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with code {status}"
    if status == -signal.SIGSTOP:
        return f"was stopped by a signal for {STOPPED_LIMIT_S} s, and was then killed"
    hint = " (by a user, or because the system ran out of memory)" if status == -signal.SIGKILL else ""
    return f"was killed by {signal.Signals(-status).name}{hint}"


async def until_signalled(*signals: signal.Signals) -> None:
    signalled = asyncio.Event()
    for number in signals:
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    await signalled.wait()


class Forker:
    """Create it before any event loop, thread or socket. Its processes never outlive their owner."""

    def __init__(self, prepare: Callable[[], object] = lambda: None) -> None:
        """The launcher calls `prepare` first. What that imports is shared by its processes, and spares their owner."""
        self._pipe, launcher_end = Pipe()
        lifeline, self._lifeline = os.pipe()
        self._exits: dict[int, asyncio.Future[tuple[int, PronyError | None]]] = {}
        self._count = 0
        gc.freeze()  # a garbage collection would write to every shared page, which copies it
        self.group = os.fork()
        if self.group == 0:
            self._pipe.close()
            os.close(self._lifeline)
            _serve_forks(launcher_end, lifeline, prepare)
        os.setpgid(self.group, self.group)  # so that the terminal's Ctrl+C does not reach the group
        launcher_end.close()
        os.close(lifeline)

    async def run(self, title: str, target: ProcessMain) -> int:
        """Runs a process to its end and returns its exit code, or raises the PronyError that ended it."""
        loop = asyncio.get_running_loop()
        self._count += 1
        number = self._count
        self._exits[number] = loop.create_future()
        try:
            self._pipe.send((number, title, target))
        except OSError:
            raise PronyError(f"Cannot start '{title}': the process 'prony launcher' was killed.") from None
        loop.add_reader(self._pipe.fileno(), self._on_child_exit)
        status, error = await self._exits[number]
        if error:
            raise error
        return status

    def _on_child_exit(self) -> None:
        try:
            number, status, error = self._pipe.recv()
        except (EOFError, OSError):  # the launcher was killed; its children go on
            asyncio.get_running_loop().remove_reader(self._pipe.fileno())
            return
        exited = self._exits.pop(number)
        if not exited.done():
            exited.set_result((status, PronyError(*error) if error else None))

    async def terminate(self, limit_s: float) -> None:
        """Asks every process to shut down cleanly, and waits until they have."""
        with suppress(OSError, TimeoutError):
            self._pipe.send(None)
            async with asyncio.timeout(limit_s):
                while self._exits:
                    await asyncio.sleep(0.005)

    def kill(self) -> None:
        with suppress(OSError):
            os.killpg(self.group, signal.SIGKILL)
            os.waitpid(self.group, 0)


class _Stopped:
    """A child that stays stopped would hold up its run for ever, so it is killed, and its owner replaces it."""

    def __init__(self) -> None:
        self._since: dict[int, float] = {}
        self.killed: set[int] = set()

    def check(self, pids: list[int]) -> None:
        now = monotonic()
        self._since = {pid: self._since.get(pid, now) for pid in pids if _is_stopped(pid)}
        for pid, since in self._since.items():
            if now - since >= STOPPED_LIMIT_S:
                os.kill(pid, signal.SIGKILL)
                self.killed.add(pid)


def _is_stopped(pid: int) -> bool:
    with suppress(AttributeError, ChildProcessError):  # macOS has no waitid before Python 3.13
        return os.waitid(os.P_PID, pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT) is not None
    return False


def _serve_forks(pipe: Connection, lifeline: int, prepare: Callable[[], object]) -> NoReturn:
    os.setpgid(0, 0)
    setproctitle("prony launcher")
    for ignored in (signal.SIGINT, signal.SIGTTOU):
        signal.signal(ignored, signal.SIG_IGN)
    children: dict[Any, tuple[int, int]] = {}  # each child holds a pipe open, and writes its error there
    stopped = _Stopped()
    try:
        with importing():
            prepare()
        while True:
            readable, _, _ = select.select([pipe, *children], [], [], 1)
            stopped.check([pid for _, pid in children.values()])
            for ready in readable:
                if ready is not pipe:  # a child has ended
                    number, pid = children.pop(ready)
                    error = None
                    with ready, suppress(EOFError):
                        error = ready.recv()
                    _, wait_status = os.waitpid(pid, 0)
                    status = -signal.SIGSTOP if pid in stopped.killed else os.waitstatus_to_exitcode(wait_status)
                    stopped.killed.discard(pid)
                    pipe.send((number, status, error))
                elif command := pipe.recv():  # Forker.run
                    number, title, target = command
                    reader, writer = Pipe(duplex=False)
                    pid = os.fork()
                    if pid == 0:
                        for inherited in (pipe, reader, *children):
                            inherited.close()
                        _run_child(title, target, lifeline, writer)
                    writer.close()
                    children[reader] = number, pid
                else:  # Forker.terminate
                    for _, pid in children.values():
                        os.kill(pid, signal.SIGTERM)
                        os.kill(pid, signal.SIGCONT)  # a stopped process cannot act on SIGTERM
    finally:
        os.killpg(0, signal.SIGKILL)
        os._exit(1)


def _run_child(title: str, target: ProcessMain, lifeline: int, errors: Connection) -> NoReturn:
    async def main() -> bool:
        async def finish() -> bool:
            await target()
            return True

        async def be_stopped() -> bool:
            await until_signalled(signal.SIGTERM)
            return False

        asyncio.get_running_loop().add_reader(lifeline, os._exit, 1)
        return await race(finish(), be_stopped())

    status = 1
    try:
        setproctitle(title)
        finished = uvloop.run(main())
        status = 0 if finished else 128 + signal.SIGTERM
    except PronyError as error:
        errors.send((error.cause, error.fix))
    except Exception:
        structlog.get_logger().exception("crashed", process=title)
    finally:
        flush_traces()
        sys.stderr.flush()
        os._exit(status)
