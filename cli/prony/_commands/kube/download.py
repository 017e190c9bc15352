"""A benchmark's files, from the platform's volume or from its controller pod, into a local folder."""

import asyncio
import base64
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from time import monotonic
from typing import Self
from urllib.parse import quote

import aiohttp
import msgspec

from prony._commands.kube.connection import controller_of
from prony._output.notes import note
from prony_common.errors import PronyError
from prony_common.files import REPORTS
from prony_kube import names
from prony_kube.api import NETWORK_ERRORS, Api, ApiError, refusal, unless
from prony_kube.controller import File, Listing
from prony_kube.names import Json
from prony_kube.resources import Resource, Upload
from prony_kube.store import StoredResult
from prony_kube.transfer import CHUNK, receive
from prony_kube.tunnel import Tunnel
from prony_scheduler import artifacts

RESTART_LIMIT_S = 90
NO_ANSWER = "The platform's pod does not answer."
CHECK_THE_PLATFORM = "Ask its administrator whether the operator's Deployment has a pod that runs."
OpenResponse = AbstractAsyncContextManager[aiohttp.ClientResponse]
FileSource = Callable[[str | None], OpenResponse]
"""Opens the file at a path, or with None the listing."""


def _platform_is_hidden(namespace: str | None) -> PronyError:
    as_tenant = (
        "A tenant asks the administrator for the dashboard's address (the chart's ingress.enabled), and signs in "
        f"with the token in the Secret {names.RESULTS_SECRET}."
    )
    if namespace:
        return PronyError(f"You may not look for Prony's platform in {namespace}.", as_tenant)
    with_rights = "If you have rights in its namespace, name that with --operator-namespace."
    return PronyError("You may not look for Prony's platform.", f"{with_rights} {as_tenant}")


async def find_platform(api: Api, namespace: str | None) -> Json:
    """The results Service."""
    found = await unless(403, api.list(names.SERVICE, namespace, labelSelector=names.RESULTS_SELECTOR))
    if found is None:
        raise _platform_is_hidden(namespace)
    if not found:
        raise PronyError("Prony's platform was not found.", "Name its namespace with --operator-namespace.")
    if len(found) > 1 and not namespace:
        namespaces = ", ".join(each["metadata"]["namespace"] for each in found)
        raise PronyError(f"Prony is installed in {namespaces}.", "Choose with --operator-namespace.")
    return found[0]


def _secret_data(secret: Json | None) -> dict[str, str]:
    return {
        key: base64.b64decode(value).decode(errors="replace") for key, value in (secret or {}).get("data", {}).items()
    }


