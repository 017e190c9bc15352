"""The process that runs one submitted benchmark.

It reads the submission from standard input. On standard output it gives null if the benchmark's last event was sent,
or else the outcome, which the scheduler then announces.
"""

import os
import signal
import sys

import msgspec
import structlog

from prony_common.errors import Interrupted, PronyError
from prony_common.events import AnyEvent, SweepFinished
from prony_common.lifeline import when_stdin_closes
from prony_common.observe import configure_logs, flush_traces
from prony_common.outcomes import Outcome, outcome_of_error
from prony_plan.submission import Submission, check_submission
from prony_scheduler.benchmarks import run_benchmark
from prony_scheduler.observer import Observer
from prony_scheduler.session import LongLivedServices, Session


class _Log(Observer):
    def note(self, text: str) -> None:
        structlog.get_logger(service="scheduler").info(text)


class _Session(Session):
    announced_end = False

    def announce(self, event: AnyEvent) -> None:
        super().announce(event)
        self.announced_end = isinstance(event, SweepFinished)


def _run(submission: Submission) -> Outcome | None:
    session = _Session(LongLivedServices(submission.bus))
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # If the scheduler dies, nobody could cancel the benchmark any more.
        when_stdin_closes(lambda: os.kill(os.getpid(), signal.SIGINT))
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
    sys.stdout.buffer.write(msgspec.json.encode(unannounced))


if __name__ == "__main__":
    main()
