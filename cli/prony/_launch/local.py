"""Launches a benchmark's bus and services on this machine."""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import NoReturn, Self

import uvloop

from prony._launch import wiring
from prony_common.bus import Bus
from prony_common.bus.jetstream import TOKEN_VARIABLE, connected
from prony_common.bus.memory import MemoryBus
from prony_common.live import WORK
from prony_common.observe import flush_traces
from prony_common.plan import Plan
from prony_common.processes import Forker
from prony_common.service import SCHEDULER, WORKER_GROUP_MANAGER, Background, Service, race
from prony_common.subjects import Subjects
from prony_plan.checking import Checked
from prony_scheduler import nats_server
from prony_scheduler.benchmarks import Result, run_benchmark
from prony_scheduler.local import watch_disk
from prony_scheduler.observer import Observer
from prony_scheduler.service import Scheduler
from prony_scheduler.session import Launcher, LongLivedServices, Session, WatchTraces
from prony_telemetry.surveying import Survey

OWN_BUS_LIMIT_S = 30
KEPT_IN_MEMORY_BYTES = 2 << 20


class LocalBus:
    """A given bus, a private nats-server, or without that program a bus in memory."""

    def __init__(self, url: str | None, forks: bool = True) -> None:
        """It forks the process that starts all others, so make it before anything starts a thread."""
        self.url = url
        self._program = None if url else nats_server.find()
        if self._program:
            os.environ[TOKEN_VARIABLE] = nats_server.new_token()
        self.in_memory = not (url or self._program)
        self.forker = Forker(wiring.import_forked_services) if forks and not self.in_memory else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.forker:
            self.forker.kill()

    @asynccontextmanager
    async def connect(self, folder: Path, keepers: Background) -> AsyncIterator[Bus]:
        """A private server keeps its log in `folder`, and one of the `keepers` starts it again if it dies."""
        if self.in_memory:
            yield MemoryBus(KEPT_IN_MEMORY_BYTES)
            return
        with ExitStack() as exits:
            if self._program and self.forker:
                server = nats_server.NatsServer(self._program, folder / WORK, self.forker.group)
                exits.callback(server.kill)
                self.url = await server.start()
                keepers.start(server.keep_alive())
            is_own = self._program or not self.forker
            async with connected(self.url or "", **({"limit_s": OWN_BUS_LIMIT_S} if is_own else {})) as bus:
                yield bus


class LocalLauncher:
    def __init__(
        self,
        bus: LocalBus,
        remote_workers: bool,
        log_level: str | None,
        owner: str = "",
        elsewhere: Collection[str] = (),
        survey: Survey | None = None,
    ) -> None:
        """With no `log_level`, the logs are left as they are. `elsewhere` names services that something else starts."""
        self.one_process = bus.in_memory
        self._bus = bus
        self._remote_workers = remote_workers
        self._log_level = log_level
        self._owner = owner or secrets.token_hex(6)
        self._elsewhere = elsewhere
        self._survey = survey
        self._keepers = Background()
        self._worker_count = 0
        self._records_managers = 1

    @asynccontextmanager
    async def start(self, folder: Path | None) -> AsyncIterator[Bus]:
        self._folder = folder or Path()
        async with self._bus.connect(self._folder, self._keepers) as bus:
            self._site = wiring.Site(self._bus.url or "", self._log_level or "info", self._folder)
            self._failure: asyncio.Task[NoReturn] = asyncio.create_task(self._keepers.watch())
            try:
                self._start_services(bus)
                yield bus
            finally:
                self._failure.cancel()
                await asyncio.gather(self._failure, return_exceptions=True)
                if self._bus.forker:
                    await self._bus.forker.terminate(0.3)

    def _start_services(self, bus: Bus) -> None:
        if self._log_level:
            self._site.start_logs()
        for name, work in wiring.run_services(self._folder, self._owner, self._survey).items():
            if name in self._elsewhere:
                continue
            if self._bus.forker and name not in wiring.HOSTED:
                self._keepers.start(wiring.fork_service(self._bus.forker, self._site, name, work))
            else:
                self._keepers.start(wiring.host(name, work, bus))
        if self.one_process:
            self._keepers.start(wiring.host(WORKER_GROUP_MANAGER, wiring.new_worker(self._owner, self._folder), bus))

    async def attend(self, bus: Bus, plan: Plan) -> NoReturn:
        if self._bus.forker and not self._remote_workers and plan.workers > self._worker_count:
            numbers = range(self._worker_count, plan.workers)
            self._worker_count = plan.workers
            self._keepers.start(wiring.fork_workers(self._bus.forker, self._site, numbers, self._owner))
        if self._bus.forker and plan.records_managers > self._records_managers:
            shares = range(self._records_managers, plan.records_managers)
            self._records_managers = plan.records_managers
            self._keepers.start(
                wiring.fork_records_managers(self._bus.forker, self._site, shares, self._folder, self._owner)
            )

        async def lose_a_service() -> NoReturn:
            await asyncio.shield(self._failure)

        open_to = [WORKER_GROUP_MANAGER] if self._remote_workers else []
        async with Service(SCHEDULER, bus) as service:
            scheduler = Scheduler(service, lambda log: watch_disk(log, self._folder), open_to, self._owner)
            await race(scheduler.serve(Subjects(plan.namespace, plan.run)), lose_a_service())


def _trace_watcher(checked: Checked) -> WatchTraces | None:
    if not any(run.config.endpoint.server_profiler.dir for run in checked.runs):
        return None
    from prony._launch.traces import watch_traces  # few runs need it, and it would delay every start

    return watch_traces


async def _check_bus(url: str) -> None:
    async with connected(url):
        pass


@contextmanager
def session_here(checked: Checked) -> Iterator[Session]:
    """Only for a process of Prony's own: it forks, and changes the environment."""
    launch = checked.benchmark.launch
    os.environ.update(checked.secrets.variables)  # for the workers that are forked, and for telemetry
    launcher: Launcher
    with ExitStack() as exits:
        exits.callback(flush_traces)
        if launch.bus and launch.use_services:
            launcher = LongLivedServices(launch.bus)
        else:
            bus = exits.enter_context(LocalBus(launch.bus))
            launcher = LocalLauncher(bus, launch.remote_workers, "debug" if launch.verbose else launch.log_level)
        if launch.bus:
            uvloop.run(_check_bus(launch.bus))  # before earlier results are moved aside
        yield Session(launcher, watch_traces=_trace_watcher(checked))


def run_here(checked: Checked, observer: Observer) -> Result:
    with session_here(checked) as session:
        return run_benchmark(checked, session, observer)
