"""The controller pod's control plane: the local command, on the pod's bus, able to go on after a restart."""

import asyncio
import os
import signal
from argparse import Namespace
from contextlib import aclosing, suppress
from functools import cached_property
from pathlib import Path

import msgspec
import uvloop
from msgspec.structs import replace

from prony._benchmark import Benchmark
from prony._commands import search as _search
from prony._commands import sweep as _sweep
from prony._flags import Flag
from prony._launch.pod import place
from prony._output import run as _screen
from prony._output import sweep as _sweep_screen
from prony._probe import Probed
from prony._rig import Result, Rig
from prony._runner import Place, Session
from prony._spec import given_of, options_of
from prony_analysis.runs import load_run
from prony_analysis.targets import Target, parse_targets
from prony_common.errors import Interrupted, PronyError, UsageError
from prony_common.files import READY_MARKER, file_names, pretty_json, write_atomically
from prony_common.live import WORK
from prony_common.messages import Finished, RunRegistration, Stop
from prony_common.plan import Plan
from prony_common.runlog import RunLog
from prony_common.service import RECORDS_MANAGER, RESULTS_SIDECAR, TIMING_MANAGER, race
from prony_kube.controller import RESULTS, SWEEP_FILE, ControllerConfig, Report
from prony_kube.names import BENCHMARK_SWEEP
from prony_kube.signals import Signals
from prony_scheduler import artifacts

HERE = Path()
ABANDON_LIMIT_S = 30
LONGEST_LINE = 2000
IN_A_POD = {Flag("the pod", "artifacts.dir", "DIR"): ".", Flag("the pod", "runtime.ui", "NAME"): "simple"}


class PodSession(Session):
    stop_signals: tuple[signal.Signals, ...] = ()  # the results-sidecar stops a run, through its log
    elsewhere = (TIMING_MANAGER, RECORDS_MANAGER, RESULTS_SIDECAR)


class PodRig(Rig):
    def __init__(self, options: Namespace, brief: ControllerConfig, signals: Signals, report: Report) -> None:
        super().__init__(options)
        self._brief = brief
        self._signals = signals
        self._report = report

    @cached_property
    def place(self) -> Place:
        return Place(place.bus_url(), None, None)

    def _new_session(self) -> Session:
        return PodSession(self.place, self._root, True, None, place.OWNER)

    def _go_on(self) -> None:
        if self._signals.given("stop"):
            raise Interrupted("It was stopped.")

    def _probe(self, benchmark: Benchmark) -> Probed:
        try:
            return super()._probe(benchmark)
        except PronyError:
            self._report.reason = "EndpointUnreachable"
            raise

    def _introduce(self, plan: Plan) -> None:
        report = self._report
        report.stage = "running"
        report.run = plan.run
        report.point = plan.folder
        report.models = plan.endpoint.models[:100]
        report.urls = plan.endpoint.urls[:100]
        self._signals.write_report(report)

    def pause(self, seconds: float) -> None:
        for _ in range(int(seconds)):
            self._go_on()
            super().pause(1)
        super().pause(seconds % 1)

    def attach(self, benchmark: Benchmark, plan: Plan) -> Result:
        result = super().run(benchmark, plan)
        return result._replace(interrupted=result.summary["was_cancelled"])

    def run(self, benchmark: Benchmark, plan: Plan) -> Result:
        report = self._report
        policy = self._brief.spec.failure_policy
        self._go_on()
        if report.runs_failed >= (1 if policy.on_child_failure == "abort" else policy.max_failures or 1e9):
            raise PronyError(f"{report.runs_failed} of its runs failed, so spec.failurePolicy ended the sweep.")
        result = self.attach(benchmark, plan)
        # A search's trial that is stopped early has done its work.
        good = bool(self._brief.spec.search) or _screen.health(result.summary, 1)[0].passed
        report.runs_done = report.runs_done + good
        report.runs_failed = report.runs_failed + (not good)
        self._signals.write_report(report)
        return result


