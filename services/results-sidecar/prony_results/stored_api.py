"""The platform's results server: stored runs out, uploads in, and retention."""

import asyncio
from datetime import UTC, datetime
from typing import NoReturn

import msgspec
import structlog
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import RedirectResponse
from prometheus_client import generate_latest

from prony_common.messages import Health
from prony_common.service import RESULTS_SIDECAR
from prony_common.web import monitoring_app
from prony_kube.names import TOKEN_HEADER, derived_token
from prony_kube.resources import Upload
from prony_kube.store import EXPECTED_UPLOADS, NAME, UPLOADED, Manifest, Retention, Store, StoredResult
from prony_results.replies import file_reply, has_token, is_forwarded, json_reply, take_upload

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


def create_app(store: Store, retention: Retention, key: str, admin_token: str) -> FastAPI:
    app = monitoring_app(lambda: Health(RESULTS_SIDECAR, "ok", 0), generate_latest)

    def may_see(request: Request, namespace: str) -> bool:
        forwarded = request.method == "GET" and is_forwarded(request)
        return forwarded or any(
            has_token(request, each) for each in (admin_token, derived_token(key, "results", namespace))
        )

    def denial(request: Request) -> HTTPException:
        # Through the API server's proxy, a 401 would read as an expired login.
        status = 403 if TOKEN_HEADER in request.headers else 401
        return HTTPException(status, "This needs the namespace's token or an administrator's.")

    def runs_of(request: Request, namespace: str, name: str) -> list[Manifest]:
        if not may_see(request, namespace):
            raise denial(request)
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

    @app.get("/")
    async def index() -> Response:
        return RedirectResponse("api/v1/results")

    @app.get("/api/v1/results")
    def benchmarks(request: Request) -> Response:
        seen = [
            {"namespace": namespace, "name": name} for namespace, name in store.names() if may_see(request, namespace)
        ]
        if not seen and not may_see(request, ""):
            raise denial(request)
        return json_reply({"items": seen})

    @app.get("/api/v1/results/{namespace}/{name}/runs")
    def runs(request: Request, namespace: str, name: str) -> Response:
        found = runs_of(request, namespace, name)
        expired = {manifest.run for manifest in retention.expired(found, datetime.now(UTC))}
        return json_reply({"items": [described(manifest, manifest.run in expired) for manifest in found]})

    @app.get("/api/v1/results/{namespace}/{name}/runs/{run}/files")
    def files(request: Request, namespace: str, name: str, run: str) -> Response:
        return json_reply({"files": one_run(request, namespace, name, run).files})

    @app.get("/api/v1/results/{namespace}/{name}/runs/{run}/files/{path:path}")
    def file(request: Request, namespace: str, name: str, run: str, path: str) -> Response:
        return file_reply(store.files(one_run(request, namespace, name, run)), path)

    @app.put("/api/v1/uploads/{namespace}/{uid}/{path:path}")
    async def upload(request: Request, namespace: str, uid: str, path: str) -> Response:
        if not may_see(request, namespace) or not (NAME.fullmatch(namespace) and NAME.fullmatch(uid)):
            raise denial(request)
        listed = (folder := store.incoming(namespace, uid)) / EXPECTED_UPLOADS
        expected = msgspec.json.decode(listed.read_bytes(), type=list[Upload]) if listed.exists() else []
        return await take_upload(request, expected, path, folder / UPLOADED)

    return app
