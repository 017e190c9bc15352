"""Carries out runs, and keeps what serves the next one too: the services, the probe's answer and the packed input."""

import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from prony_analysis.runs import load_run, measured_phases
from prony_analysis.settings import phases_in_words
from prony_common.errors import Interrupted, PronyError
from prony_common.events import AnyEvent, RunProgress
from prony_common.files import file_names
from prony_common.live import LIVE_FILE, WORK, Live, hold, write_live
from prony_common.messages import Finished
from prony_common.plan import Plan
from prony_common.subjects import Subjects
from prony_plan import controls
from prony_plan.client import Client
from prony_plan.planner import Planned, Planner
from prony_plan.probe import probe
from prony_plan.run import CheckedRun
from prony_scheduler import additions, artifacts
from prony_scheduler.exports.exporter import Exporter, check_installed
from prony_scheduler.hints import SILENCE_S, refusal_hint, slow_hint
from prony_scheduler.observer import Observer, RunResult
from prony_scheduler.session import JoinTraces, Session
from prony_workload.datasets.packed import PACKED_NAME
from prony_workload.tokenizer import KEPT_NAME


def _clients(run: CheckedRun, plan: Plan) -> list[Client]:
    return [Client(plan.endpoint, url, run.secrets.variables) for url in plan.endpoint.urls]


