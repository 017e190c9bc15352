"""The process that runs one submitted benchmark.

It reads the submission from standard input. On standard output it gives null if the benchmark's last event was sent,
or else the outcome, which the scheduler then announces.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

import msgspec
import structlog

from prony_common.bus import Bus
from prony_common.errors import Interrupted, PronyError
from prony_common.events import AnyEvent, SweepFinished
from prony_common.messages import Stop
from prony_common.observe import configure_logs, flush_traces
from prony_common.outcomes import Outcome, outcome_of_error
from prony_common.plan import Plan
from prony_common.runlog import RunLog
from prony_plan.submission import Submission, check_submission
from prony_scheduler.benchmarks import run_benchmark
from prony_scheduler.needed_services import watch_services
from prony_scheduler.observer import Observer
from prony_scheduler.session import LongLivedServices, Session


class _Log(Observer):
    def note(self, text: str) -> None:
        structlog.get_logger(service="scheduler").info(text)


class _Session(Session):
    announced_end = False

    def announce(self, event: AnyEvent) -> None:
        super().announce(event)
        self.announced_end = isinstance(event, SweepFinished) and bool(self._bus and self._bus.connected)


class _WatchedServices(LongLivedServices):
    """Nobody watches a submitted benchmark, and others wait for it. So it does not wait for a service for ever."""

    async def attend(self, bus: Bus, plan: Plan) -> NoReturn:
        try:
            await watch_services(bus)
        except PronyError as error:
            await RunLog(bus, plan).append(Stop(error.cause))
            raise


def _interrupt_when_stdin_closes() -> None:
    """The scheduler has then cancelled the benchmark, or has died."""
    with suppress(ConnectionError):
        os.read(0, 1)
    os.kill(os.getpid(), signal.SIGINT)


def _run(submission: Submission) -> Outcome | None:
    session = _Session(_WatchedServices(submission.bus))
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=_interrupt_when_stdin_closes, daemon=True).start()
        run_benchmark(check_submission(submission), session, _Log())
    except KeyboardInterrupt:
        return None if session.announced_end else outcome_of_error(Interrupted("It was cancelled."))
    except PronyError as error:
        return None if session.announced_end else outcome_of_error(error)
    return None


def main() -> None:
    configure_logs(sys.stderr, "info")
    submission = msgspec.json.decode(sys.stdin.buffer.readline(), type=Submission)
    structlog.contextvars.bind_contextvars(id=submission.id)
    unannounced = _run(submission)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    flush_traces()
    with suppress(ConnectionError), open(1, "wb", closefd=False) as output:  # the scheduler may have died
        output.write(msgspec.json.encode(unannounced))


if __name__ == "__main__":
    main()
