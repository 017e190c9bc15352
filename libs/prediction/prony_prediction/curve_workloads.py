"""Sorts measured runs into the curves that they belong on, and finds the flags that predict each curve."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from math import sqrt
from statistics import fmean
from typing import Any, NamedTuple

from prony_analysis.outcomes import outcome_of
from prony_analysis.runs import Run
from prony_analysis.settings import flat_settings, load_of
from prony_analysis.targets import Metric, number
from prony_analysis.timeline import Floats
from prony_analysis.workloads import workload_of
from prony_common.errors import PronyError, printable
from prony_plan.flags import flag_name, flags_of
from prony_plan.host import Host
from prony_plan.loader import benchmark_from_flags
from prony_prediction.curve_types import CurveWorkload, MeasuredRun, Over, UndrawnRun
from prony_prediction.fitting import MANY_FAILED
from prony_prediction.measurements import CACHED, failed_share, replicas_of, server_limits
from prony_prediction.question import Question, questions_of
from prony_prediction.rebuilt_loads import INPUT, OUTPUT, cached_share
from prony_prediction.server_model import LIMIT_TITLES, ServerModel
from prony_prediction.simulate import ITL, LATENCY, TTFT
from prony_prediction.traffic import Deployment

FIGURES = {
    f"{metric.tag}.{metric.statistic}": metric
    for metric in (
        Metric("output_token_throughput"),
        Metric(LATENCY, "p50"),
        Metric(TTFT, "p50"),
        Metric(TTFT, "p95"),
        Metric(ITL, "p50"),
        Metric("request_throughput"),
    )
}
REQUEST_SETTINGS = (
    *(f"{length}.{key}" for length in ("isl", "osl", "turns", "turn_delay") for key in ("mean", "stddev")),
    *(f"prefix_prompts.{key}" for key in ("pool_size", "length", "shared_system_length", "user_context_length")),
    "prefix_reuse",
    "random_range_ratio",
    "random_corpus_style",
)
ARRIVALS = ("poisson", "constant", "gamma")
UNSTEADY = ("users", "prefill concurrency", "cancellation", "rate ramp", "rate series", "lanes")
NOT_TEXT = ("images ", "audio ", "video ", "batch size")
SAME_LENGTH = 0.1
"""Mean lengths that differ by this share, and by what chance adds, count as the same."""
MUCH_CACHED = 0.05
LIKE_THE_MEASURED = "The predicted requests have the mean lengths and spread that were measured, but are not the same."
NO_FILES = Host({}, (), hub=False)


class Named(NamedTuple):
    id: str
    name: str
    run: Run


def question_for(model: ServerModel, flags: dict[str, str]) -> Question:
    """As `prony predict` reads them. They come from stored results, so they may name nothing on this machine."""
    known = {flag.name: flag for flag in flags_of("profile")}
    benchmark = benchmark_from_flags("predict", {known[name]: value for name, value in flags.items()}, NO_FILES)
    return next(questions_of(benchmark, model))


def _over(run: Run) -> Over:
    return "rate" if load_of(run, "rate") else "concurrency"


def _short_name(model: str) -> str:
    return model.rstrip("/").rpartition("/")[2].lower()


def _why_undrawn(run: Run, model: ServerModel) -> str | None:
    settings = workload_of(run).settings
    if model.name and run.models and _short_name(printable(run.models[0])) != _short_name(model.name):
        return f"It is of another model, {printable(run.models[0])[:100]}."
    if not (run.figure(INPUT) >= 1 and run.figure(OUTPUT) >= 1 and run.figure("request_count") >= 1):
        return "It has no successful request with input and output tokens."
    if (failed := failed_share(run)) > MANY_FAILED:
        return f"{failed:.0%} of its requests failed, and a model knows no failures."
    if len(run.phases) != 1 or not load_of(run, _over(run)) or not settings.keys().isdisjoint(UNSTEADY):
        return "Its load is not one steady rate or concurrency."
    if settings.get("load") == "fixed_schedule":
        return "It replayed the times of a file."
    if any(name.startswith(NOT_TEXT) for name in settings):
        return "Its requests have media or batches, which are not simulated."
    return None


def _own_limits(run: Run, model: ServerModel) -> dict[str, int]:
    """Those that the run's server stated, where they are not the model's. A limit from a flag overrules the server."""
    stated = server_limits(run)
    limits = {name: (getattr(stated, name), getattr(model, name)) for name in LIMIT_TITLES}
    return {name: own for name, (own, usual) in limits.items() if own and own != usual.value and usual.source != "flag"}


def _identity(run: Run, model: ServerModel) -> Hashable:
    """An imported file that names no model is a workload of its own elsewhere. Here its measured lengths decide."""
    workload = workload_of(run)
    settings = {name: value for name, value in workload.settings.items() if name not in (_over(run), "file")}
    return _over(run), workload._replace(settings=settings).id, *_own_limits(run, model).items()


def _arrival_flags(run: Run) -> dict[str, str]:
    if _over(run) == "concurrency":
        return {}
    phase = flat_settings(run.phases[0])
    flags = {}
    if phase.get("type") in ARRIVALS[1:]:
        flags["--arrival-pattern"] = phase["type"]
    if phase.get("type") == "gamma" and (smoothness := load_of(run, "smoothness")):
        flags["--arrival-smoothness"] = f"{smoothness:g}"
    if cap := load_of(run, "concurrency"):
        flags["--concurrency"] = f"{cap:.0f}"
    return flags


def _asked_flags(run: Run) -> dict[str, str]:
    """Empty unless these flags say all that a synthetic workload's lengths need."""
    dataset: dict[str, Any] = next(iter(run.config.get("datasets", [])), {})
    given = {name.removeprefix("prompts."): value for name, value in flat_settings(dataset).items()}
    is_mix = any(name.startswith(("sequence_distribution", "isl.peaks", "osl.peaks")) for name in given)
    if run.source or given.get("type") != "synthetic" or is_mix or "isl.mean" not in given:
        return {}
    given.setdefault("osl.mean", f"{run.figure(OUTPUT):.0f}")
    return {flag_name(f"dataset.{name}"): given[name] for name in REQUEST_SETTINGS if given.get(name, "0") != "0"}


