"""The mock server's settings. Each is a flag of `prony mock-server`."""

from typing import Annotated

from msgspec import Meta, Struct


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
    seed: Annotated[int, Meta(description="decides which requests meet a fault")] = 0
