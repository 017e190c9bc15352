"""The platform's results-sidecar: the dashboard, and the stored results."""

import asyncio
import gc
import os
from collections.abc import Mapping
from functools import partial

import msgspec
import uvloop
from fastapi import FastAPI

from prony._launch.pod.platform import VOLUME
from prony_common import subjects
from prony_common.bus.chunked_rpc import collect
from prony_common.bus.publisher import Publisher
from prony_common.service import race
from prony_common.web import listen, serve_http
from prony_diagnosis.explain import explain
from prony_kube.names import RESULTS_PORT
from prony_kube.store import Retention, Store
from prony_monitoring.questions import Ask, Question
from prony_results.dashboard.access import Access
from prony_results.dashboard.app import create_dashboard
from prony_results.dashboard.discovery import volume_locations
from prony_results.dashboard.index import Index
from prony_results.stored_api import add_stored_routes, keep_tidy


def platform_app(store: Store, retention: Retention, ask: Ask | None, settings: Mapping[str, str]) -> FastAPI:
    access = Access(settings["PRONY_ADMIN_TOKEN"], settings["PRONY_TOKEN_KEY"], store.namespaces)
    index = Index(store.root, partial(volume_locations, store))
    routes = create_dashboard(index, access, explain, ask, prefix=settings.get("PRONY_BASE_PATH", ""))
    add_stored_routes(routes, store, retention, access, int(settings["PRONY_MAX_RESULT_BYTES"]))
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

    app = platform_app(store, retention, ask if bus else None, os.environ)
    gc.freeze()  # or a request would now and then wait while all the imports are searched for garbage
    await race(serve_http(app, listen(None, RESULTS_PORT)[0]), keep_tidy(store, retention), stay_connected())


def main() -> None:
    uvloop.run(_serve())
