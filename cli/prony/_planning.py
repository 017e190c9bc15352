"""From what the user asked for to a plan."""

import math
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec

from prony._config import MAX_REQUESTS, LengthConfig, PhaseConfig
from prony._config_file import Request
from prony._endpoint import one_of
from prony_common.catalogue import PER_REQUEST
from prony_common.credentials import REDACTED
from prony_common.errors import PronyError, UsageError
from prony_common.machine import raise_descriptor_limit, usable_cores
from prony_common.plan import SECOND, Endpoint, Length, Phase, Vocabulary, Workload
from prony_workload import tokenizer

DEFAULT_ISL, DEFAULT_GRACE_S = 550, 30
SPARE_DESCRIPTORS = 48
SMOOTHNESS = {"poisson": 1.0, "constant": None, "gamma": 1.0}
NEEDS_STREAMING = ("time_to_", "inter_token", "decode_", "prefill_", "output_token_throughput_per_user")


def _phase(
    request: Request, kind: Literal["warmup", "profiling"], config: PhaseConfig, seed: int, number: int
) -> Phase:
    def name(key: str) -> str:
        return request.name(f"{kind}.{key}")

    pattern = one_of(config.type, [*SMOOTHNESS, "concurrency"], name("type")) if config.type else None
    if config.rate and pattern == "concurrency":
        raise UsageError(f"{name('rate')} contradicts {name('type')}, which is concurrency.", "Choose poisson.")
    if not config.rate and (pattern in SMOOTHNESS or config.smoothness):
        raise UsageError(f"{name('smoothness' if config.smoothness else 'type')} needs a rate.", f"Add {name('rate')}.")
    if config.smoothness and pattern not in (None, "gamma"):
        raise UsageError(
            f"{name('smoothness')} has no meaning for {pattern} arrivals.", f"Set {name('type')} to gamma."
        )
    if config.grace_period is not None and not config.duration:
        raise UsageError(f"{name('grace_period')} needs a duration.", f"Add {name('duration')}.")
    if config.requests == 0:
        raise UsageError(f"{name('requests')}: expected a whole number of at least 1.", "Correct that value.")
    smoothness, requests = config.smoothness or SMOOTHNESS.get(pattern or "", 1.0), config.requests
    concurrency = config.concurrency or (None if config.rate else 1)
    if config.rate and config.duration:
        from prony_workload.arrivals import Schedule

        if config.rate * config.duration > MAX_REQUESTS:
            raise UsageError(f"That rate and duration make over {MAX_REQUESTS:,} requests.", "Lower one of them.")
        due = Schedule(config.rate, smoothness, seed, number).count_until(int(config.duration * SECOND))
        if not (requests := min(due, requests or due)):
            raise UsageError(f"No request falls due within {name('duration')}.", "Raise it, or the rate.")
    elif not requests and not config.duration:
        requests = max(10, math.ceil(10 * config.rate) if config.rate else 4 * (concurrency or 1))
    grace = DEFAULT_GRACE_S if config.grace_period is None and kind == "profiling" else config.grace_period
    return Phase(
        kind=kind,
        concurrency=concurrency,
        rate=config.rate,
        smoothness=smoothness,
        requests=requests,
        duration=config.duration,
        grace=grace if config.duration and grace is not None and grace < 1e8 else None,
    )


def plan_phases(request: Request, seed: int) -> list[Phase]:
    warmup, main = request.config.warmup, request.config.profiling
    if not warmup.requests and not warmup.duration:
        if stray := next((p for p in request.names if p.startswith("warmup.") and p != "warmup.requests"), None):
            raise UsageError(
                f"{request.name(stray)} needs a warm-up.", "Add --warmup-request-count or --warmup-duration."
            )
        return [_phase(request, "profiling", main, seed, 0)]
    measured = _phase(request, "profiling", main, seed, 1)
    inherits_rate = warmup.type != "concurrency"
    warmup = msgspec.structs.replace(
        warmup,
        requests=warmup.requests or None,
        concurrency=warmup.concurrency or main.concurrency,
        rate=warmup.rate or (main.rate if inherits_rate else None),
        type=warmup.type or (main.type if main.rate else None),
        smoothness=warmup.smoothness or (main.smoothness if warmup.type in (None, "gamma") else None),
    )
    return [_phase(request, "warmup", warmup, seed, 0), measured]


def check_choices(request: Request) -> None:
    config, name = request.config, request.name
    one_of(config.dataset.type, ["synthetic"], name("dataset.type"))
    one_of(config.runtime.ui or "none", ["dashboard", "simple", "none"], name("runtime.ui"))
    for tag in config.slos:
        one_of(tag, PER_REQUEST, f"A metric in {name('slos')}")
        if tag.startswith(NEEDS_STREAMING) and not config.endpoint.streaming:
            raise UsageError(f"{name('slos')} limits {tag}, which only a stream has.", "Drop it, or turn streaming on.")
    if config.dataset.osl.stddev and not config.dataset.osl.mean:
        raise UsageError(f"{name('dataset.osl.stddev')} needs a mean.", f"Add {name('dataset.osl.mean')}.")
    for section, switch in (("gpu_telemetry", config.gpu_telemetry), ("server_metrics", config.server_metrics)):
        if switch.enabled:
            raise UsageError(f"{name(f'{section}.enabled')}: Prony does not collect these.", "Set it to false.")


