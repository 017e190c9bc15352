"""Runs a tuning: for each setting, a server and its search."""

import signal
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from time import monotonic

from prony._output.notes import note
from prony._tuning import readiness
from prony._tuning.commands import Command
from prony._tuning.folder import RESET_LOG, TuningFolder, tail_of
from prony._tuning.keeper import Keeper
from prony._tuning.keeping import Reset
from prony._tuning.readiness import RestartWatch
from prony._tuning.request import USUAL_PORT, Request
from prony._tuning.searching import SearchProcess
from prony_analysis import tuning_steps as steps
from prony_analysis.search import Search, bracket
from prony_analysis.tuning import Candidate
from prony_analysis.tuning_outcome import capacity_words, conclude
from prony_analysis.tuning_steps import Approach
from prony_common.credentials import also_hide
from prony_common.errors import Interrupted, PronyError
from prony_common.outcomes import outcome_of_error
from prony_common.processes import describe_exit
from prony_plan.probe import ProbeFailed
from prony_plan.search import CheckedSearch
from prony_scheduler.session import STOP_SIGNALS

POLL_S = 0.25
WATCH_EVERY_S = 2
SAY_WAITING_S = 30
QUICK_START_S = 30
RESUME = "Run the same command to resume it."
NO_RESTART = "no restart was seen after --set, so the earlier setting may have been measured."


class SettingFailed(Exception):
    """The tuning goes on with the next setting."""


class OldServerMeasured(Exception):
    """The new one took over during the search."""


