"""Tells what kind of benchmark was asked for, and checks all of it."""

from prony_common.errors import UsageError
from prony_common.submitting import BenchmarkKind
from prony_plan.endpoint import endpoint_secrets
from prony_plan.loader import Benchmark, RawConfig
from prony_plan.run import CheckedRun
from prony_plan.search import CheckedSearch
from prony_plan.secrets import Secrets
from prony_plan.sweep import CheckedSweep
from prony_plan.sweep_points import is_search, is_sweep, sweep_points

Checked = CheckedRun | CheckedSweep | CheckedSearch


def kind_of(benchmark: Benchmark) -> BenchmarkKind:
    if benchmark.kind:
        return benchmark.kind
    if is_search(benchmark.raw):
        return "search"
    return "sweep" if is_sweep(benchmark.raw) else "run"


def check(benchmark: Benchmark) -> Checked:
    """It changes nothing and contacts nobody. The secrets that the workers need are in the result's `secrets`."""
    secrets = Secrets(benchmark.raw.host)
    kind = kind_of(benchmark)
    checked: Checked
    if kind == "search":
        checked = CheckedSearch(benchmark, secrets)
    elif kind == "sweep":
        checked = CheckedSweep(benchmark, secrets)
    elif benchmark.command == "sweep":
        raise UsageError("There is nothing to sweep.", "Give a list, such as --concurrency 1,8,64 or --vary NAME=A,B.")
    else:
        checked = CheckedRun(benchmark, benchmark.raw.options(), secrets)
    _check_launch(checked)
    return checked


def _check_launch(checked: Checked) -> None:
    launch = checked.benchmark.launch
    if launch.remote_workers and not launch.bus:
        flag = "--use-services" if launch.use_services else "--wait-for-workers"
        raise UsageError(f"{flag} needs a bus that others can reach.", "Add --bus URL.")
    if not launch.use_services:
        return
    if not isinstance(checked, CheckedRun) and not launch.results_dir:
        cause = "--use-services does not work with a sweep or a search."
        raise UsageError(cause, "Use --wait-for-workers, or submit it over the bus as docs/services.md shows.")
    first = checked.runs[0]
    if first.config.artifacts.dir:
        cause = "The long-lived services store the results in their own --results-dir."
        raise UsageError(cause, f"Leave out {first.options.name('artifacts.dir')}.")


def worker_secrets(raw: RawConfig) -> dict[str, str]:
    """The variables that `check` gives for the endpoint, for a worker that has the config but none of its files."""
    secrets = Secrets(raw.host)
    for point in sweep_points(raw)[0]:
        endpoint_secrets(raw.options(point.overrides), secrets)
    return secrets.variables
