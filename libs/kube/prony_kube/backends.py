"""Prometheus and the log stores: at a URL, or as a Service behind the API server's proxy."""

import asyncio
import math
import os
import re
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp
import msgspec

from prony_common.errors import PronyError, UsageError
from prony_common.masking import mask
from prony_kube.api import NETWORK_ERRORS, Api, ApiError, unless
from prony_kube.names import SERVICE, Json
from prony_kube.objects import dig, name_of

QUERY_LIMIT_S = 30
MAX_REPLY_BYTES = 64 << 20
PROMETHEUS_SELECTORS = (
    "operated-prometheus=true",
    "app.kubernetes.io/name=prometheus,app.kubernetes.io/component=server",
    "app=prometheus",
)
# Loki's and Mimir's rule for a tenant's id. A query may name several, with | between them.
TENANT_IDS = re.compile(r"[\w!.*'()-]{1,150}(\|[\w!.*'()-]{1,150})*", re.ASCII)


class BackendError(PronyError):
    """`reachable` means that the backend answered, and only this query failed."""

    def __init__(self, cause: str, fix: str = "", reachable: bool = False) -> None:
        super().__init__(cause, fix)
        self.reachable = reachable


class TimeSeries(NamedTuple):
    """For a range query, `value` is the last sample and `history` has all the finite ones."""

    labels: dict[str, str]
    value: float
    history: tuple[float, ...] = ()


