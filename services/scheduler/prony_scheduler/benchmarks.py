"""Runs a benchmark of any kind. The command, the Python API, a controller pod and a submission all begin here."""

import shlex
from pathlib import Path

from msgspec.structs import replace

from prony_analysis.outcomes import outcome_of
from prony_analysis.search import Search
from prony_analysis.sweeps import Sweep
from prony_common.errors import PronyError
from prony_common.outcomes import Outcome
from prony_plan.checking import Checked
from prony_plan.run import CheckedRun
from prony_plan.search import CheckedSearch
from prony_plan.sweep import CheckedSweep
from prony_scheduler import artifacts
from prony_scheduler.additions import added_names
from prony_scheduler.observer import Observer, RunResult
from prony_scheduler.runner import Runner
from prony_scheduler.session import Session

Result = RunResult | Sweep | Search


def outcome_in(result: Result) -> Outcome:
    return outcome_of(result.summary if isinstance(result, RunResult) else result)


def _run_once(run: CheckedRun, runner: Runner) -> RunResult:
    launch = run.benchmark.launch
    planned = runner.plan(run)
    plan = replace(planned.plan, run=launch.id or planned.plan.run)
    runner.reset_cache(run, plan)
    folder = None
    if launch.use_services:
        plan = replace(plan, folder=f"{plan.namespace}/{plan.run}")
    else:
        words = artifacts.load_words(plan.phases[-1])
        folder = Path(run.config.artifacts.dir or artifacts.default_folder(plan.endpoint, words))
        artifacts.claim_for_run(folder, plan, launch.bus, runner.observer.note, runner, added_names(run))
    runner.open(folder)
    try:
        return runner.run(run, planned._replace(plan=plan))
    except PronyError as error:
        if runner.log_is_recoverable:
            recover = f"prony recover {shlex.quote(str(folder))}"
            error.fix = f"{error.fix} What was recorded is kept; to get it: {recover}".lstrip()
        raise


def run_benchmark(checked: Checked, session: Session, observer: Observer) -> Result:
    """The workers and the telemetry service must have `checked.secrets.variables` in their environment."""
    if not checked.benchmark.launch.use_services:
        artifacts.check_writable(Path(checked.runs[0].config.artifacts.dir or artifacts.DEFAULT_PARENT))
    with Runner(session, observer) as runner:
        if isinstance(checked, CheckedSweep):
            from prony_scheduler.sweep import Sweeper  # a single run starts sooner without these

            return Sweeper(checked, runner).run()
        if isinstance(checked, CheckedSearch):
            from prony_scheduler.search import Searcher

            return Searcher(checked, runner).run()
        return _run_once(checked, runner)
