"""The config of a benchmark, in the shape of AIPerf's `benchmark` block. The resources' CRDs are generated from it."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args

from msgspec import Meta, Struct, field, structs

from prony_common.outcomes import DEFAULT_MAX_ERROR_RATE
from prony_plan.settings.base import Positive, Section, Seed, Share
from prony_plan.settings.exports import MlflowConfig, OtelConfig, WandbConfig
from prony_plan.settings.launch import Launch
from prony_plan.settings.load import PhaseConfig, PhaseKind
from prony_plan.settings.prompts import TokenizerConfig
from prony_plan.settings.replies import RepliesConfig
from prony_plan.settings.results import (
    ArtifactsConfig,
    GpuTelemetryConfig,
    HardwareConfig,
    RuntimeConfig,
    ServerMetricsConfig,
)
from prony_plan.settings.series import RepeatsConfig, SearchConfig, SweepConfig
from prony_plan.settings.server import EndpointConfig
from prony_plan.settings.sessions import Preset, Scenario, SubagentsConfig
from prony_plan.settings.workload import DatasetConfig
from prony_plan.validation import choices_in


class Config(Section):
    models: list[str] = []
    model_strategy: Literal["round_robin", "random", "weighted"] = "round_robin"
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
    max_error_rate: Share = DEFAULT_MAX_ERROR_RATE
    failed_request_threshold: Share | None = None
    slo: list[str] = []
    search: SearchConfig = field(default_factory=SearchConfig)
    mlflow: MlflowConfig = field(default_factory=MlflowConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    otel: OtelConfig = field(default_factory=OtelConfig)
    workload: Preset | None = None
    subagents: SubagentsConfig = field(default_factory=SubagentsConfig)
    scenario: Scenario | None = None
    unsafe_override: bool = False
    replies: RepliesConfig = field(default_factory=RepliesConfig)
    hardware: HardwareConfig = field(default_factory=HardwareConfig)


def is_section(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Struct)


def _fields(section: type, prefix: str = "") -> Iterator[tuple[str, structs.FieldInfo]]:
    for each in structs.fields(section):
        if is_section(each.type):
            yield from _fields(each.type, f"{prefix}{each.name}.")
        else:
            yield prefix + each.name, each


PHASE_KINDS: tuple[str, ...] = get_args(PhaseKind)
_PHASE_FIELDS = dict(_fields(PhaseConfig))
CONFIG_FIELDS = dict(_fields(Config))
"""Every setting of a config, by its dotted path."""
CONFIG_FIELDS |= {f"{kind}.{path}": each for kind in PHASE_KINDS for path, each in _PHASE_FIELDS.items()}
FIELDS = CONFIG_FIELDS | dict(_fields(Launch, "launch."))
CHOICES = {path: choices for path, each in FIELDS.items() if (choices := choices_in(each.type))}


def default_of(path: str) -> Any:
    found = FIELDS[path]
    return found.default_factory() if callable(found.default_factory) else found.default


def shared_fields(section: Struct, kind: type[Struct]) -> dict[str, Any]:
    """The settings that have the same name in the plan. They pass from the config to the plan with no further code."""
    return {name: getattr(section, name) for name in section.__struct_fields__ if name in kind.__struct_fields__}
