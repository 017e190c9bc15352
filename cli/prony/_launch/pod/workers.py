"""A worker pod: its share of the worker processes, until the controller says that all is over."""

import asyncio
import os
import signal

import uvloop

from prony._config_file import request_of
from prony._endpoint import export_secrets
from prony._launch import wiring
from prony._launch.pod import place
from prony._launch.pod.main import TERMINATED
from prony._spec import given_of
from prony_common.bus import Message
from prony_common.errors import UsageError
from prony_common.processes import Forker, until_signalled
from prony_common.service import race
from prony_common.subjects import ALL_OVER
from prony_kube.sizing import Size

SHUTDOWN_LIMIT_S = 5


def main() -> int:
    brief = place.brief()
    count = Size(brief.workers, brief.pods).in_pod(int(os.environ["JOB_COMPLETION_INDEX"]))
    try:
        settings = given_of(brief.spec, os.environ).settings
        export_secrets(
            request_of(
                [
                    each
                    for each in settings
                    if each[0]
                    in ("endpoint.urls", "endpoint.path", "endpoint.api_key", "endpoint.headers", "endpoint.extra")
                ]
            )
        )
    except UsageError:
        count = 0  # the control plane meets the same error, and reports it
    forker = Forker()

    async def work() -> int:
        over = asyncio.Event()

        async def hear(_: Message) -> None:
            over.set()

        async with place.bus() as bus:
            await bus.subscribe(ALL_OVER, hear)
            site = wiring.Site(place.bus_url(), os.environ.get("PRONY_LOG_LEVEL", "info"))
            await race(over.wait(), *([wiring.fork_workers(forker, site, range(count), place.OWNER)] if count else []))
        return 0

    async def be_stopped() -> int:
        await until_signalled(signal.SIGTERM)
        return TERMINATED

    async def serve() -> int:
        try:
            return await race(work(), be_stopped())
        finally:
            await forker.terminate(SHUTDOWN_LIMIT_S)

    return uvloop.run(serve())
