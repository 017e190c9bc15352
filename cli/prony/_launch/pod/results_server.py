"""The platform's results-sidecar: the dashboard, and the stored results."""

import asyncio
import gc
import os
from collections.abc import Mapping
from functools import partial

import msgspec
import uvloop
from fastapi import FastAPI, Request

from prony._launch.pod.platform import HEALTH_PORT, VOLUME
from prony_common import subjects
from prony_common.bus.chunked_rpc import collect
from prony_common.bus.publisher import Publisher
from prony_common.checks import Check
from prony_common.rotation import until_rotated
from prony_common.service import race
from prony_common.web import listen, serve_http
from prony_diagnosis.efficiency.config_files import no_config
from prony_diagnosis.efficiency.explained import explain_offline
from prony_diagnosis.series import explain_series
from prony_kube.names import RESULTS_PORT
from prony_kube.store import Quotas, Retention, Store
from prony_monitoring.questions import Ask, Question
from prony_results.bucket import Bucket
from prony_results.dashboard.access import Access
from prony_results.dashboard.app import create_dashboard
from prony_results.dashboard.index import Index
from prony_results.dashboard.volume import volume_locations
from prony_results.stored_api import Items, add_stored_routes, keep_tidy


async def _scheduler_checks() -> list[Check]:
    import aiohttp

    try:
        async with aiohttp.request(
            "GET", f"http://localhost:{HEALTH_PORT}/checks", timeout=aiohttp.ClientTimeout(5)
        ) as reply:
            return msgspec.json.decode(await reply.read(), type=list[Check])
    except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError):
        return [Check("scheduler", "fail", "The operator's scheduler does not answer.", "Read its log.")]


def platform_app(
    store: Store, retention: Retention, ask: Ask | None, settings: Mapping[str, str], bucket: Bucket | None = None
) -> FastAPI:
    access = Access(settings["PRONY_ADMIN_TOKEN"], settings["PRONY_TOKEN_KEY"], store.namespaces)
    index = Index(store.root, partial(volume_locations, store))
    prefix = settings.get("PRONY_BASE_PATH", "")
    fetch = bucket.fetch_folder if bucket else lambda _: None
    explain = partial(explain_offline, find_config=no_config)
    routes = create_dashboard(
        index, access, explain, ask, prefix=prefix, fetch=fetch, store=store, explain_series=explain_series
    )
    quotas = msgspec.json.decode(settings.get("PRONY_RESULTS_QUOTAS", "{}"), type=Quotas)
    add_stored_routes(routes, store, retention, access, int(settings["PRONY_MAX_RESULT_BYTES"]), quotas, bucket)

    @routes("GET", "/platform/{namespace}")
    async def platform_checks(request: Request, namespace: str) -> Items[Check]:
        """Whether the platform could run and store a benchmark of that namespace."""
        access.of_namespace(request, namespace)
        checks = await _scheduler_checks()
        if trouble := await asyncio.to_thread(store.over_quota, namespace, quotas):
            checks.append(Check("quota", "fail", trouble))
        return Items(checks)

    return routes.app


async def _serve() -> None:
    store = Store(VOLUME)
    bus = Publisher(url) if (url := os.environ.get("PRONY_BUS")) else None
    retention = Retention(int(os.environ["PRONY_RESULTS_TTL_DAYS"]), int(os.environ["PRONY_RESULTS_RETAIN_RUNS"]))

    async def ask(question: Question) -> bytes:
        assert bus
        return await collect(partial(bus.request, subjects.DASHBOARD), msgspec.json.encode(question))

    async def stay_connected() -> None:
        """Results are served whether the bus is there or not."""
        if bus:
            await bus.connect()
        await asyncio.Future()

    bucket_url = os.environ.get("PRONY_BUCKET")
    bucket = Bucket(store, bucket_url, float(os.environ["PRONY_BUCKET_CACHE_DAYS"])) if bucket_url else None
    app = platform_app(store, retention, ask if bus else None, os.environ, bucket)
    gc.freeze()  # or a request would now and then wait while all the imports are searched for garbage
    http = serve_http(app, listen(None, RESULTS_PORT)[0])
    await race(http, keep_tidy(store, retention, bucket), stay_connected(), until_rotated())


def main() -> None:
    uvloop.new_event_loop().run_until_complete(_serve())  # it must not wait for a thread that is in an upload
