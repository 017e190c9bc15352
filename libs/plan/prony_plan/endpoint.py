"""From the config's `endpoint` section to the plan's: whole URLs, and names in place of secrets."""

import base64
import json
import re
import ssl
from contextlib import suppress
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote, urlsplit

from prony_analysis.targets import parse_targets
from prony_common.body_secrets import secrets_in, without_secrets
from prony_common.credentials import API_KEY, PROXY_LOGIN, URL_QUERY, body_secret, header_secret
from prony_common.errors import PronyError, UsageError
from prony_common.plan import Endpoint, Secret, Template
from prony_common.template_secrets import split_template
from prony_common.text import text_in
from prony_plan.azure import DEPLOYMENT
from prony_plan.options import Options
from prony_plan.schema import shared_fields
from prony_plan.secrets import Secrets
from prony_workload.connecting import load_client_certificate
from prony_workload.endpoints import api_of
from prony_workload.endpoints.api import Api

HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.S)
NAMED_TEMPLATES = {"nv-embedqa": '{"text": {{ texts|tojson }}}'}
MAX_TEXT_BYTES = 256 << 10  # a plan is one message on the bus
OF_OUTPUT_TOKENS = re.compile(r"time_to_|inter_|decode_|prefill_|output_|osl|reasoning|completion_tok|total_token")
OF_INPUT_TOKENS = re.compile(r"input_|prompt_|isl")
URL_FIX = "Write it like http://localhost:8000, https://host/prefix/v1 or http://[::1]:8000."
PROXY_FIX = "Write http://[USER:PASSWORD@]HOST:PORT. In a password, write signs such as # and / as %23 and %2F."
URL_SAFE = "/%:@!$&'()*+,;=?"


def split_url(url: str, name: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        host = parts.netloc.rpartition("@")[2].encode("idna").decode()
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", host):
            return parts
    except ValueError:
        pass
    raise UsageError(f"{name} is not an http or https URL with a host and a valid port.", URL_FIX)


def origin_of(url: SplitResult) -> str:
    return f"{url.scheme}://{url.netloc.rpartition('@')[2].encode('idna').decode()}"


def basic_login(url: SplitResult) -> str:
    """The Authorization header for the user in a URL."""
    login = unquote(f"{url.username}:{url.password or ''}")
    return f"Basic {base64.b64encode(login.encode()).decode()}"


def request_path(base: str, path: str) -> str:
    """Joins them without doubling what the base already ends with, such as /v1 or the whole path."""
    if not path:
        return base or "/"
    have = base.strip("/").split("/") if base.strip("/") else []
    want = path.lstrip("/").split("/")
    if want[0] == "v1" and want[1:] and have[1 - len(want) :] == want[1:]:
        return "/" + "/".join(have)  # a whole path without /v1, as Azure's
    if want[0] == "v1" and DEPLOYMENT.fullmatch("/" + "/".join(have[-3:])):
        want = want[1:]  # Azure has no /v1 after a deployment
    overlap = next(n for n in range(min(len(have), len(want)), -1, -1) if have[len(have) - n :] == want[:n])
    return "/" + "/".join(have + want[overlap:])


def read_text(path: Path, name: str) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{name}: cannot read {path}: {error.strerror}.", "Check the file.") from None
    if len(data) > MAX_TEXT_BYTES:
        raise UsageError(f"{name}: {path} is over {MAX_TEXT_BYTES >> 10} KiB.", "Put long texts in an --input-file.")
    return text_in(data, f"{name}: {path}")


def _ca_certificates(options: Options) -> str | None:
    if not options.config.endpoint.ca_cert:
        return None
    name = options.name("endpoint.ca_cert")
    path = options.host.file(options.config.endpoint.ca_cert, name)
    try:
        certificates = "\n".join(CERTIFICATE.findall(text_in(path.read_bytes(), f"{name}: {path}")))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
    except (ssl.SSLError, ValueError):
        raise UsageError(f"{name}: {path} holds no valid certificate.", "Give the CA's certificate as PEM.") from None
    except OSError as error:
        raise UsageError(f"{name}: cannot read {path}: {error.strerror}.", "Check the path.") from None
    return certificates


def _client_certificate(options: Options) -> tuple[str, str] | None:
    config = options.config.endpoint
    if not config.client_cert:
        return None
    name = options.name("endpoint.client_cert")
    certificate = str(options.host.file(config.client_cert, name).absolute())
    key = str(options.host.file(config.client_key or config.client_cert, name).absolute())
    try:
        load_client_certificate(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), certificate, key)
    except PronyError as error:
        raise UsageError(error.cause, error.fix) from None
    return certificate, key


