"""How well a run used its GPUs. Diagnosis decides it, and everything else only shows it."""

from typing import Literal

from msgspec import Struct


class ModelCounts(Struct, kw_only=True):
    """Without norms, biases, convolutions, vision towers and multi-token heads. KV bytes are at 16 bits."""

    source: str
    family: str
    weights: str
    """Their format, such as FP8."""
    total_parameters: int
    active_parameters: int
    active_without_input_embedding: int
    weight_bytes: int
    kv_bytes_per_token: int
    sliding_kv_bytes_per_token: int
    """In addition, for each token within the window."""
    state_bytes_per_sequence: int
    text: str = ""


class Hardware(Struct, kw_only=True):
    """The peaks are those of one GPU, and `gpus` are those of all replicas."""

    gpu: str
    gpus: float
    replicas: int
    memory_gb: int
    gb_per_second: int
    bf16_tflops: float
    text: str = ""


class Decoding(Struct, kw_only=True):
    """Of a mean step on one replica. The speeds that the hardware allows are at the same batch and context."""

    bandwidth_share: float
    flops_share: float
    is_possible: bool
    """False if it is faster than the hardware allows, so that an input must be wrong."""
    bound: Literal["memory", "compute"]
    batch: float
    context_tokens: float
    step_ms: float
    bytes_per_step: float
    tokens_per_second_per_user: float
    allowed_tokens_per_second_per_user: float
    allowed_tokens_per_second: float
    """Of all replicas."""
    text: str = ""


class Prefill(Struct, kw_only=True):
    """Of a mean request on one replica. `tokens` are those that were not cached."""

    flops_share: float
    is_lower_bound: bool
    """The time includes more than the prefill, such as a queue."""
    is_possible: bool
    bound: Literal["memory", "compute"]
    tokens: float
    flops: float
    ms: float
    allowed_ms: float
    allowed_tokens_per_second: float
    """Of all replicas, with enough prompts in each step to be bound by arithmetic."""
    text: str = ""


class Efficiency(Struct, kw_only=True):
    """A part that is None is not known, and `unknown` says why."""

    model: ModelCounts | None = None
    hardware: Hardware | None = None
    decode: Decoding | None = None
    prefill: Prefill | None = None
    costs: dict[str, float] = {}
    """Tokens per GPU, per joule and per dollar, by the metrics' tags."""
    assumptions: list[str] = []
    unknown: list[str] = []


class PointEfficiency(Struct):
    label: str
    folder: str
    efficiency: Efficiency
