"""Builds a run's results from a copy of its log, when its own records-manager is gone."""

from contextlib import closing
from pathlib import Path

import msgspec

from prony_common import logcopy
from prony_common.files import READY_MARKER
from prony_common.messages import AnyEntry, RunRegistration, Stop, Written
from prony_records.collector import Collector
from prony_records.export import write_results
from prony_records.service import SCRATCH
from prony_workload.datasets.packed import Dataset
from prony_workload.tokenizer import token_counter

_decode = msgspec.msgpack.Decoder(AnyEntry).decode


def salvage(copy: Path, results: Path, reason: str) -> tuple[Written, Path] | None:
    """None if the copy has no run, or the run has its results already."""
    with copy.open("rb") as file:
        frames = logcopy.read_copy(file, copy.stat().st_size)
        head = dict[int, bytes]()
        for kind, data in frames:
            head[kind] = data
            if kind == logcopy.ENTRY:
                break
        if logcopy.ENTRY not in head:
            return None
        plan = msgspec.json.decode(head[logcopy.REGISTRATION], type=RunRegistration).plan
        if ((folder := results / plan.folder) / READY_MARKER).exists():
            return None
        dataset = Dataset(head[logcopy.DATASET]) if logcopy.DATASET in head else None
        with closing(Collector(plan, dataset, folder / SCRATCH)) as collector:
            collector.count_tokens = token_counter(definition) if (definition := head.get(logcopy.TOKENIZER)) else None
            collector.read(_decode(head[logcopy.ENTRY]))
            for _, data in frames:
                collector.read(_decode(data))
                if collector.full:
                    collector.digest()
            collector.read(Stop(f"{reason} These results were built from the platform's copy of the log.", now=True))
            collector.digest()
            return write_results(collector, folder, "nats"), folder
