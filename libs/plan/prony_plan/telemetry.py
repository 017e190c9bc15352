"""From the config's `server_metrics` and `gpu_telemetry` sections to the sources that a run samples."""

from urllib.parse import quote, urlsplit

from prony_common.errors import UsageError
from prony_common.plan import Endpoint, Secret, Source, Telemetry
from prony_plan.endpoint import URL_SAFE, basic_login, origin_of, split_url
from prony_plan.options import Options
from prony_plan.secrets import Secrets

MAX_SOURCES = 64
METRICS_PATHS = ("/metrics", "/prometheus/metrics", "/v1/metrics")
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


def _given(text: str, number: int, name: str, endpoint: Endpoint, secrets: Secrets, *, gpus: bool) -> Source:
    parts = split_url(text, name)
    variable = f"PRONY_{'GPU' if gpus else 'SERVER'}_METRICS_{number}"
    base = origin_of(parts) + quote(parts.path.rstrip("/"), URL_SAFE)
    own = []
    if parts.username is not None:
        own.append(secrets.keep(Secret("header", "Authorization", f"{variable}_LOGIN"), basic_login(parts)))
    if parts.query:
        own.append(secrets.keep(Secret("query", "", f"{variable}_QUERY"), quote(parts.query, URL_SAFE)))
    if base.endswith("/metrics"):
        urls = [base]
    elif parts.path.strip("/"):
        urls = [f"{base}/metrics", base]
    else:
        urls = [base + path for path in (METRICS_PATHS[:1] if gpus else METRICS_PATHS)]
    shared = _endpoint_secrets(endpoint, base)
    return Source(urls, gpus, secrets=own + [each for each in shared if not own or each.place == "proxy"])


def _servers(options: Options, endpoint: Endpoint, secrets: Secrets) -> list[Source]:
    name = options.name("server_metrics.urls")
    urls = options.config.server_metrics.urls or []
    if given_mode := options.first_given("server_metrics.discovery."):
        options.notes.append(f"{given_mode} has no effect: in a cluster, spec.server says which pods are sampled.")
    given = [_given(url, number, name, endpoint, secrets, gpus=False) for number, url in enumerate(urls)]
    named = {url for source in given for url in source.urls}
    guesses = {guess.urls[0]: guess for guess in (_guess(url, endpoint) for url in endpoint.urls)}
    return [*(guess for guess in guesses.values() if named.isdisjoint(guess.urls)), *given]


def _gpus(options: Options, endpoint: Endpoint, secrets: Secrets) -> list[Source]:
    config = options.config.gpu_telemetry
    name = options.name("gpu_telemetry.urls")
    given = config.urls or []
    words = [word for word in given if word.lower() != "dashboard"]
    if words != given or config.mode != "summary":
        asked = f"{name} dashboard" if words != given else options.name("gpu_telemetry.mode")
        options.notes.append(f"{asked}: GPUs are sampled, and shown when the run has ended. There is no live panel.")
    if config.collector != "dcgm" and words and not name.startswith("--"):
        cause = f"{options.name('gpu_telemetry.collector')} reads this machine's GPUs, so it cannot use {name}."
        raise UsageError(cause, "Keep only one.")
    if config.collector != "dcgm" and not words:
        words = [config.collector]
    sources = []
    for number, word in enumerate(words):
        if library := GPU_LIBRARIES.get(word.lower()):
            sources.append(Source([f"{library}://localhost"], gpus=True))
        else:
            sources.append(_given(word, number, name, endpoint, secrets, gpus=True))
    return sources or [Source([url], gpus=True, guessed=True) for url in USUAL_EXPORTERS]


def _is_wanted(options: Options, section: str, by_default: bool) -> bool:
    """A flag with URLs switches the section on, whatever a file says."""
    enabled: bool | None = getattr(options.config, section).enabled
    switch = options.names.get(f"{section}.enabled", "")
    urls = options.names.get(f"{section}.urls", "")
    if switch.startswith("--") and urls.startswith("--"):
        raise UsageError(f"{urls} and {switch} contradict each other.", "Pass only one of them.")
    if urls.startswith("--"):
        return True
    return by_default if enabled is None else enabled


def plan_telemetry(options: Options, endpoint: Endpoint, secrets: Secrets) -> Telemetry:
    sources = []
    if _is_wanted(options, "server_metrics", by_default=True):
        sources += _servers(options, endpoint, secrets)
    if _is_wanted(options, "gpu_telemetry", by_default=False):
        sources += _gpus(options, endpoint, secrets)
    distinct = list({(source.urls[0], source.gpus): source for source in sources}.values())
    if len(distinct) > MAX_SOURCES:
        raise UsageError(f"A run can sample at most {MAX_SOURCES} URLs.", "Name fewer, or add --no-server-metrics.")
    return Telemetry(distinct, list(dict.fromkeys(options.config.server_metrics.formats)))
