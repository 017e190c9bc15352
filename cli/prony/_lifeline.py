"""Lets a child process notice that its parent is gone."""

import fcntl
import os
import signal
from collections.abc import Callable


def when_stdin_closes(act: Callable[[], object]) -> None:
    """The closing of a pipe can send SIGIO. A thread could watch it too, but a process that forks must have none."""
    signal.signal(signal.SIGIO, lambda *_: act())
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
