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
from prony_monitoring.logs import LogQuery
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
    condition = {
        "type": names.GPU_FAULT,
        "status": str(bool(fault)),
        "lastHeartbeatTime": now,
        "lastTransitionTime": now,
    }
    if not fault:
        return condition | {"reason": "NoFault", "message": "The kernel has logged no critical event since boot."}
    where = " ".join(filter(None, [fault.device, fault.gpu]))
    return condition | {
        "reason": f"{fault.kind}-{fault.code}".title().replace("-", ""),
        "message": f"{fault.meaning} ({where}). {fault.action}",
    }


class Agent:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._host = options.host
        self._log = structlog.get_logger(service=TELEMETRY)
        self._watcher = Watcher(options.host, options.state, bool(options.bus))
        self._agent_metrics = CollectorRegistry()
        self._hardware_metrics = CollectorRegistry()
        ProcessCollector(registry=self._agent_metrics)
        self._agent_metrics.register(self._watcher)
        self._hardware_metrics.register(Hardware(options.host))
        self._slurm = SlurmMetrics() if options.slurm else None
        self._reading: asyncio.Future[bytes] | None = None
        self._report_lock = asyncio.Lock()

    async def _publish_events(self, url: str) -> NoReturn:
        """An event stays in the state file until the bus has it. The bus drops a repeat by its id."""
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
                await wait_for_event(watcher.has_unsent, RETRY_S if watcher.state.unsent else 3600)

    async def _write_conditions(self) -> NoReturn:
        """It never reads the condition, so one that an administrator has cleared stays clear until the next fault."""
        watcher = self._watcher
        path = names.NODE.path(None, self._host.name, "status")
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        async with Api() as api:
            while True:
                await wait_for_event(watcher.condition_changed, 3600 if watcher.state.condition_written else RETRY_S)
                if watcher.state.condition_written or not watcher.readable:
                    continue
                fault = watcher.state.fault
                body = msgspec.json.encode({"status": {"conditions": [_condition(fault)]}})
                try:
                    async with api.open("PATCH", path, body=partial(bytes, body), headers=headers):
                        if watcher.state.fault is fault:
                            watcher.state.fault = None
                            watcher.state.condition_written = True
                            watcher.save()
                except ApiError as error:
                    self._log.warning("cannot set the node's condition", error=error.cause)
                    await asyncio.sleep(10 * RETRY_S)

    def _read_hardware(self) -> bytes:
        parts = [generate_latest(self._hardware_metrics)]
        if self._options.gpu_metrics:
            for name in LIBRARIES:
                with suppress(Unreadable):
                    parts.append(f"{read_local_gpus(name)}\n".encode())
        return b"".join(parts)

    async def _metrics(self, _: web.Request) -> web.Response:
        """A faulty GPU can hang NVML. So only one reading runs at a time, and the other metrics do not wait for it."""
        if not self._reading or self._reading.done():
            self._reading = asyncio.ensure_future(asyncio.to_thread(self._read_hardware))
        reading = self._reading
        await asyncio.wait([reading], timeout=HARDWARE_LIMIT_S)
        body = generate_latest(self._agent_metrics)
        if reading.done():
            body += reading.result()
        if self._slurm:
            body += self._slurm.text
        return web.Response(body=body, content_type="text/plain")

    async def _logs(self, request: web.Request) -> web.Response:
        try:
            search = msgspec.json.decode(request.query.get("search", ""), type=LogQuery)
        except msgspec.DecodeError as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        return web.Response(body=msgspec.json.encode(await asyncio.to_thread(search_host, self._host, search)))

    async def _incidents(self, _: web.Request) -> web.Response:
        recent = self._watcher.state.recent
        if not recent and not self._watcher.readable:
            return web.json_response({"message": "It cannot read the kernel's log"}, status=503)
        return web.Response(body=msgspec.json.encode(recent))

    async def _bug_report(self, _: web.Request) -> web.Response:
        async with self._report_lock:
            return web.Response(body=await asyncio.to_thread(bug_report, self._host, self._options.state))

    async def _serve(self) -> None:
        token = os.environ.get(TOKEN_VARIABLE, "")

        @web.middleware
        async def require_token(
            request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
        ) -> web.StreamResponse:
            given = request.headers.get(names.TOKEN_HEADER, "").encode(errors="replace")
            authorized = token and hmac.compare_digest(given, token.encode())
            if not authorized and request.path not in ("/metrics", "/healthz"):
                raise web.HTTPForbidden(text=f"This needs the agent's {TOKEN_VARIABLE}.")
            return await handler(request)

        async def alive(_: web.Request) -> web.Response:
            return web.Response(text="ok")

        app = web.Application(middlewares=[require_token])
        options = self._options
        routes = {
            "healthz": alive,
            "metrics": self._metrics,
            "logs": self._logs,
            "incidents": self._incidents,
            "bug-report": self._bug_report,
        }
        app.add_routes(web.get(f"/{path}", handler) for path, handler in routes.items())
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, options.address, options.port).start()
        except OSError as error:
            raise PronyError(
                f"Cannot listen on port {options.port}: {error.strerror}.", "Choose another --port."
            ) from None
        self._log.info("listening", url="http://{}:{}".format(*runner.addresses[0]))
        await asyncio.Future()

    async def run(self) -> None:
        jobs = [self._watcher.run(), self._serve()]
        if self._options.bus:
            jobs.append(self._publish_events(self._options.bus))
        if self._options.sets_condition:
            jobs.append(self._write_conditions())
        if self._slurm:
            jobs.append(self._slurm.run())
        await race(*jobs)
