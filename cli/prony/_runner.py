"""Carries out plans: a bus, the services, and the wait for each outcome."""

import asyncio
import os
import secrets
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Self, cast

import msgspec
import uvloop

from prony._launch import wiring
from prony_common.bus import OUTAGE_LIMIT_S, Bus, Handler, Message, NoAnswer
from prony_common.bus.jetstream import TOKEN_VARIABLE, connected
from prony_common.bus.memory import MemoryBus
from prony_common.errors import Interrupted, PronyError
from prony_common.events import RunProgress
from prony_common.live import WORK
from prony_common.messages import Finished, Submit
from prony_common.observe import span, trace_headers
from prony_common.plan import Plan
from prony_common.processes import Forker
from prony_common.service import SCHEDULER, WORKER_GROUP_MANAGER, Background, Service, race, wait_for_event
from prony_common.subjects import Subjects
from prony_scheduler import nats_server
from prony_scheduler.local import watch_disk
from prony_scheduler.service import Scheduler

FIRST_ANSWER_LIMIT_S = 1.5
INTERRUPT_LIMIT_S = 5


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

    @property
    def in_process(self) -> bool:
        return not (self.bus_url or self.nats_program)

    @asynccontextmanager
    async def bus(self, folder: Path, keepers: Background) -> AsyncIterator[Bus]:
        if self.in_process:
            yield MemoryBus()
            return
        program = self.nats_program
        forker = self.forker
        server = nats_server.NatsServer(program, folder / WORK, forker.group) if program and forker else None
        try:
            if server:
                self.bus_url = await server.start()
                keepers.start(server.keep_alive())
            assert self.bus_url
            async with connected(self.bus_url, **({} if forker and not server else {"limit_s": 30})) as bus:
                yield bus
        finally:
            if server:
                server.kill()

    async def check_bus(self) -> None:
        async with connected(self.bus_url or ""):
            pass

    def close(self) -> None:
        if self.forker:
            self.forker.kill()


