"""Prometheus and the log stores: at a URL, or as a Service behind the API server's proxy."""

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


class BackendError(PronyError):
    """`reached` is whether it answered, and refused only this query."""

    def __init__(self, cause: str, fix: str = "", reached: bool = False) -> None:
        super().__init__(cause, fix)
        self.reached = reached


class Series(NamedTuple):
    labels: dict[str, str]
    value: float
    """The last, of a range."""
    history: tuple[float, ...] = ()


def is_url(address: str) -> bool:
    return address.lower().startswith(("http://", "https://"))


class Backend:
    def __init__(self, name: str, address: str, api: Api | None) -> None:
        """`address` is a URL, or NAMESPACE/SERVICE:PORT. A URL's token is in PRONY_ and the name, and _TOKEN."""
        self.name = name
        self._address = address.rstrip("/")
        self._api = api
        self._token_variable = f"PRONY_{name.upper().replace(' ', '_')}_TOKEN"
        try:
            valid = urlsplit(address).port != 0 and urlsplit(address).hostname if is_url(address) else None
        except ValueError:
            valid = None
        if not valid and not re.fullmatch(r"[a-z0-9-]+/[a-z0-9-]+:[a-z0-9-]+", address):
            raise UsageError(
                f"{mask(address)} is not an address for {name}.", "Give http://HOST:PORT or NAMESPACE/SERVICE:PORT."
            )
        self.shown = re.sub(r"//.*@|[?#].*", lambda found: "//" * (found[0][0] == "/"), self._address)

    async def _read(self, reply: aiohttp.ClientResponse) -> bytes:
        data = bytearray()
        async for chunk in reply.content.iter_any():
            data += chunk
            if len(data) > MAX_REPLY_BYTES:
                raise BackendError(
                    f"The answer is over {MAX_REPLY_BYTES >> 20} MiB.", "Narrow the query.", reached=True
                )
        return bytes(data)

    async def _fetch(self, path: str, query: Json) -> tuple[int, bytes]:
        if not is_url(self._address):
            assert self._api
            namespace, _, service = self._address.partition("/")
            async with self._api.open("GET", SERVICE.path(namespace, service, "proxy") + path, query) as reply:
                return reply.status, await self._read(reply)
        token = "" if "@" in self._address else os.environ.get(self._token_variable, "").strip()
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        limit = aiohttp.ClientTimeout(QUERY_LIMIT_S, 5)
        async with (
            aiohttp.ClientSession(timeout=limit, headers=headers) as session,
            session.get(self._address + path, params=query, allow_redirects=False) as reply,
        ):
            return reply.status, await self._read(reply)

    async def get(self, path: str, **query: Any) -> bytes:
        where = f"{self.name.capitalize()} at {self.shown}"
        try:
            status, data = await self._fetch(path, query)
        except ApiError as error:
            status = error.status
            data = error.cause.encode()
        except (*NETWORK_ERRORS, ValueError) as error:
            raise BackendError(
                f"{where} does not answer: {mask(str(error)) or 'timed out'}.", "Check its address."
            ) from None
        if status == 200:
            return data
        said = data[:2000].decode(errors="replace")
        found = re.search(r'"error": ?("(?:[^"\\]|\\.)*")', said)
        said = mask(msgspec.json.decode(found[1]) if found else said.strip()[:300]).rstrip(".")
        if status in (400, 422):
            raise BackendError(f"{where} refuses the query: {said}.", "Correct the query.", reached=True)
        denied = status in (401, 403) and is_url(self._address)
        fix = f"Put its token in {self._token_variable}." if denied else "Check its address, and your rights."
        raise BackendError(f"{where} answers with status {status}: {said}.", fix)


class Prometheus(Backend):
    def __init__(self, address: str, api: Api | None = None) -> None:
        super().__init__("prometheus", address, api)

    async def answer(self, promql: str, **when: Any) -> Json:
        """The API's `data`. With a `step` it is a range."""
        data = await self.get(f"/api/v1/query{'_range' * ('step' in when)}", query=promql, **when)
        try:
            found: Json = msgspec.json.decode(data)["data"]
            return {"resultType": found["resultType"], "result": found["result"]}
        except (msgspec.DecodeError, KeyError, TypeError):
            raise BackendError(f"{self.shown} does not answer as Prometheus does.", "Check its address.") from None

    async def series(self, promql: str) -> list[Series]:
        return series_in(await self.answer(promql))


def series_in(answer: Json) -> list[Series]:
    if answer["resultType"] in ("scalar", "string"):
        return [Series({}, float(answer["result"][1]))] if answer["resultType"] == "scalar" else []
    ranges = ((each["metric"], each.get("values") or [each.get("value")]) for each in answer["result"])
    numbers = ((labels, [float(point[1]) for point in points if point]) for labels, points in ranges)
    return [Series(labels, values[-1], tuple(filter(math.isfinite, values))) for labels, values in numbers if values]


async def find_prometheus(api: Api | None, given: str | None, near: str = "") -> Prometheus | None:
    """The one that is named, or else the cluster's own: that in the namespace `near` before any other."""
    if address := given or os.environ.get("PRONY_PROMETHEUS_URL"):
        return Prometheus(address, api)
    if not api:
        return None
    for namespace in (*filter(None, [near]), None):
        for selector in PROMETHEUS_SELECTORS:
            for service in await unless(403, api.list(SERVICE, namespace, labelSelector=selector)) or []:
                if ports := dig(service, "spec.ports"):
                    return Prometheus(f"{name_of(service)}:{ports[0]['port']}", api)
    return None
