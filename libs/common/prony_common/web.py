"""HTTP for long-lived services. Importing this is slow, so a run's own processes do not."""

import asyncio
import logging
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
import uvicorn
from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST

from prony_common.errors import PronyError
from prony_common.messages import Health


def listen(host: str | None, port: int) -> tuple[socket.socket, str]:
    """A listening socket and its URL. Port 0 takes a free one, and no host is every address, as a pod needs."""
    both = not host and socket.has_dualstack_ipv6()
    host = host or ("::" if both else "0.0.0.0")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address[:2], family=family, backlog=4096, dualstack_ipv6=both)
    except OSError as error:
        raise PronyError(
            f"Cannot listen on {host}:{port}: {error.strerror}.", "Choose another --host or --port."
        ) from None
    return listener, f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the process decides when to stop


def _is_a_fault(record: logging.LogRecord) -> bool:
    """A request that was in flight when the process stopped is none."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


async def serve_http(app: FastAPI, listener: socket.socket) -> None:
    """Until cancelled."""
    logging.getLogger("uvicorn.error").addFilter(_is_a_fault)
    config = uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", backlog=4096, proxy_headers=False)
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        server.should_exit = server.force_exit = True
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        await serving


def monitoring_app(health: Callable[[], Health], measurements: Callable[[], bytes]) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.get("/healthz")
    async def alive() -> Response:
        return Response(msgspec.json.encode(health()), media_type="application/json")

    @app.get("/readyz")
    async def ready() -> Response:
        now = health()
        return Response(msgspec.json.encode(now), 200 if now.status == "ok" else 503, media_type="application/json")

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(measurements(), media_type=CONTENT_TYPE_LATEST)

    return app
