"""Fits a model of a server to stored runs, and tests it on each load with that load left out."""

import os
from collections import Counter
from dataclasses import replace
from math import log, log1p

import numpy as np
from msgspec import structs

from prony_analysis.runs import Run, imported_warnings
from prony_analysis.servers import Servers, described_servers
from prony_analysis.timeline import Floats
from prony_common.errors import PronyError, printable
from prony_prediction.least_squares import Prior, solve, weights
from prony_prediction.measurements import (
    MOST_TOKENS,
    cached_template_tokens,
    failed_share,
    is_buffered,
    observe,
    replicas_of,
    server_limits,
    template_tokens,
)
from prony_prediction.observations import MEAN_GAP, Observation
from prony_prediction.rebuilt_loads import INPUT
from prony_prediction.refining import Refiner, used
from prony_prediction.server_model import (
    ASSUMED_CHUNK,
    LIMIT_FLAGS,
    LIMIT_TITLES,
    Check,
    Limit,
    Limits,
    ServerModel,
    Span,
)
from prony_prediction.simulate import ITL, LATENCY, THROUGHPUT, TTFT, Times, max_throughput

MOST_RUNS = 2000
MOST_FITTED = 24
MOST_CHECKED_BESIDES = 24
REQUESTS_SIMULATED = 3000
FEWEST_SIMULATED = 300
MOST_SIMULATED = 12_000
LARGE_LOAD = 1000
ALTERNATIVES = 8
MOST_WARNINGS = 3
MANY_FAILED = 0.05
SATURATED = 0.85
ODD = 0.3
CHECKED = (
    *(f"{tag}.{statistic}" for tag in (TTFT, ITL, LATENCY) for statistic in ("avg", "p50", "p95", "p99")),
    MEAN_GAP,
    THROUGHPUT,
)
LOAD_KEYS = {"type", "rate", "concurrency"}
SAME_SERVER = ("kind", "version", "model", "tensor_parallel", "pipeline_parallel", "kv_cache_type")


def _names(runs: list[Run]) -> list[str]:
    folders = [run.folder.absolute() for run in runs]
    top = os.path.commonpath([folder.parent for folder in folders])
    return [printable(str(folder.relative_to(top)))[-200:] for folder in folders]


def _model_name(runs: list[Run]) -> str:
    """One model often has several names, such as `org/name` and a path that ends in `name`."""
    names = {name.rstrip("/").rpartition("/")[2].lower(): name for run in runs for name in run.models[:1] if name}
    if len(names) > 1:
        listed = " and ".join(printable(name)[:100] for name in list(names.values())[:3])
        raise PronyError(f"The runs are of different models: {listed}.", "Fit each model's runs apart.")
    return printable(next(iter(names.values()), ""))[:200]


def _warnings_on(runs: list[Run], names: list[str]) -> list[str]:
    warnings = []
    servers = [next(iter(described_servers(run.summary)), {}) for run in runs]
    for key in SAME_SERVER:
        if len(values := {str(each[key]) for each in servers if key in each}) > 1:
            listed = " and ".join(sorted(values)[:3])
            warnings.append(f"The runs are of different servers ({listed}), and one model cannot be true of them all.")
    if failing := [name for run, name in zip(runs, names, strict=True) if failed_share(run) > MANY_FAILED]:
        warnings.append(
            f"Over {MANY_FAILED:.0%} of the requests failed in {_listed(failing)}. A model knows no failures."
        )
    if buffered := [name for run, name in zip(runs, names, strict=True) if is_buffered(run)]:
        warnings.append(
            f"Tokens came in bursts in {_listed(buffered)}, so only the latencies are used. Does a proxy buffer them?"
        )
    untimed = [
        (run, name) for run, name in zip(runs, names, strict=True) if run.source and run.source.records != "timed"
    ]
    if unsaid := [name for run, name in untimed if not any(each.keys() & LOAD_KEYS for each in run.phases)]:
        warnings.append(
            f"The load is not known for {_listed(unsaid)}. It is taken as steady, which pooled stages are not."
        )
    warned = [(name, text) for run, name in zip(runs, names, strict=True) for text in imported_warnings(run.summary)]
    warnings += [f"In {name}: {text}" for name, text in warned[:MOST_WARNINGS]]
    if more := warned[MOST_WARNINGS:]:
        warnings.append(f"There are more warnings in {_listed(list(dict.fromkeys(name for name, _ in more)))}.")
    if any(Servers(run.timeline, run.summary).disaggregated for run in runs):
        warnings.append(
            "Prefill and decode ran on different workers. The model has one kind of replica, which does both."
        )
    return warnings


