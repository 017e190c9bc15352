"""From the config's `endpoint` section to the plan's: whole URLs, and secrets moved to the environment."""

import base64
import os
import re
import ssl
from collections.abc import Collection
from pathlib import Path
from urllib.parse import SplitResult, quote, unquote, urlsplit

from prony._config_file import Request
from prony_common.credentials import API_KEY, URL_QUERY, body_secret, header_secret
from prony_common.errors import UsageError, nearest
from prony_common.plan import Endpoint, Secret
from prony_workload.endpoints import APIS

SECRET_FIELD = re.compile(r"api[-_]?key|secret|password|credential|authorization|(^|auth_?|access_?|api_?)token$", re.I)
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", re.S)
URL_FIX = "Write it like http://localhost:8000, https://host/prefix/v1 or http://[::1]:8000."
URL_SAFE = "/%:@!$&'()*+,;=?"


def one_of(value: str, choices: Collection[str], name: str) -> str:
    if value not in choices:
        raise UsageError(f"{name} cannot be {value!r}.", nearest(value, choices, f"Choose from {', '.join(choices)}."))
    return value


def _split(url: str, name: str) -> SplitResult:
    try:
        parts = urlsplit(url.strip() if "://" in url else f"http://{url.strip()}")
        host = parts.netloc.rpartition("@")[2].encode("idna").decode()
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", host):
            return parts
    except ValueError:
        pass
    raise UsageError(f"{name} is not an http or https URL with a host and a valid port.", URL_FIX)


def request_path(base: str, path: str) -> str:
    """Joins them without doubling what the base already ends with, such as /v1 or the whole path."""
    have, want = base.strip("/").split("/") if base.strip("/") else [], path.lstrip("/").split("/")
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
    config, name = request.config.endpoint, request.name("endpoint.headers")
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


def resolve_endpoint(request: Request) -> Endpoint:
    """Exports the secrets, for this process's probe and the workers that it forks."""
    config, name = request.config.endpoint, request.name
    api = APIS[one_of(config.type, APIS, name("endpoint.type"))]
    if config.ca_cert and config.insecure:
        raise UsageError(
            f"{name('endpoint.ca_cert')} and {name('endpoint.insecure')} contradict each other.", "Keep one."
        )
    if config.extra.get("stream", config.streaming) != config.streaming:
        raise UsageError(f"{name('endpoint.extra')} sets `stream`.", "Use --streaming or --no-streaming for that.")
    urls = [_split(url, name("endpoint.urls")) for url in config.urls or [""]]
    path, _, query = (config.path or api.path).partition("?")
    secrets = _secrets(request, urls, "&".join(filter(None, [urls[0].query, query])))
    os.environ.update({secret.variable: value for secret, value in secrets.items()})
    return Endpoint(
        urls=[
            f"{url.scheme}://{url.netloc.rpartition('@')[2].encode('idna').decode()}"
            + quote(request_path(url.path, path), URL_SAFE)
            for url in urls
        ],
        models=request.config.models,
        type=config.type,
        streaming=config.streaming,
        timeout=config.timeout,
        extra={key: value for key, value in config.extra.items() if body_secret(key) not in secrets},
        secrets=list(secrets),
        legacy_max_tokens=config.use_legacy_max_tokens,
        ca_certificates=_ca_certificates(config.ca_cert, name("endpoint.ca_cert")) if config.ca_cert else None,
        insecure=config.insecure,
    )
