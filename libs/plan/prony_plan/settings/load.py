"""A phase: how much load, and for how long."""

from typing import Annotated, Literal

from msgspec import Meta, field

from prony_plan.settings.base import MAX_REQUESTS, Amount, Count, Flag, Offset, Rate, Seconds, Section, Share, common
from prony_plan.values import rate_series, request_rate, seconds

PhaseKind = Literal["warmup", "profiling"]
PhaseType = Literal["poisson", "constant", "gamma", "concurrency", "user_centric", "fixed_schedule"]


class RampConfig(Section):
    duration: Seconds | None = None
    strategy: Literal["linear", "exponential", "poisson"] = "linear"


class RatePoint(Section, forbid_unknown_fields=True):
    time_s: Annotated[float, Meta(ge=0, le=366 * 86400)]
    qps: Rate


class CancellationConfig(Section):
    rate: Annotated[float, Meta(ge=0, le=100)] = 0
    delay: Amount = 0


class PhaseConfig(Section):
    kind: PhaseKind = "profiling"
    type: PhaseType | None = None
    concurrency: Annotated[int, Meta(ge=1, le=10_000_000)] | None = None
    prefill_concurrency: Count | None = None
    rate: Rate | None = None
    user_rate: Rate | None = None
    users: Count | None = None
    smoothness: Annotated[float, Meta(ge=0.001, le=1_000_000)] | None = None
    requests: Annotated[int, Meta(ge=0, le=MAX_REQUESTS)] | None = None
    sessions: Count | None = None
    duration: Seconds | None = None
    grace_period: Annotated[float, Meta(ge=0)] | None = None
    concurrency_ramp: RampConfig = field(default_factory=RampConfig)
    rate_ramp: RampConfig = field(default_factory=RampConfig)
    cancellation: CancellationConfig = field(default_factory=CancellationConfig)
    fixed_schedule: bool | None = None
    auto_offset: bool | None = None
    start_offset: Offset | None = None
    end_offset: Offset | None = None
    seamless: bool = False
    exclude_from_results: bool = False
    prefill_ramp: RampConfig = field(default_factory=RampConfig)
    rate_series: str | Annotated[list[RatePoint], Meta(min_length=2, max_length=2000)] | None = None
    timing_mode: Literal["agentic_replay", "request_rate", "user_centric_rate", "fixed_schedule"] | None = None
    trajectory_start_min_ratio: Share | None = None
    trajectory_start_max_ratio: Share | None = None
    burst_phase_starts: bool = False
    agentic_warmup_grace_period: Annotated[float, Meta(ge=0)] | None = None
    system_idle_gap_cap_seconds: Amount | None = None
    warmup_requests_per_lane: Annotated[int, Meta(ge=1, le=10_000)] | None = None


FLAGS = [
    common(
        "--concurrency",
        "profiling.concurrency",
        "N",
        "Number of requests in flight. With a rate, it is an upper limit. Default: 1, or no limit with a rate.",
    ),
    common("--request-rate", "profiling.rate", "N", "Requests per second. With inf, they are not paced.", request_rate),
    Flag("--arrival-pattern --request-rate-mode", "profiling.type", "NAME", "With a rate, the default is poisson."),
    Flag(
        "--arrival-smoothness --vllm-burstiness",
        "profiling.smoothness",
        "K",
        "The shape of gamma arrivals: 1 is Poisson, and below 1 is burstier.",
    ),
    common(
        "--request-count --num-requests",
        "profiling.requests",
        "N",
        "Number of requests. Default: every row of the input file, 4 × concurrency, or 10 seconds at the request rate.",
    ),
    Flag(
        "--conversation-num --num-conversations --num-sessions", "profiling.sessions", "N", "Number of conversations."
    ),
    common("--benchmark-duration", "profiling.duration", "S", "How long to send: seconds, or 90s, 5m, 1h.", seconds),
    Flag(
        "--benchmark-grace-period",
        "profiling.grace_period",
        "S",
        "How long to wait for replies after the duration. Default: 30.",
        seconds,
    ),
    Flag("--prefill-concurrency", "profiling.prefill_concurrency", "N", "The most requests that await a first token."),
    Flag(
        "--concurrency-ramp-duration",
        "profiling.concurrency_ramp.duration",
        "S",
        "Raise the concurrency from 1 over this time.",
        seconds,
    ),
    Flag(
        "--request-rate-ramp-duration",
        "profiling.rate_ramp.duration",
        "S",
        "Raise the rate from 0 over this time.",
        seconds,
    ),
    Flag(
        "--prefill-concurrency-ramp-duration",
        "profiling.prefill_ramp.duration",
        "S",
        "Raise --prefill-concurrency from 1 over this time.",
        seconds,
    ),
    Flag(
        "--request-rate-series",
        "profiling.rate_series",
        "FILE",
        "A rate that changes: a JSON list of points with time_s and qps, joined by straight lines.",
        rate_series,
    ),
    Flag("--user-centric-rate", "profiling.user_rate", "N", "Requests per second, from all of --num-users together."),
    Flag("--num-users", "profiling.users", "N", "Number of users. Each sends a turn every users / rate seconds."),
    Flag("--request-cancellation-rate", "profiling.cancellation.rate", "PERCENT", "Cancel this share of the requests."),
    Flag(
        "--request-cancellation-delay",
        "profiling.cancellation.delay",
        "S",
        "Cancel them this long after they were sent.",
        seconds,
    ),
    common(
        "--warmup-request-count --num-warmup-requests",
        "warmup.requests",
        "N",
        "Number of warm-up requests. They are sent first, and left out of the results.",
    ),
    Flag("--warmup-duration", "warmup.duration", "S", "How long the warm-up sends.", seconds),
    Flag("--num-warmup-sessions", "warmup.sessions", "N", "Number of warm-up conversations."),
    Flag("--warmup-concurrency", "warmup.concurrency", "N", "Default: --concurrency."),
    Flag("--warmup-request-rate", "warmup.rate", "N", "Default: --request-rate.", request_rate),
    Flag("--warmup-arrival-pattern", "warmup.type", "NAME", "Default: --arrival-pattern."),
    Flag("--warmup-grace-period", "warmup.grace_period", "S", "The wait for replies. Default: no limit.", seconds),
    Flag("--warmup-prefill-concurrency", "warmup.prefill_concurrency", "N", "Default: --prefill-concurrency."),
    *(
        Flag(
            f"--warmup-{load}-ramp-duration",
            f"warmup.{ramp}_ramp.duration",
            "S",
            f"A ramp of --warmup-{load}.",
            seconds,
        )
        for load, ramp in (("concurrency", "concurrency"), ("prefill-concurrency", "prefill"), ("request-rate", "rate"))
    ),
]
