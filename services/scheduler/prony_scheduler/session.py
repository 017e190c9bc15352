"""A bus with services on it, which carries out one plan after another."""

import asyncio
import signal
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, suppress
from functools import cache
from pathlib import Path
from time import monotonic
from typing import Any, NoReturn, Protocol, Self

import msgspec
import uvloop

from prony_common.announcing import OMITTED, announcement
from prony_common.bus import OUTAGE_LIMIT_S, Bus, BusError, Handler, Message, NoAnswer
from prony_common.bus.jetstream import connected
from prony_common.errors import Interrupted, PronyError
from prony_common.events import AnyEvent, RunProgress
from prony_common.messages import Finished, Stop, Submit
from prony_common.observe import span, trace_headers
from prony_common.plan import Plan
from prony_common.refusals import decode_answer
from prony_common.runlog import RunLog
from prony_common.service import Background, race, wait_for_event
from prony_common.subjects import SHARED_NAMESPACE, Subjects
from prony_scheduler.observer import RunResult

FIRST_ANSWER_LIMIT_S = 1.5
INTERRUPT_LIMIT_S = 5
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
JoinTraces = Callable[[RunResult, Plan], RunResult]
WatchTraces = Callable[[Path, float, Callable[[str], None]], JoinTraces]
"""Takes the server's trace folder, a limit for waiting and a way to leave notes, before its profiler starts."""


class Launcher(Protocol):
    """Provides the bus and the services. Local processes, a pod and long-lived services are three ways to do so."""

    @property
    def one_process(self) -> bool:
        """Whether the only worker runs in this process. The run's log is then in memory."""

    def start(self, folder: Path | None) -> AbstractAsyncContextManager[Bus]:
        """Services that it starts write their results in `folder`."""

    async def attend(self, bus: Bus, plan: Plan) -> NoReturn:
        """Provides what this run needs besides. It ends only by raising, when the run cannot go on."""


class LongLivedServices:
    """The launcher for services that already run: it only joins their bus."""

    one_process = False

    def __init__(self, bus_url: str) -> None:
        self._bus_url = bus_url

    def start(self, folder: Path | None) -> AbstractAsyncContextManager[Bus]:
        return connected(self._bus_url)

    async def attend(self, bus: Bus, plan: Plan) -> NoReturn:
        await Background().watch()


def _is_under_nohup() -> bool:
    return signal.getsignal(signal.SIGHUP) == signal.SIG_IGN