class Stored:
    """The results server, through the API server's proxy, so that a tenant needs no access to the platform's pod."""

    def __init__(self, api: Api, namespace: str, platform_namespace: str, service: str, token: str) -> None:
        self._api = api
        self._namespace = namespace
        self._headers = {names.TOKEN_HEADER: token}
        self._root = names.SERVICE.path(quote(platform_namespace, ""), f"{quote(service, '')}:http", "proxy/api/v1")

    @classmethod
    async def reach(cls, api: Api, namespace: str, operator_namespace: str | None) -> Self:
        """Uses the namespace's token, or else the administrator's, which also works for a deleted namespace."""
        tenant = _secret_data(await api.get(names.SECRET.path(namespace, names.RESULTS_SECRET)))
        if tenant.keys() >= {"namespace", "service", "token"} and operator_namespace in (None, tenant["namespace"]):
            return cls(api, namespace, tenant["namespace"], tenant["service"], tenant["token"])
        try:
            service = (await find_platform(api, operator_namespace))["metadata"]
        except PronyError as error:
            raise PronyError(
                f"No benchmark has run in the namespace {namespace}.", "Choose another with -n."
            ) from error
        secret = await api.get(
            names.SECRET.path(service["namespace"], service["annotations"][names.ADMIN_SECRET_ANNOTATION])
        )
        return cls(api, namespace, service["namespace"], service["name"], _secret_data(secret).get("admin-token", ""))

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, body: Callable[[], object] = lambda: None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Retries while the platform restarts."""
        deadline = monotonic() + RESTART_LIMIT_S
        opened = False
        is_told = False
        while not opened:
            try:
                async with self._api.open(
                    method, f"{self._root}/{path}", body=body, headers=self._headers, read_timeout_s=300
                ) as response:
                    opened = True
                    yield response
            except ApiError as error:
                if opened or error.status not in (502, 503):
                    raise
                if monotonic() > deadline:
                    raise PronyError(NO_ANSWER, CHECK_THE_PLATFORM) from None
                if not is_told:
                    is_told = True
                    note(f"{NO_ANSWER} Waiting up to {RESTART_LIMIT_S} s, in case it is restarting.")
                await asyncio.sleep(1)

    async def runs(self, name: str) -> list[StoredResult]:
        async with self._open("GET", f"results/{self._namespace}/{name}/runs") as response:
            return msgspec.json.decode(await response.read(), type=dict[str, list[StoredResult]])["items"]

    async def change(self, method: str, result: StoredResult, part: str = "") -> None:
        async with self._open(method, f"results/{self._namespace}/{result.name}/runs/{result.run}{part}"):
            pass

    async def ask(self, topic: str) -> Json:
        """About this namespace. It does not wait for a platform that is away."""
        async with self._api.open("GET", f"{self._root}/{topic}/{self._namespace}", headers=self._headers) as response:
            return msgspec.json.decode(await response.read(), type=Json)

    def run(self, name: str, run: str) -> FileSource:
        files = f"results/{self._namespace}/{name}/runs/{run}/files"
        return lambda path: self._open("GET", f"{files}/{quote(path)}" if path else files)

    async def upload(self, resource: Resource, path: Path, upload: Upload) -> None:
        url = f"uploads/{self._namespace}/{resource.metadata.uid}/{quote(upload.path)}"
        async with self._open("PUT", url, lambda: path.open("rb")):
            pass

    async def import_archive(self, name: str, archive: Path) -> None:
        async with self._open("PUT", f"imports/{self._namespace}/{name}", lambda: archive.open("rb")):
            pass


class Controller:
    """A controller pod's own server, through a port-forward."""

    def __init__(self, tunnel: Tunnel, http: aiohttp.ClientSession) -> None:
        self.tunnel = tunnel
        self.http = http

    @classmethod
    @asynccontextmanager
    async def reach(cls, api: Api, resource: Resource, port: int = 0) -> AsyncIterator[Self]:
        async def find() -> str:
            pod = await controller_of(api, resource)
            if not pod:
                raise PronyError(f"{resource.metadata.name} has no running controller pod.")
            return pod

        tunnel = Tunnel(api, resource.metadata.namespace, find, names.CONTROLLER_PORT)
        timeout = aiohttp.ClientTimeout(sock_read=300)
        async with tunnel.listening(port), aiohttp.ClientSession(tunnel.url, timeout=timeout) as http:
            yield cls(tunnel, http)

    @asynccontextmanager
    async def open(self, method: str, path: str, body: bytes | None = None) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self.http.request(method, path, data=body, allow_redirects=False) as response:
                if response.status != 200:
                    raise refusal(response.status, await response.content.read(1 << 16))
                yield response
        except NETWORK_ERRORS:
            raise self.tunnel.error or PronyError(
                "The controller pod does not answer.", "See prony kube logs."
            ) from None

    def files(self, path: str | None) -> OpenResponse:
        return self.open("GET", f"/api/results/files/{quote(path)}" if path else "/api/results/list")


async def read_listing(source: FileSource) -> list[File]:
    async with source(None) as response:
        try:
            return msgspec.json.decode(await response.read(), type=Listing).files
        except msgspec.DecodeError as error:
            raise PronyError(f"The list of result files cannot be used: {error}.") from None


@asynccontextmanager
async def staging(folder: Path) -> AsyncIterator[Path]:
    """A temporary folder. On success its files move into `folder`, and earlier results there are moved aside."""
    with artifacts.writing_in(folder):
        folder.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".download-", dir=folder))
        try:
            yield draft
            entries = sorted(path.name for path in draft.iterdir())
            artifacts.move_aside(folder, [*entries, *REPORTS], note)
            for name in entries:
                (draft / name).rename(folder / name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


async def download(source: FileSource, folder: Path, wanted: Callable[[str], bool] = lambda _: True) -> list[File]:
    files = [file for file in await read_listing(source) if wanted(file.path)]
    if not files:
        raise PronyError("There are no such result files.", "A run writes them when it ends.")
    async with staging(folder) as draft:
        for file in files:
            async with source(file.path) as response:
                await receive(response.content.iter_chunked(CHUNK), draft / file.path, file.size, file.sha256)
    return files
