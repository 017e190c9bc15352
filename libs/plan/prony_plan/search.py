"""A search, checked: its targets, and the run for a trial at any load."""

from typing import Any

from prony_analysis.targets import ERRORS, Target, parse_targets
from prony_common.catalogue import PER_SESSION
from prony_common.errors import UsageError
from prony_plan.loader import Benchmark
from prony_plan.run import CheckedRun
from prony_plan.secrets import Secrets
from prony_plan.spellings import Setting
from prony_plan.sweep_points import is_sweep, series_config

DEFAULT_ERROR_SHARE = 0.01
NAME = "the search"


def _rival_load(settings: list[Setting], over: str) -> str | None:
    """The name of a setting that fixes what the search must vary."""
    for path, _, name in settings:
        if name == ("--request-rate" if over == "rate" else "--concurrency"):
            return name
        if path.endswith(".rate_series"):
            return name
        if over == "concurrency" and path.endswith(".rate") and "cancel" not in path:
            return name
    return None


class CheckedSearch:
    def __init__(self, benchmark: Benchmark, secrets: Secrets) -> None:
        self.benchmark = benchmark
        self.secrets = secrets
        self.search = series_config(benchmark.raw).search
        given = {each.path for each in benchmark.raw.settings}
        if "scenario" in given and "search.over" not in given:  # its rules allow no rate
            self.search.over = "concurrency"
        self._check_settings()
        # This run is only checked. Its rate is high, so that a request is due even within a short duration.
        load = {"rate": 1000} if self.search.over == "rate" else {"concurrency": 1}
        self.first = CheckedRun(benchmark, benchmark.raw.options(self._overrides(load)), secrets)
        self.search.gpus = self.first.hardware.gpus
        self.search.gpu_hour_cost = self.first.hardware.gpu_hour_cost
        self._check_targets(self.first.targets)
        measured = [phase.config for phase in self.first.phases if phase.config.kind == "profiling"]
        if measured[1:] or self.first.export.level == "summary":
            cause = "A search needs one measured phase, and its records."
            raise UsageError(cause, "Leave out the other phases and --export-level.")
        self.phase = measured[0]
        self.targets = list(self.first.targets)
        self.session_targets = [target for target in self.targets if target.metric.tag in PER_SESSION]
        if self.session_targets and self.search.over == "rate":
            raise UsageError(f"{self.session_targets[0].text} is a target on sessions.", "Add --over concurrency.")
        if all(target.metric != ERRORS for target in self.targets):
            is_given = "max_error_rate" in self.first.options.names
            allowed = self.first.config.max_error_rate if is_given else DEFAULT_ERROR_SHARE
            self.targets += parse_targets([f"error_rate<={100 * allowed:.10f}".rstrip("0").rstrip(".") + "%"], NAME)
        self.max_error_rate = max(target.limit for target in self.targets if target.metric == ERRORS) / 100

    @property
    def runs(self) -> list[CheckedRun]:
        return [self.first]

    def _check_settings(self) -> None:
        raw = self.benchmark.raw
        search = self.search
        if is_sweep(raw):
            raise UsageError("A search takes no lists or repeats.", "Give one value for each, or use prony sweep.")
        if rival := _rival_load(raw.settings, search.over):
            cause = f"{rival} is given, but the search is over the {search.over}."
            raise UsageError(cause, "Bound it with --min and --max, or change --over.")
        if search.min and search.max and search.min > search.max:
            raise UsageError("--min is above --max.", "Swap them.")
        if search.over == "concurrency" and any(bound % 1 for bound in (search.min, search.max) if bound):
            raise UsageError("A concurrency is a whole number.", "Correct --min or --max.")
        if search.replicas and not search.like:
            raise UsageError("--like-replicas needs a model.", "Add --like FILE.")
        if search.like:
            raw.host.file(search.like, "--like")

    @staticmethod
    def _check_targets(targets: list[Target]) -> None:
        if not targets:
            raise UsageError("A search needs targets.", "Add --slo 'ttft.p99<500ms,itl.p95<40ms'.")
        for target in targets:
            is_a_share = target.metric.unit == "ratio" or target.metric.tag == "achieved_reuse"
            eases = "<" if target.metric.unit == "$" else ">"
            if target.operator.startswith(eases) and not target.metric.distributed and not is_a_share:
                cause = f"{target.text} gets easier with more load."
                raise UsageError(cause, "Limit a latency, a user's speed or the error rate.")

    def _overrides(self, load: dict[str, Any]) -> list[Setting]:
        load = load | {"fixed_schedule": False}
        settings = self.benchmark.raw.settings
        if "rate" in load and any(each.path.endswith(".type") and each.value == "concurrency" for each in settings):
            load = {"type": "poisson", "concurrency": None} | load
        return [Setting(f"profiling.{key}", value, NAME) for key, value in load.items()]

    def trial(self, load: dict[str, Any], warm_up: bool = False, is_probe: bool = False) -> CheckedRun:
        """`load` holds settings of the measured phase. A probe is too short for a scenario's rules."""
        overrides = self._overrides(load)
        if is_probe and self.first.config.scenario:
            overrides += [Setting(path, True, NAME) for path in ("unsafe_override", "profiling.burst_phase_starts")]
        if warm_up:
            overrides.append(Setting("warmup.requests", 1, NAME))
        run = CheckedRun(self.benchmark, self.benchmark.raw.options(overrides), self.secrets)
        run.targets = self.targets
        run.config.max_error_rate = self.max_error_rate
        return run