def _proxy(options: Options) -> SplitResult | None:
    proxy = options.config.endpoint.proxy
    if proxy is None:
        return None
    name = options.name("endpoint.proxy")
    if proxy.strip().lower().startswith(("https://", "socks")):
        cause = f"{name}: Prony speaks only plain HTTP to a proxy. TLS to the server goes through the tunnel."
        raise UsageError(cause, PROXY_FIX)
    with suppress(UsageError):
        parts = split_url(proxy, name)
        if not (parts.path.strip("/") or parts.query or parts.fragment):
            return parts
    raise UsageError(f"{name} is not a proxy's address.", PROXY_FIX)


def _urls(options: Options) -> list[SplitResult]:
    return [split_url(url, options.name("endpoint.urls")) for url in options.config.endpoint.urls or [""]]


def _header_values(options: Options, url: SplitResult) -> dict[Secret, str]:
    """Every header's value counts as secret, since no list of names could be complete."""
    config = options.config.endpoint
    name = options.name("endpoint.headers")
    headers = dict(config.headers)
    authorizations = [name for header in headers if header.lower() == "authorization"]
    if url.username is not None:
        headers["Authorization"] = basic_login(url)
        authorizations.append("the user in the URL")
    api_key = config.api_key
    if not api_key and not authorizations:
        api_key = options.host.environment.get(API_KEY.variable)
    if api_key:
        authorizations.append(options.name("endpoint.api_key"))
    if len(authorizations) > 1:
        raise UsageError(f"{' and '.join(authorizations)} both set the Authorization header.", "Keep only one.")
    for header in headers:
        if not HEADER_NAME.fullmatch(header):
            raise UsageError(f"{name}: a header's name has a character that HTTP forbids.", "Write NAME:VALUE.")
        if header.lower() in ("content-length", "transfer-encoding"):
            raise UsageError(f"{name}: {header} is set by Prony.", "Leave it out.")
    values = {header_secret(header): value.strip() for header, value in headers.items()}
    if api_key:
        values[API_KEY] = api_key.strip()
    for secret, value in values.items():
        if not (value.isascii() and value.isprintable()):
            what = f"the header {secret.name}" if secret.name else "the API key"
            raise UsageError(f"The value of {what} has a line break or a character outside ASCII.", "Remove it.")
    return values


def endpoint_secrets(options: Options, secrets: Secrets) -> list[Secret]:
    """Puts their values into `secrets`. It reads no file, so a worker pod can work out the same variables."""
    config = options.config.endpoint
    urls = _urls(options)
    if len({(url.username, url.password, url.query) for url in urls}) > 1:
        raise UsageError("The URLs have different users or queries.", "Give them all the same.")
    values = _header_values(options, urls[0])
    if query := "&".join(filter(None, [urls[0].query, (config.path or "").partition("?")[2]])):
        values[URL_QUERY] = quote(query, URL_SAFE)
    if (proxy := _proxy(options)) and proxy.username is not None:
        values[PROXY_LOGIN] = basic_login(proxy)
    values |= {body_secret(name): value for name, value in secrets_in(config.extra).items()}
    return [secrets.keep(secret, value) for secret, value in values.items()]


def _template(options: Options) -> Template | None:
    config = options.config.endpoint
    if config.type != "template":
        if given := options.first_given("endpoint.template"):
            raise UsageError(f"{given} needs the endpoint type template.", "Set the type, or leave it out.")
        return None
    body = config.extra.pop("payload_template", config.template.body)
    field = config.extra.pop("response_field", config.template.response_field)
    if not body:
        raise UsageError("The template endpoint needs a template.", "Add --extra-inputs payload_template:FILE.")
    source = NAMED_TEMPLATES.get(body, body) if isinstance(body, str) else json.dumps(body)
    if "{" not in source:
        source = read_text(options.host.file(source, "The payload template"), "The payload template")
    return Template(source, field and str(field))


def _model_weights(options: Options) -> list[float] | None:
    config = options.config
    if config.model_weights and len(config.model_weights) != len(config.models):
        if options.name("model_weights").endswith(".items"):
            raise UsageError(f"{options.name('models')} replaces models that have weights.", "Give them in one place.")
        counts = f"{len(config.model_weights)} weights for {len(config.models)} models"
        raise UsageError(f"{options.name('model_weights')} has {counts}.", "Give one for each name in --model.")
    if config.model_weights:
        return config.model_weights
    if config.model_strategy == "round_robin" or not config.models:
        return None
    return [1.0] * len(config.models)


