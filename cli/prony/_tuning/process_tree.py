"""Finds and ends every process below this one, also those that left their group or lost their parent."""

import ctypes
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def adopt_orphans() -> None:
    """A daemon then becomes a child of this process, and not of init."""
    _prctl(PR_SET_CHILD_SUBREAPER, 1)


def end_with_parent() -> None:
    _prctl(PR_SET_PDEATHSIG, signal.SIGTERM)


def _children() -> dict[int, list[int]]:
    """By their parent. Without /proc, as on macOS, there are none."""
    children = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, IndexError):
            parent = int((path / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children[parent].append(int(path.name))
    return children


def descendants(roots: Collection[int] | None = None) -> set[int]:
    """Of this process. With `roots`, only those and what is below them; a pid that is no longer ours is left out."""
    children = _children()
    found = set()
    waiting = [(pid, roots is None) for pid in children[os.getpid()]]
    while waiting:
        pid, is_wanted = waiting.pop()
        if is_wanted or pid in (roots or ()):
            found.add(pid)
        waiting += ((child, pid in found) for child in children.pop(pid, []))
    return found


def send(pids: Iterable[int], number: int) -> None:
    """A negative pid is a group."""
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
