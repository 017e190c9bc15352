"""Secrets reach a worker through its environment, and are struck out of whatever a server says."""

import base64
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import parse_qsl, urlencode

from msgspec.structs import replace

from prony_common.body_secrets import path_of, secrets_in_request, with_secrets
from prony_common.errors import PronyError
from prony_common.escapes import REDACTED as REDACTED
from prony_common.escapes import SHORTEST_SECRET as SHORTEST_SECRET
from prony_common.escapes import EscapedSecret, despite_colours
from prony_common.masking import Masker
from prony_common.plan import Endpoint, Secret, SecretPlace
from prony_common.template_secrets import MARK, unescaped, whole_template

API_KEY = Secret("api-key", "", "PRONY_API_KEY")
URL_QUERY = Secret("query", "", "PRONY_URL_QUERY")
PROXY_LOGIN = Secret("proxy", "", "PRONY_PROXY_LOGIN")
ALSO_HIDDEN = "PRONY_ALSO_HIDDEN"
"""A variable with secrets that a run does not send, but that its server knows and may repeat."""
# Where a config is not private, these tell which headers and queries are secret. Kubernetes' RE2 reads them too.
SECRET_HEADER = r"(?i)auth|cookie|secret|password|credential|api[-_]?key|(^|[-_])(key|token)$"
SECRET_QUERY = r"(?i)[?&]([^=&]*(key|token|secret|password|signature)|sig|code)="


def header_secret(name: str) -> Secret:
    return Secret("header", name, "PRONY_HEADER_" + re.sub(r"\W", "_", name.upper()))


def body_secret(name: str) -> Secret:
    words = "_".join(map(str, path_of(name)))
    return Secret("body", name, "PRONY_EXTRA_" + re.sub(r"\W", "_", words.upper().strip("<>")))


def also_hide(secrets: Iterable[str]) -> None:
    """In this process, and in those that it starts."""
    os.environ[ALSO_HIDDEN] = urlencode([("secret", secret) for secret in secrets], errors="surrogateescape")


def _parts(secret: Secret, value: str) -> Iterator[str]:
    """What a server may repeat of it."""
    yield value
    if secret.place == "body":
        if MARK.fullmatch(secret.name):
            value = unescaped(value)
            yield from (part.strip() for part in re.split(r"\{\{.*?\}\}", value))
        masker = Masker()
        masker.learn(value)
        yield from masker.known
        if len(value.split()) > 2:
            return  # a text with a secret in it
    yield from value.split()[1:]  # the token of "Bearer token"
    if secret.place == "query":
        yield from (inner for _, inner in parse_qsl(value))
    if secret.name.lower() == "cookie":
        yield from (cookie.partition("=")[2] for cookie in value.split(";"))
    if value.startswith("Basic "):
        with suppress(ValueError):
            user, _, password = base64.b64decode(value[6:]).decode().partition(":")
            yield password or user


def _is_surely_secret(secret: Secret) -> bool:
    """Other headers and queries are only treated as secrets."""
    return secret.place in ("api-key", "body") or bool(re.search(SECRET_HEADER, secret.name))


class Credentials:
    def __init__(self, secrets: list[Secret], environment: Mapping[str, str] = os.environ) -> None:
        private = [secret for secret in secrets if secret.public_value is None]
        if missing := [secret.variable for secret in private if secret.variable not in environment]:
            raise PronyError(
                f"The run needs {', '.join(missing)}, which is not set in this worker's environment.",
                "Export the values where the worker starts: secrets never travel on the bus.",
            )
        self.values = {secret: secret.public_value or "" for secret in secrets}
        self.values |= {secret: environment[secret.variable] for secret in private}
        self.api_key = self._value_at("api-key")
        self.query = self._value_at("query")
        self.proxy_login = self._value_at("proxy")
        in_body = {secret.name: value for secret, value in self.values.items() if secret.place == "body"}
        self._in_template = {name: value for name, value in in_body.items() if MARK.fullmatch(name)}
        self._body = {name: value for name, value in in_body.items() if name not in self._in_template}
        self._body_keys = {step for name in self._body for step in path_of(name)}
        self._with_more = lru_cache(64)(self._and)
        parts = {part for secret in private for part in _parts(secret, self.values[secret])}
        hidden = {part for part in parts if len(part) >= SHORTEST_SECRET}
        sure = [self.values[secret] for secret in private if _is_surely_secret(secret)]
        hidden |= {value for value in sure if len(value) > 1 and not value.isdecimal()}
        hidden |= {value for _, value in parse_qsl(os.environ.get(ALSO_HIDDEN, ""))}
        self._hidden = [
            EscapedSecret(value, whole_word=len(value) < SHORTEST_SECRET)
            for value in sorted(hidden, key=len, reverse=True)
        ]

    def _value_at(self, place: SecretPlace) -> str:
        return next((value for secret, value in self.values.items() if secret.place == place), "")

    def fill_in(self, extra: Mapping[str, Any]) -> dict[str, Any]:
        """The plan's extra inputs, with their secrets."""
        return with_secrets(extra, self._body)

    def complete(self, endpoint: Endpoint) -> Endpoint:
        """The plan's endpoint, with the secrets of its template."""
        if not endpoint.template or not self._in_template:
            return endpoint
        body = whole_template(endpoint.template.body, self._in_template)
        return replace(endpoint, template=replace(endpoint.template, body=body))

    def _and(self, found: tuple[tuple[str, str], ...]) -> "Credentials":
        environment = {secret.variable: value for secret, value in self.values.items()}
        more = {Secret("body", name, f"row {number}"): value for number, (name, value) in enumerate(found)}
        environment |= {secret.variable: value for secret, value in more.items()}
        return Credentials([*self.values, *more], environment)

    def with_those_in(self, body: bytes) -> "Credentials":
        """For what is stored of one request, whose row in a file may have brought secrets of its own."""
        try:
            request = json.loads(body)
        except (ValueError, RecursionError):
            return self
        found = secrets_in_request(request) if isinstance(request, dict) else {}
        unknown = tuple(item for item in found.items() if self._body.get(item[0]) != item[1])
        return self._with_more(unknown) if unknown else self

    def _redact(self, text: str) -> str:
        for secret in self._hidden:
            text = secret.redact(text)
        return text

    def redact(self, text: str) -> str:
        return despite_colours(text, self._redact) if self._hidden else text

    def _redact_value(self, value: Any, key: str | int) -> Any:
        if isinstance(value, dict):
            return {name: self._redact_value(inner, name) for name, inner in value.items()}
        if isinstance(value, list):
            return [self._redact_value(inner, key) for inner in value]
        if key in self._body_keys and str(value) in self._body.values():
            return REDACTED
        return self.redact(value) if isinstance(value, str) else value

    def redact_json(self, document: bytes) -> bytes:
        """Only values change, so it stays JSON with the same keys."""
        text = document.decode()
        if not self._body and self.redact(text) == text:
            return document
        # A file's payload is sent as it is, and msgspec refuses some JSON, such as half of a surrogate pair.
        redacted = self._redact_value(json.loads(text), "")
        return json.dumps(redacted, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
