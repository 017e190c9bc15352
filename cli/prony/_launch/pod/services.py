"""The controller pod's timing-manager and records-manager."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import uvloop

from prony._launch.pod import surroundings
from prony_common.machine import give_way
from prony_common.service import RECORDS_MANAGER, TIMING_MANAGER, Job, Service, race
from prony_kube.controller import RESULTS


def serve_until_told_to_leave(name: str, work: Callable[[Service], Job]) -> None:
    async def serve() -> None:
        async with surroundings.bus() as bus, Service(name, bus) as service:
            await work(service)

    uvloop.run(race(surroundings.signals().until("leave"), serve()))


def keep_time() -> None:
    from prony_timing.service import serve

    serve_until_told_to_leave(TIMING_MANAGER, partial(serve, owner=surroundings.OWNER))


def keep_records() -> None:
    from prony_records.service import serve

    give_way()
    serve_until_told_to_leave(RECORDS_MANAGER, partial(serve, results=Path(RESULTS), owner=surroundings.OWNER))
