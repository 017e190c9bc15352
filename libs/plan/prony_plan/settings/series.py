"""Benchmarks of several runs: a sweep, repeats and a search."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from prony_plan.settings.base import Amount, Flag, Positive, Section, common
from prony_plan.values import choice, parameters, seconds, share, variants


class SweepConfig(Section):
    type: Literal["grid", "zip", "scenarios"] = "grid"
    parameters: dict[str, list[Any]] = {}
    runs: list[dict[str, Any]] = []
    cooldown_seconds: Amount = 0
    same_seed: bool = False
    iteration_order: Literal["repeated", "independent"] = "repeated"


class ConvergenceConfig(Section):
    metric: str | None = None
    stat: str = "avg"
    mode: Literal["ci_width", "cv", "distribution"] = "ci_width"
    threshold: Annotated[float, Meta(gt=0, lt=1)] | None = None
    min_runs: Annotated[int, Meta(ge=2, le=100)] = 2


class RepeatsConfig(Section):
    num_runs: Annotated[int, Meta(ge=1, le=100)] = 1
    cooldown_seconds: Amount = 0
    confidence_level: Annotated[float, Meta(ge=0.5, lt=1)] = 0.95
    set_consistent_seed: bool = False
    vary_seed_per_trial: bool | None = None
    disable_warmup_after_first: bool = True
    convergence: ConvergenceConfig = field(default_factory=ConvergenceConfig)


class SearchConfig(Section):
    enabled: bool = False
    over: Literal["rate", "concurrency"] = "rate"
    min: Positive | None = None
    max: Positive | None = None
    gpus: Positive | None = None
    gpu_hour_cost: Positive | None = None
    like: str | None = None
    replicas: Annotated[int, Meta(ge=1, le=10_000)] | None = None


SWEEP_FLAGS = [
    common(
        "--vary",
        "sweep.parameters",
        "NAME=A,B…",
        "Sweep any setting. A flag for a number also takes a list itself, as in --concurrency 1,8,64.",
        parameters,
    ),
    Flag(
        "--sweep-type",
        "sweep.type",
        "NAME",
        "grid runs every combination of the lists; zip pairs them in order; scenarios runs only the variants.",
    ),
    Flag(
        "--variant --sweep-variant",
        "sweep.runs",
        "POINT…",
        "A named point, such as 'long: isl=4000, concurrency=4'.",
        variants,
    ),
    Flag("--parameter-sweep-cooldown-seconds", "sweep.cooldown_seconds", "S", "A pause between points.", seconds),
    Flag("--parameter-sweep-same-seed", "sweep.same_seed", True, "Send the same prompts at every point."),
    Flag("--no-parameter-sweep-same-seed", "sweep.same_seed", False, "Send new prompts. This is the default."),
    Flag(
        "--parameter-sweep-mode",
        "sweep.iteration_order",
        "NAME",
        "repeated runs the whole sweep again for each repeat; independent finishes a point's repeats first.",
    ),
    common("--repeats --num-profile-runs", "multi_run.num_runs", "COUNT", "Run each point this many times."),
    Flag("--profile-run-cooldown-seconds", "multi_run.cooldown_seconds", "S", "A pause between repeats.", seconds),
    Flag("--confidence-level", "multi_run.confidence_level", "LEVEL", "For the intervals over repeats.", share),
    Flag(
        "--profile-run-disable-warmup-after-first",
        "multi_run.disable_warmup_after_first",
        True,
        "Warm up only before the first repeat. This is the default.",
    ),
    Flag(
        "--no-profile-run-disable-warmup-after-first",
        "multi_run.disable_warmup_after_first",
        False,
        "Warm up before every repeat.",
    ),
    Flag("--set-consistent-seed", "multi_run.set_consistent_seed", True, "Send the same prompts in every repeat."),
    Flag("--no-set-consistent-seed", "multi_run.set_consistent_seed", False, "Send new prompts. This is the default."),
    Flag("--vary-seed-per-trial", "multi_run.vary_seed_per_trial", True, "The same as --no-set-consistent-seed."),
    Flag("--no-vary-seed-per-trial", "multi_run.vary_seed_per_trial", False, "The same as --set-consistent-seed."),
    Flag(
        "--convergence-metric",
        "multi_run.convergence.metric",
        "TAG",
        "Stop repeating a point once this metric is stable.",
        choice,
    ),
    Flag("--convergence-stat", "multi_run.convergence.stat", "NAME", "The statistic of that metric.", choice),
    Flag("--convergence-mode", "multi_run.convergence.mode", "NAME", "How stability is judged."),
    Flag(
        "--convergence-threshold",
        "multi_run.convergence.threshold",
        "LEVEL",
        "The limit for that test. Default: 0.1 for ci_width, and 0.05 for the others.",
    ),
]
SEARCH_FLAGS = [
    common("--like", "search.like", "FILE", "A model from prony fit. The search begins at the load that it predicts."),
    Flag("--like-replicas", "search.replicas", "N", "The replicas behind --url. Default: the server's, or the fit's."),
    common("--over", "search.over", "LOAD", "The kind of load whose highest value is searched for."),
    common("--min", "search.min", "N", "The lowest load to try."),
    common("--max", "search.max", "N", "The highest load to try."),
]
