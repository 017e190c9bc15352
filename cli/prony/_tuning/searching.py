"""One setting's search, in a process of its own, so that it can be ended whatever it is waiting for."""

import os
import signal
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, NoReturn

from setproctitle import setproctitle

from prony._launch.local import session_here
from prony._lifeline import when_stdin_closes
from prony._output.notes import note
from prony._output.observer import TerminalObserver
from prony._tuning import process_tree
from prony._tuning.readiness import await_answer, check_still_answers
from prony_analysis.outcomes import trial_label
from prony_analysis.search import Search, Trial
from prony_analysis.tuning_steps import Approach
from prony_common.errors import PronyError
from prony_common.observe import flush_traces
from prony_plan.search import CheckedSearch
from prony_scheduler.runner import Runner
from prony_scheduler.setting_search import SettingSearcher

END_LIMIT_S = 10


class _Observer(TerminalObserver):
    def __init__(self, checked: CheckedSearch, pipe: Connection) -> None:
        super().__init__(checked.first.config.runtime.ui, remote_workers=checked.benchmark.launch.remote_workers)
        self._pipe = pipe

    def note(self, text: str) -> None:
        self._pipe.send(("note", text))

    def trial_finished(self, number: int, label: str, trial: Trial) -> None:
        self._pipe.send(("trial", trial))


def _search(checked: CheckedSearch, approach: Approach, quick_until: float, pipe: Connection) -> Search:
    await_answer(checked.first, lambda cause: pipe.send(("waiting", cause)))
    pipe.send(("ready", None))
    if time.monotonic() > quick_until:  # a second start would cost more than a pause can save
        approach = approach._replace(may_pause=False)
    with session_here(checked) as session, Runner(session, _Observer(checked, pipe)) as runner:
        found = SettingSearcher(checked, runner, approach).run()
    check_still_answers(checked.first)
    return found


def _main(checked: CheckedSearch, approach: Approach, quick_until: float, pipe: Connection, lifeline: int) -> NoReturn:
    try:
        os.setpgid(0, 0)  # its owner passes on a Ctrl+C, which would otherwise count twice
        setproctitle("prony search")
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(lifeline, 0)
        when_stdin_closes(lambda: os._exit(1))
        try:
            pipe.send(("found", _search(checked, approach, quick_until, pipe)))
        except PronyError as error:
            pipe.send(("error", (type(error), error.cause, error.fix)))
    except (KeyboardInterrupt, BrokenPipeError):
        pass
    except BaseException:
        traceback.print_exc()
    finally:
        flush_traces()
        os._exit(0)


class SearchProcess:
    """It waits until the server answers, and then searches. A server that answers after `quick_until` is not paused.

    `in_fork` runs first in the process, and closes what it must not hold.
    """

    def __init__(
        self,
        checked: CheckedSearch,
        approach: Approach,
        quick_until: float,
        mask: Callable[[str], str],
        note_once: Callable[[str], None],
        in_fork: Callable[[], None],
    ) -> None:
        self.is_ready = False
        self.is_over = False
        self.why_not_ready = "It gave no answer."
        self.trials: list[Trial] = []
        self.found: Search | None = None
        self.error: PronyError | None = None
        self._over = checked.search.over
        self._mask = mask
        self._note_once = note_once
        self._pipe, writer = Pipe(duplex=False)
        lifeline, self._lifeline = os.pipe()
        self._pid = os.fork()
        if self._pid == 0:
            os.close(self._lifeline)
            self._pipe.close()
            in_fork()
            _main(checked, approach, quick_until, writer, lifeline)
        writer.close()
        os.close(lifeline)

    def _take(self, kind: str, value: Any) -> None:
        if kind == "waiting":
            self.why_not_ready = self._mask(value)
        elif kind == "ready":
            self.is_ready = True
        elif kind == "note":
            self._note_once(self._mask(value))
        elif kind == "trial":
            self.trials.append(value)
            note(f"    {trial_label(value, self._over)}: {value.outcome}, {self._mask(value.reason)}")
        elif kind == "found":
            self.found = value
        else:
            error_type, cause, fix = value
            self.error = error_type(self._mask(cause), self._mask(fix))
        self.is_over = kind in ("found", "error")

    def follow(self, seconds: float) -> None:
        """For that long, or until it is over."""
        deadline = time.monotonic() + seconds
        try:
            while not self.is_over and self._pipe.poll(max(0, deadline - time.monotonic())):
                self._take(*self._pipe.recv())
        except EOFError:
            self.is_over = True

    def end(self, is_hurried: Callable[[], bool]) -> None:
        """A search that is interrupted stores what it has."""
        if self.is_ready and not self.is_over:
            process_tree.send([self._pid], signal.SIGINT)
        deadline = time.monotonic() + END_LIMIT_S
        while self.is_ready and time.monotonic() < deadline and not is_hurried():
            if os.waitpid(self._pid, os.WNOHANG)[0]:
                break
            time.sleep(0.02)
        else:
            process_tree.send([self._pid], signal.SIGKILL)
            os.waitpid(self._pid, 0)
        os.close(self._lifeline)
        self._pipe.close()
