"""Follows the parts of a run's log that one records-manager needs: the facts, its share of the records, the samples."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from pathlib import Path
from time import time_ns

import msgspec

from prony_common.archive import Archive
from prony_common.bus import Message
from prony_common.messages import Sampling, Stop
from prony_common.observe import trace_headers
from prony_common.runlog import RunLog, decode_entry
from prony_common.service import race
from prony_records.collector import Collector
from prony_records.early_stop import reason_to_stop
from prony_records.live import LiveTotals, live_totals, progress
from prony_workload.tokenizer import fetch_tokenizer, token_counter

PROGRESS_S = 0.5
LAST_SAMPLE_LIMIT_S = 2.5
HURRIED_SAMPLE_LIMIT_S = 0.2
COMPACT_EVERY_BYTES = 16 << 20
COMPACT_EVERY_BATCHES = 1000


class LogReader:
    def __init__(
        self, log: RunLog, results: Path, collector: Collector, archive: Archive | None, count: Callable[[int], None]
    ) -> None:
        self._log = log
        self._results = results
        self._collector = collector
        self._archive = archive
        self._count = count
        self._counted = 0
        self._records = log.subjects.records(collector.share)
        self._positions = {self._records: 0, log.subjects.samples: 0}
        self._changed = asyncio.Event()
        self._others: dict[int, LiveTotals] = {}

    async def read_to_the_end(self) -> None:
        jobs = [self._await_the_end(), self._follow_facts(), self._follow_records(), self._report()]
        if self._collector.share:
            await race(*jobs)
        else:
            unsubscribe = await self._log.bus.subscribe(self._log.subjects.live_totals, self._hear)
            try:
                await race(*jobs, self._follow_samples())
            finally:
                await unsubscribe()
        await self._digest()

    def _wake(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._changed.wait()

    async def _catch_up(self, subject: str) -> None:
        last = await self._log.bus.last_sequence(self._log.subjects.log_name, subject)
        await self._until(lambda: self._positions[subject] >= last)

    async def _await_the_end(self) -> None:
        """A worker's records are in the log before the fact that it has drained, and so are the samples."""
        collector = self._collector
        await self._until(lambda: collector.state.ended)
        await self._catch_up(self._records)
        if not collector.share:
            hurried = collector.state.stop and collector.state.stop.interrupted
            limit_s = HURRIED_SAMPLE_LIMIT_S if hurried else LAST_SAMPLE_LIMIT_S
            await race(self._until(lambda: collector.samples.over), asyncio.sleep(limit_s))
            await self._catch_up(self._log.subjects.samples)

    async def _follow_facts(self) -> None:
        async with aclosing(self._log.follow(self._log.subjects.facts)) as entries:
            async for entry in entries:
                if entry and (isinstance(entry, Sampling) or not self._collector.state.ended):
                    self._collector.read(entry)
                    self._wake()

    async def _follow_samples(self) -> None:
        subjects = self._log.subjects
        async with aclosing(self._log.bus.follow(subjects.log_name, subjects.samples)) as messages:
            async for message in messages:
                if message:
                    self._collector.read(decode_entry(message.data))
                    self._positions[subjects.samples] = message.sequence
                    self._wake()

    async def _follow_records(self) -> None:
        log = self._log
        archive = self._archive
        on_the_bus: deque[int] = deque(maxlen=2 * COMPACT_EVERY_BATCHES)  # after a restart, some may have left it
        for sequence, data in archive.replay() if archive else ():
            on_the_bus.append(sequence)
            await self._take(sequence, data)
            await asyncio.sleep(0)  # a long replay must not cut the connection to the bus
        after = self._positions[self._records]
        async with aclosing(log.bus.follow(log.subjects.log_name, self._records, after)) as messages:
            async for message in messages:
                if not message:
                    continue
                if archive:
                    archive.add(message.sequence, message.data)
                await self._take(message.sequence, message.data)
                on_the_bus.append(message.sequence)
                is_many = len(on_the_bus) >= COMPACT_EVERY_BATCHES
                if archive and (is_many or archive.unsynced_bytes > COMPACT_EVERY_BYTES):
                    await asyncio.to_thread(archive.sync)
                    await log.bus.discard(log.subjects.log_name, list(on_the_bus))
                    on_the_bus.clear()

    async def _take(self, sequence: int, data: bytes) -> None:
        collector = self._collector
        collector.place = sequence
        collector.read(decode_entry(data))
        self._positions[self._records] = sequence
        if collector.full:
            await self._digest()
        if collector.state.ended:
            self._wake()

    async def _digest(self) -> None:
        collector = self._collector
        if collector.needs_tokenizer:
            definition = await fetch_tokenizer(self._log, self._results)
            collector.count_tokens = token_counter(definition) if definition else None
        await self._until(lambda: collector.knows_the_phases or collector.state.ended)
        collector.digest()
        self._count(collector.recorded - self._counted)
        self._counted = collector.recorded

    async def _hear(self, message: Message) -> None:
        totals = msgspec.msgpack.decode(message.data, type=LiveTotals)
        self._others[totals.share] = totals

    async def _report(self) -> None:
        collector = self._collector
        log = self._log
        while True:
            await asyncio.sleep(PROGRESS_S)
            await self._digest()
            if not collector.state.starts:
                continue
            own = live_totals(collector)
            if collector.share:
                await log.bus.publish(log.subjects.live_totals, msgspec.msgpack.encode(own))
                continue
            shares = [own, *(each for each in self._others.values() if each.phase == own.phase)]
            now = progress(collector, shares, time_ns())
            await log.bus.publish(log.subjects.progress, msgspec.json.encode(now), trace_headers())
            is_over = collector.state.stop or collector.state.ended
            if not is_over and (reason := reason_to_stop(log.plan, shares, now)):
                await log.append(Stop(reason))
