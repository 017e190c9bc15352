"""The controller pod's timing-manager and records-manager."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import uvloop

from prony._launch.pod import surroundings
from prony_common.machine import give_way
from prony_common.processes import Forker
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
    shares = range(surroundings.controller_config().records_managers)
    if len(shares) == 1:
        serve_until_told_to_leave(RECORDS_MANAGER, partial(serve, results=Path(RESULTS), owner=surroundings.OWNER))
        return
    from prony._launch import wiring

    forker = Forker(wiring.import_forked_services)
    site = wiring.Site(surroundings.bus_url(), os.environ.get("PRONY_LOG_LEVEL", "info"))

    async def keep_them_alive() -> None:
        async with surroundings.bus():  # they would not wait as long for it
            await wiring.fork_records_managers(forker, site, shares, Path(RESULTS), surroundings.OWNER)

    uvloop.run(race(surroundings.signals().until("leave"), keep_them_alive()))