def _pooled(runs: list[Run], tag: str, statistic: str = "avg") -> float:
    return fmean([run.figure(tag, statistic) for run in runs], [run.figure("request_count") for run in runs])


def _is_near(mean: float, spread: float, run: Run, tag: str) -> bool:
    chance = 3 * spread / sqrt(run.figure("request_count"))
    return abs(run.figure(tag) - mean) <= SAME_LENGTH * mean + chance + 1


def _gives_their_lengths(flags: dict[str, str], runs: list[Run], model: ServerModel) -> bool:
    """A server may end its replies early, or count a prompt's tokens in another way."""
    try:
        drawn = question_for(model, flags).traffic.sample(Deployment(model))
    except PronyError:
        return False

    def are_like(lengths: Floats, run: Run, tag: str) -> bool:
        return _is_near(float(lengths.mean()), float(lengths.std()), run, tag)

    def gives(run: Run) -> bool:
        # A model may leave out the part of a chat template that is always cached.
        prompts = (drawn.input_tokens, drawn.input_tokens + run.figure(CACHED, "p5"))
        return any(are_like(each, run, INPUT) for each in prompts) and are_like(drawn.output_tokens, run, OUTPUT)

    return all(map(gives, runs))


def _measured_flags(runs: list[Run], model: ServerModel) -> dict[str, str]:
    flags = {}
    template = model.template_tokens + model.cached_template_tokens
    for flag, tag, added in (("--isl", INPUT, template), ("--osl", OUTPUT, 0)):
        flags[flag] = f"{max(1, _pooled(runs, tag) - added):.0f}"
        if spread := round(_pooled(runs, tag, "std")):
            flags[f"{flag}-stddev"] = str(spread)
    cached = fmean(map(cached_share, runs)) - model.cached_template_tokens / max(1, _pooled(runs, INPUT))
    if cached > MUCH_CACHED:
        flags["--prefix-reuse"] = f"{min(cached, 0.99):.2f}"
    return flags


