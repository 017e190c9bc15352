"""The telemetry service on the bus: it reads each source before, during and after the load."""

import asyncio
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, suppress
from time import monotonic_ns

import msgspec

from prony_common.bus import NoAnswer
from prony_common.messages import Fact, Heartbeat, HeartbeatReply, PhaseStarted, Sampling, Scrape
from prony_common.plan import SECOND
from prony_common.run_state import RunState
from prony_common.runlog import RunLog
from prony_common.service import Background, Service, race, wait_for_event
from prony_telemetry.exposition import Unreadable
from prony_telemetry.sources import Reader

INTERVAL_S = 0.333
SAMPLES_AT_FULL_RATE = 3000  # then the interval grows with the run, so that a day makes 16,000 samples
SLOW_SOURCE_FACTOR = 3  # after a slow scrape, wait this many times its duration
LONGEST_PAUSE_S = 5
FIRST_LIMIT_S = 0.9
LAST_LIMIT_S = 2


async def clock_offset(log: RunLog) -> int:
    """What to add to this host's monotonic clock to get the run's."""
    while True:
        with suppress(NoAnswer):
            sent = monotonic_ns()
            answer = await log.bus.request(log.subjects.heartbeat, msgspec.json.encode(Heartbeat("", False)), 1)
            return msgspec.json.decode(answer, type=HeartbeatReply).now_ns - (sent + monotonic_ns()) // 2
        await asyncio.sleep(0.01)


class Sampler:
    def __init__(self, log: RunLog, source: int, offset: "asyncio.Task[int]", count: Callable[[str], None]) -> None:
        self._log = log
        self._source = source
        self._offset = offset
        self._count = count
        self._reader = Reader(log.plan.telemetry.sources[source], log.plan.endpoint)
        self._name = secrets.token_hex(4)
        self._number = 0
        self._thread = ThreadPoolExecutor(1)
        self.begun = asyncio.Event()
        self.wake = asyncio.Event()
        self.ending = False

    async def _sample(self) -> tuple[float, bool]:
        """Returns the seconds that it took, and whether to sample again."""
        sent = monotonic_ns()
        error = None
        changes = (b"", b"", b"")
        try:
            changes = await asyncio.get_running_loop().run_in_executor(self._thread, self._reader.read)
        except Unreadable as unreadable:
            error = unreadable
        latency = monotonic_ns() - sent
        url = self._reader.urls[0]
        at = sent + await self._offset
        self._count("failed" if error else "read")
        await self._log.append(
            Scrape(self._source, url, self._name, self._number, at, latency, str(error) if error else None, *changes)
        )
        self._number += 1
        self.begun.set()
        return latency / SECOND, not (error and error.permanent)

    async def run(self) -> None:
        started = monotonic_ns()
        try:
            while True:
                last = self.ending
                seconds, keep_sampling = await self._sample()
                if last or not keep_sampling:
                    return
                interval = max(INTERVAL_S, (monotonic_ns() - started) / SECOND / SAMPLES_AT_FULL_RATE)
                await wait_for_event(
                    self.wake, max(interval - seconds, min(SLOW_SOURCE_FACTOR * seconds, LONGEST_PAUSE_S))
                )
        finally:
            self._thread.shutdown(wait=False)


async def serve(service: Service, *, owner: str | None = None) -> None:
    scrapes = service.counter("scrapes", "Readings of servers and GPUs", "outcome")

    async def sample(log: RunLog) -> None:
        if not log.plan.telemetry.sources:
            return
        offset = asyncio.create_task(clock_offset(log))
        jobs = Background()
        sources = range(len(log.plan.telemetry.sources))
        samplers = [Sampler(log, source, offset, lambda outcome: scrapes.labels(outcome).inc()) for source in sources]

        async def announce() -> None:
            async def begin() -> None:
                for sampler in samplers:
                    await sampler.begun.wait()

            await race(begin(), asyncio.sleep(FIRST_LIMIT_S))
            await log.append(Sampling())

        async def follow() -> None:
            state = RunState(log.plan.phases)
            async with aclosing(log.follow(log.subjects.facts)) as entries:
                async for entry in entries:
                    if isinstance(entry, Fact):
                        state.apply(entry)
                    if state.ended or (isinstance(entry, PhaseStarted) and entry.phase):
                        for sampler in samplers:
                            sampler.ending = state.ended
                            sampler.wake.set()
                    if state.ended:
                        break
            await race(jobs.finish(), asyncio.sleep(LAST_LIMIT_S))
            await log.append(Sampling(over=True))

        for job in (*(sampler.run() for sampler in samplers), announce()):
            jobs.start(job)
        try:
            await race(follow(), jobs.watch())
        finally:
            offset.cancel()

    await service.serve_runs(sample, owner=owner)