def _listed(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def _place(seen: Observation) -> Floats:
    """Runs that are near each other here have about the same load."""
    load = seen.load
    asked = seen.offered or load.concurrency or seen.typical.in_flight
    sizes = [load.input_tokens.mean(), load.output_tokens.mean(), asked, seen.replicas, seen.limits.max_batch or 1]
    return np.asarray([*np.log(sizes), seen.offered is None])


def _most_varied_first(observed: list[Observation]) -> list[Observation]:
    places = np.array([_place(each) for each in observed])
    order = [int(np.argmin([each.typical.in_flight for each in observed]))]
    distances = np.full(len(observed), np.inf)
    while len(order) < min(len(observed), MOST_FITTED + MOST_CHECKED_BESIDES):
        distances = np.minimum(distances, np.linalg.norm(places - places[order[-1]], axis=1))
        distances[order] = -1
        order.append(int(distances.argmax()))
    return [observed[index] for index in order]


def _affordable(observed: list[Observation]) -> list[Observation]:
    """Large loads are left out once their requests add up to too many. They are still used to test the model."""
    chosen = []
    spent = 0
    for seen in observed:
        size = min(len(seen.load), seen.requests + (seen.load.concurrency or 0))
        if size <= LARGE_LOAD or spent < MOST_SIMULATED:
            chosen.append(seen)
            spent += size
    return chosen


def utilisation_of(seen: Observation, model: ServerModel) -> float:
    capacity = seen.replicas * max_throughput(model, seen.load, seen.limits)
    return min(1e6, float(max(seen.offered or 0, seen.typical.throughput) / capacity))


def _errors(seen: Observation, times: Times) -> dict[str, float]:
    found = seen.figures(times)
    keys = [key for key in CHECKED if key in seen.measured and found.get(key, 0) > 0]
    return {key: round(min(1e6, max(-0.9999, float(found[key] / seen.measured[key]) - 1)), 4) for key in keys}


def _misses(refiner: Refiner, warnings: list[str]) -> dict[str, float]:
    errors = [_errors(seen, times) for seen, times in zip(refiner.observed, refiner.best.times, strict=True)]
    odd = [
        seen.name
        for seen, own in zip(refiner.observed, errors, strict=True)
        if abs(log1p(own.get(MEAN_GAP) or own.get(f"{ITL}.avg") or own.get(f"{LATENCY}.avg", 0))) > ODD
    ]
    if odd:
        warnings.append(f"The model does not explain {_listed(odd)}. Did the server change, or have other traffic?")
    sizes = {key: [abs(own[key]) for own in errors if key in own] for key in CHECKED}
    return {key: round(float(np.quantile(each, 0.75)), 4) for key, each in sizes.items() if each}


def _check(refiner: Refiner, seen: Observation, costs: Floats) -> Check:
    limits = refiner.best.limits
    errors = _errors(seen, refiner.simulate(seen, costs, limits))
    return Check(seen.name, round(utilisation_of(seen, refiner.model_with(refiner.best.costs, limits)), 3), errors)


def _held_out(refiner: Refiner, are_halves: bool) -> list[Check]:
    """Each load is simulated with the costs that the others give. Repeats of it are left out with it."""
    places = np.array([_place(each) for each in refiner.observed])
    misses = refiner.scaled_misses(refiner.best)
    checks = []
    for index, seen in enumerate(refiner.observed):
        alike = np.arange(len(places)) == index if are_halves else are_repeats(places, places[index])
        if (others := ~alike[refiner.owners]).any():
            costs = solve(refiner.slopes[others], misses[others], refiner.best.costs, refiner.prior)
            checks.append(_check(refiner, seen, _usable(costs, refiner)))
    return checks


def are_repeats(places: Floats, place: Floats) -> np.typing.NDArray[np.bool_]:
    return np.asarray(np.abs(places - place).max(axis=1) < log(1.08))


def _usable(costs: Floats, refiner: Refiner) -> Floats:
    return np.concatenate([[max(costs[0], refiner.prior.spread[0] / 1000)], costs[1:]])


def _alternatives(refiner: Refiner, rng: np.random.Generator) -> list[Floats]:
    """Fits to figures and priors that are moved by chance, as far as each is uncertain. They come in opposite pairs."""
    misses = refiner.scaled_misses(refiner.best)
    noise = max(0.3, float(np.sqrt(np.mean((misses * weights(misses)) ** 2))))
    prior = refiner.prior
    found = []
    for _ in range(ALTERNATIVES // 2):
        moved = noise * (rng.normal(size=len(misses)) + rng.normal(size=len(refiner.observed))[refiner.owners])
        shift = prior.spread * rng.normal(size=len(prior.spread))
        for sign in (1, -1):
            own = Prior(prior.usual + sign * shift, prior.spread)
            found.append(_usable(solve(refiner.slopes, misses + sign * moved, refiner.best.costs, own), refiner))
    return found


def _limits(refiner: Refiner, flags: Limits, notes: list[str]) -> dict[str, Limit]:
    found = {}
    for name, title in LIMIT_TITLES.items():
        at_least = max(used(times)[name] for times in refiner.best.times)
        stated = Counter(value for each in refiner.observed if (value := getattr(each.limits, name)))
        if flag := getattr(flags, name):
            found[name] = Limit(flag, "flag", at_least)
        elif stated:
            value = max(stated, key=lambda each: (stated[each], each))
            found[name] = Limit(value, "server", at_least)
            if len(stated) > 1:
                notes.append(
                    f"The {title} differs between the runs. Predictions use {value:,} without {LIMIT_FLAGS[name]}."
                )
        else:
            value = getattr(refiner.best.limits, name)
            found[name] = Limit(value, "data" if value else "unknown", at_least)
    if found["max_batch"].source == "data" and not refiner.evidence.batch_stayed_at(found["max_batch"].value or 0):
        notes.append("The batch limit is inferred from mean waits. Only records with start times could confirm it.")
    if found["kv_tokens"].source == "data" and not refiner.evidence.cache_stayed_full():
        notes.append("The KV cache size is inferred from mean waits, and may be far larger. --kv-tokens sets it.")
    if found["prefill_chunk"].source == "unknown":
        notes.append(f"The prefill chunk is not known, so {ASSUMED_CHUNK:,} tokens is assumed.")
    if {found["max_batch"].source, found["kv_tokens"].source} == {"data", "unknown"}:
        notes.append(
            "A full batch and a full KV cache can look alike. Give --max-batch and --kv-tokens if you know them."
        )
    return found


def _span(refiner: Refiner, saturated: bool, runs: list[Run]) -> Span:
    inputs = np.concatenate([each.load.input_tokens for each in refiner.observed])
    outputs = np.concatenate([each.load.output_tokens for each in refiner.observed])
    times = refiner.best.times
    return Span(
        (int(inputs.min()), int(inputs.max())),
        (int(outputs.min()), int(outputs.max())),
        max(each.batch for each in times),
        max(each.context_tokens for each in times),
        saturated,
        round(float(outputs.mean())),
        any(not run.figure(INPUT, "max") and not run.records_path.exists() for run in runs),
    )


def read_loads(
    runs: list[Run], limits: Limits, replicas: int | None, rng: np.random.Generator
) -> tuple[list[list[Observation]], list[str]]:
    """Each load, followed by its halves if it has some; and the names of the runs that cannot be used."""
    budget = max(FEWEST_SIMULATED, REQUESTS_SIMULATED // len(runs))
    loads = []
    unusable = []
    for run, name in zip(runs, _names(runs), strict=True):
        stated = structs.asdict(server_limits(run))
        own = Limits(**{key: getattr(limits, key) or value for key, value in stated.items()})
        count = replicas or replicas_of(run)
        found = observe(run, name, budget * count, rng)
        loads += [[replace(each, replicas=count, limits=own) for each in parts] for parts in found]
        if not found:
            unusable.append(name)
    return loads, unusable


def fit(runs: list[Run], limits: Limits | None = None, *, replicas: int | None = None, seed: int = 0) -> ServerModel:
    """`limits` win over the server's settings, which win over the data. `replicas` is how many served the runs."""
    runs = list({(run.folder.resolve(), run.names.summary): run for run in runs}.values())
    if not 0 < len(runs) <= MOST_RUNS:
        raise PronyError(f"A fit takes 1 to {MOST_RUNS:,} runs, not {len(runs):,}.", "Give fewer, or other, folders.")
    name = _model_name(runs)
    flags = limits or Limits()
    rng = np.random.default_rng(seed)
    loads, unusable = read_loads(runs, flags, replicas, rng)
    lacking = f"no successful request with a latency and its input and output tokens (at most {MOST_TOKENS:,} each)"
    if not loads:
        raise PronyError(
            f"There is nothing to fit: {_listed(unusable)} had {lacking}.", "Give runs that generate text."
        )
    warnings = _warnings_on(runs, _names(runs))
    notes = []
    if unusable:
        notes.append(f"Left out, with {lacking}: {_listed(unusable)}.")
    wholes = [whole for whole, *_ in loads]
    if not any(each.is_streamed for each in wholes):
        notes.append("No reply came token by token, so the TTFT was not measured and its prediction is a guess.")
    varied = _most_varied_first(wholes)
    places = np.array([_place(each) for each in varied])
    are_halves = bool(are_repeats(places, places[0]).all()) and len(loads[0]) == 3
    refiner = Refiner(_affordable(varied[:MOST_FITTED]), seed)
    refiner.refine()
    fitted = refiner.model_with(refiner.best.costs, refiner.best.limits)
    tester = refiner
    if are_halves:
        tester = Refiner([replace(half, limits=fitted.limits(half.limits)) for half in loads[0][1:]], seed)
        tester.refine()
    checks = _held_out(tester, are_halves)
    checks += [_check(refiner, each, refiner.best.costs) for each in varied if each not in refiner.observed]
    utilisations = [each.utilisation or 0 for each in checks] or [utilisation_of(each, fitted) for each in varied]
    found = _limits(refiner, flags, notes)
    return ServerModel(
        name=name,
        server=str(next(iter(described_servers(runs[0].summary)), {}).get("kind", "")),
        costs=fitted.costs,
        max_batch=found["max_batch"],
        prefill_chunk=found["prefill_chunk"],
        kv_tokens=found["kv_tokens"],
        template_tokens=template_tokens(runs),
        cached_template_tokens=cached_template_tokens(runs),
        replicas=max(each.replicas for each in wholes),
        runs=len(runs) - len(unusable),
        requests=sum(each.requests for each in wholes),
        data=list(dict.fromkeys(each.data for each in wholes)),
        span=_span(refiner, max(utilisations) >= SATURATED, runs),
        held_out=("parts" if are_halves else "runs") if checks else "nothing",
        checks=checks,
        misses=_misses(refiner, warnings),
        alternatives=[refiner.as_costs(each) for each in _alternatives(refiner, rng)],
        warnings=warnings,
        notes=notes,
    )
