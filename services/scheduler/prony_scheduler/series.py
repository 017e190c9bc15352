"""What a sweep and a search share: a folder of runs, a state that lets it go on, and a first and a last event."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from prony_analysis.sweeps import SeriesState
from prony_common.announcing import sweep_finished, sweep_phase
from prony_common.errors import PronyError
from prony_common.events import SweepStarted
from prony_common.files import REPORT_FILE, SERIES_FILE, SWEEP_FILE, file_names, pretty_json, write_atomically
from prony_common.outcomes import Outcome
from prony_plan.planner import Planned, new_id
from prony_plan.run import CheckedRun
from prony_scheduler import artifacts
from prony_scheduler.observer import RunResult
from prony_scheduler.runner import Runner


class SeriesFolder:
    def __init__(self, runner: Runner, first: CheckedRun, words: list[str], state: SeriesState, resume: bool) -> None:
        """`words` name the default folder. `state` is used unless the folder has one that can be resumed."""
        self._runner = runner
        launch = first.benchmark.launch
        plan = runner.plan(first).plan
        self.id = launch.id or new_id()
        self._namespace = plan.namespace
        self._runs: list[str] = []
        self._has_whole_run = False
        # Long-lived services take a run's folder as relative to their --results-dir.
        self._prefix = f"{plan.namespace}/{self.id}/" if launch.results_dir else ""
        if launch.results_dir:
            self.root = Path(launch.results_dir, self._prefix)
        else:
            self.root = Path(first.config.artifacts.dir or artifacts.default_folder(plan.endpoint, words))
        if first.config.artifacts.auto_plot:
            state.entries.append(REPORT_FILE)
        with artifacts.claiming(self.root, runner):
            self.state = self._take_over(replace(state, id=self.id), resume, runner.observer.note)
            self.save()
        runner.open(self.root)
        runner.announce(SweepStarted(self.id, plan.namespace, plan.endpoint.models, plan.endpoint.urls))

    def _take_over(self, state: SeriesState, resume: bool, note: Callable[[str], None]) -> SeriesState:
        earlier = artifacts.series_state(self.root)
        if resume and earlier.fingerprint == state.fingerprint and not earlier.finished:
            artifacts.discard_work(self.root)
            for name in (SWEEP_FILE, REPORT_FILE):  # they say that the sweep was interrupted
                (self.root / name).unlink(missing_ok=True)
            return replace(state, done=earlier.done, id=earlier.id)
        lone_run = [*file_names(), *artifacts.OTHER_FILES]
        artifacts.move_aside(self.root, [*artifacts.series_files(self.root), *state.entries, *lone_run], note)
        return state

    def save(self) -> None:
        self.write("", {SERIES_FILE: pretty_json(self.state)})

    def write(self, folder: str, files: dict[str, bytes]) -> None:
        with artifacts.writing_in(self.root):
            (self.root / folder).mkdir(parents=True, exist_ok=True)
            for name, data in files.items():
                write_atomically(self.root / folder / name, data)

    def run(self, run: CheckedRun, planned: Planned, folder: str) -> RunResult:
        plan = replace(planned.plan, folder=self._prefix + folder, sweep=self.id)
        self._runner.check_not_stopped()
        self._runner.reset_cache(run, plan)
        with artifacts.writing_in(self.root):
            artifacts.move_aside(self.root / folder, artifacts.run_files(plan), lambda _: None)
        self._runs.append(plan.run)
        result = self._runner.run(run, planned._replace(plan=plan), folder)
        self._has_whole_run = self._has_whole_run or result.outcome.is_whole
        return result

    def finish(self, name: str, result: object, outcome: Outcome) -> None:
        """Stores the result, also of a series that ended early, and tells the subscribers."""
        try:
            self.write("", {name: pretty_json(result)})
        finally:
            phase = sweep_phase(outcome, self._has_whole_run)
            event = sweep_finished(self.id, self._namespace, phase, self._runs, outcome)
            with suppress(PronyError):
                self._runner.announce(replace(event, folder=str(self.root)))
