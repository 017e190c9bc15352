"""A worker pod: its share of the worker processes, until the controller says that all is over."""

import asyncio
import os
import signal

import uvloop

from prony._launch import wiring
from prony._launch.pod import surroundings
from prony._launch.pod.main import TERMINATED
from prony_common.bus import Message
from prony_common.errors import UsageError
from prony_common.processes import Forker, until_signalled
from prony_common.service import race
from prony_common.subjects import ALL_OVER
from prony_kube.sizing import Size
from prony_plan.checking import worker_secrets
from prony_plan.host import Host
from prony_plan.resource import config_of_spec

SHUTDOWN_LIMIT_S = 5


def main() -> int:
    config = surroundings.controller_config()
    count = Size(config.workers, config.pods).in_pod(int(os.environ["JOB_COMPLETION_INDEX"]))
    try:
        os.environ.update(worker_secrets(config_of_spec(config.spec, Host())))
    except UsageError:
        count = 0  # the control plane meets the same error, and reports it
    forker = Forker(wiring.import_forked_services)

    async def work() -> int:
        over = asyncio.Event()

        async def hear(_: Message) -> None:
            over.set()

        async with surroundings.bus() as bus:
            await bus.subscribe(ALL_OVER, hear)
            site = wiring.Site(surroundings.bus_url(), os.environ.get("PRONY_LOG_LEVEL", "info"))
            await race(
                over.wait(), *([wiring.fork_workers(forker, site, range(count), surroundings.OWNER)] if count else [])
            )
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
