"""What a user can ask of `prony profile`. The shape is that of AIPerf's `benchmark` block."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

MAX_REQUESTS = 100_000_000
Count = Annotated[int, Meta(ge=1, le=MAX_REQUESTS)]
Seconds = Annotated[float, Meta(gt=0, le=366 * 86400)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Amount = Annotated[float, Meta(ge=0, le=10_000_000)]
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Tokens = Annotated[int, Meta(ge=0, le=10_000_000)]
Share = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(ge=0.0001, le=10_000_000)]
Offset = Annotated[float, Meta(ge=0, le=9e12)]


class Section(Struct, omit_defaults=True):
    pass


class ResetConfig(Section):
    enabled: bool = False
    path: str = "/reset_prefix_cache"
    timeout_seconds: Seconds = 30


class ProfilerConfig(Section):
    enabled: bool = False
    start_path: str = "/start_profile"
    stop_path: str = "/stop_profile"
    timeout_seconds: Seconds = 600


class TemplateConfig(Section):
    body: str | None = None
    response_field: str | None = None


class EndpointConfig(Section):
    urls: list[str] = field(default_factory=lambda: ["http://localhost:8000"])
    type: str = "chat"
    path: str | None = None
    streaming: bool = True
    api_key: str | None = None
    timeout: Seconds = 21600
    headers: dict[str, str] = {}
    extra: dict[str, Any] = {}
    template: TemplateConfig = field(default_factory=TemplateConfig)
    use_server_token_count: bool = True
    use_legacy_max_tokens: bool = False
    per_chunk_usage: bool = False
    connection_reuse: str = "pooled"
    session_header: str = "X-Session-Affinity"
    probe: bool = True
    wait_for_model_timeout: Amount = 0
    wait_for_model_interval: Seconds = 5
    wait_for_model_mode: str = "inference"
    reset_kv_cache: ResetConfig = field(default_factory=ResetConfig)
    server_profiler: ProfilerConfig = field(default_factory=ProfilerConfig)
    ca_cert: str | None = None
    insecure: bool = False


class LengthConfig(Section, forbid_unknown_fields=True):
    mean: Amount | None = None
    stddev: Amount = 0
    median: Amount | None = None
    min: Amount | None = None
    max: Amount | None = None
    peaks: "list[Peak]" = []
    points: "list[Point]" = []


class Peak(LengthConfig):
    weight: Positive = 1


class Point(Section, forbid_unknown_fields=True):
    value: Amount
    weight: Positive = 1


class Pair(Section, forbid_unknown_fields=True):
    isl: Amount | LengthConfig
    osl: Amount | LengthConfig
    probability: Positive
    isl_stddev: Amount = 0
    osl_stddev: Amount = 0


class PrefixConfig(Section):
    pool_size: Tokens = 0
    length: Tokens = 0
    shared_system_length: Tokens = 0
    user_context_length: Tokens = 0


class ImagesConfig(Section):
    width: LengthConfig = field(default_factory=LengthConfig)
    height: LengthConfig = field(default_factory=LengthConfig)
    batch_size: Annotated[int, Meta(ge=0, le=1000)] = 1
    format: str = "png"


class AudioConfig(Section):
    length: LengthConfig = field(default_factory=LengthConfig)
    batch_size: Annotated[int, Meta(ge=0, le=1000)] = 1
    format: str = "wav"
    sample_rates: list[Annotated[float, Meta(ge=1, le=192)]] = field(default_factory=lambda: [16.0])
    channels: Annotated[int, Meta(ge=1, le=2)] = 1


class RankingsConfig(Section):
    passages: LengthConfig = field(default_factory=LengthConfig)
    passage_tokens: LengthConfig = field(default_factory=LengthConfig)
    query_tokens: LengthConfig = field(default_factory=LengthConfig)


class DatasetConfig(Section):
    name: str = "main"
    type: str | None = None
    entries: Count | None = None
    sampling: str = "sequential"
    random_seed: Seed | None = None
    path: str | None = None
    records: list[Any] | None = None
    dataset: str | None = None
    format: str | None = None
    columns: dict[str, str] = {}
    timestamp_unit: str | None = None
    block_size: Count | None = None
    replay_speedup: Annotated[float, Meta(ge=0.001, le=1e9)] = 1
    isl: LengthConfig = field(default_factory=LengthConfig)
    osl: LengthConfig = field(default_factory=LengthConfig)
    sequence_distribution: list[Pair] = []
    random_range_ratio: Annotated[float, Meta(ge=0, lt=1)] = 0
    batch_size: Annotated[int, Meta(ge=1, le=100_000)] = 1
    system_prompt: str | None = None
    system_prompt_file: str | None = None
    prefix_prompts: PrefixConfig = field(default_factory=PrefixConfig)
    prefix_reuse: Share = 0
    turns: LengthConfig = field(default_factory=LengthConfig)
    turn_delay: LengthConfig = field(default_factory=LengthConfig)
    images: ImagesConfig = field(default_factory=ImagesConfig)
    audio: AudioConfig = field(default_factory=AudioConfig)
    rankings: RankingsConfig = field(default_factory=RankingsConfig)


class RampConfig(Section):
    duration: Seconds | None = None
    strategy: str = "linear"


class CancellationConfig(Section):
    rate: Annotated[float, Meta(ge=0, le=100)] = 0
    delay: Amount = 0


class PhaseConfig(Section):
    kind: str = "profiling"
    type: str | None = None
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


class TokenizerConfig(Section):
    name: str | None = None
    revision: str | None = None
    apply_chat_template: bool = False


class ArtifactsConfig(Section):
    dir: str | None = None
    prefix: str | None = None
    level: str | None = None
    records: bool | list[str] = True
    raw: bool = False
    slice_duration: Annotated[float, Meta(ge=0.001, le=1e7)] | None = None


class RuntimeConfig(Section):
    ui: str | None = None
    workers: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    workers_per_pod: Annotated[int, Meta(ge=1, le=1000)] | None = None


class ServerMetricsConfig(Section):
    enabled: bool | None = None
    urls: list[str] | None = None
    formats: list[str] = field(default_factory=lambda: ["json", "csv"])


class GpuTelemetryConfig(Section):
    enabled: bool | None = None
    urls: list[str] | None = None


class SweepConfig(Section):
    type: str = "grid"
    parameters: dict[str, list[Any]] = {}
    runs: list[dict[str, Any]] = []
    cooldown_seconds: Amount = 0
    same_seed: bool = False
    iteration_order: str = "repeated"


class ConvergenceConfig(Section):
    metric: str | None = None
    stat: str = "avg"
    mode: str = "ci_width"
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


class Config(Section):
    models: list[str] = []
    model_strategy: str = "round_robin"
    model_weights: list[Positive] = []
    endpoint: EndpointConfig = field(default_factory=EndpointConfig)
    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    slos: dict[str, Annotated[float, Meta(ge=0, le=1e15)]] = {}
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    artifacts: ArtifactsConfig = field(default_factory=ArtifactsConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    gpu_telemetry: GpuTelemetryConfig = field(default_factory=GpuTelemetryConfig)
    server_metrics: ServerMetricsConfig = field(default_factory=ServerMetricsConfig)
    sweep: SweepConfig = field(default_factory=SweepConfig)
    multi_run: RepeatsConfig = field(default_factory=RepeatsConfig)
    random_seed: Seed | None = None
    max_error_rate: Share = 0.05
    failed_request_threshold: Share | None = None
