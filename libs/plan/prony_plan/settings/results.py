"""What a run must meet, what it samples, and what it writes."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from prony_common.plan import MAX_RECORDS_MANAGERS, WORKERS_PER_RECORDS_MANAGER
from prony_plan.settings.base import Flag, Positive, Seconds, Section, common
from prony_plan.values import limits, listed, names, seconds, share


class UserFile(Struct, forbid_unknown_fields=True, omit_defaults=True):
    path: str
    content: Any
    format: Literal["json", "yaml", "text"] | None = None


class ArtifactsConfig(Section):
    dir: str | None = None
    prefix: str | None = None
    level: Literal["summary", "records", "raw"] | None = None
    records: bool | list[Literal["jsonl"]] = True
    raw: bool = False
    slice_duration: Annotated[float, Meta(ge=0.001, le=1e7)] | None = None
    summary: bool | list[Literal["json"]] = True
    trace: bool = False
    show_trace_timing: bool = False
    user_files: Annotated[list[UserFile], Meta(max_length=100)] = []
    export_outputs_json: bool = False
    auto_plot: bool = False
    plot_required: bool = False
    export_timeout: Seconds | None = None


class RuntimeConfig(Section):
    ui: Literal["dashboard", "simple", "none"] | None = None
    workers: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    workers_per_pod: Annotated[int, Meta(ge=1, le=1000)] | None = None
    records_managers: Annotated[int, Meta(ge=1, le=MAX_RECORDS_MANAGERS)] | None = None


class DiscoveryConfig(Section):
    mode: Literal["auto", "disabled"] | None = None


class ServerMetricsConfig(Section):
    enabled: bool | None = None
    urls: list[str] | None = None
    formats: list[Literal["json", "csv", "jsonl", "parquet"]] = field(default_factory=lambda: ["json", "csv"])
    discovery: DiscoveryConfig = field(default_factory=DiscoveryConfig)


class GpuTelemetryConfig(Section):
    enabled: bool | None = None
    urls: list[str] | None = None
    collector: Literal["dcgm", "pynvml", "amdsmi"] = "dcgm"
    mode: Literal["summary", "realtime_dashboard"] = "summary"


class HardwareConfig(Section):
    gpus: Positive | None = None
    gpu_hour_cost: Positive | None = None


TARGET_FLAGS = [
    common(
        "--slo",
        "slo",
        "TARGETS…",
        "Targets such as 'ttft.p99<500ms,itl.p95<40ms'. The exit code is 3 if they are not met.",
        listed,
    )
]
FLAGS = [
    common(
        "--goodput",
        "slos",
        "TAG:LIMIT…",
        "Count the requests within these limits, such as 'time_to_first_token:200 request_latency:5000'.",
        limits,
    ),
    common(
        "--max-error-rate",
        "max_error_rate",
        "SHARE",
        "The exit code is 3 if more requests fail. Write 1% or 0.01: a bare 1 is 100%.",
        share,
    ),
    Flag("--failed-request-threshold", "failed_request_threshold", "SHARE", "Stop early if more requests fail.", share),
    Flag("--slice-duration", "artifacts.slice_duration", "S", "Also give the metrics for each such period.", seconds),
    common(
        "--artifact-dir --output-artifact-dir",
        "artifacts.dir",
        "DIR",
        "Where the results are written. Default: artifacts/MODEL-TYPE-LOAD.",
    ),
    Flag("--export-level --profile-export-level", "artifacts.level", "LEVEL", "How much is written. Default: records."),
    Flag("--profile-export-prefix --profile-export-file", "artifacts.prefix", "NAME", "The result files' base name."),
    Flag("--export-http-trace", "artifacts.trace", True, "Add each request's HTTP timings to its record."),
    Flag("--show-trace-timing", "artifacts.show_trace_timing", True, "Print the HTTP timings."),
    Flag("--export-outputs-json", "artifacts.export_outputs_json", True, "Write each reply's text to outputs.json."),
    Flag("--auto-plot", "artifacts.auto_plot", True, "Write the page of prony report into the result folder."),
    Flag("--no-auto-plot", "artifacts.auto_plot", False, "Do not write it. This is the default."),
    Flag("--plot-required", "artifacts.plot_required", True, "The exit code is 1 if that page cannot be written."),
    Flag("--server-metrics", "server_metrics.urls", "[URL…]", "Also sample these Prometheus endpoints.", listed),
    Flag("--server-metrics-formats", "server_metrics.formats", "NAME…", "How the samples are written.", names),
    Flag("--no-server-metrics", "server_metrics.enabled", False, "Do not sample the server's /metrics."),
    common(
        "--gpu-telemetry",
        "gpu_telemetry.urls",
        "[URL…]",
        "Sample GPUs through exporters' URLs, pynvml or amdsmi. With no value: localhost:9400 and 9401.",
        listed,
    ),
    common("--gpus", "hardware.gpus", "N", "The number of the server's GPUs, to report tokens per GPU."),
    common(
        "--gpu-hour-cost", "hardware.gpu_hour_cost", "PRICE", "One GPU's price per hour, to report the cost of tokens."
    ),
    Flag("--no-gpu-telemetry", "gpu_telemetry.enabled", False, "Do not sample GPUs. This is the default."),
    common("--ui --ui-type", "runtime.ui", "NAME", "How progress is shown. Default: dashboard on a terminal."),
    Flag("--workers-max --max-workers", "runtime.workers", "N", "The most worker processes. Default: one per core."),
    Flag(
        "--records-managers",
        "runtime.records_managers",
        "N",
        f"Processes that work out the metrics. Default: one for every {WORKERS_PER_RECORDS_MANAGER} workers.",
    ),
]
