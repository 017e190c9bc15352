"""The timing-manager on the bus."""

import asyncio
import socket
from contextlib import aclosing, suppress
from time import monotonic_ns, time_ns

import msgspec

from prony_common.bus import Message, NoAnswer
from prony_common.messages import (
    AnyEntry,
    ClockSet,
    Heartbeat,
    HeartbeatReply,
    Joined,
    Lease,
    Missing,
    PhaseStarted,
    Stop,
)
from prony_common.runlog import RunLog
from prony_common.service import Background, Service, race
from prony_timing.coordinator import TICK_S, Coordinator

GATE_LIMIT_S = 10


async def serve(service: Service, *, owner: str | None = None) -> None:
    leases = service.counter("leases", "Leases handed out")

    async def conduct(log: RunLog) -> None:
        coordinator = Coordinator(log.plan)
        appends = Background()
        replayed = asyncio.Event()
        clock = ClockSet(socket.gethostname(), time_ns() - monotonic_ns())

        first_measured = [phase.kind for phase in log.plan.phases].index("profiling")

        def append(entries: list[AnyEntry]) -> None:
            for entry in entries:
                if isinstance(entry, Lease):
                    leases.inc()
                elif isinstance(entry, Joined | Missing | PhaseStarted | Stop):
                    service.log.info(type(entry).__name__, **msgspec.structs.asdict(entry))
                gated = isinstance(entry, PhaseStarted) and log.plan.gated and entry.phase == first_measured
                appends.start(open_gate(first_measured) if gated else log.append(entry))

        async def open_gate(phase: int) -> None:
            while True:
                with suppress(NoAnswer):
                    await service.bus.request(log.subjects.gate, b"", timeout=GATE_LIMIT_S)
                    now = monotonic_ns() + clock.epoch_minus_monotonic_ns
                    return await log.append(PhaseStarted(phase, now + coordinator.lead_ns(phase)))
                await asyncio.sleep(TICK_S)

        async def follow() -> None:
            nonlocal clock
            async with aclosing(log.follow(log.subjects.control)) as entries:
                async for entry in entries:
                    if entry:
                        coordinator.read(entry)
                    else:
                        if (earlier := coordinator.state.clock) and earlier.host == clock.host:
                            clock = earlier
                        append([clock])
                        replayed.set()
                    if replayed.is_set():
                        append(coordinator.decide(monotonic_ns() + clock.epoch_minus_monotonic_ns))
                        if coordinator.state.ended:
                            return await race(appends.finish(), asyncio.sleep(GATE_LIMIT_S))

        async def hear(heartbeat: Heartbeat, _: Message) -> HeartbeatReply:
            append(coordinator.hear(heartbeat))
            member = coordinator.state.workers.get(heartbeat.worker) == "live"
            return HeartbeatReply(monotonic_ns() + clock.epoch_minus_monotonic_ns, member)

        async def watch_workers() -> None:
            await replayed.wait()
            echo = msgspec.json.encode(Heartbeat("", ready=False))
            async with service.handling(log.subjects.heartbeat, Heartbeat, hear):
                while True:
                    await asyncio.sleep(TICK_S)
                    with suppress(NoAnswer):
                        await service.bus.request(log.subjects.heartbeat, echo, timeout=1)
                        append(coordinator.tick())

        await race(follow(), watch_workers(), appends.watch())

    await service.serve_runs(conduct, owner=owner)
