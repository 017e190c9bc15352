"""Builds the results of a run that was cut off, from its log: one that is on a bus, or the platform's copy of one."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from prony_common import logcopy
from prony_common.archive import whole_log
from prony_common.messages import AnyEntry, RunRegistration, Stop, Written
from prony_common.plan import Plan
from prony_common.runlog import RunLog, decode_entry
from prony_records.collector import Collector
from prony_records.export import write_results, writing_results
from prony_records.service import SCRATCH
from prony_workload.datasets.packed import Dataset, fetch_dataset
from prony_workload.tokenizer import fetch_tokenizer, token_counter


class StoredLog(NamedTuple):
    """All that results are built from."""

    plan: Plan
    dataset: Dataset | None
    tokenizer: bytes | None
    entries: AsyncGenerator[AnyEntry]


async def log_on_bus(log: RunLog, results: Path) -> StoredLog:
    async def entries() -> AsyncGenerator[AnyEntry]:
        async with aclosing(whole_log(log.bus, log.subjects, results, to_the_end=True)) as stored:
            async for data in stored:
                yield decode_entry(data)

    workload = log.plan.workload
    dataset = await fetch_dataset(log, results) if workload.multi_turn else None
    tokenizer = await fetch_tokenizer(log, results)
    return StoredLog(log.plan, dataset, tokenizer, entries())


def log_in_copy(file: BinaryIO, size: int) -> StoredLog | None:
    """None if the copy ends before its first entry."""
    frames = logcopy.read_copy(file, size)
    head: dict[int, bytes] = {}
    for kind, data in frames:
        head[kind] = data
        if kind == logcopy.ENTRY:
            break
    else:
        return None

    async def entries() -> AsyncGenerator[AnyEntry]:
        yield decode_entry(head[logcopy.ENTRY])
        for _, data in frames:
            yield decode_entry(data)

    plan = msgspec.json.decode(head[logcopy.REGISTRATION], type=RunRegistration).plan
    dataset = Dataset(head[logcopy.DATASET]) if logcopy.DATASET in head else None
    return StoredLog(plan, dataset, head.get(logcopy.TOKENIZER), entries())


async def recover(log: StoredLog, results: Path, reason: str) -> Written:
    """`reason` is given in the results, unless the log shows that the load had come to its end."""
    folder = results / log.plan.folder
    whole = msgspec.structs.replace(log.plan, records_managers=1)
    with writing_results(folder), closing(Collector(whole, log.dataset, folder / SCRATCH)) as collector:
        collector.count_tokens = token_counter(log.tokenizer) if log.tokenizer else None
        async with aclosing(log.entries) as entries:
            async for entry in entries:
                if collector.state.ended:
                    collector.samples.read(entry)
                else:
                    collector.read(entry)
                if collector.full:
                    collector.digest()
        collector.read(Stop(reason, now=True))
        collector.digest()
        collector.finish()
        return write_results(collector, folder, "nats")
