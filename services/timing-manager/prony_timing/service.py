"""The timing-manager on the bus: feeds the coordinator the log, heartbeats and ticks, and appends what it decides."""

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
    leases = service.counter("leases", "Leases given to workers")

    async def coordinate(log: RunLog) -> None:
        coordinator = Coordinator(log.plan)
        appends = Background()
        replayed = asyncio.Event()
        clock = ClockSet(socket.gethostname(), time_ns() - monotonic_ns())
        first_measured = [phase.kind for phase in log.plan.phases].index("profiling")

        def now_ns() -> int:
            return monotonic_ns() + clock.epoch_minus_monotonic_ns

        def append(entries: list[AnyEntry]) -> None:
            for entry in entries:
                if isinstance(entry, Lease):
                    leases.inc()
                elif isinstance(entry, Joined | Missing | PhaseStarted | Stop):
                    service.log.info(type(entry).__name__, **msgspec.structs.asdict(entry))
                if isinstance(entry, PhaseStarted) and log.plan.gated and entry.phase == first_measured:
                    appends.start(start_after_gate(first_measured))
                else:
                    appends.start(log.append(entry))

        async def start_after_gate(phase: int) -> None:
            while True:
                with suppress(NoAnswer):
                    await service.bus.request(log.subjects.gate, b"", timeout=GATE_LIMIT_S)
                    await log.append(PhaseStarted(phase, now_ns() + coordinator.lead_ns(phase)))
                    return
                await asyncio.sleep(TICK_S)

        async def follow() -> None:
            nonlocal clock
            async with aclosing(log.follow(log.subjects.control)) as entries:
                async for entry in entries:
                    if entry:
                        coordinator.read(entry)
                    else:  # the replay has reached the end of the log
                        earlier_clock = coordinator.state.clock
                        if earlier_clock and earlier_clock.host == clock.host:
                            clock = earlier_clock
                        append([clock])
                        replayed.set()
                    if replayed.is_set():
                        append(coordinator.decide(now_ns()))
                        if coordinator.state.ended:
                            await race(appends.finish(), asyncio.sleep(GATE_LIMIT_S))
                            return

        async def answer_heartbeat(heartbeat: Heartbeat, _: Message) -> HeartbeatReply:
            append(coordinator.on_heartbeat(heartbeat))
            member = coordinator.state.workers.get(heartbeat.worker) == "live"
            return HeartbeatReply(now_ns(), member)

        async def watch_workers() -> None:
            await replayed.wait()
            # This service answers the echo itself, which shows that the workers' heartbeats could have arrived too.
            echo = msgspec.json.encode(Heartbeat("", ready=False))
            async with service.handling(log.subjects.heartbeat, Heartbeat, answer_heartbeat):
                while True:
                    await asyncio.sleep(TICK_S)
                    with suppress(NoAnswer):
                        await service.bus.request(log.subjects.heartbeat, echo, timeout=1)
                        append(coordinator.tick())

        await race(follow(), watch_workers(), appends.watch())

    await service.serve_runs(coordinate, owner=owner)
