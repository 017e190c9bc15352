"""Runs the designed load of `prony fit --url`. Its runs are ordinary result folders, below one folder."""

from contextlib import suppress
from pathlib import Path
from time import monotonic

from prony_analysis.runs import Summary
from prony_analysis.sweeps import SeriesState
from prony_analysis.targets import Metric, counted
from prony_common.errors import Interrupted, PronyError, UsageError
from prony_common.machine import raise_descriptor_limit
from prony_plan.planner import SPARE_DESCRIPTORS
from prony_plan.probe import Probed, ProbeFailed, probe
from prony_prediction.design import MODEL_FILE, Design, Load
from prony_prediction.designed_runs import CheckedFit
from prony_scheduler import artifacts
from prony_scheduler.observer import Observer
from prony_scheduler.runner import Runner
from prony_scheduler.series import SeriesFolder
from prony_scheduler.session import Session

WARM_UP_SHARE = 0.1
LAST_REPLIES_SHARE = 0.1
"""The load may go on for this much longer than its time, but only to wait for replies."""
SHORTEST_RUN_S = 0.5
FAILURES_IN_A_ROW = 3


def _probe(checked: CheckedFit) -> Probed:
    def ask() -> Probed:
        run = checked.run()
        return probe(run.endpoint, run.config.endpoint, run.secrets.variables, lambda _: None)

    try:
        return ask()
    except ProbeFailed as error:
        if "ignore_eos" not in error.cause and "--extra-inputs" not in error.fix:
            raise
    checked.forces_length = False
    return ask()


def _failure(summary: Summary) -> str:
    errors = summary["error_summary"]
    return errors[0]["error_details"]["message"][:200].rstrip(".") if errors else "no reply ended in time"


class DesignedLoad:
    def __init__(self, checked: CheckedFit, runner: Runner) -> None:
        self._checked = checked
        self._runner = runner
        self._probed = _probe(checked)
        state = SeriesState(entries=[MODEL_FILE], targets=[])
        self._series = SeriesFolder(runner, checked.run(), ["fit"], state, resume=False)
        self._began = monotonic()
        self._failures = 0

    def _time_left(self) -> float:
        return self._began + self._checked.seconds - monotonic()

    def _design(self, replicas: int | None, max_batch: int | None) -> Design:
        endpoint = self._probed.endpoint
        stated = [each.context_length(endpoint.models[0]) for each in self._probed.lists.values()]
        return Design(
            self._checked.seconds,
            self._time_left,
            replicas or len(endpoint.urls),
            max_batch,
            min(filter(None, stated), default=None),
            self._checked.usual,
            most_in_flight=raise_descriptor_limit() - SPARE_DESCRIPTORS,
        )

    def _run(self, load: Load) -> Summary | None:
        """None if no request is due within its time."""
        state = self._series.state
        warm_up_s = 0 if state.done else WARM_UP_SHARE * self._checked.seconds
        run = self._checked.run(load, warm_up_s)
        try:
            planned = self._runner.plan(run)
        except UsageError:
            if load.rate:
                return None
            raise
        folder = f"{len(state.done) + 1:02d}_{load.name}"
        state.entries.append(folder)
        self._series.save()
        result = self._series.run(run, planned, folder)
        if self._runner.interrupted or result.outcome.status == "interrupted":
            raise Interrupted("The fit was interrupted.")
        state.done.append(folder)
        self._series.save()
        self._judge(load, result.summary)
        return result.summary

    def _judge(self, load: Load, summary: Summary) -> None:
        ledger = summary["ledger"]
        number = len(self._series.state.done)
        said = counted(ledger["succeeded"], "request")
        for metric in (Metric("time_to_first_token", "p50"), Metric("inter_token_latency", "p50")):
            if value := metric.of(summary):
                said += f", {metric.title} {metric.show(value)}"
        if others := ledger["failed"] + ledger["cancelled"]:
            said += f"; {others:,} failed or were cut off: {_failure(summary)}"
        self._runner.observer.note(f"[{number}] {load.words}: {said}")
        self._failures = 0 if ledger["succeeded"] else self._failures + 1
        if self._failures == number:
            raise PronyError(f"No request succeeded: {_failure(summary)}.", "Try the server with prony profile.")
        if self._failures == FAILURES_IN_A_ROW:
            cause = f"The server has answered no request since load {number - self._failures}: {_failure(summary)}."
            raise PronyError(cause, "Look at its log: that load may have brought it down.")

    def _send(self, design: Design) -> None:
        loads = design.loads()
        load = next(loads)
        summary: Summary = {}
        with suppress(StopIteration):
            while (left := self._time_left()) > SHORTEST_RUN_S:
                limit_s = min(load.limit_s, left + LAST_REPLIES_SHARE * self._checked.seconds)
                seconds = max(SHORTEST_RUN_S / 2, min(load.seconds, left))
                summary = self._run(load._replace(seconds=seconds, limit_s=max(limit_s, seconds))) or summary
                load = loads.send(summary)
            design.notes.append("The server is too slow for all loads to fit into the time.")

    def run(self, replicas: int | None, max_batch: int | None) -> Path:
        design = self._design(replicas, max_batch)
        root = self._series.root
        try:
            self._send(design)
        except (KeyboardInterrupt, PronyError) as stopped:
            error = stopped if isinstance(stopped, PronyError) else Interrupted("The fit was interrupted.")
            if len(self._series.state.done) > self._failures:
                error.fix = f"{error.fix} To fit what was measured: prony fit {root}".lstrip()
            raise error from None
        self._series.state.finished = True
        self._series.save()
        for text in design.notes:
            self._runner.observer.note(text)
        return root


def run_designed_load(
    checked: CheckedFit,
    session: Session,
    observer: Observer,
    replicas: int | None,
    max_batch: int | None,
) -> Path:
    """Gives the folder. An earlier model in it is moved aside with its runs."""
    artifacts.check_writable(Path(checked.first.config.artifacts.dir or artifacts.DEFAULT_PARENT))
    with Runner(session, observer) as runner:
        return DesignedLoad(checked, runner).run(replicas, max_batch)
