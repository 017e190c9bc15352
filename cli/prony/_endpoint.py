"""From the config's `endpoint` section to the plan's: whole URLs, and secrets moved to the environment."""

import base64
import json
import os
import re
import ssl
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote, urlsplit

from prony._config_file import Request
from prony_common.credentials import API_KEY, URL_QUERY, body_secret, header_secret
from prony_common.errors import UsageError
from prony_common.plan import Endpoint, Secret, Template
from prony_plan.validation import one_of
from prony_workload.endpoints import TYPES, api_of

SECRET_FIELD = re.compile(r"api[-_]?key|secret|password|credential|authorization|(^|auth_?|access_?|api_?)token$", re.I)
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.S)
NAMED_TEMPLATES = {"nv-embedqa": '{"text": {{ texts|tojson }}}'}
CONNECTION_REUSES = ("pooled", "never", "sticky-user-sessions")
MAX_TEXT_BYTES = 256 << 10  # a plan is one message on the bus
URL_FIX = "Write it like http://localhost:8000, https://host/prefix/v1 or http://[::1]:8000."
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


def request_path(base: str, path: str) -> str:
    """Joins them without doubling what the base already ends with, such as /v1 or the whole path."""
    if not path:
        return base or "/"
    have = base.strip("/").split("/") if base.strip("/") else []
    want = path.lstrip("/").split("/")
    if want[0] == "v1" and want[1:] and have[1 - len(want) :] == want[1:]:
        return "/" + "/".join(have)  # a whole path without /v1, as Azure's
    overlap = next(n for n in range(min(len(have), len(want)), -1, -1) if have[len(have) - n :] == want[:n])
    return "/" + "/".join(have + want[overlap:])


def _ca_certificates(path: str, name: str) -> str:
    try:
        certificates = "\n".join(CERTIFICATE.findall(Path(path).read_text(errors="replace")))
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificates)
    except (ssl.SSLError, ValueError):
        raise UsageError(f"{name}: {path} holds no valid certificate.", "Give the CA's certificate as PEM.") from None
    except OSError as error:
        raise UsageError(f"{name}: cannot read {path}: {error.strerror}.", "Check the path.") from None
    return certificates


def _secrets(request: Request, urls: list[SplitResult], query: str) -> dict[Secret, str]:
    """Every header's value counts as secret, since no list of names could be complete."""
    config = request.config.endpoint
    name = request.name("endpoint.headers")
    headers = dict(config.headers)
    if len({(url.username, url.password, url.query) for url in urls}) > 1:
        raise UsageError("The URLs have different users or queries.", "Give them all the same.")
    authorizations = [name for header in headers if header.lower() == "authorization"]
    if urls[0].username is not None:
        login = unquote(f"{urls[0].username}:{urls[0].password or ''}")
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        authorizations.append("the user in the URL")
    api_key = config.api_key or (None if authorizations else os.environ.get(API_KEY.variable))
    authorizations += [request.name("endpoint.api_key")] if api_key else []
    if len(authorizations) > 1:
        raise UsageError(f"{' and '.join(authorizations)} both set the Authorization header.", "Keep one.")
    for header in headers:
        if not HEADER_NAME.fullmatch(header):
            raise UsageError(f"{name}: a header's name has a character that HTTP forbids.", "Write NAME:VALUE.")
        if header.lower() in ("content-length", "transfer-encoding"):
            raise UsageError(f"{name}: {header} is set by Prony.", "Leave it out.")
    secrets = {header_secret(header): value.strip() for header, value in headers.items()}
    secrets |= {API_KEY: api_key.strip()} if api_key else {}
    for secret, value in secrets.items():
        if not (value.isascii() and value.isprintable()):
            what = f"the header {secret.name}" if secret.name else "the API key"
            raise UsageError(f"The value of {what} has a line break or a character outside ASCII.", "Remove it.")
    secrets |= {URL_QUERY: quote(query, URL_SAFE)} if query else {}
    hidden = {key: value for key, value in config.extra.items() if SECRET_FIELD.search(key) and isinstance(value, str)}
    return secrets | {body_secret(key): value for key, value in hidden.items()}