def _by_measured_lengths(members: list[Named]) -> list[list[Named]]:
    def belongs(run: Run, first: Run) -> bool:
        return all(_is_near(first.figure(tag), first.figure(tag, "std"), run, tag) for tag in (INPUT, OUTPUT))

    groups: list[list[Named]] = []
    for member in sorted(members, key=lambda each: -each.run.figure("request_count")):
        if group := next((each for each in groups if belongs(member.run, each[0].run)), None):
            group.append(member)
        else:
            groups.append([member])
    return groups


def _measured(member: Named, replicas: int) -> MeasuredRun:
    run = member.run
    figures = {key: value for key, metric in FIGURES.items() if (value := metric.of(run.summary))}
    remarks = {outcome_of(run.summary).status, run.summary.get("verdict")}
    remark = ", ".join(each for each in ("interrupted", "incomplete", "client-limited") if each in remarks)
    load = load_of(run, _over(run)) or 0
    return MeasuredRun(member.id, member.name, load, replicas, round(run.figure("request_count")), figures, remark)


def _label(over: Over, flags: dict[str, str], limits: dict[str, int]) -> str:
    others = {name[2:].replace("-", " "): value for name, value in flags.items() if name not in ("--isl", "--osl")}
    others |= {LIMIT_TITLES[name]: f"{value:,}" for name, value in limits.items()}
    words = f"{number(float(flags['--isl']))} in, {number(float(flags['--osl']))} out, by {over}"
    return ", ".join([words, *(f"{name} {value}" for name, value in others.items())])


def _workload(
    members: list[Named], flags: dict[str, str], model: ServerModel, replicas: int | None, note: str = ""
) -> CurveWorkload:
    first = members[0].run
    flags = flags | _arrival_flags(first)
    limits = _own_limits(first, model)
    runs = sorted((_measured(each, replicas or replicas_of(each.run)) for each in members), key=lambda each: each.load)
    counts = [each.replicas for each in runs]
    return CurveWorkload(
        label=_label(_over(first), flags, limits),
        over=_over(first),
        flags=flags,
        limits=limits,
        replicas=max(counts, key=counts.count),
        runs=runs,
        note=note,
    )


def _without_runs(model: ServerModel) -> CurveWorkload:
    shortest, longest = (max(1, each - model.template_tokens) for each in model.span.input_tokens)
    flags = {"--isl": f"{sqrt(shortest * longest):.0f}", "--osl": str(max(2, model.span.usual_output_tokens))}
    note = "No run can be drawn, so these lengths are from the middle of the model's data."
    return CurveWorkload(label=_label("rate", flags, {}), over="rate", flags=flags, replicas=model.replicas, note=note)


def curve_workloads(
    model: ServerModel, runs: list[Named], were_fitted: bool
) -> tuple[list[CurveWorkload], list[UndrawnRun]]:
    """Those with the most loads come first. There is at least one."""
    undrawn = []
    alike = defaultdict(list)
    for each in runs:
        if why := _why_undrawn(each.run, model):
            undrawn.append(UndrawnRun(each.id, each.name, why))
        else:
            alike[_identity(each.run, model)].append(each)
    # A fit that was told its replicas knows them better than the runs do.
    was_told = were_fitted and max((replicas_of(each.run) for each in runs), default=1) != model.replicas
    replicas = model.replicas if was_told else None
    found = []
    for members in alike.values():
        flags = _asked_flags(members[0].run)
        if flags and _gives_their_lengths(flags, [each.run for each in members], model):
            found.append(_workload(members, flags, model, replicas))
        elif any(each.run.summary.get("by_turn") for each in members):
            why = "Its conversations cannot be made again from its settings."
            undrawn += [UndrawnRun(each.id, each.name, why) for each in members]
        else:
            for group in _by_measured_lengths(members):
                flags = _measured_flags([each.run for each in group], model)
                found.append(_workload(group, flags, model, replicas, LIKE_THE_MEASURED))
    found.sort(key=lambda each: (-len({run.load for run in each.runs}), -sum(run.requests for run in each.runs)))
    labels = Counter(each.label for each in found)
    for workload in found:
        if labels[workload.label] > 1:
            workload.label += f", as in {workload.runs[0].name}"
    return found or [_without_runs(model)], undrawn