class Session:
    """It has its own event loop, which stands still between runs. The services start with the first run."""

    def __init__(
        self,
        launcher: Launcher,
        stop_signals: tuple[signal.Signals, ...] = STOP_SIGNALS,
        watch_traces: WatchTraces | None = None,
    ) -> None:
        """The first of the `stop_signals` ends a run with its results so far, and the second ends it at once.

        Only a user's own command has `watch_traces`, so nothing that is submitted can read a folder through it.
        """
        self.watch_traces = watch_traces
        self.launcher = launcher
        self.folder: Path | None = None
        self.interrupts = 0
        self._stop_signals = [each for each in stop_signals if each != signal.SIGHUP or not _is_under_nohup()]
        self._loop = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        self._exits = AsyncExitStack()
        self._bus: Bus | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._loop:
            self._loop.run(self._exits.aclose())

    async def _started_bus(self) -> Bus:
        if not self._bus:
            self._bus = await self._exits.enter_async_context(self.launcher.start(self.folder))
        return self._bus

    def pause(self, seconds: float) -> None:
        self._loop.run(asyncio.sleep(seconds))

    def complete(self, work: Coroutine[Any, Any, None]) -> None:
        """For work between runs that watches `interrupts`. The stop signals only count, and the bus stays alive."""

        def count() -> None:
            self.interrupts += 1

        async def carry_out() -> None:
            with ExitStack() as exits:
                loop = asyncio.get_running_loop()
                for number in self._stop_signals:
                    loop.add_signal_handler(number, count)
                    exits.callback(loop.remove_signal_handler, number)
                await work

        self._loop.run(carry_out())

    def announce(self, event: AnyEvent) -> None:
        async def publish() -> None:
            bus = await self._started_bus()
            await bus.publish(*announcement(event))

        self._loop.run(publish())

    def run(
        self, plan: Plan, blobs: dict[str, bytes], show: Callable[[RunProgress], None], open_gate: Callable[[], None]
    ) -> Finished:
        """`open_gate` runs in a thread, before the first profiling phase of a gated plan."""
        changed = asyncio.Event()
        insisted = asyncio.Event()
        gate = Background()

        def interrupt(number: signal.Signals) -> None:
            if number == signal.SIGHUP and self.interrupts:
                return  # a terminal that closes sends it twice: the shell does, and then the kernel
            self.interrupts += 1
            (changed if self.interrupts == 1 else insisted).set()

        async def be_interrupted_twice() -> NoReturn:
            await insisted.wait()
            raise Interrupted("Interrupted again, before the results were written.")

        async def carry_out() -> Finished:
            async with AsyncExitStack() as exits:
                loop = asyncio.get_running_loop()
                for number in self._stop_signals:
                    loop.add_signal_handler(number, interrupt, number)
                    exits.callback(loop.remove_signal_handler, number)
                exits.enter_context(span("cli", "prony profile", run=plan.run))
                bus = await self._started_bus()
                open_once = cache(lambda: gate.start(asyncio.to_thread(open_gate)))
                for subject, handler in _handlers(plan, changed, show, open_once).items():
                    exits.push_async_callback(await bus.subscribe(subject, handler))
                followed = self._follow(bus, plan, blobs, changed)
                return await race(followed, self.launcher.attend(bus, plan), be_interrupted_twice(), gate.watch())

        return self._loop.run(carry_out())

    async def _follow(self, bus: Bus, plan: Plan, blobs: dict[str, bytes], changed: asyncio.Event) -> Finished:
        """Submits the plan, and keeps asking about it, so that a scheduler that was restarted takes it up again."""
        while blobs:
            await bus.put_blob(*blobs.popitem())
        log = RunLog(bus, plan)
        accepted = False
        answered_at = monotonic()
        while True:
            submit = msgspec.json.encode(Submit(plan, again=accepted, interrupt=self.interrupts > 0))
            try:
                answer = await bus.request(log.subjects.submit, submit, 1, trace_headers())
            except NoAnswer:
                await self._bear_silence(log, monotonic() - answered_at, accepted)
                continue
            finished: Finished | None = decode_answer(answer, Finished | None)  # type: ignore[arg-type]
            if finished:
                return await _with_whole_summary(log, finished)
            accepted = True
            answered_at = monotonic()
            await wait_for_event(changed, 0.25 if self.interrupts else 2)

    async def _bear_silence(self, log: RunLog, seconds: float, accepted: bool) -> None:
        if not accepted and log.plan.namespace == SHARED_NAMESPACE and seconds > FIRST_ANSWER_LIMIT_S:
            raise PronyError("No scheduler answers on the bus.", "Start one with: prony service scheduler --bus URL")
        if self.interrupts and seconds > INTERRUPT_LIMIT_S:
            with suppress(TimeoutError, BusError):  # the load must stop, even if the scheduler is gone
                await asyncio.wait_for(log.append(Stop("The run was interrupted.", interrupted=True)), 1)
            raise Interrupted(f"The bus has not answered for {seconds:.0f} s.")
        if seconds > OUTAGE_LIMIT_S:
            raise PronyError(f"The bus has not answered for {seconds:.0f} s.")
        await asyncio.sleep(0.02)


def _handlers(
    plan: Plan, changed: asyncio.Event, show: Callable[[RunProgress], None], open_gate: Callable[[], asyncio.Task[None]]
) -> dict[str, Handler]:
    async def on_progress(message: Message) -> None:
        show(msgspec.json.decode(message.data, type=RunProgress))

    async def on_finished(_: Message) -> None:
        changed.set()

    async def on_gate(_: Message) -> bytes:
        await open_gate()
        return b""

    subjects = Subjects(plan.namespace, plan.run)
    return {subjects.progress: on_progress, subjects.outcome: on_finished, subjects.gate: on_gate}


async def _with_whole_summary(log: RunLog, finished: Finished) -> Finished:
    was_cut = finished.summary and OMITTED in finished.summary
    if was_cut and log.plan.namespace == SHARED_NAMESPACE:
        if whole := await log.bus.get_blob(log.subjects.summary_blob):
            finished.summary = msgspec.json.decode(whole, type=dict[str, Any])
        await log.bus.delete_blob(log.subjects.summary_blob)
    return finished
