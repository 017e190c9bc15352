"""The process in which the Python API runs a load: arguments in, and a result or an error out, as JSON."""

import fcntl
import os
import signal
import sys

import msgspec

from prony._main import ONE_THREAD
from prony_common.errors import Interrupted, PronyError, UsageError


def _execute(command: str, arguments: list[str]) -> object:
    from prony._commands import profile as _profile
    from prony._commands import search as _search
    from prony._commands import sweep as _sweep
    from prony._sweep_points import is_series
    from prony_common.files import file_names

    if command == "sweep":
        return _sweep.sweeper_for(arguments)[1].run()
    options, given, targets = _profile.read_options(arguments, command)
    if command == "search":
        return _search.Searcher(options, given, targets).run()
    if is_series(given) or targets:
        raise UsageError("profile() makes one run, and has no targets.", "For lists, repeats and slo, call sweep().")
    result = _profile.profile(options, given.request(), [])
    prefix = result.summary["input_config"].get("artifacts", {}).get("prefix")
    return f"{result.folder}/{file_names(prefix).summary}"


def _end_with_the_caller() -> None:
    """The pipe's closing then sends SIGIO, which is fatal. A thread would watch it too, but this process forks."""
    signal.signal(signal.SIGIO, lambda *_: os._exit(1))
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)


def main() -> None:
    os.environ.update(ONE_THREAD)
    command, *arguments = msgspec.json.decode(sys.stdin.buffer.readline())
    _end_with_the_caller()
    try:
        answer = msgspec.json.encode([_execute(command, arguments), None])
        status = 0
    except PronyError as error:
        answer = msgspec.json.encode([None, [error.cause, error.fix]])
        status = error.exit_status
    except KeyboardInterrupt:
        answer = b""
        status = Interrupted.exit_status
    sys.stdout.buffer.write(answer)
    sys.stdout.flush()
    os._exit(status)


if __name__ == "__main__":
    main()