async def _runs_in_progress(abandon: bool) -> list[Plan]:
    async def outcome(log: RunLog) -> None:
        async with aclosing(log.follow(log.subjects.results)) as entries:
            await anext(entry async for entry in entries if isinstance(entry, Finished))

    async with place.bus() as bus:
        registrations = [await bus.get(key) for key in await bus.keys()]
        plans = [
            msgspec.json.decode(registration, type=RunRegistration).plan
            for registration in registrations
            if registration
        ]
        for log in (RunLog(bus, plan) for plan in plans if abandon):
            await log.append(Stop("The control plane was restarted, so this point is run again."))
            await race(outcome(log), asyncio.sleep(ABANDON_LIMIT_S))
            await log.remove()
        return plans


def _one_run(rig: PodRig, benchmark: Benchmark, brief: ControllerConfig, posted: list[Plan]) -> Result:
    if not posted and (HERE / READY_MARKER).exists():
        return Result(load_run(HERE / file_names(benchmark.export.prefix).summary).summary, ".", [], False)
    with rig:
        (HERE / WORK).mkdir(exist_ok=True)
        rig.open(HERE)
        if posted:
            return rig.attach(benchmark, posted[0])
        return rig.run(benchmark, replace(rig.prepare(benchmark), run=brief.run))


def _conclude_job(result: Result, max_error_rate: float, targets: list[Target], report: Report) -> int:
    checks = [*_screen.health(result.summary, max_error_rate), *(target.check(result.summary) for target in targets)]
    report.error = " ".join(check.detail for check in checks if not check.passed)
    report.findings = result.findings
    return _screen.conclude(result, None, max_error_rate, targets)


def _carry_out(brief: ControllerConfig, signals: Signals, report: Report) -> int:
    options = options_of(brief.spec, brief.workers)
    given = given_of(brief.spec, os.environ, IN_A_POD)
    targets = parse_targets(brief.spec.slo, "spec.slo")
    is_sweep = brief.kind == BENCHMARK_SWEEP.name
    posted = uvloop.run(_runs_in_progress(abandon=is_sweep))
    rig = PodRig(options, brief, signals, report)
    report.runs_done = report.runs_failed = 0
    if not is_sweep:
        benchmark = Benchmark(options, given.request())
        benchmark.check_targets(targets)
        return _conclude_job(_one_run(rig, benchmark, brief, posted), benchmark.config.max_error_rate, targets, report)
    if brief.spec.search:
        _search.show(found := _search.Searcher(options, given, targets).run(rig))
        report.answer = found.sentence
        report.error = found.sentence if found.answer is None else ""
        return 3 if found.answer is None else 0
    sweeper = _sweep.Sweeper(options, given, targets)
    report.points = len(sweeper.benchmarks)
    report.runs_planned = sweeper.planned_runs
    report.runs_done = sum(1 for marker in HERE.rglob(READY_MARKER) if "earlier" not in marker.parts) - len(posted)
    report.runs_done = max(0, report.runs_done)
    sweep = sweeper.run(rig)
    write_atomically(HERE / SWEEP_FILE, pretty_json(sweep))
    report.answer = sweep.answer
    report.error = f"{report.runs_failed} of its runs failed." if report.runs_failed else ""
    limits = [each.config.max_error_rate for each in sweeper.benchmarks]
    runs = [list(r.values()) for r in sweeper.runs]
    return _sweep_screen.conclude(sweep, runs, limits, sweeper.confidence, None)


def main() -> None:
    brief = place.brief()
    signals = place.signals()
    Path(RESULTS).mkdir(exist_ok=True)
    os.chdir(RESULTS)  # so that the paths in its files are relative, and hold wherever they are copied
    if (report := signals.read_report()).stage != "finished":
        uvloop.run(signals.until("start", every_s=0.02))
        try:
            report.exit_status = _carry_out(brief, signals, report)
        except PronyError as error:
            report.exit_status = error.exit_status
            report.error = str(error).removesuffix(_sweep.RESUME).strip()
            report.reason = report.reason or ("SpecInvalid" if isinstance(error, UsageError) else "RunFailed")
            print(report.error, flush=True)
        report.stage = "finished"
        report.error = report.error[:LONGEST_LINE]
        report.answer = report.answer[:LONGEST_LINE]
        with suppress(OSError):
            (HERE / artifacts.LOG_FILE).parent.rmdir()
        signals.write_report(report)
    uvloop.run(signals.until("leave"))
