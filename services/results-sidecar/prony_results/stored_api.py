"""The routes that only the platform has: stored files out, uploads and imports in; and retention."""

import asyncio
import secrets
import shutil
from datetime import UTC, datetime
from typing import Generic, NoReturn, TypeVar

import msgspec
import structlog
from fastapi import HTTPException, Request, Response
from msgspec import Struct

from prony_common.errors import PronyError
from prony_kube.controller import Listing
from prony_kube.resources import Upload
from prony_kube.store import EXPECTED_UPLOADS, NAME, UPLOADED, Manifest, Retention, Store, StoredResult
from prony_results.dashboard.access import Access
from prony_results.dashboard.routing import Routes
from prony_results.importing import import_archive
from prony_results.replies import file_reply, take_upload

T = TypeVar("T")
RETENTION_S = 3600


def apply_retention(store: Store, retention: Retention, now: datetime) -> None:
    for namespace, name in store.names():
        for manifest in retention.expired(store.runs(namespace, name), now):
            structlog.get_logger().info("removing expired results", place=manifest.place)
            store.remove(manifest)


async def keep_tidy(store: Store, retention: Retention) -> NoReturn:
    while True:
        await asyncio.to_thread(apply_retention, store, retention, datetime.now(UTC))
        await asyncio.sleep(RETENTION_S)


class Benchmark(Struct):
    namespace: str
    name: str


class Items(Struct, Generic[T]):
    items: list[T]


def add_stored_routes(route: Routes, store: Store, retention: Retention, access: Access, max_bytes: int) -> None:
    def runs_of(request: Request, namespace: str, name: str) -> list[Manifest]:
        access.of_namespace(request, namespace)
        return store.runs(namespace, name)

    def one_run(request: Request, namespace: str, name: str, run: str) -> Manifest:
        for manifest in runs_of(request, namespace, name):
            if run in (manifest.run, str(manifest.epoch), "latest"):
                return manifest
        raise HTTPException(404, "There are no such stored results.")

    def described(manifest: Manifest, expired: bool) -> StoredResult:
        fields = {
            name: getattr(manifest, name) for name in ("kind", "namespace", "name", "run", "epoch", "stored_at", "runs")
        }
        size = sum(file.size for file in manifest.files)
        return StoredResult(**fields, size=size, expires=retention.expires(manifest), expired=expired)

    def check_names(request: Request, namespace: str, name: str) -> None:
        access.of_namespace(request, namespace)
        if not (NAME.fullmatch(namespace) and NAME.fullmatch(name)):
            raise HTTPException(422, "A name is made of lower-case letters, digits, dots and dashes.")

    @route("GET", "/results")
    def benchmarks(request: Request) -> Items[Benchmark]:
        scope = access.viewer(request).scope
        return Items([Benchmark(namespace, name) for namespace, name in store.names() if scope in ("", namespace)])

    @route("GET", "/results/{namespace}/{name}/runs")
    def stored_runs(request: Request, namespace: str, name: str) -> Items[StoredResult]:
        found = runs_of(request, namespace, name)
        expired = {manifest.run for manifest in retention.expired(found, datetime.now(UTC))}
        return Items([described(manifest, manifest.run in expired) for manifest in found])

    @route("GET", "/results/{namespace}/{name}/runs/{run}/files")
    def stored_files(request: Request, namespace: str, name: str, run: str) -> Listing:
        return Listing(one_run(request, namespace, name, run).files)

    @route("GET", "/results/{namespace}/{name}/runs/{run}/files/{path:path}")
    def stored_file(request: Request, namespace: str, name: str, run: str, path: str) -> Response:
        return file_reply(store.files(one_run(request, namespace, name, run)), path)

    @route("PUT", "/uploads/{namespace}/{uid}/{path:path}")
    async def upload(request: Request, namespace: str, uid: str, path: str) -> Response:
        """The body is a file that the benchmark's spec.uploads lists."""
        check_names(request, namespace, uid)
        listed = (folder := store.incoming(namespace, uid)) / EXPECTED_UPLOADS
        expected = msgspec.json.decode(listed.read_bytes(), type=list[Upload]) if listed.exists() else []
        return await take_upload(request, expected, path, folder / UPLOADED)

    @route("PUT", "/imports/{namespace}/{name}")
    async def import_results(request: Request, namespace: str, name: str) -> StoredResult:
        """The body is a tar archive, compressed or not, of a result folder."""
        check_names(request, namespace, name)
        folder = store.incoming(namespace, f"import-{secrets.token_hex(6)}")
        try:
            folder.mkdir(parents=True)
            with (archive := folder / "archive").open("wb") as file:
                async for chunk in request.stream():
                    if file.write(chunk) and file.tell() > max_bytes:
                        raise HTTPException(413, f"The archive is over {max_bytes >> 20:,} MiB.")
            return described(await asyncio.to_thread(import_archive, store, archive, namespace, name, max_bytes), False)
        except PronyError as error:
            raise HTTPException(400, str(error)) from None
        except OSError as error:
            raise HTTPException(507, f"It cannot be stored: {error.strerror}.") from None
        finally:
            shutil.rmtree(folder, ignore_errors=True)