class Tuner:
    def __init__(self, request: Request, folder: TuningFolder) -> None:
        self._request = request
        self._folder = folder
        self._tuning = folder.tuning
        self._signals = 0
        self._note_once = cache(note)
        self._mask = request.secrets.mask
        reset = Reset([template.fill({}) for template in request.reset], folder.root / RESET_LOG, request.ready_timeout)
        self._keeper = Keeper(self._mask, reset, folder.close_in_fork)

    def _on_signal(self, number: int, _: object) -> None:
        """It only counts, so that no cleaning up is ever cut short."""
        if number == signal.SIGHUP and self._signals:
            return  # a terminal that closes sends it twice
        self._signals += 1
        if self._signals > 1:
            self._keeper.hurry()

    def _check_not_stopped(self) -> None:
        if self._signals:
            raise Interrupted("The tuning was interrupted.", RESUME)

    def _pause(self) -> None:
        time.sleep(POLL_S)
        self._check_not_stopped()

    def _prepare_fork(self) -> None:
        also_hide(self._request.secrets.every())
        self._keeper.close_in_fork()
        self._folder.close()

    def _serve(self, command: Command, checked: CheckedSearch, log: Path) -> None:
        if not self._request.chooses_port and readiness.sight(checked.first):
            cause = f"Something already answers at {checked.first.endpoint.urls[0]}, before the server was started."
            raise PronyError(cause, "End it, or write {port} in --serve and leave out --url.")
        if failure := self._keeper.start(command, log):
            raise SettingFailed(f"The server {failure}.")

    def _set(self, commands: list[Command], checked: CheckedSearch, log: Path) -> RestartWatch:
        deadline = monotonic() + self._request.ready_timeout
        watch = RestartWatch(checked.first)
        for command in commands:
            if failure := self._keeper.start(command, log):
                raise SettingFailed(f"The --set command {failure}.")
            while (status := self._keeper.exit_status()) is None:
                if monotonic() > deadline:
                    limit = f"{self._request.ready_timeout:g} s (--ready-timeout)"
                    raise SettingFailed(f"The --set command did not end in {limit}. A server needs --serve.")
                watch.look()
                self._pause()
            if status:
                raise SettingFailed(f"The --set command {describe_exit(status)}.")
        settled = monotonic() + self._request.config.settle
        while self._request.config.settle and not watch.look() and monotonic() < settled:
            self._pause()
        return watch

    def _check_server(self, process: SearchProcess) -> None:
        if not self._request.serve or (status := self._keeper.exit_status()) is None:
            return
        if process.is_ready:
            low = bracket([trial for trial in process.trials if trial.load])[0]
            held = f" It had held {low.load:g}." if low else ""
            raise SettingFailed(f"The server {describe_exit(status)} during its search.{held}")
        advice = "" if status else " It must stay in the foreground; --set is for a command that returns."
        raise SettingFailed(f"The server {describe_exit(status)} before it was ready.{advice}")

    def _await_ready(self, process: SearchProcess, deadline: float) -> None:
        say_at = monotonic() + SAY_WAITING_S
        while not process.is_ready and not process.is_over:
            self._check_server(process)
            if monotonic() > deadline:
                limit = f"{self._request.ready_timeout:g} s (--ready-timeout)"
                raise SettingFailed(f"The server was not ready after {limit}. {process.why_not_ready}")
            if monotonic() > say_at:
                note(f"    The server is not ready yet. {process.why_not_ready}")
                say_at = monotonic() + 4 * SAY_WAITING_S
            process.follow(POLL_S)
            self._check_not_stopped()

    def _await_end(self, process: SearchProcess, watch: RestartWatch | None) -> None:
        look_at = monotonic() + WATCH_EVERY_S
        while not process.is_over:
            process.follow(POLL_S)
            if not process.found:
                self._check_not_stopped()
            self._check_server(process)
            if watch and (process.is_over or monotonic() > look_at):
                look_at = monotonic() + WATCH_EVERY_S
                if watch.look(is_loaded=not process.is_over):
                    raise OldServerMeasured

    def _search(self, checked: CheckedSearch, approach: Approach, began: float, watch: RestartWatch | None) -> Search:
        """With a `watch`, the server may still be the old one."""
        deadline = monotonic() + self._request.ready_timeout
        process = SearchProcess(
            checked, approach, began + QUICK_START_S, self._mask, self._note_once, self._prepare_fork
        )
        try:
            self._await_ready(process, deadline)
            self._await_end(process, watch)
            if process.found:
                return process.found
            self._pause()  # a server's connections close before it has exited
            self._check_server(process)
        finally:
            process.end(lambda: self._signals > 1)
        if not process.error or isinstance(process.error, Interrupted):
            raise PronyError("The process 'prony search' was ended.", RESUME)
        if not process.trials and not isinstance(process.error, ProbeFailed):
            raise process.error  # such as a bad input file, which would be the same with every setting
        raise SettingFailed(f"Its search failed: {process.error.cause if process.trials else process.error}")

    def _measure(self, setting: Candidate, log: Path) -> None:
        request = self._request
        port = readiness.free_port() if request.chooses_port else USUAL_PORT
        checked = request.search_for(setting, port, self._folder.root)
        commands = request.commands(setting.values, port)
        approach = steps.approach_to(setting, self._tuning)
        began = monotonic()
        watch = None
        if request.serve:
            self._serve(commands[0], checked, log)
        else:
            watch = self._set(commands, checked, log)
            watch = None if watch.look() else watch
        try:
            found = self._search(checked, approach, began, watch)
        except OldServerMeasured:
            note("    The server has restarted only now, so the search begins again.")
            found = self._search(checked, approach, began, None)
            watch = None
        setting.warning = NO_RESTART if watch and request.config.settle else ""
        steps.take_search(self._tuning, setting, found, approach)
        setting.reason = self._mask(setting.reason)

    def _try(self, setting: Candidate) -> None:
        tuning = self._tuning
        tried = sum(each.status != "untried" for each in tuning.settings)
        place = f"{tried + 1}/{len(tuning.settings)}" if setting.status == "untried" else "again"
        note(f"[{place}] {setting.label}")
        log = self._folder.new_log(setting)
        began = monotonic()
        try:
            self._measure(setting, log)
        except SettingFailed as failure:
            setting.status = "failed"
            setting.reason = str(failure)
            setting.fails_at = None
            steps.forget_capacity(setting)
        tuning.order.append(setting.folder)
        if self._request.serve:
            self._keeper.end_all()
        else:
            self._keeper.end_command()
        setting.server_seconds = round(setting.server_seconds + monotonic() - began, 1)
        if setting.status == "failed":
            setting.log_tail = tail_of(log)
        note(f"    {setting.status}: {capacity_words(setting) if setting.has_result else setting.reason}")
        for line in setting.log_tail:
            note(f"    | {line}")

    def _try_all(self) -> None:
        if self._request.set and not self._request.reset:
            note("There is no --reset, so the server will keep the last setting that is tried.")
        while True:
            conclude(self._tuning)
            self._folder.save()
            if not (setting := steps.next_setting(self._tuning)):
                return
            self._check_not_stopped()
            self._try(setting)

    def _finish(self) -> PronyError | None:
        if self._signals:
            doing = "Ending the server" if self._request.serve else "Cleaning up"
            note(f"{doing}{', and running --reset' if self._request.reset else ''}. Ctrl+C again hurries it.")
        if not (failure := self._keeper.finish(should_leave=lambda: self._signals > 2)):
            return None
        log = self._folder.root / RESET_LOG
        for line in tail_of(log):
            note(f"    | {line}")
        return PronyError(f"The --reset command {failure}, so the server may not be as it was.", f"Its log is {log}.")

    def run(self) -> PronyError | None:
        """What ended it badly, if anything did. The tuning is concluded and stored in either case."""
        for number in STOP_SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._on_signal)
        error = None
        try:
            self._try_all()
        except PronyError as caught:
            error = caught
        finally:
            reset_error = self._finish()
        if error and reset_error:
            error.fix = f"{error.fix} {reset_error}".lstrip()
        if error := error or reset_error:
            conclude(self._tuning, outcome_of_error(error))
            with suppress(PronyError):  # the first error is the one to report
                self._folder.save()
        return error