def export_secrets(request: Request) -> dict[Secret, str]:
    """Puts them in the environment, for this process's probe and the workers that it forks."""
    config = request.config.endpoint
    urls = [split_url(url, request.name("endpoint.urls")) for url in config.urls or [""]]
    secrets = _secrets(request, urls, "&".join(filter(None, [urls[0].query, (config.path or "").partition("?")[2]])))
    os.environ.update({secret.variable: value for secret, value in secrets.items()})
    return secrets


def read_text(path: str, name: str) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT_BYTES + 1)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8")
        raise UsageError(f"{name}: cannot read {path}: {reason}.", "Check the file.") from None
    if len(text.encode()) > MAX_TEXT_BYTES:
        raise UsageError(f"{name}: {path} is over {MAX_TEXT_BYTES >> 10} KiB.", "Put long texts in an --input-file.")
    return text


def _template(request: Request) -> Template | None:
    config = request.config.endpoint
    if config.type != "template":
        if given := request.first_given("endpoint.template"):
            raise UsageError(f"{given} needs the endpoint type template.", "Set the type, or leave it out.")
        return None
    body = config.extra.pop("payload_template", config.template.body)
    field = config.extra.pop("response_field", config.template.response_field)
    if not body:
        raise UsageError("The template endpoint needs a template.", "Add --extra-inputs payload_template:FILE.")
    source = body if isinstance(body, str) else json.dumps(body)
    source = NAMED_TEMPLATES.get(source) or (source if "{" in source else read_text(source, "The payload template"))
    return Template(source, field and str(field))


def _model_weights(request: Request) -> list[float] | None:
    config = request.config
    strategy = one_of(config.model_strategy, ["round_robin", "random", "weighted"], request.name("model_strategy"))
    if config.model_weights and len(config.model_weights) != len(config.models):
        raise UsageError(f"{request.name('models')} replaces models that have weights.", "Give them in one place.")
    return config.model_weights or (None if strategy == "round_robin" else [1.0] * len(config.models) or None)


def resolve_endpoint(request: Request) -> Endpoint:
    config = request.config.endpoint
    name = request.name
    one_of(config.type, TYPES, name("endpoint.type"))
    one_of(config.wait_for_model_mode, ["inference", "models", "both"], name("endpoint.wait_for_model_mode"))
    reuse = one_of(config.connection_reuse.replace("_", "-"), CONNECTION_REUSES, name("endpoint.connection_reuse"))
    if not HEADER_NAME.fullmatch(config.session_header):
        raise UsageError(f"{name('endpoint.session_header')} is not a header's name.", "Write it like X-Session-ID.")
    template = _template(request)
    api = api_of(Endpoint(urls=[], models=[], type=config.type, template=template))
    streaming = config.streaming and api.generates
    if config.ca_cert and config.insecure:
        raise UsageError(
            f"{name('endpoint.ca_cert')} and {name('endpoint.insecure')} contradict each other.", "Keep one."
        )
    if config.extra.get("stream", config.streaming) != config.streaming:
        raise UsageError(f"{name('endpoint.extra')} sets `stream`.", "Use --streaming or --no-streaming for that.")
    urls = [split_url(url, name("endpoint.urls")) for url in config.urls or [""]]
    path = (config.path or (streaming and api.stream_path) or api.path).partition("?")[0]
    secrets = export_secrets(request)
    return Endpoint(
        urls=[origin_of(url) + quote(request_path(url.path, path), URL_SAFE) for url in urls],
        models=request.config.models,
        type=config.type,
        streaming=streaming,
        template=template,
        model_weights=_model_weights(request),
        per_chunk_usage=config.per_chunk_usage,
        connection_reuse=reuse,
        session_header=config.session_header,
        timeout=config.timeout,
        extra={key: value for key, value in config.extra.items() if body_secret(key) not in secrets},
        secrets=list(secrets),
        legacy_max_tokens=config.use_legacy_max_tokens,
        ca_certificates=_ca_certificates(config.ca_cert, name("endpoint.ca_cert")) if config.ca_cert else None,
        insecure=config.insecure,
    )
