"""What a user can ask of `prony profile`. The shape is that of AIPerf's `benchmark` block."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

MAX_REQUESTS = 100_000_000
Count = Annotated[int, Meta(ge=1, le=MAX_REQUESTS)]
Seconds = Annotated[float, Meta(gt=0, le=366 * 86400)]
Seed = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Section(Struct, omit_defaults=True):
    pass


class EndpointConfig(Section):
    urls: list[str] = field(default_factory=lambda: ["http://localhost:8000"])
    type: str = "chat"
    path: str | None = None
    streaming: bool = True
    api_key: str | None = None
    timeout: Seconds = 21600
    headers: dict[str, str] = {}
    extra: dict[str, Any] = {}
    use_server_token_count: bool = True
    use_legacy_max_tokens: bool = False
    probe: bool = True
    ca_cert: str | None = None
    insecure: bool = False


class LengthConfig(Section):
    mean: Annotated[float, Meta(ge=1, le=10_000_000)] | None = None
    stddev: Annotated[float, Meta(ge=0, le=10_000_000)] = 0


class DatasetConfig(Section):
    name: str = "main"
    type: str = "synthetic"
    entries: Count | None = None
    random_seed: Seed | None = None
    isl: LengthConfig = field(default_factory=LengthConfig)
    osl: LengthConfig = field(default_factory=LengthConfig)


class PhaseConfig(Section):
    type: str | None = None
    concurrency: Annotated[int, Meta(ge=1, le=10_000_000)] | None = None
    rate: Annotated[float, Meta(ge=0.0001, le=10_000_000)] | None = None
    smoothness: Annotated[float, Meta(ge=0.001, le=1_000_000)] | None = None
    requests: Annotated[int, Meta(ge=0, le=MAX_REQUESTS)] | None = None
    duration: Seconds | None = None
    grace_period: Annotated[float, Meta(ge=0)] | None = None


class TokenizerConfig(Section):
    name: str | None = None
    revision: str | None = None


class ArtifactsConfig(Section):
    dir: str | None = None


class RuntimeConfig(Section):
    ui: str | None = None
    workers: Annotated[int, Meta(ge=1, le=10_000)] | None = None


class Switch(Section):
    enabled: bool = False


class Config(Section):
    models: list[str] = []
    endpoint: EndpointConfig = field(default_factory=EndpointConfig)
    dataset: DatasetConfig = field(default_factory=DatasetConfig)
    warmup: PhaseConfig = field(default_factory=PhaseConfig)
    profiling: PhaseConfig = field(default_factory=PhaseConfig)
    slos: dict[str, Annotated[float, Meta(ge=0, le=1e15)]] = {}
    tokenizer: TokenizerConfig = field(default_factory=TokenizerConfig)
    artifacts: ArtifactsConfig = field(default_factory=ArtifactsConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    gpu_telemetry: Switch = field(default_factory=Switch)
    server_metrics: Switch = field(default_factory=Switch)
    random_seed: Seed | None = None
    max_error_rate: Annotated[float, Meta(ge=0, le=1)] = 0.05
    failed_request_threshold: Annotated[float, Meta(ge=0, le=1)] | None = None
