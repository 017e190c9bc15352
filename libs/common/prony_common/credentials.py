"""Secrets reach a worker through its environment, and are struck out of whatever a server says."""

import os
import re
from urllib.parse import parse_qsl

from prony_common.errors import PronyError
from prony_common.plan import Secret

API_KEY = Secret("api-key", "", "PRONY_API_KEY")
URL_QUERY = Secret("query", "", "PRONY_URL_QUERY")
REDACTED = "<redacted>"
# Striking out a value such as "1" or "gzip" would garble a message and protect nothing.
SHORTEST_SECRET = 6


def header_secret(name: str) -> Secret:
    return Secret("header", name, "PRONY_HEADER_" + re.sub(r"\W", "_", name.upper()))


def body_secret(name: str) -> Secret:
    return Secret("body", name, "PRONY_EXTRA_" + re.sub(r"\W", "_", name.upper()))


class Credentials:
    def __init__(self, secrets: list[Secret]) -> None:
        if missing := [secret.variable for secret in secrets if secret.variable not in os.environ]:
            raise PronyError(
                f"The run needs {', '.join(missing)}, which this worker's environment lacks.",
                "Export the values where the worker starts: they never travel on the bus.",
            )
        self.values = {secret: os.environ[secret.variable] for secret in secrets}
        parts = set(self.values.values())
        parts |= {word for value in parts for word in value.split()[1:]}  # the token of "Bearer token"
        parts |= {value for _, value in parse_qsl(self.values.get(URL_QUERY, ""))}
        hidden = {part for part in parts if len(part) >= SHORTEST_SECRET} | {self.values.get(API_KEY, "")}
        self._hidden = sorted(filter(None, hidden), key=len, reverse=True)

    def redact(self, text: str) -> str:
        for value in self._hidden:
            text = text.replace(value, REDACTED)
        return text
