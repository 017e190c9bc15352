"""What AIPerf 0.13.0 has and Prony has not. `make test-aiperf` holds these tables to AIPerf's own flags and keys."""

import re
from typing import Any, NamedTuple

from prony_common.errors import UsageError
from prony_plan.values import listed


class Lacking(NamedTuple):
    feature: str
    flags: str = ""
    keys: str = ""
    """Dotted paths. A section stands for all that is in it."""
    choices: tuple[tuple[str, str], ...] = ()
    """A setting that Prony has, with the values that it lacks."""


def _each(prefix: str, names: str) -> str:
    return "".join(f" {prefix}{name} " for name in names.split())


SEARCH = Lacking(
    "AIPerf's search",
    _each("--search-", "space metric stat direction max-iterations initial-points random-seed planner")
    + _each("--search-", "percentile-pooling sla sla-tier recipe style")
    + _each("--optuna-", "sampler acquisition terminator")
    + _each("--", "ttft-sla-ms itl-sla-ms tpot-sla-ms e2e-sla-ms error-rate-sla slo-attainment-fraction")
    + _each("--degradation-", "threshold metric-tag stat")
    + "".join(_each(f"--{axis}-", "min max steps") for axis in ("isl", "osl", "concurrency"))
    + "--isl-osl-pairs --bo-constraint-mode",
    _each("sweep.", "constraint_mode improvement_patience max_iterations monotonic_stability_trials n_initial_points")
    + _each("sweep.", "objective_pooling objectives optuna_acquisition optuna_sampler optuna_terminator planner")
    + _each("sweep.", "outcome_constraints plateau_threshold plateau_window post_process random_seed recipe_name")
    + _each("sweep.", "search_space sla_filters sla_precision sla_replicates sla_tiers sla_warmup_seconds"),
    (("sweep.type", "adaptive_search"),),
)
DCGM_FIELDS = Lacking("a file of DCGM fields", keys="gpu_telemetry.metrics_file")
TWO_RATIOS = Lacking("a range for inputs and another for outputs")
NAMED_POOLS = Lacking("several pools in a config")
LACKING = [
    SEARCH,
    DCGM_FIELDS,
    TWO_RATIOS,
    NAMED_POOLS,
    Lacking(
        "public data sets of media",
        choices=(
            ("dataset.dataset", "mmstar mmvu vision_arena llava_onevision"),
            ("dataset.dataset", "librispeech voxpopuli gigaspeech ami spgispeech"),
        ),
    ),
    Lacking("Exgentic's data sets", choices=(("dataset.dataset", "exgentic exgentic_v2"),)),
    Lacking("a download of Spec-Bench", choices=(("dataset.dataset", "spec_bench"),)),
    Lacking(
        "sampled sweeps",
        keys=_each("sweep.", "dimensions samples seed scramble optimization label_format"),
        choices=(("sweep.type", "sobol latin_hypercube"),),
    ),
    Lacking(
        "adaptive scaling",
        keys=_each("profiling.", "adaptive_scale sla")
        + _each("profiling.adaptive_", "assessment_period control_max control_min control_variable")
        + _each("profiling.adaptive_", "min_completed_requests sustain_duration")
        + _each("profiling.adaptive_scale_", "base_step max_step_multiplier step_percent step_policy strategy_type"),
        choices=(("profiling.timing_mode", "adaptive_scale"),),
    ),
    Lacking("TraceLab traces", choices=(("dataset.format", "tracelab"),)),
    Lacking(
        "a scenario's longer warm-up", "--agentic-cache-warmup-duration", "profiling.agentic_cache_warmup_duration"
    ),
    Lacking("images that are sent once and then named", "--uuid-and-strip", "endpoint.uuid_and_strip"),
    Lacking(
        "a search for metrics by labels",
        keys=_each("server_metrics.discovery.", "label_selector namespace timeout_seconds"),
        choices=(("server_metrics.discovery.mode", "kubernetes"),),
    ),
    Lacking("a refusal to repeat traces", "--no-allow-dataset-wrap"),
    Lacking(
        "accuracy benchmarks",
        _each("--accuracy-", "benchmark tasks n-shots enable-cot no-enable-cot grader system-prompt verbose"),
        "accuracy",
    ),
    Lacking(
        "latencies less the network's", _each("--network-latency-", "automatic mean ping-interval"), "network_latency"
    ),
    Lacking("prompts made of code", choices=(("dataset.corpus", "coding"),)),
    Lacking("a tokenizer or an adapter for each model", keys=_each("models.items.", "tokenizer lora modalities")),
    Lacking("an error limit for one phase", keys="profiling.failed_request_threshold"),
]
LACKING_FLAGS = {flag: each for each in LACKING for flag in each.flags.split()}
LACKING_KEYS = {key: each for each in LACKING for key in each.keys.split()}
LACKING_CHOICES = {(path, value): each for each in LACKING for path, values in each.choices for value in values.split()}

INTERNAL = "tunes only AIPerf's internals, and has no effect here."
WITHOUT_EFFECT = {
    "plot": "has no effect here. prony report draws the results.",
    "logging": "has no effect here. Use --log-level.",
    "no_sweep_table": "has no effect here. Use --no-sweep-table.",
    "metrics": INTERNAL,
    "dataset.synthesis.allow_dataset_wrap": "has no effect here: a trace that is repeated gets new text.",
    "tokenizer.trust_remote_code": "has no effect here: Prony runs no tokenizer's code.",
    **dict.fromkeys(_each("runtime.", "record_processors record_processors_per_pod stats_interval").split(), INTERNAL),
    **dict.fromkeys(_each("runtime.", "communication api_host api_port dataset_api_base_url").split(), INTERNAL),
    **dict.fromkeys(_each("runtime.", "service_run_type workers_min").split(), INTERNAL),
}
"""Keys that change nothing that is measured, each with the end of its note."""
FLAGS_WITHOUT_EFFECT = {
    "--allow-dataset-wrap": WITHOUT_EFFECT["dataset.synthesis.allow_dataset_wrap"],
    "--tokenizer-trust-remote-code": WITHOUT_EFFECT["tokenizer.trust_remote_code"],
}
"""The other ignored flags are INTERNAL."""


class NotInProny(UsageError):
    """`asked` has all that a command or a config asks for and Prony lacks, by the user's names."""

    def __init__(self, asked: dict[str, Lacking]) -> None:
        names: dict[str, list[str]] = {}
        for name, lacking in asked.items():
            names.setdefault(lacking.feature, []).append(name)
        listed = "; ".join(f"{feature} ({', '.join(own)})" for feature, own in names.items())
        fix = f"Leave {'them' if len(asked) > 1 else 'it'} out. docs/from-aiperf.md lists what Prony lacks of AIPerf."
        super().__init__(f"Prony lacks {listed}.", fix)
        self.asked = asked


def lacking_form(path: str, value: Any) -> Lacking | None:
    """A setting that Prony has, written in a form that it lacks."""
    words = [str(each).strip().lower() for each in listed(value)] if path == "gpu_telemetry.urls" else []
    if any(word.endswith(".csv") for word in words):
        return DCGM_FIELDS
    if path == "dataset.random_range_ratio" and str(value).lstrip().startswith("{") and "{{" not in str(value):
        return TWO_RATIOS
    return NAMED_POOLS if path == "dataset.records" and isinstance(value, dict) else None


def lacking_choice(path: str, value: Any) -> Lacking | None:
    return LACKING_CHOICES.get(
        (re.sub(r"^(@\d+|warmup)", "profiling", path), str(value).strip().lower().replace("-", "_"))
    )
