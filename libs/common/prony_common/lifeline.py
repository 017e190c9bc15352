"""Lets a child process notice that its parent is gone."""

import fcntl
import os
import select
import signal
from collections.abc import Callable
from itertools import count


def when_stdin_closes(act: Callable[[], object]) -> None:
    """Acts once. Call it after the input has been read.

    The closing of a pipe can send SIGIO. A thread could watch it too, but a process that forks must have none.
    """
    closings = count()  # a second signal can interrupt the handler of the first, and `next` is atomic

    def act_if_closed(*_: object) -> None:
        if select.select([0], [], [], 0)[0] and next(closings) == 0:
            act()

    signal.signal(signal.SIGIO, act_if_closed)
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
    act_if_closed()