def _check(options: Options) -> None:
    config = options.config.endpoint
    name = options.name
    if not HEADER_NAME.fullmatch(config.session_header):
        raise UsageError(f"{name('endpoint.session_header')} is not a header's name.", "Write it like X-Session-ID.")
    if config.ca_cert and config.insecure:
        cause = f"{name('endpoint.ca_cert')} and {name('endpoint.insecure')} contradict each other."
        raise UsageError(cause, "Keep only one.")
    if config.client_key and not config.client_cert:
        raise UsageError(f"{name('endpoint.client_key')} has no certificate.", "Add --client-cert FILE.")
    if config.client_cert and all(url.scheme == "http" for url in _urls(options)):
        raise UsageError(f"{name('endpoint.client_cert')} needs TLS.", "Write https:// in --url.")
    if config.extra.get("stream", config.streaming) != config.streaming:
        raise UsageError(f"{name('endpoint.extra')} sets `stream`.", "Use --streaming or --no-streaming for that.")


def _is_multipart(options: Options, api: Api) -> bool:
    config = options.config.endpoint
    multipart = config.request_content_type != "application/json" if config.request_content_type else api.multipart
    if multipart != api.multipart and not api.makes_jobs:  # servers of video differ, and some take both
        cause = f"The {config.type} endpoint does not take {config.request_content_type}."
        raise UsageError(cause, f"Leave out {options.name('endpoint.request_content_type')}.")
    if multipart and any(header.lower() == "content-type" for header in config.headers):
        cause = f"{options.name('endpoint.headers')} sets Content-Type, but the {config.type} endpoint sends a form."
        raise UsageError(cause, "Leave that header out.")
    return multipart


def _check_without_tokens(options: Options, api: Api) -> None:
    """Refuses a limit on what such an endpoint can never measure."""
    config = options.config
    targets = parse_targets(config.slo, options.name("slo"))
    limited = [*(("slos", tag) for tag in config.slos), *(("slo", target.metric.tag) for target in targets)]
    for path, tag in limited:
        if OF_OUTPUT_TOKENS.search(tag) or (not api.takes_text and OF_INPUT_TOKENS.search(tag)):
            cause = f"{options.name(path)} limits {tag}, but the {config.endpoint.type} endpoint has no such tokens."
            raise UsageError(cause, "Limit request_latency instead.")
    if config.endpoint.extra.get("stream") and not api.streams_if_asked and api.multipart:
        cause = f"{options.name('endpoint.extra')} sets `stream`, and Prony reads this endpoint's replies only whole."
        raise UsageError(cause, "Leave it out.")


def _check_fits_api(options: Options, api: Api) -> None:
    config = options.config
    if not api.generates:
        _check_without_tokens(options, api)
    if config.endpoint.download_video_content and not api.makes_jobs:
        cause = f"{options.name('endpoint.download_video_content')} needs the endpoint type video_generation."
        raise UsageError(cause, "Set the type, or leave it out.")


def plan_endpoint(options: Options, secrets: Secrets) -> Endpoint:
    _check(options)
    config = options.config.endpoint
    template = _template(options)
    api = api_of(Endpoint(urls=[], models=[], type=config.type, template=template))
    _check_fits_api(options, api)
    streaming = config.streaming and api.generates
    asks_for_events = api.streams_if_asked and config.streaming and "endpoint.streaming" in options.names
    extra = ({"stream": True} if asks_for_events else {}) | config.extra
    path = (config.path or (streaming and api.stream_path) or api.path).partition("?")[0]
    own_secrets = endpoint_secrets(options, secrets)
    if template:
        public, hidden = split_template(template.body)
        template = Template(public, template.response_field)
        own_secrets += [secrets.keep(body_secret(mark), value) for mark, value in hidden.items()]
    fields = shared_fields(config, Endpoint)
    fields.update(
        urls=[origin_of(url) + quote(request_path(url.path, path), URL_SAFE) for url in _urls(options)],
        models=options.config.models,
        model_weights=_model_weights(options),
        streaming=streaming,
        template=template,
        extra=without_secrets(extra),
        multipart=_is_multipart(options, api),
        download_video=config.download_video_content,
        secrets=own_secrets,
        legacy_max_tokens=config.use_legacy_max_tokens,
        ask_usage=config.use_server_token_count or config.per_chunk_usage,
        ca_certificates=_ca_certificates(options),
        client_certificate=_client_certificate(options),
        proxy=origin_of(proxy) if (proxy := _proxy(options)) else None,
    )
    return Endpoint(**fields)
