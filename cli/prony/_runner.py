"""Carries out a plan: a bus, the services, and the wait for the outcome."""

import asyncio
import os
import shutil
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Self

import msgspec

from prony import _wiring as wiring
from prony._folder import WORK
from prony_common.bus import OUTAGE_LIMIT_S, Bus, Message, NoAnswer
from prony_common.bus.jetstream import TOKEN_VARIABLE
from prony_common.bus.memory import MemoryBus
from prony_common.errors import PronyError
from prony_common.events import RunProgress
from prony_common.messages import Outcome, Submit
from prony_common.observe import span, trace_headers
from prony_common.plan import Plan
from prony_common.processes import Forker
from prony_common.runlog import RunLog
from prony_common.service import RESULTS_SIDECAR, SCHEDULER, WORKER_GROUP_MANAGER, Background, race, wait_for_event
from prony_common.subjects import Subjects
from prony_scheduler import nats_server
from prony_scheduler.local import watch_disk
from prony_scheduler.service import Scheduler

FIRST_ANSWER_LIMIT_S = 1.5
INTERRUPT_LIMIT_S = 5


class Interrupted(PronyError):
    exit_status = 130


@dataclass
class Place:
    """Where a run's processes and bus are. Make it before anything starts a thread."""

    bus_url: str | None
    nats_program: str | None
    forker: Forker | None

    @classmethod
    def prepare(cls, bus_url: str | None) -> Self:
        program = None if bus_url else nats_server.find()
        if program:
            os.environ[TOKEN_VARIABLE] = nats_server.new_token()
        return cls(bus_url, program, Forker() if bus_url or program else None)

    @asynccontextmanager
    async def bus(self, folder: Path, keepers: Background) -> AsyncIterator[Bus]:
        if not self.forker:
            yield MemoryBus()
            return
        server = self.nats_program and nats_server.NatsServer(self.nats_program, folder / WORK, self.forker.group)
        try:
            if server:
                self.bus_url = await server.start()
                keepers.start(server.keep_alive())
            assert self.bus_url
            async with wiring.connected(self.bus_url, **({"limit_s": 30} if server else {})) as bus:
                yield bus
        finally:
            if server:
                server.kill()

    async def check_bus(self) -> None:
        async with wiring.connected(self.bus_url or ""):
            pass

    def close(self) -> None:
        if self.forker:
            self.forker.kill()


@dataclass
class Runner:
    plan: Plan
    blobs: dict[str, bytes]
    place: Place
    folder: Path | None
    """None leaves the whole run to the services on the bus."""
    remote_workers: bool
    log_level: str
    show_progress: Callable[[RunProgress], None]
    open_gate: Callable[[], None] = lambda: None
    """Runs in a thread, before the first profiling phase of a gated plan."""
    interrupts: int = 0

    async def run(self) -> Outcome:
        keepers, changed, insisted = Background(), asyncio.Event(), asyncio.Event()

        def interrupt() -> None:
            self.interrupts += 1
            (changed if self.interrupts == 1 else insisted).set()

        async def be_interrupted_twice() -> Outcome:
            await insisted.wait()
            raise Interrupted("Interrupted again, before the results were written.")

        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, interrupt)
        with span("cli", "prony profile", run=self.plan.run):
            async with self.place.bus(self.folder or Path(), keepers) as bus:
                if self.folder:
                    keepers.start(self._schedule(bus, self.folder))
                outcome = await race(self._follow(bus, changed, keepers), be_interrupted_twice(), keepers.watch())
                if self.place.forker:
                    await self.place.forker.terminate(0.3)
        if outcome.summary and self.folder:
            shutil.rmtree(self.folder / WORK, ignore_errors=True)
        return outcome

    async def _schedule(self, bus: Bus, folder: Path) -> None:
        site = wiring.Site(self.place.bus_url or "", self.log_level, folder)
        site.start_logs()

        async def launch(log: RunLog) -> None:
            processes, forker, run = Background(), self.place.forker, self.plan.run
            for name, work in wiring.run_services(folder, run).items():
                if forker and name != RESULTS_SIDECAR:
                    processes.start(wiring.fork_service(forker, site, name, work))
                else:
                    processes.start(wiring.host(name, work, bus))
            if not forker:
                processes.start(wiring.host(WORKER_GROUP_MANAGER, wiring.new_worker(run, folder), bus))
            elif not self.remote_workers:
                processes.start(wiring.fork_workers(forker, site, self.plan.workers, run))
            await race(processes.watch(), watch_disk(log, folder))

        open_to = [WORKER_GROUP_MANAGER] if self.remote_workers else []
        subjects = Subjects(self.plan.namespace, self.plan.run)
        await wiring.host(SCHEDULER, lambda service: Scheduler(service, launch, open_to).serve(subjects), bus)

    async def _follow(self, bus: Bus, changed: asyncio.Event, keepers: Background) -> Outcome:
        subjects = Subjects(self.plan.namespace, self.plan.run)
        open_once = cache(lambda: keepers.start(asyncio.to_thread(self.open_gate)))

        async def on_progress(message: Message) -> None:
            self.show_progress(msgspec.json.decode(message.data, type=RunProgress))

        async def on_outcome(_: Message) -> None:
            changed.set()

        async def on_gate(_: Message) -> bytes:
            await open_once()
            return b""

        await bus.subscribe(subjects.progress, on_progress)
        await bus.subscribe(subjects.outcome, on_outcome)
        await bus.subscribe(subjects.gate, on_gate)
        while self.blobs:
            await bus.put_blob(*self.blobs.popitem())
        accepted, answered = False, monotonic()
        while True:
            submit = msgspec.json.encode(Submit(self.plan, again=accepted, interrupt=self.interrupts > 0))
            with suppress(NoAnswer):
                answer = await bus.request(subjects.submit, submit, 1, trace_headers())
                if outcome := msgspec.json.decode(answer, type=Outcome | None):
                    return outcome
                accepted, answered = True, monotonic()
                await wait_for_event(changed, 0.25 if self.interrupts else 2)
                continue
            silence = monotonic() - answered
            if not accepted and not self.folder and silence > FIRST_ANSWER_LIMIT_S:
                raise PronyError(
                    "No scheduler answers on the bus.", "Start one with: prony service scheduler --bus URL"
                )
            if silence > (INTERRUPT_LIMIT_S if self.interrupts else OUTAGE_LIMIT_S):
                raise (Interrupted if self.interrupts else PronyError)(f"The bus has not answered for {silence:.0f} s.")
            await asyncio.sleep(0.02)