def count_workers(request: Request, phases: list[Phase], most: int | None = None) -> int:
    """One a core, but no more than can have work."""
    useful = max(min(phase.concurrency or MAX_REQUESTS, phase.requests or MAX_REQUESTS) for phase in phases)
    workers = min(most or usable_cores(), request.config.runtime.workers or MAX_REQUESTS, useful)
    slots = max(min(phase.concurrency or 0, phase.requests or MAX_REQUESTS) for phase in phases)
    needed, limit = math.ceil(slots / workers) + SPARE_DESCRIPTORS, raise_descriptor_limit()
    if needed > limit:
        raise PronyError(
            f"A concurrency of {slots:,} needs {needed:,} open files in each worker, but the limit is {limit:,}.",
            f"Raise it (ulimit -n {needed}), or lower {request.name('profiling.concurrency')}.",
        )
    return workers


def choose_seed(request: Request) -> int:
    given = (seed for seed in (request.config.dataset.random_seed, request.config.random_seed) if seed is not None)
    return next(given, secrets.randbits(48))


def plan_workload(
    request: Request, model: str, seed: int, note: Callable[[str], None]
) -> tuple[Workload, bytes | None]:
    """Also returns the tokenizer's file, for counting replies that come without usage."""
    config = request.config
    vocabulary, definition = _vocabulary(request, model)
    if not definition:
        note("No tokenizer is in use, so a prompt's length is counted in common words. --tokenizer makes it exact.")
    if config.random_seed is not None or config.dataset.random_seed is not None:
        note("The seed is fixed, so a server that has seen this run before may answer from its prompt cache.")

    def length(given: LengthConfig, default: float = 0) -> Length:
        return Length(given.mean or default, given.stddev)

    osl = length(config.dataset.osl) if config.dataset.osl.mean else None
    isl = length(config.dataset.isl, DEFAULT_ISL)
    return Workload(seed=seed, vocabulary=vocabulary, isl=isl, osl=osl, entries=config.dataset.entries), definition


def _vocabulary(request: Request, model: str) -> tuple[Vocabulary, bytes | None]:
    """A tokenizer that was asked for must load. The model's is used if it can be had."""
    asked, named_by_user = request.config.tokenizer, bool(request.config.models)
    name = asked.name or model
    # A name that came from the server is looked for in the cache only: it is neither fetched nor opened as a path.
    plausible = "/" in name and (named_by_user or not Path(name).exists())
    if name != "builtin" and (asked.name or plausible):
        try:
            definition = tokenizer.find_tokenizer(name, asked.revision, download=bool(asked.name or named_by_user))
            return tokenizer.exact_vocabulary(name, tokenizer.token_counter(definition)), definition
        except PronyError:
            if asked.name:
                raise
    return tokenizer.common_words(), None


def input_config(request: Request, endpoint: Endpoint, workload: Workload, phases: list[Phase]) -> dict[str, Any]:
    """The settings as AIPerf's summary shows them."""

    def without_nulls(**fields: Any) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if value not in (None, {})}

    def describe(phase: Phase) -> dict[str, Any]:
        pattern = {None: "constant", 1: "poisson"}.get(phase.smoothness, "gamma") if phase.rate else "concurrency"  # type: ignore[arg-type]
        return without_nulls(
            name=phase.kind,
            kind=phase.kind,
            type=pattern,
            concurrency=phase.concurrency,
            rate=phase.rate,
            smoothness=phase.smoothness if pattern == "gamma" else None,
            requests=phase.requests,
            duration=phase.duration,
            grace_period=phase.grace,
        )

    hidden = {place: {s.name: REDACTED for s in endpoint.secrets if s.place == place} for place in ("header", "body")}
    lengths = msgspec.to_builtins(without_nulls(isl=workload.isl, osl=workload.osl))
    return without_nulls(
        models={"items": [{"name": model} for model in endpoint.models]},
        endpoint=without_nulls(
            urls=endpoint.urls,
            type=endpoint.type,
            streaming=endpoint.streaming,
            timeout=endpoint.timeout,
            use_legacy_max_tokens=endpoint.legacy_max_tokens,
            headers=hidden["header"],
            extra=endpoint.extra | hidden["body"],
        ),
        datasets=[
            without_nulls(
                name="main", type="synthetic", entries=workload.entries, random_seed=workload.seed, prompts=lengths
            )
        ],
        phases=[describe(phase) for phase in phases],
        slos=request.config.slos,
        tokenizer=without_nulls(name=workload.vocabulary.tokenizer),
    )
