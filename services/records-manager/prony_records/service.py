"""The records-manager on the bus.

A run may have several. Each folds one share of the records, and keeps its files in the same results folder. The first
then merges the others' folds into its own, and writes the results.
"""

import asyncio
import pickle
import shutil
from collections.abc import Callable
from contextlib import ExitStack, aclosing, closing, suppress
from pathlib import Path

from prony_common import archive
from prony_common.bus import LogGone
from prony_common.bus.memory import MemoryBus
from prony_common.errors import PronyError
from prony_common.files import write_atomically
from prony_common.messages import Abandoned, Finished, Written
from prony_common.observe import span
from prony_common.runlog import RunLog
from prony_common.service import RECORDS_MANAGER, Service
from prony_records.collector import Collector
from prony_records.export import write_results, writing_results
from prony_records.log_reader import LogReader
from prony_workload.datasets.packed import fetch_dataset

SCRATCH = ".records"
FOLD_POLL_S = 0.01


async def serve(service: Service, results: Path, *, owner: str | None = None, share: int = 0) -> None:
    records = service.counter("records", "Request records taken from the log")

    async def keep(log: RunLog) -> None:
        try:
            if share < log.plan.records_managers and not await _already_written(log):
                await _collect(log, results, share, records.inc)
        except LogGone:
            raise
        except PronyError as error:
            if not log.bus.connected:
                raise  # the log is still there when the bus is back
            service.log.error(error.cause)
            await log.append(Abandoned(error.cause, error.fix))
        if not share:
            await _tidy(log, archive.folder_of(results, log.plan.run))

    await service.serve_runs(keep, owner=owner)


async def _already_written(log: RunLog) -> bool:
    async with aclosing(log.follow(log.subjects.results)) as entries:
        return isinstance(await anext(entries), Written | Finished)


async def _tidy(log: RunLog, work: Path) -> None:
    """The archives are part of the log, and stay as long as that does."""
    if not work.exists():
        return
    with suppress(LogGone):
        if not (await log.finished()).summary:
            return
    shutil.rmtree(work, ignore_errors=True)


def _fold_file(work: Path, share: int) -> Path:
    return work / f"{share}.fold"


async def _collect(log: RunLog, results: Path, share: int, count: Callable[[int], None]) -> None:
    plan = log.plan
    folder = results / plan.folder
    work = archive.folder_of(results, plan.run)
    if share and _fold_file(work, share).exists():
        return
    in_memory = isinstance(log.bus, MemoryBus)
    dataset = await fetch_dataset(log, results)
    with writing_results(folder), ExitStack() as exits:
        if shared := work if plan.records_managers > 1 else None:
            shared.mkdir(parents=True, exist_ok=True)
        collector = Collector(plan, dataset, work / str(share) if share else folder / SCRATCH, share, shared)
        exits.callback(collector.close)
        own_archive = None if in_memory else exits.enter_context(closing(archive.Archive(work, share)))
        await LogReader(log, results, collector, own_archive, count).read_to_the_end()
        if share:
            write_atomically(_fold_file(work, share), pickle.dumps(collector.fold()))
            return
        for other in range(1, plan.records_managers):
            while not _fold_file(work, other).exists():
                await asyncio.sleep(FOLD_POLL_S)
            collector.merge(pickle.loads(_fold_file(work, other).read_bytes()))
        collector.finish()
        if collector.spans:
            collector.spans.send(collector.slowest.picked)
        with span(RECORDS_MANAGER, "write results"):
            written = write_results(collector, folder, "in-process" if in_memory else "nats")
    await log.append(written)