class Session:
    """A bus and the services on it, for one run after another. Its event loop stands still between them."""

    stop_signals: tuple[signal.Signals, ...] = (signal.SIGINT, signal.SIGTERM)
    elsewhere: tuple[str, ...] = ()
    """The run's services that something else starts."""

    def __init__(
        self, place: Place, root: Path | None, remote_workers: bool, log_level: str | None, owner: str = ""
    ) -> None:
        """With no `root`, whole runs are left to the services on the bus. With no `log_level`, logs are untouched."""
        self._place = place
        self._root = root
        self._remote_workers = remote_workers
        self._log_level = log_level
        self._owner = owner or secrets.token_hex(6)
        self._workers = 0
        self.interrupts = 0
        self._loop = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        self._exits = AsyncExitStack()
        self._keepers = Background()
        self._bus = cast(Bus | None, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._loop:
            self._loop.run(self._exits.aclose())

    def pause(self, seconds: float) -> None:
        self._loop.run(asyncio.sleep(seconds))

    def run(
        self, plan: Plan, blobs: dict[str, bytes], show: Callable[[RunProgress], None], open_gate: Callable[[], None]
    ) -> Finished:
        """`open_gate` runs in a thread, before the first profiling phase of a gated plan."""
        changed = asyncio.Event()
        insisted = asyncio.Event()

        def interrupt() -> None:
            self.interrupts += 1
            (changed if self.interrupts == 1 else insisted).set()

        async def be_interrupted_twice() -> Finished:
            await insisted.wait()
            raise Interrupted("Interrupted again, before the results were written.")

        async def lose_a_service() -> Finished:
            return await asyncio.shield(self._failure)

        async def carry_out() -> Finished:
            async with AsyncExitStack() as exits:
                for number in self.stop_signals:
                    asyncio.get_running_loop().add_signal_handler(number, interrupt)
                    exits.callback(asyncio.get_running_loop().remove_signal_handler, number)
                exits.enter_context(span("cli", "prony profile", run=plan.run))
                bus = self._bus or await self._start()
                subjects = Subjects(plan.namespace, plan.run)
                for subject, handler in self._handlers(subjects, changed, show, open_gate).items():
                    exits.push_async_callback(await bus.subscribe(subject, handler))
                followed = self._follow(bus, plan, blobs, changed)
                return await race(followed, self._schedule(bus, plan), be_interrupted_twice(), lose_a_service())

        return self._loop.run(carry_out())

    @property
    def _site(self) -> wiring.Site:
        return wiring.Site(self._place.bus_url or "", self._log_level or "info", self._root)

    async def _start(self) -> Bus:
        forker = self._place.forker
        keepers = self._keepers
        bus = self._bus = await self._exits.enter_async_context(self._place.bus(self._root or Path(), keepers))
        self._failure: asyncio.Task[Finished] = asyncio.create_task(keepers.watch())
        self._exits.push_async_callback(self._stop)
        if self._root:
            if self._log_level:
                self._site.start_logs()
            for name, work in wiring.run_services(self._root, self._owner).items():
                if name in self.elsewhere:
                    continue
                if forker and name not in wiring.HOSTED:
                    keepers.start(wiring.fork_service(forker, self._site, name, work))
                else:
                    keepers.start(wiring.host(name, work, bus))
            if self._place.in_process:
                keepers.start(wiring.host(WORKER_GROUP_MANAGER, wiring.new_worker(self._owner, self._root), bus))
        return bus

    async def _stop(self) -> None:
        self._failure.cancel()
        await asyncio.gather(self._failure, return_exceptions=True)
        if self._place.forker:
            await self._place.forker.terminate(0.3)

    async def _schedule(self, bus: Bus, plan: Plan) -> Finished:
        if root := self._root:
            if self._place.forker and not self._remote_workers and plan.workers > self._workers:
                numbers = range(self._workers, plan.workers)
                self._workers = plan.workers
                self._keepers.start(wiring.fork_workers(self._place.forker, self._site, numbers, self._owner))
            open_to = [WORKER_GROUP_MANAGER] if self._remote_workers else []
            async with Service(SCHEDULER, bus) as service:
                scheduler = Scheduler(service, lambda log: watch_disk(log, root), open_to, self._owner)
                await scheduler.serve(Subjects(plan.namespace, plan.run))
        return await asyncio.Future()

    def _handlers(
        self,
        subjects: Subjects,
        changed: asyncio.Event,
        show: Callable[[RunProgress], None],
        open_gate: Callable[[], None],
    ) -> dict[str, Handler]:
        open_once = cache(lambda: self._keepers.start(asyncio.to_thread(open_gate)))

        async def on_progress(message: Message) -> None:
            show(msgspec.json.decode(message.data, type=RunProgress))

        async def on_outcome(_: Message) -> None:
            changed.set()

        async def on_gate(_: Message) -> bytes:
            await open_once()
            return b""

        return {subjects.progress: on_progress, subjects.outcome: on_outcome, subjects.gate: on_gate}

    async def _follow(self, bus: Bus, plan: Plan, blobs: dict[str, bytes], changed: asyncio.Event) -> Finished:
        while blobs:
            await bus.put_blob(*blobs.popitem())
        subject = Subjects(plan.namespace, plan.run).submit
        accepted = False
        answered = monotonic()
        while True:
            submit = msgspec.json.encode(Submit(plan, again=accepted, interrupt=self.interrupts > 0))
            with suppress(NoAnswer):
                answer = await bus.request(subject, submit, 1, trace_headers())
                if outcome := msgspec.json.decode(answer, type=Finished | None):
                    return outcome
                accepted = True
                answered = monotonic()
                await wait_for_event(changed, 0.25 if self.interrupts else 2)
                continue
            silence = monotonic() - answered
            if not accepted and not self._root and silence > FIRST_ANSWER_LIMIT_S:
                raise PronyError(
                    "No scheduler answers on the bus.", "Start one with: prony service scheduler --bus URL"
                )
            if silence > (INTERRUPT_LIMIT_S if self.interrupts else OUTAGE_LIMIT_S):
                raise (Interrupted if self.interrupts else PronyError)(f"The bus has not answered for {silence:.0f} s.")
            await asyncio.sleep(0.02)
