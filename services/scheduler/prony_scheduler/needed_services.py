"""Whether the services that every run needs are on the bus."""

import asyncio
from contextlib import suppress
from time import monotonic
from typing import NoReturn

from prony_common import subjects
from prony_common.bus import Bus, NoAnswer
from prony_common.refusals import Refused
from prony_common.service import RECORDS_MANAGER, RESULTS_SIDECAR, TIMING_MANAGER, WORKER_GROUP_MANAGER

NEEDED_SERVICES = (TIMING_MANAGER, WORKER_GROUP_MANAGER, RECORDS_MANAGER, RESULTS_SIDECAR)
ANSWER_LIMIT_S = 3
CHECK_S = 2
AWAY_LIMIT_S = 30


async def check_services(bus: Bus) -> None:
    async def answers(name: str) -> bool:
        with suppress(NoAnswer):
            return bool(await bus.request(subjects.service(name, "health"), b"", ANSWER_LIMIT_S))
        return False

    present = await asyncio.gather(*map(answers, NEEDED_SERVICES))
    if missing := [name for name, is_present in zip(NEEDED_SERVICES, present, strict=True) if not is_present]:
        cause = f"These services are not on the bus: {', '.join(missing)}."
        raise Refused("unavailable", cause, "Start each with: prony service NAME --bus URL")


async def await_services(bus: Bus, limit_s: float = AWAY_LIMIT_S) -> None:
    """Raises if one stays away for longer than a restart takes. Time without the bus does not count."""
    deadline = monotonic() + limit_s
    while True:
        try:
            return await check_services(bus)
        except Refused:
            if not bus.connected:
                deadline = monotonic() + limit_s
            elif monotonic() > deadline:
                raise
        await asyncio.sleep(min(CHECK_S, limit_s))


async def watch_services(bus: Bus, limit_s: float = AWAY_LIMIT_S) -> NoReturn:
    while True:
        await asyncio.sleep(min(CHECK_S, limit_s))
        await await_services(bus, limit_s)
