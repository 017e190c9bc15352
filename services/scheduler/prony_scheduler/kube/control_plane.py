"""A controller pod's control plane: it runs the resource's benchmark, reports on it, and goes on after a restart."""

import asyncio
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import uvloop
from msgspec.structs import replace

from prony_analysis.runs import load_run
from prony_analysis.search import Trial
from prony_analysis.stored_sweeps import stored_outcome
from prony_common.bus.jetstream import connected
from prony_common.errors import PronyError, UsageError
from prony_common.events import RunProgress
from prony_common.files import READY_MARKER, file_names
from prony_common.live import WORK
from prony_common.messages import Stop
from prony_common.outcomes import Outcome, ended_as, outcome_of_error, outline
from prony_common.plan import Plan
from prony_common.runlog import RunLog, registered_runs
from prony_common.service import race
from prony_kube.controller import BUS_WAIT_S, ControllerConfig, Reason
from prony_kube.signals import Signals
from prony_plan.checking import Checked, check
from prony_plan.planner import Planned
from prony_plan.probe import ProbeFailed
from prony_plan.resource import benchmark_in_pod
from prony_plan.run import CheckedRun
from prony_plan.sweep import CheckedSweep
from prony_scheduler import artifacts
from prony_scheduler.benchmarks import Result, outcome_in, run_benchmark
from prony_scheduler.observer import Observer, RunResult
from prony_scheduler.runner import Runner
from prony_scheduler.session import Launcher, Session

HERE = Path()
ABANDON_LIMIT_S = 30


class Reporter(Observer):
    """Keeps the report that the operator reads, and passes everything on to the pod's log."""

    def __init__(self, signals: Signals, log: Observer) -> None:
        self.report = signals.read_report()
        self._signals = signals
        self._log = log

    def save(self) -> None:
        self._signals.write_report(self.report)

    def note(self, text: str) -> None:
        self._log.note(text)

    @contextmanager
    def watching(self, plan: Plan) -> Iterator[Callable[[RunProgress], None]]:
        self.report.stage = "running"
        self.report.run = plan.run
        self.report.point = plan.folder
        self.report.models = plan.endpoint.models[:100]
        self.report.urls = plan.endpoint.urls[:100]
        self.save()
        with self._log.watching(plan) as show:
            yield show

    def point_finished(self, label: str, done: int, total: int, result: RunResult) -> None:
        if not result.outcome.is_whole:
            self.report.runs_failed += 1
        self.report.runs_done = done - self.report.runs_failed
        self.save()
        self._log.point_finished(label, done, total, result)

    def trial_finished(self, number: int, label: str, trial: Trial) -> None:
        self.report.runs_done = number  # a trial that was stopped early has done its work too
        self.save()
        self._log.trial_finished(number, label, trial)

    def should_stop(self) -> bool:
        return self._signals.given("stop")

    def finish(self, outcome: Outcome) -> None:
        short = outline(outcome)
        self.report.stage = "finished"
        self.report.outcome = short
        # An operator of an earlier release reads only these.
        self.report.exit_status = short.exit_code
        self.report.error = short.reason
        self.report.answer = short.answer.text
        self.save()


async def _runs_in_progress(bus_url: str, abandon: bool) -> list[Plan]:
    """Those that this container left on the bus when it was restarted."""
    async with connected(bus_url, limit_s=BUS_WAIT_S) as bus:
        plans = await registered_runs(bus)
        if abandon:
            for log in (RunLog(bus, plan) for plan in plans):
                await log.append(Stop("The control plane was restarted, so this point is run again."))
                await race(log.finished(), asyncio.sleep(ABANDON_LIMIT_S))
                await log.remove()
        return plans


def _run_once(run: CheckedRun, session: Session, reporter: Reporter, in_progress: list[Plan]) -> RunResult:
    """Its load must never be sent twice, so after a restart it is followed to its end or taken as it is."""
    if not in_progress and (HERE / READY_MARKER).exists():
        return RunResult(load_run(HERE / file_names(run.export.prefix).summary).summary, str(HERE), [])
    with Runner(session, reporter) as runner:
        (HERE / WORK).mkdir(exist_ok=True)
        runner.open(HERE)
        if in_progress:
            return runner.run(run, Planned(in_progress[0], None, None))
        planned = runner.plan(run)
        runner.reset_cache(run, planned.plan)
        runner.check_not_stopped()
        return runner.run(run, planned._replace(plan=replace(planned.plan, run=run.benchmark.launch.id)))


def _run(checked: Checked, session: Session, reporter: Reporter, bus_url: str) -> Result:
    in_progress = uvloop.run(_runs_in_progress(bus_url, abandon=not isinstance(checked, CheckedRun)))
    report = reporter.report
    report.runs_failed = 0
    if isinstance(checked, CheckedRun):
        result = _run_once(checked, session, reporter, in_progress)
        report.findings = result.findings
        return result
    if isinstance(checked, CheckedSweep):
        report.points = len(checked.points)
        report.runs_planned = checked.run_count
    else:
        report.runs_done = 0
    return run_benchmark(checked, session, reporter)


def _reason(error: PronyError) -> Reason:
    if isinstance(error, UsageError):
        return "SpecInvalid"
    return "EndpointUnreachable" if isinstance(error, ProbeFailed) else "RunFailed"


def _stored_outcome() -> Outcome | None:
    """A sweep or a search that ended early has stored what it had measured."""
    with suppress(PronyError):
        return stored_outcome(HERE)
    return None


def control(
    config: ControllerConfig,
    signals: Signals,
    bus_url: str,
    launcher_for: Callable[[Mapping[str, str]], Launcher],
    log: Observer,
) -> Result | None:
    """Call it in the results folder. `launcher_for` is given the secrets. None if there is no new result."""
    reporter = Reporter(signals, log)
    if reporter.report.stage == "finished":
        return None
    uvloop.run(signals.until("start", every_s=0.02))
    result = None
    try:
        checked = check(benchmark_in_pod(config, bus_url))
        # No signals: the results-sidecar stops a run, through its log.
        session = Session(launcher_for(checked.secrets.variables), stop_signals=())
        result = _run(checked, session, reporter, bus_url)
        outcome = outcome_in(result)
    except PronyError as error:
        reporter.report.reason = _reason(error)
        outcome = ended_as(_stored_outcome(), outcome_of_error(error))
        log.note(outcome.reason)
    with suppress(OSError):
        (HERE / artifacts.LOG_FILE).parent.rmdir()
    reporter.finish(outcome)
    return result
