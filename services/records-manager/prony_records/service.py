"""The records-manager on the bus."""

import asyncio
from collections.abc import Callable
from contextlib import aclosing, closing, suppress
from pathlib import Path
from time import time_ns

import msgspec

from prony_common.bus.memory import MemoryBus
from prony_common.errors import PronyError
from prony_common.events import RunProgress
from prony_common.messages import Abandoned, Finished, Stop, Written
from prony_common.observe import span, trace_headers
from prony_common.plan import SECOND
from prony_common.runlog import RunLog
from prony_common.service import RECORDS_MANAGER, Service, race
from prony_records.collector import Collector
from prony_records.early_stop import reason_to_stop
from prony_records.export import write_results, writing_results
from prony_workload.datasets.packed import fetch_dataset
from prony_workload.tokenizer import token_counter

PROGRESS_S = 0.5
LAST_SAMPLE_LIMIT_S = 2.5
HURRIED_SAMPLE_LIMIT_S = 0.2
SCRATCH = ".records"


async def serve(service: Service, results: Path, *, owner: str | None = None) -> None:
    records = service.counter("records", "Request records taken from the log")

    async def keep(log: RunLog) -> None:
        try:
            if await _already_written(log):
                return
            written = await collect(log, results, records.inc)
        except PronyError as error:
            if not log.bus.connected:
                raise  # the log is still there when the bus is back
            service.log.error(error.cause)
            await log.append(Abandoned(error.cause, error.fix))
        else:
            await log.append(written)

    await service.serve_runs(keep, owner=owner)


async def _already_written(log: RunLog) -> bool:
    async with aclosing(log.follow(log.subjects.results)) as entries:
        return isinstance(await anext(entries), Written | Finished)


async def collect(log: RunLog, results: Path, count: Callable[[int], None]) -> Written:
    """Follows the log to the run's end and writes the results."""
    folder = results / log.plan.folder
    dataset = await fetch_dataset(log, results)
    with writing_results(folder), closing(Collector(log.plan, dataset, folder / SCRATCH)) as collector:
        reader = LogReader(log, collector, count)
        await race(reader.follow(), reader.report())
        collector.finish()
        if collector.spans:
            collector.spans.send(collector.slowest.picked)
        with span(RECORDS_MANAGER, "write results"):
            return write_results(collector, folder, "in-process" if isinstance(log.bus, MemoryBus) else "nats")


class LogReader:
    def __init__(self, log: RunLog, collector: Collector, count: Callable[[int], None]) -> None:
        self._log = log
        self._collector = collector
        self._count = count
        self._counted = 0

    async def _digest(self) -> None:
        collector = self._collector
        if collector.needs_tokenizer:
            definition = await self._log.bus.get_blob(self._log.subjects.tokenizer_blob)
            collector.count_tokens = token_counter(definition) if definition else None
        collector.digest()
        self._count(collector.recorded - self._counted)
        self._counted = collector.recorded

    async def follow(self) -> None:
        collector = self._collector
        async with aclosing(self._log.follow(self._log.subjects.log)) as entries:
            async for entry in entries:
                if entry:
                    collector.read(entry)
                if collector.full or collector.state.ended:
                    await self._digest()
                if collector.state.ended:
                    break
            hurried = collector.state.stop and collector.state.stop.interrupted
            with suppress(TimeoutError):
                async with asyncio.timeout(HURRIED_SAMPLE_LIMIT_S if hurried else LAST_SAMPLE_LIMIT_S):
                    while not collector.samples.over:
                        if entry := await anext(entries):
                            collector.samples.read(entry)

    async def report(self) -> None:
        collector = self._collector
        log = self._log
        while True:
            await asyncio.sleep(PROGRESS_S)
            await self._digest()
            if collector.state.starts:
                now = progress(collector, time_ns())
                await log.bus.publish(log.subjects.progress, msgspec.json.encode(now), trace_headers())
                is_over = collector.state.stop or collector.state.ended
                if not is_over and (reason := reason_to_stop(collector, now)):
                    await log.append(Stop(reason))


def progress(collector: Collector, now_ns: int) -> RunProgress:
    plan = collector.plan
    number = len(collector.state.starts) - 1
    phase = plan.phases[number]
    totals = collector.totals(number)
    elapsed = max(0, now_ns - totals.start_ns) / SECOND
    measured = (totals.end_ns - totals.start_ns) / SECOND or 1
    by_count = sum(totals.outcomes) / phase.requests if phase.requests else 0
    by_time = elapsed / phase.duration if phase.duration and phase.open_ended else 0
    latencies = totals["request_latency"]
    ttft, itl, latency = (sketch.quantile(0.5) for sketch in totals.sketches.values())
    return RunProgress(
        run=plan.run,
        namespace=plan.namespace,
        phase=phase.title,
        elapsed_seconds=elapsed,
        fraction_done=min(1, max(by_count, by_time)),
        succeeded=totals.outcomes[0],
        failed=totals.outcomes[1],
        requests_per_second=totals.outcomes[0] / measured,
        output_tokens_per_second=totals["output_sequence_length"].sum / measured,
        time_to_first_token_p50_ms=ttft,
        inter_token_latency_p50_ms=itl,
        request_latency_p50_ms=latency,
        request_latency_p99_ms=totals.sketches["request_latency"].quantile(0.99),
        request_latency_mean_ms=latencies.sum / latencies.count if latencies.count else None,
        planned_requests=phase.requests,
    )
