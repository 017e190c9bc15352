"""Builds any request of a run from its phase and index."""

import ssl
from itertools import accumulate
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec

from prony_common.credentials import API_KEY, URL_QUERY, Credentials
from prony_common.plan import Endpoint, Plan
from prony_workload.endpoints import APIS
from prony_workload.prompts import Prompts

ID_HEADERS = ("X-Request-ID", "X-Correlation-ID", "X-Session-Affinity")
UNCOUNTED_PHASE = 1 << 32  # prompt numbers set aside for a phase of unknown length


class Target(NamedTuple):
    """Where requests go. `path` includes the query."""

    host: str
    port: int
    tls: bool
    path: str
    headers: dict[str, str]


def target_of(url: str, endpoint: Endpoint, credentials: Credentials) -> Target:
    parts, secrets = urlsplit(url), credentials.values
    headers = {
        "Host": parts.netloc,
        "User-Agent": "prony",
        "Accept": "text/event-stream" if endpoint.streaming else "application/json",
        "Accept-Encoding": "identity",
        "Content-Type": "application/json",
    }
    if API_KEY in secrets:
        headers["Authorization"] = f"Bearer {secrets[API_KEY]}"
    for secret, value in secrets.items():
        if secret.place == "header":
            headers = {name: old for name, old in headers.items() if name.lower() != secret.name.lower()}
            headers[secret.name] = value
    path = parts.path + (f"?{secrets[URL_QUERY]}" if URL_QUERY in secrets else "")
    tls = parts.scheme == "https"
    return Target(parts.hostname or "", parts.port or (443 if tls else 80), tls, path, headers)


def tls_context(endpoint: Endpoint) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=endpoint.ca_certificates)
    context.set_alpn_protocols(["http/1.1"])
    # Python 3.13 would refuse private CAs that curl and earlier Pythons accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if endpoint.insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def extra_inputs(endpoint: Endpoint, credentials: Credentials) -> dict[str, Any]:
    return endpoint.extra | {key.name: value for key, value in credentials.values.items() if key.place == "body"}


class Requests:
    def __init__(self, plan: Plan, credentials: Credentials) -> None:
        self._endpoint = plan.endpoint
        self._body = APIS[plan.endpoint.type].body
        self._extra = extra_inputs(plan.endpoint, credentials)
        self._prompts = Prompts(plan.workload)
        self._first_numbers = [0, *accumulate(phase.requests or UNCOUNTED_PHASE for phase in plan.phases)]
        self._id_prefixes = [plan.request_id_prefix(phase).encode() for phase in range(len(plan.phases))]
        self.targets = [target_of(url, plan.endpoint, credentials) for url in plan.endpoint.urls]
        self._heads = [self._head(target) for target in self.targets]
        limits = (self._extra.get(field) for field in ("max_completion_tokens", "max_tokens"))
        self._fixed_limit = next((limit for limit in limits if isinstance(limit, int) and 0 < limit < 2**31), None)

    @staticmethod
    def _head(target: Target) -> list[bytes]:
        """The request's head up to its length, in pieces to be joined by its id."""
        given = {name.lower() for name in target.headers}
        lines = [f"POST {target.path} HTTP/1.1", *(f"{name}: {value}" for name, value in target.headers.items())]
        lines += [f"{name}: \0" for name in ID_HEADERS if name.lower() not in given]
        return "\r\n".join([*lines, "Content-Length: "]).encode().split(b"\0")

    def build(self, phase: int, index: int) -> tuple[int, bytes, int, int | None]:
        """The number of its target, its bytes, and the input and output lengths that it asks for."""
        prompt, input_tokens, output_tokens = self._prompts.build(self._first_numbers[phase] + index)
        models, target = self._endpoint.models, index % len(self._heads)
        limit = None if self._fixed_limit else output_tokens
        body = self._body(self._endpoint, models[index % len(models)], prompt, limit)
        payload = msgspec.json.encode(body | self._extra if self._extra else body)
        head = (b"%s%012x" % (self._id_prefixes[phase], index)).join(self._heads[target])
        return target, b"%s%d\r\n\r\n%s" % (head, len(payload), payload), input_tokens, self._fixed_limit or limit
