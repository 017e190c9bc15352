"""The mock server's settings. Each is a flag of `prony mock-server`."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

GpuFault = Literal["none", "thermal", "power", "clock", "xid", "ecc"]


class Settings(Struct, frozen=True):
    model: Annotated[str, Meta(description="the model's name")] = "mock"
    max_batch: Annotated[int, Meta(ge=1, description="requests that run at once; the rest queue")] = 64
    max_queue: Annotated[int, Meta(ge=0, description="queued requests, past which it answers 429")] = 100_000
    step_ms: Annotated[float, Meta(ge=0, description="the time of a step, which gives each request a token")] = 10
    step_ms_per_request: Annotated[float, Meta(ge=0, description="added to a step for each running request")] = 0.1
    prefill_ms_per_token: Annotated[float, Meta(ge=0, description="added for each uncached prompt token")] = 0.05
    prefill_chunk: Annotated[int, Meta(ge=1, description="the most prompt tokens in one step")] = 2048
    kv_tokens: Annotated[int, Meta(ge=16, description="KV capacity; past it, requests wait or are preempted")] = 500_000
    prefix_cache_tokens: Annotated[int, Meta(ge=0, description="the prefix cache's capacity; 0 is off")] = 500_000
    output_tokens: Annotated[int, Meta(ge=1, description="a reply's length when the request sets no limit")] = 64
    error_rate: Annotated[float, Meta(ge=0, le=1, description="the share of requests answered with 500")] = 0
    stall_rate: Annotated[float, Meta(ge=0, le=1, description="the share of replies that pause half way")] = 0
    stall_seconds: Annotated[float, Meta(ge=0, description="the length of that pause")] = 5
    cut_rate: Annotated[float, Meta(ge=0, le=1, description="the share of replies that are cut half way")] = 0
    short_rate: Annotated[float, Meta(ge=0, le=1, description="the share of replies that stop early")] = 0
    rate_limit: Annotated[float, Meta(ge=0, description="requests a second, past which it answers 429; 0 is off")] = 0
    buffer_events: Annotated[int, Meta(ge=1, description="events that are held and sent together, as by a proxy")] = 1
    slowdown: Annotated[float, Meta(ge=1, le=1000, description="how much longer a cold or throttled step is")] = 2
    cold_seconds: Annotated[float, Meta(ge=0, description="the seconds of work for which it is cold")] = 0
    drift: Annotated[float, Meta(ge=0, le=1000, description="a step grows by this share in a second of work")] = 0
    gpus: Annotated[int, Meta(ge=1, le=1024, description="simulated GPUs, at /dcgm/metrics")] = 2
    gpu_fault: Annotated[GpuFault, Meta(description="thermal, power, clock, xid or ecc, on the first GPU")] = "none"
    fault_after: Annotated[float, Meta(ge=0, description="the seconds of work before that fault")] = 1
    xid: Annotated[int, Meta(ge=1, description="the Xid that it reports")] = 79
    seed: Annotated[int, Meta(description="decides which requests meet a fault")] = 0
