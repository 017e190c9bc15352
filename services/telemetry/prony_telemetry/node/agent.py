"""The node agent: kernel events out to the bus and the node's condition, and metrics, logs and reports over HTTP."""

import asyncio
import hmac
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

import msgspec
import structlog
from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from prony_common.announcing import announcement
from prony_common.bus.publisher import Publisher
from prony_common.errors import PronyError
from prony_common.events import Incident
from prony_common.observe import span
from prony_common.service import TELEMETRY, race, wait_for_event
from prony_kube import names
from prony_kube.api import Api, ApiError
from prony_kube.names import Json
from prony_monitoring.logs import Search
from prony_telemetry.exposition import Unreadable
from prony_telemetry.local_gpus import LIBRARIES, read_local_gpus
from prony_telemetry.node.bug_report import bug_report
from prony_telemetry.node.host import Host
from prony_telemetry.node.journal import search_host
from prony_telemetry.node.metrics import Hardware
from prony_telemetry.node.watcher import Watcher
from prony_telemetry.slurm_metrics import SlurmMetrics

RETRY_S = 2
HARDWARE_LIMIT_S = 8
SENT_AT_A_TIME = 200
TOKEN_VARIABLE = "PRONY_AGENT_TOKEN"


class Options(NamedTuple):
    host: Host
    state: Path
    address: str | None
    port: int
    bus: str | None
    durable: bool
    sets_condition: bool
    gpu_metrics: bool
    slurm: bool


def _condition(fault: Incident | None) -> Json:
    now = datetime.now(UTC).replace(microsecond=0)
    found = {"type": names.GPU_FAULT, "status": str(bool(fault)), "lastHeartbeatTime": now, "lastTransitionTime": now}
    if not fault:
        return found | {"reason": "NoFault", "message": "The kernel has logged no critical event since the boot."}
    where = " ".join(filter(None, [fault.device, fault.gpu]))
    return found | {
        "reason": f"{fault.kind}-{fault.code}".title().replace("-", ""),
        "message": f"{fault.meaning} ({where}). {fault.action}",
    }


class Agent:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._host = options.host
        self._log = structlog.get_logger(service=TELEMETRY)
        self._watcher = Watcher(options.host, options.state, bool(options.bus))
        self._own = CollectorRegistry()
        self._hardware = CollectorRegistry()
        ProcessCollector(registry=self._own)
        self._own.register(self._watcher)
        self._hardware.register(Hardware(options.host))
        self._slurm = SlurmMetrics() if options.slurm else None
        self._reading: asyncio.Future[bytes] | None = None
        self._one_report = asyncio.Lock()

    async def _send(self, url: str) -> NoReturn:
        """An event leaves the file only once the bus has it. Sent twice, it has one id, and is kept once."""
        watcher = self._watcher
        publisher = Publisher(url)
        await publisher.connect()
        while True:
            sent = 0
            with suppress(PronyError):
                for event in watcher.state.unsent[:SENT_AT_A_TIME]:
                    with span(TELEMETRY, "node incident", node=event.node):
                        await publisher.send(*announcement(event), durable=self._options.durable)
                    sent += 1
            if sent:
                del watcher.state.unsent[:sent]
                watcher.save()
            else:
                await wait_for_event(watcher.to_send, RETRY_S if watcher.state.unsent else 3600)

    async def _mark(self) -> NoReturn:
        """It only ever writes a condition. One that an administrator has cleared stays so until the next fault."""
        watcher = self._watcher
        kind = {"Content-Type": "application/strategic-merge-patch+json"}
        async with Api() as api:
            while True:
                await wait_for_event(watcher.to_mark, 3600 if watcher.state.condition_written else RETRY_S)
                if watcher.state.condition_written or not watcher.readable:
                    continue
                fault = watcher.state.fault
                body = msgspec.json.encode({"status": {"conditions": [_condition(fault)]}})
                try:
                    async with api.open(
                        "PATCH",
                        names.NODE.path(None, self._host.name, "status"),
                        body=partial(bytes, body),
                        headers=kind,
                    ):
                        if watcher.state.fault is fault:
                            watcher.state.fault = None
                            watcher.state.condition_written = True
                            watcher.save()
                except ApiError as error:
                    self._log.warning("cannot set the node's condition", error=error.cause)
                    await asyncio.sleep(10 * RETRY_S)

    def _read_hardware(self) -> bytes:
        parts = [generate_latest(self._hardware)]
        for name in LIBRARIES if self._options.gpu_metrics else ():
            with suppress(Unreadable):
                parts.append(f"{read_local_gpus(name)}\n".encode())
        return b"".join(parts)

    async def _metrics(self, _: web.Request) -> web.Response:
        """A sick GPU can hang NVML, which must not hide the kernel's events. So there is one reading at a time."""
        if not self._reading or self._reading.done():
            self._reading = asyncio.ensure_future(asyncio.to_thread(self._read_hardware))
        done, _waiting = await asyncio.wait([self._reading], timeout=HARDWARE_LIMIT_S)
        body = b"".join(
            [generate_latest(self._own), *(each.result() for each in done), self._slurm.text if self._slurm else b""]
        )
        return web.Response(body=body, content_type="text/plain")

    async def _logs(self, request: web.Request) -> web.Response:
        try:
            search = msgspec.json.decode(request.query.get("search", ""), type=Search)
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        return web.Response(body=msgspec.json.encode(await asyncio.to_thread(search_host, self._host, search)))

    async def _incidents(self, _: web.Request) -> web.Response:
        return web.Response(body=msgspec.json.encode(self._watcher.state.recent))

    async def _bug_report(self, _: web.Request) -> web.Response:
        async with self._one_report:
            return web.Response(body=await asyncio.to_thread(bug_report, self._host, self._options.state))

    async def _serve(self) -> None:
        token = os.environ.get(TOKEN_VARIABLE, "")

        @web.middleware
        async def admit(
            request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
        ) -> web.StreamResponse:
            given = request.headers.get(names.TOKEN_HEADER, "").encode(errors="replace")
            if request.path not in ("/metrics", "/healthz") and not (
                token and hmac.compare_digest(given, token.encode())
            ):
                raise web.HTTPForbidden(text=f"This needs the agent's {TOKEN_VARIABLE}.")
            return await handler(request)

        async def alive(_: web.Request) -> web.Response:
            return web.Response(text="ok")

        app = web.Application(middlewares=[admit])
        options = self._options
        routes = {
            "healthz": alive,
            "metrics": self._metrics,
            "logs": self._logs,
            "incidents": self._incidents,
            "bug-report": self._bug_report,
        }
        app.add_routes(web.get(f"/{path}", handler) for path, handler in routes.items())
        await (runner := web.AppRunner(app, access_log=None, shutdown_timeout=1)).setup()
        try:
            await web.TCPSite(runner, options.address, options.port).start()
        except OSError as error:
            raise PronyError(
                f"Cannot listen on port {options.port}: {error.strerror}.", "Choose another --port."
            ) from None
        self._log.info("listening", url="http://{}:{}".format(*runner.addresses[0]))
        await asyncio.Future()

    async def run(self) -> None:
        options = self._options
        await race(
            self._watcher.run(),
            self._serve(),
            *([self._send(options.bus)] if options.bus else []),
            *([self._mark()] if options.sets_condition else []),
            *([self._slurm.run()] if self._slurm else []),
        )
