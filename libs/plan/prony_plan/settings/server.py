"""The server, and how it is spoken to."""

from typing import TYPE_CHECKING, Any, Literal

from msgspec import field

from prony_plan.settings.base import Amount, Flag, Seconds, Section, common
from prony_plan.values import extra_inputs, headers, listed, names, seconds
from prony_workload.endpoints import TYPES

if TYPE_CHECKING:
    EndpointType = str
else:
    EndpointType = Literal[tuple(TYPES)]


class ResetConfig(Section):
    enabled: bool = False
    path: str = "/reset_prefix_cache"
    timeout_seconds: Seconds = 30
    max_retry_seconds: Amount | None = None


class ProfilerConfig(Section):
    enabled: bool = False
    start_path: str = "/start_profile"
    stop_path: str = "/stop_profile"
    timeout_seconds: Seconds = 600
    dir: str | None = None


class TemplateConfig(Section):
    body: str | None = None
    response_field: str | None = None


class EndpointConfig(Section):
    urls: list[str] = field(default_factory=lambda: ["http://localhost:8000"])
    type: EndpointType = "chat"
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
    connection_reuse: Literal["pooled", "never", "sticky-user-sessions"] = "pooled"
    session_header: str = "X-Session-Affinity"
    probe: bool = True
    wait_for_model_timeout: Amount = 0
    wait_for_model_interval: Seconds = 5
    wait_for_model_mode: Literal["inference", "models", "both"] = "inference"
    reset_kv_cache: ResetConfig = field(default_factory=ResetConfig)
    server_profiler: ProfilerConfig = field(default_factory=ProfilerConfig)
    ca_cert: str | None = None
    insecure: bool = False
    client_cert: str | None = None
    client_key: str | None = None
    http2: bool = False
    proxy: str | None = None
    request_content_type: Literal["application/json", "multipart/form-data"] | None = None
    download_video_content: bool = False
    url_strategy: Literal["round_robin"] = "round_robin"
    transport: Literal["http"] = "http"


FLAGS = [
    common("--url -u", "endpoint.urls", "URL…", "The server, with or without /v1.", listed),
    common("--model -m --model-names", "models", "NAME…", "Default: the first model that the server lists.", names),
    common("--endpoint-type", "endpoint.type", "TYPE", "The API to use."),
    Flag(
        "--endpoint --custom-endpoint", "endpoint.path", "PATH", "The URL's path. Default: that of the endpoint type."
    ),
    Flag("--streaming", "endpoint.streaming", True, "Ask for streamed replies. This is the default."),
    common("--no-streaming", "endpoint.streaming", False, "Ask for whole replies."),
    common("--api-key", "endpoint.api_key", "KEY", "Sent as a bearer token. Default: PRONY_API_KEY, if set.", str),
    common("--header -H", "endpoint.headers", "NAME:VALUE…", "A header to send with every request.", headers),
    common("--extra-inputs", "endpoint.extra", "KEY:VALUE…", "Fields to add to every request's body.", extra_inputs),
    Flag("--request-timeout-seconds", "endpoint.timeout", "S", "The time limit for a whole request.", seconds),
    Flag("--ca-cert", "endpoint.ca_cert", "FILE", "Trust the certificates that this CA has signed."),
    Flag("--insecure", "endpoint.insecure", True, "Do not check the server's certificate."),
    Flag("--client-cert", "endpoint.client_cert", "FILE", "Show this certificate to the server. It may hold the key."),
    Flag("--client-key", "endpoint.client_key", "FILE", "The key of --client-cert."),
    Flag("--http2", "endpoint.http2", True, "Speak HTTP/2, with many requests on a connection."),
    Flag("--proxy", "endpoint.proxy", "URL", "Go through this HTTP proxy, with CONNECT. Its delay is in the figures."),
    Flag("--no-probe", "endpoint.probe", False, "Do not check the server before the load."),
    Flag("--wait-for-model-timeout", "endpoint.wait_for_model_timeout", "S", "Wait this long for the server.", seconds),
    Flag("--wait-for-model-interval", "endpoint.wait_for_model_interval", "S", "The pause between tries.", seconds),
    Flag("--wait-for-model-mode", "endpoint.wait_for_model_mode", "MODE", "What must work before the wait ends."),
    Flag("--model-selection-strategy", "model_strategy", "NAME", "How a request's model is picked from several."),
    Flag("--url-strategy", "endpoint.url_strategy", "NAME", "How a conversation's URL is picked from several."),
    Flag("--transport --transport-type", "endpoint.transport", "NAME", "The protocol."),
    Flag("--request-content-type", "endpoint.request_content_type", "TYPE", "Default: that of the endpoint type."),
    Flag("--download-video-content", "endpoint.download_video_content", True, "Fetch each video, within its latency."),
    Flag("--connection-reuse-strategy", "endpoint.connection_reuse", "NAME", "How connections are reused."),
    Flag("--session-header", "endpoint.session_header", "NAME", "The header that carries a conversation's id."),
    Flag("--use-legacy-max-tokens", "endpoint.use_legacy_max_tokens", True, "Send max_tokens to a chat endpoint."),
    Flag(
        "--use-server-token-count",
        "endpoint.use_server_token_count",
        True,
        "Take token counts from the server's usage. This is the default.",
    ),
    Flag("--no-use-server-token-count", "endpoint.use_server_token_count", False, "Count tokens with the tokenizer."),
    Flag("--per-chunk-usage", "endpoint.per_chunk_usage", True, "Ask for usage in every event of a stream."),
    Flag("--reset-kv-cache", "endpoint.reset_kv_cache.enabled", True, "Clear the server's prefix cache before a run."),
    Flag(
        "--reset-kv-cache-path",
        "endpoint.reset_kv_cache.path",
        "PATH",
        "The route that clears the cache. Default: vLLM's or SGLang's.",
    ),
    Flag(
        "--reset-kv-cache-timeout-seconds",
        "endpoint.reset_kv_cache.timeout_seconds",
        "S",
        "The time limit for clearing the cache.",
        seconds,
    ),
    Flag("--server-profiler", "endpoint.server_profiler.enabled", True, "Run the server's profiler while measuring."),
    Flag(
        "--server-profiler-dir",
        "endpoint.server_profiler.dir",
        "DIR",
        "The folder in which the server writes its traces. This run's are read, and kept with it as a profile.",
    ),
    Flag("--server-profiler-start-path", "endpoint.server_profiler.start_path", "PATH", "The route that starts it."),
    Flag("--server-profiler-stop-path", "endpoint.server_profiler.stop_path", "PATH", "The route that stops it."),
    Flag(
        "--server-profiler-timeout-seconds",
        "endpoint.server_profiler.timeout_seconds",
        "S",
        "The time limit for starting or stopping the profiler.",
        seconds,
    ),
]