class Runner(ExitStack):
    """Call `plan`, then `open` once, then `run`; and `plan` and `run` again for each further run."""

    def __init__(self, session: Session, observer: Observer) -> None:
        super().__init__()
        self.observer = observer
        self._session = session
        self._planner = Planner(Path(self.enter_context(tempfile.TemporaryDirectory(prefix="prony-"))))
        self._live = Live(started=datetime.now(UTC))
        self._noted: set[str] = set()
        self._said_why_slow = False
        self._root: Path | None = None
        self._keep_log = False
        self._exporter = Exporter(observer.note, lambda: self.interrupted or observer.should_stop())

    @property
    def interrupted(self) -> bool:
        return self._session.interrupts > 0

    @property
    def log_is_recoverable(self) -> bool:
        is_there = self._root is not None and (self._root / artifacts.UNFINISHED_FILE).exists()
        return self._keep_log and is_there and not self._session.launcher.one_process

    def plan(self, run: CheckedRun) -> Planned:
        check_installed(run.destinations)
        with self._noting_a_slow_probe():
            self._planner.probe(run)
        return self._planner.plan(run, self._session.launcher.one_process)

    @contextmanager
    def _noting_a_slow_probe(self) -> Iterator[None]:
        text = (
            f"The server has not answered the test request after {SILENCE_S} s. It may be busy, or loading its model."
        )
        timer = threading.Timer(SILENCE_S, self._note_once, [text])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def _note_once(self, text: str) -> None:
        if text not in self._noted:
            self._noted.add(text)
            self.observer.note(text)

    def reset_cache(self, run: CheckedRun, plan: Plan) -> None:
        if (reset := run.config.endpoint.reset_kv_cache).enabled:
            given_path = reset.path if run.options.first_given("endpoint.reset_kv_cache.path") else None
            for client in _clients(run, plan):
                controls.reset_cache(client, given_path, plan.server, reset.timeout_seconds, reset.max_retry_seconds)

    def open(self, root: Path | None) -> None:
        """`root` is the benchmark's folder, which must have been claimed. A run by long-lived services needs none."""
        self._root = root
        self._session.folder = root
        if root:
            self.callback(os.close, hold(root / WORK))
            self.callback(self._tidy, root)
        self.enter_context(self._session)

    def _tidy(self, root: Path) -> None:
        if not self._keep_log:
            artifacts.discard_work(root)

    def _blobs(self, planned: Planned, remote_workers: bool) -> dict[str, bytes]:
        """Puts the input file and the tokenizer where this host's processes look, and returns what others need."""
        subjects = Subjects(planned.plan.namespace, planned.plan.run)
        try:
            if planned.input and self._root:
                planned.input.move_to(self._root / PACKED_NAME)
            if planned.tokenizer and self._root and not remote_workers:
                (self._root / KEPT_NAME).write_bytes(planned.tokenizer)
        except OSError as error:
            raise PronyError(f"Cannot keep the input in {self._root}: {error.strerror}.", "Make room there.") from None
        blobs = {}
        if planned.tokenizer and (remote_workers or not self._root):
            blobs[subjects.tokenizer_blob] = planned.tokenizer
        if planned.input and remote_workers:
            blobs[subjects.dataset_blob] = planned.input.path.read_bytes()
        return blobs

    def _write_live_status(self, plan: Plan, point: str, progress: RunProgress | None) -> None:
        """`prony serve` shows it."""
        live = self._live
        live.is_sweep = bool(point)
        live.point = point
        live.model = ", ".join(plan.endpoint.models)
        live.endpoint = ", ".join(plan.endpoint.urls)
        if progress:
            live.take(progress, time.time())
            live.fraction_done = None if point else progress.fraction_done
        else:
            live.run = plan.run
            live.load = phases_in_words(measured_phases({"input_config": plan.input_config}))
            live.stages = []
        if self._root:
            write_live(self._root / WORK / LIVE_FILE, live)

    def check_not_stopped(self) -> None:
        if self.observer.should_stop():
            raise Interrupted("It was stopped.")

    def run(self, run: CheckedRun, planned: Planned, point: str = "") -> RunResult:
        """`point` is the run's folder within that of its sweep or search."""
        plan = planned.plan
        profiler = run.config.endpoint.server_profiler
        blobs = self._blobs(planned, run.benchmark.launch.remote_workers)
        for text in run.notes:
            self._note_once(text)
        if point and plan.endpoint.proxy:  # a single run's report says so
            self._note_once(
                f"The requests go through the proxy {plan.endpoint.proxy}, so its delays are in the figures."
            )

        def switch_profiler(path: str) -> None:
            for client in _clients(run, plan):
                controls.switch_profiler(client, path, profiler.timeout_seconds)

        def stop_profiler() -> None:
            try:
                switch_profiler(profiler.stop_path)
            except PronyError as error:  # the results stand
                self.observer.note(error.cause)

        def start_profiler() -> None:
            try:
                switch_profiler(profiler.start_path)
            except PronyError:
                self._keep_log = False  # nothing was measured yet, so there is nothing to recover
                raise
            cleanup.callback(stop_profiler)

        def follow(progress: RunProgress) -> None:
            show(progress)
            if not self._said_why_slow and (hint := slow_hint(progress, run, planned.has_no_output_limit)):
                self._said_why_slow = True
                self.observer.note(hint)
            self._write_live_status(plan, point, progress)

        folder = self._folder_of(run, plan, point)
        if folder:
            launch = run.benchmark.launch
            job_name = launch.job or launch.id or (self._root or folder).resolve().name
            additions.write_user_files(run, plan, folder, job_name)
        self._write_live_status(plan, point, None)
        self._keep_log = bool(self._root) and not point  # a point of a sweep is run again, not recovered
        join_traces = None
        if profiler.dir and self._session.watch_traces:
            join_traces = self._session.watch_traces(Path(profiler.dir), profiler.timeout_seconds, self.observer.note)
        with ExitStack() as cleanup, self.observer.watching(plan) as show:
            finished = self._session.run(plan, blobs, follow, start_profiler)
        result = self._result(finished, plan, point)
        self._keep_log = False
        if hint := refusal_hint(result.summary, run, planned.has_no_output_limit):
            self._note_once(hint)
        if folder and run.config.artifacts.export_outputs_json:
            additions.add_outputs(plan, folder, self.observer.note)
        if join_traces:
            result = self._with_traces(result, plan, join_traces)
        if run.destinations:
            job = additions.export_job(run, plan, result, folder, point)
            self._session.complete(self._exporter.export(run.destinations, job, run.config.artifacts.export_timeout))
        return result

    def _with_traces(self, result: RunResult, plan: Plan, join: JoinTraces) -> RunResult:
        """The results stand without them."""
        try:
            if not self.interrupted:
                return join(result, plan)
        except KeyboardInterrupt:
            self._session.interrupts += 1
        except PronyError as error:
            self.observer.note(f"Warning: the run has no kernel profile. {error}")
            return result
        self.observer.note("The server's traces were not read, because of the interrupt. prony kernels reads them.")
        return result

    def _folder_of(self, run: CheckedRun, plan: Plan, point: str) -> Path | None:
        """None if only the long-lived services can reach it."""
        if self._root:
            return self._root / point
        results_dir = run.benchmark.launch.results_dir
        return Path(results_dir, plan.folder) if results_dir else None

    def _result(self, finished: Finished, plan: Plan, point: str) -> RunResult:
        if not finished.summary:
            raise PronyError(finished.error or "", finished.fix)
        if not self._root:
            return RunResult(finished.summary, finished.folder or "", finished.findings or [], finished.breakdown)
        path = self._root / point / file_names(plan.export.prefix).summary
        if not path.exists():
            cause = f"The results are in {finished.folder}, but the scheduler looks for them in {path.parent}."
            raise PronyError(cause, "Give the scheduler the same --results-dir as the records-manager.")
        return RunResult(load_run(path).summary, str(path.parent), finished.findings or [], finished.breakdown)

    def await_server(self, run: CheckedRun) -> None:
        """The probe's request waits behind whatever the last run left in the server's queue."""
        probe(self._planner.probe(run).endpoint, run.config.endpoint, run.secrets.variables, lambda _: None)

    def announce(self, event: AnyEvent) -> None:
        self._session.announce(event)

    def pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            self.check_not_stopped()
            self._session.pause(min(1, left))
            if self._root:  # a sign of life
                write_live(self._root / WORK / LIVE_FILE, self._live)
