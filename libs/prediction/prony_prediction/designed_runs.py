"""The settings of `prony fit --url`, checked, and the run for each load of its design."""

from typing import Any

from prony_common.errors import UsageError
from prony_plan.loader import Benchmark
from prony_plan.run import CheckedRun
from prony_plan.secrets import Secrets
from prony_plan.spellings import Setting, as_profiling
from prony_plan.sweep_points import is_sweep
from prony_prediction.design import DEFAULT_SECONDS, Load
from prony_workload.endpoints import api_of

NAME = "prony fit"
USED_AS_GIVEN = (
    "endpoint.",
    "models",
    "tokenizer.name",
    "tokenizer.revision",
    "artifacts.dir",
    "server_metrics.",
    "gpu_telemetry.",
    "runtime.",
)
HINTS = ("dataset.isl.mean", "dataset.osl.mean", "profiling.duration")
"""The usual lengths, and the time for all loads together."""
LEAST_SECONDS = 20
MOST_SECONDS = 3600


class CheckedFit:
    def __init__(self, benchmark: Benchmark) -> None:
        raw = benchmark.raw
        self._benchmark = benchmark
        self._secrets = Secrets(raw.host)
        self.forces_length = True
        """Whether ignore_eos is sent. Some servers refuse a field that they do not know."""
        hints = [each for each in raw.settings if as_profiling(each.path) in HINTS]
        used = [each for each in raw.settings if each.path.startswith(USED_AS_GIVEN)]
        if unused := list(dict.fromkeys(each.name for each in raw.settings if each not in [*used, *hints])):
            benchmark.notes.append(f"{NAME} designs its own load, so these have no effect: {', '.join(unused)}.")
        raw.settings = [*used, *hints]
        if is_sweep(raw):
            raise UsageError(f"{NAME} takes no lists.", "Give one value for each setting.")
        options = raw.options()
        raw.settings = used
        self.usual = options.config.dataset.isl.mean, options.config.dataset.osl.mean
        self.seconds = options.phases[-1].config.duration or DEFAULT_SECONDS
        if not LEAST_SECONDS <= self.seconds <= MOST_SECONDS:
            cause = f"{options.phases[-1].name('duration')} is the time for all of a fit's loads."
            raise UsageError(cause, f"Give from {LEAST_SECONDS} s to one hour.")
        self.first = self._run({})
        endpoint = self.first.endpoint
        if not (endpoint.streaming and api_of(endpoint).generates and api_of(endpoint).takes_limit):
            cause = f"{NAME} needs streamed replies whose length it can limit."
            raise UsageError(cause, "Leave out --no-streaming, and use an --endpoint-type such as chat or completions.")

    def _run(self, settings: dict[str, Any]) -> CheckedRun:
        raw = self._benchmark.raw
        overrides = [Setting(path, value, NAME) for path, value in settings.items() if value is not None]
        options = raw.options(overrides)
        if self.forces_length:
            options.config.endpoint.extra = {"ignore_eos": True} | options.config.endpoint.extra
        return CheckedRun(self._benchmark, options, self._secrets)

    def run(self, load: Load | None = None, warm_up_s: float = 0) -> CheckedRun:
        """Each has a seed of its own, so no prompt is in the server's prefix cache."""
        if not load:
            return self._run({})
        settings = {
            "dataset.isl.mean": load.isl,
            "dataset.osl.mean": load.osl,
            "dataset.random_range_ratio": load.spread or None,
            "profiling.concurrency": load.concurrency,
            "profiling.rate": load.rate,
            "profiling.requests": load.requests,
            "profiling.duration": round(load.seconds, 2),
            "profiling.grace_period": round(load.limit_s - load.seconds, 2),
        }
        if warm_up_s:
            settings |= {
                "warmup.requests": 2,
                "warmup.duration": warm_up_s / 4,
                "warmup.grace_period": 3 * warm_up_s / 4,
            }
        return self._run(settings)
