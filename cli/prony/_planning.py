"""The parts of a plan that are not its endpoint, workload or phases."""

import math
import re
from typing import Any

import msgspec

from prony._config import MAX_REQUESTS
from prony._config_file import Request
from prony_common.catalogue import PER_REQUEST
from prony_common.credentials import REDACTED
from prony_common.errors import PronyError, UsageError
from prony_common.machine import raise_descriptor_limit, usable_cores
from prony_common.plan import Endpoint, Export, Phase, Workload
from prony_plan.validation import one_of

SPARE_DESCRIPTORS = 48
NEEDS_STREAMING = ("time_to_", "inter_", "decode_", "prefill_", "output_token_throughput_per_user")


def check_choices(request: Request, endpoint: Endpoint) -> None:
    config = request.config
    name = request.name
    one_of(config.runtime.ui or "none", ["dashboard", "simple", "none"], name("runtime.ui"))
    for tag in config.slos:
        one_of(tag, PER_REQUEST, f"A metric in {name('slos')}")
        if tag.startswith(NEEDS_STREAMING) and not endpoint.streaming:
            raise UsageError(f"{name('slos')} limits {tag}, which only a stream has.", "Drop it, or turn streaming on.")


def plan_export(request: Request) -> Export:
    config = request.config.artifacts
    for form in config.records if isinstance(config.records, list) else []:
        one_of(form, ["jsonl"], request.name("artifacts.records"))
    level = config.level or ("raw" if config.raw else "records" if config.records else "summary")
    prefix = config.prefix and re.sub(r"\.(jsonl?|csv)$", "", config.prefix)
    if prefix is not None and not re.fullmatch(r"\w[\w .+=-]{0,150}", prefix):
        raise UsageError(
            f"{request.name('artifacts.prefix')} must be a plain file name.", "Give the folder with --artifact-dir."
        )
    return Export(
        one_of(level, ["summary", "records", "raw"], request.name("artifacts.level")), prefix, config.slice_duration
    )


def count_workers(request: Request, phases: list[Phase], most: int | None = None) -> int:
    """One a core, but no more than can have work."""
    useful = max(min(phase.concurrency or MAX_REQUESTS, phase.conversations or MAX_REQUESTS) for phase in phases)
    workers = min(most or usable_cores(), request.config.runtime.workers or MAX_REQUESTS, useful)
    slots = max(min(phase.concurrency or 0, phase.conversations or MAX_REQUESTS) for phase in phases)
    needed = math.ceil(slots / workers) + SPARE_DESCRIPTORS
    limit = raise_descriptor_limit()
    if needed > limit:
        raise PronyError(
            f"A concurrency of {slots:,} needs {needed:,} open files in each worker, but the limit is {limit:,}.",
            f"Raise it (ulimit -n {needed}), or lower {request.name('profiling.concurrency')}.",
        )
    return workers


def _without_nulls(**fields: Any) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value not in (None, {}, [])}


def _pattern(phase: Phase) -> str:
    if phase.replay or phase.users:
        return "fixed_schedule" if phase.replay else "user_centric"
    if not phase.rate:
        return "concurrency"
    return "constant" if phase.smoothness is None else "poisson" if phase.smoothness == 1 else "gamma"


def _describe(phase: Phase) -> dict[str, Any]:
    return _without_nulls(
        name=phase.title,
        kind=phase.kind,
        type=_pattern(phase),
        concurrency=phase.concurrency,
        prefill_concurrency=phase.prefill_concurrency,
        rate=phase.rate,
        users=phase.users,
        smoothness=phase.smoothness if _pattern(phase) == "gamma" else None,
        requests=phase.requests,
        sessions=phase.sessions,
        duration=phase.duration,
        grace_period=phase.grace,
        concurrency_ramp=_without_nulls(duration=phase.concurrency_ramp or None),
        rate_ramp=_without_nulls(duration=phase.rate_ramp or None),
        cancellation={"rate": 100 * phase.cancel_share, "delay": phase.cancel_delay} if phase.cancel_share else None,
    )


def input_config(
    request: Request, endpoint: Endpoint, workload: Workload, phases: list[Phase], export: Export
) -> dict[str, Any]:
    """The settings as AIPerf's summary shows them."""
    hidden = {place: {s.name: REDACTED for s in endpoint.secrets if s.place == place} for place in ("header", "body")}
    given = {
        key: value
        for key, value in msgspec.to_builtins(request.config.dataset).items()
        if key not in ("records", "isl", "osl")
    }
    lengths = _without_nulls(isl=None if workload.dataset else workload.isl, osl=workload.osl)
    dataset = _without_nulls(
        name=request.config.dataset.name,
        type="synthetic" if not workload.dataset else "public" if request.config.dataset.dataset else "file",
        format=workload.dataset and workload.dataset.format,
        random_seed=workload.seed,
        prompts=msgspec.to_builtins(lengths),
    )
    return _without_nulls(
        models={"items": [{"name": model} for model in endpoint.models]},
        endpoint=_without_nulls(
            urls=endpoint.urls,
            type=endpoint.type,
            streaming=endpoint.streaming,
            timeout=endpoint.timeout,
            use_legacy_max_tokens=endpoint.legacy_max_tokens,
            connection_reuse=endpoint.connection_reuse,
            headers=hidden["header"],
            extra=endpoint.extra | hidden["body"],
        ),
        datasets=[{key: value for key, value in given.items() if value not in ({}, [])} | dataset],
        phases=list(map(_describe, phases)),
        slos=request.config.slos,
        artifacts=_without_nulls(prefix=export.prefix, slice_duration=export.slice_seconds),
        tokenizer=_without_nulls(name=workload.vocabulary.tokenizer),
    )