def is_url(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


def _is_valid_url(address: str) -> bool:
    try:
        url = urlsplit(address)
        return is_url(address) and url.port != 0 and bool(url.hostname)
    except ValueError:
        return False


def _error_message(body: bytes) -> str:
    text = body[:2000].decode(errors="replace")
    field = re.search(r'"error": ?("(?:[^"\\]|\\.)*")', text)
    message = msgspec.json.decode(field[1]) if field else text.strip()[:300]
    return mask(message).rstrip(".")


def _tenant_headers(name: str, tenant: str) -> dict[str, str]:
    if not tenant:
        return {}
    if name == "victorialogs":
        if ids := re.fullmatch(r"([0-9]{1,10})(?::([0-9]{1,10}))?", tenant):
            return {"AccountID": ids[1], "ProjectID": ids[2] or "0"}
        fix = "Give ACCOUNT or ACCOUNT:PROJECT, such as 12:34."
    elif TENANT_IDS.fullmatch(tenant):
        return {"X-Scope-OrgID": tenant}
    else:
        fix = "Use letters, digits and !-_.*'(), with | between several tenants."
    raise UsageError(f"{tenant!r} is not a tenant for {name}.", fix)


class Backend:
    def __init__(self, name: str, address: str, api: Api | None, tenant: str = "") -> None:
        """`address` is a URL, or NAMESPACE/SERVICE:PORT.

        The token for a URL is read from PRONY_<NAME>_TOKEN, and the default tenant from PRONY_<NAME>_TENANT.
        """
        if not _is_valid_url(address) and not re.fullmatch(r"[a-z0-9-]+/[a-z0-9-]+:[a-z0-9-]+", address):
            raise UsageError(
                f"{mask(address)} is not an address for {name}.", "Give http://HOST:PORT or NAMESPACE/SERVICE:PORT."
            )
        self.name = name
        self.limit_s: float | None = None
        """A shorter wait than the usual one, for each request."""
        self._address = address.rstrip("/")
        self._api = api
        self._token_variable = f"PRONY_{name.upper().replace(' ', '_')}_TOKEN"
        self._tenant_variable = self._token_variable.removesuffix("TOKEN") + "TENANT"
        self._headers = _tenant_headers(name, tenant or os.environ.get(self._tenant_variable, "").strip())
        without_login = re.sub(r"//.*@", "//", self._address)
        self.display_address = re.sub(r"[?#].*", "", without_login)

    async def _read(self, reply: aiohttp.ClientResponse) -> bytes:
        data = bytearray()
        async for chunk in reply.content.iter_any():
            data += chunk
            if len(data) > MAX_REPLY_BYTES:
                raise BackendError(
                    f"The reply is over {MAX_REPLY_BYTES >> 20} MiB.", "Narrow the query.", reachable=True
                )
        return bytes(data)

    async def _fetch(self, path: str, query: Json) -> tuple[int, bytes]:
        if not is_url(self._address):
            assert self._api
            namespace, _, service = self._address.partition("/")
            proxied = SERVICE.path(namespace, service, "proxy") + path
            async with self._api.open("GET", proxied, query, headers=self._headers) as reply:
                return reply.status, await self._read(reply)
        token = "" if "@" in self._address else os.environ.get(self._token_variable, "").strip()
        headers = self._headers | ({"Authorization": f"Bearer {token}"} if token else {})
        limit = aiohttp.ClientTimeout(QUERY_LIMIT_S, 5)
        async with (
            aiohttp.ClientSession(timeout=limit, headers=headers) as session,
            session.get(self._address + path, params=query, allow_redirects=False) as reply,
        ):
            return reply.status, await self._read(reply)

    async def get(self, path: str, **query: Any) -> bytes:
        where = f"{self.name.capitalize()} at {self.display_address}"
        try:
            async with asyncio.timeout(self.limit_s):
                status, data = await self._fetch(path, query)
        except ApiError as error:
            status = error.status
            data = error.cause.encode()
        except (*NETWORK_ERRORS, ValueError) as error:
            reason = mask(str(error)) or "timed out"
            raise BackendError(f"{where} does not answer: {reason}.", "Check its address.") from None
        if status == 200:
            return data
        message = _error_message(data)
        if status in (400, 422):
            raise BackendError(f"{where} refuses the query: {message}.", "Correct the query.", reachable=True)
        raise BackendError(f"{where} answers with status {status}: {message}.", self._fix_for(status, message))

    def _fix_for(self, status: int, message: str) -> str:
        if "no org id" in message:
            return f"It has several tenants. Name yours in {self._tenant_variable}."
        if status in (401, 403) and is_url(self._address):
            return f"Put its token in {self._token_variable}."
        return "Check its address and your permissions."


class Prometheus(Backend):
    def __init__(self, address: str, api: Api | None = None) -> None:
        super().__init__("prometheus", address, api)

    async def query(self, promql: str, **when: Any) -> Json:
        """The `data` of the API's reply. A `step` makes it a range query."""
        path = "/api/v1/query_range" if "step" in when else "/api/v1/query"
        reply = await self.get(path, query=promql, **when)
        try:
            data: Json = msgspec.json.decode(reply)["data"]
            return {"resultType": data["resultType"], "result": data["result"]}
        except (msgspec.DecodeError, KeyError, TypeError):
            raise BackendError(
                f"{self.display_address} does not answer as Prometheus does.", "Check its address."
            ) from None

    async def series(self, promql: str) -> list[TimeSeries]:
        return parse_series(await self.query(promql))


def parse_series(data: Json) -> list[TimeSeries]:
    if data["resultType"] == "string":
        return []
    if data["resultType"] == "scalar":
        return [TimeSeries({}, float(data["result"][1]))]
    series = []
    for result in data["result"]:
        samples = result.get("values") or [result.get("value")]
        values = [float(sample[1]) for sample in samples if sample]
        if values:
            series.append(TimeSeries(result["metric"], values[-1], tuple(filter(math.isfinite, values))))
    return series


async def find_prometheus(api: Api | None, address: str | None, preferred_namespace: str = "") -> Prometheus | None:
    """The Prometheus at `address` or PRONY_PROMETHEUS_URL, or else the first one that is found in the cluster."""
    address = address or os.environ.get("PRONY_PROMETHEUS_URL")
    if address:
        return Prometheus(address, api)
    if not api:
        return None
    namespaces = [preferred_namespace, None] if preferred_namespace else [None]
    for namespace in namespaces:
        for selector in PROMETHEUS_SELECTORS:
            for service in await unless(403, api.list(SERVICE, namespace, labelSelector=selector)) or []:
                if ports := dig(service, "spec.ports"):
                    return Prometheus(f"{name_of(service)}:{ports[0]['port']}", api)
    return None
