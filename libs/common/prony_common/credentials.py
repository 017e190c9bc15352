"""Secrets reach a worker through its environment, and are struck out of whatever a server says."""

import os
import re
from collections.abc import Mapping
from urllib.parse import parse_qsl

from prony_common.errors import PronyError
from prony_common.plan import Secret, SecretPlace

API_KEY = Secret("api-key", "", "PRONY_API_KEY")
URL_QUERY = Secret("query", "", "PRONY_URL_QUERY")
PROXY_LOGIN = Secret("proxy", "", "PRONY_PROXY_LOGIN")
REDACTED = "<redacted>"
# Striking out a value such as "1" or "gzip" would garble a message and protect nothing.
SHORTEST_SECRET = 6
# Where a config is not private, these tell which headers and queries are secret. Kubernetes' RE2 reads them too.
SECRET_HEADER = r"(?i)auth|cookie|secret|password|credential|api[-_]?key|(^|[-_])(key|token)$"
SECRET_QUERY = r"(?i)[?&]([^=&]*(key|token|secret|password|signature)|sig|code)="


def header_secret(name: str) -> Secret:
    return Secret("header", name, "PRONY_HEADER_" + re.sub(r"\W", "_", name.upper()))


def body_secret(name: str) -> Secret:
    return Secret("body", name, "PRONY_EXTRA_" + re.sub(r"\W", "_", name.upper()))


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
        parts = {self.values[secret] for secret in private}
        parts |= {word for value in parts for word in value.split()[1:]}  # the token of "Bearer token"
        parts |= {value for _, value in parse_qsl(self.query)}
        hidden = {part for part in parts if len(part) >= SHORTEST_SECRET} | {self.api_key}
        self._hidden = sorted(filter(None, hidden), key=len, reverse=True)

    def _value_at(self, place: SecretPlace) -> str:
        return next((value for secret, value in self.values.items() if secret.place == place), "")

    def redact(self, text: str) -> str:
        for value in self._hidden:
            text = text.replace(value, REDACTED)
        return text
