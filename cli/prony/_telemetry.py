"""From the config's `server_metrics` and `gpu_telemetry` sections to the places that a run samples."""

import base64
import os
from urllib.parse import quote, unquote, urlsplit

from prony._config_file import Request
from prony._endpoint import URL_SAFE, origin_of, split_url
from prony_common.errors import UsageError
from prony_common.plan import Endpoint, Secret, Source, Telemetry
from prony_plan.validation import one_of

MAX_SOURCES = 64
FORMATS = ("json", "csv", "jsonl", "parquet")
METRICS_PATHS = ("/metrics", "/prometheus/metrics")
USUAL_EXPORTERS = ("http://localhost:9400/metrics", "http://localhost:9401/metrics")
GPU_LIBRARIES = {"pynvml": "pynvml", "nvml": "pynvml", "amdsmi": "amdsmi"}


def _endpoint_secrets(endpoint: Endpoint, url: str) -> list[Secret]:
    """They go to no other server than the one that they are for."""
    own = origin_of(urlsplit(url)) in (origin_of(urlsplit(each)) for each in endpoint.urls)
    return [secret for secret in endpoint.secrets if own and secret.place != "body"]


def _guess(url: str, endpoint: Endpoint) -> Source:
    parts = urlsplit(url)
    paths = dict.fromkeys([parts.path.rpartition("/v1/")[0] + "/metrics", *METRICS_PATHS])
    return Source([origin_of(parts) + path for path in paths], guessed=True, secrets=_endpoint_secrets(endpoint, url))


def _given(text: str, number: int, endpoint: Endpoint, name: str, gpus: bool) -> Source:
    parts = split_url(text, name)
    variable = f"PRONY_{'GPU' if gpus else 'SERVER'}_METRICS_{number}"
    base = origin_of(parts) + quote(parts.path.rstrip("/"), URL_SAFE)
    own = {}
    if parts.username is not None:
        login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
        own[Secret("header", "Authorization", f"{variable}_LOGIN")] = f"Basic {login}"
    if parts.query:
        own[Secret("query", "", f"{variable}_QUERY")] = quote(parts.query, URL_SAFE)
    os.environ.update({secret.variable: value for secret, value in own.items()})
    urls = [base] if base.endswith("/metrics") else [f"{base}/metrics", *([base] if parts.path.strip("/") else [])]
    return Source(urls, gpus, secrets=list(own) or _endpoint_secrets(endpoint, base))


def _servers(request: Request, endpoint: Endpoint) -> list[Source]:
    config = request.config.server_metrics
    name = request.name("server_metrics.urls")
    given = [_given(url, number, endpoint, name, False) for number, url in enumerate(config.urls or [])]
    named = {url for source in given for url in source.urls}
    guesses = {guess.urls[0]: guess for guess in (_guess(url, endpoint) for url in endpoint.urls)}
    return [*(guess for guess in guesses.values() if named.isdisjoint(guess.urls)), *given]


def _gpus(request: Request, endpoint: Endpoint) -> list[Source]:
    name = request.name("gpu_telemetry.urls")
    sources = []
    for number, word in enumerate(request.config.gpu_telemetry.urls or []):
        if word.lower().endswith(".csv"):
            raise UsageError(f"{name}: Prony takes no list of DCGM fields.", "Leave the file out.")
        if library := GPU_LIBRARIES.get(word.lower()):
            sources.append(Source([f"{library}://localhost"], gpus=True))
        elif word.lower() != "dashboard":  # AIPerf's word for showing them live
            sources.append(_given(word, number, endpoint, name, True))
    return sources or [Source([url], gpus=True, guessed=True) for url in USUAL_EXPORTERS]


def plan_telemetry(request: Request, endpoint: Endpoint) -> Telemetry:
    """Exports the secrets in the URLs, as `resolve_endpoint` does."""
    servers = request.config.server_metrics
    gpus = request.config.gpu_telemetry
    for section in ("server_metrics", "gpu_telemetry"):
        off, on = (request.names.get(f"{section}.{key}", "") for key in ("enabled", "urls"))
        if off.startswith("--") and on.startswith("--"):
            raise UsageError(f"{on} and {off} contradict each other.", "Pass one of them.")

    def wanted(section: str, enabled: bool | None, by_default: bool) -> bool:
        by_flag = request.names.get(f"{section}.urls", "").startswith("--")
        return by_flag or (by_default if enabled is None else enabled)

    sources = _servers(request, endpoint) if wanted("server_metrics", servers.enabled, True) else []
    sources += _gpus(request, endpoint) if wanted("gpu_telemetry", gpus.enabled, False) else []
    distinct = list({(source.urls[0], source.gpus): source for source in sources}.values())
    if len(distinct) > MAX_SOURCES:
        raise UsageError(f"A run can sample at most {MAX_SOURCES} places.", "Name fewer, or add --no-server-metrics.")
    formats = [one_of(form.lower(), FORMATS, request.name("server_metrics.formats")) for form in servers.formats]
    return Telemetry(distinct, list(dict.fromkeys(formats)))
