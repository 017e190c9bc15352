"""Turns a run's log into its ledger, its totals and its JSONL file. Reading an entry twice changes nothing."""

import shutil
from pathlib import Path

import numpy as np
from msgspec import json, msgpack
from msgspec.structs import astuple

from prony_common.events import Ledger
from prony_common.messages import AnyEntry, BatchPart, Fact
from prony_common.plan import Plan
from prony_common.records import ROW, Batch, Failure
from prony_common.request_traces import request_traces
from prony_common.run_state import RunState
from prony_records import jsonl
from prony_records.batches import Assembler
from prony_records.breakdown import Breakdown
from prony_records.metrics import Measured, measure, meets
from prony_records.samples import Samples
from prony_records.slowest import Slowest
from prony_records.spans import RequestSpans
from prony_records.totals import PhaseTotals
from prony_records.vitals import WorkerTotals
from prony_workload.datasets.packed import Dataset
from prony_workload.script import Script
from prony_workload.tokenizer import TokenCounter

TIMES = ("due", "ready", "began", "sent", "written", "first_byte", "end")
MAX_PENDING_BYTES = 1 << 19

_decode_batch = msgpack.Decoder(Batch).decode


class Collector:
    def __init__(self, plan: Plan, dataset: Dataset | None, scratch: Path) -> None:
        shutil.rmtree(scratch, ignore_errors=True)  # left by a records-manager that was killed
        scratch.mkdir(parents=True)
        self.plan = plan
        self.scratch = scratch
        script = Script(plan.workload, dataset)
        self.state = RunState(plan.phases, lambda phase, indices: script.count_requests(plan.phases[phase], indices))
        self.measured = [number for number, phase in enumerate(plan.phases) if phase.kind == "profiling"]
        self.warmups = [number for number, phase in enumerate(plan.phases) if phase.kind == "warmup"]
        self.breakdown = Breakdown(plan, scratch)
        self.raw = (scratch / "raw.jsonl").open("wb")
        self.records = (scratch / "records.jsonl").open("wb")
        self._totals: dict[tuple[int, ...], PhaseTotals] = {}
        self.workers = WorkerTotals(scratch / "loop_lag")
        self.batches = Assembler()
        self.samples = Samples(plan.telemetry)
        self.slowest = Slowest()
        traces = request_traces(plan.run)
        self.spans = RequestSpans(plan, traces) if traces else None
        self.count_tokens: TokenCounter | None = None
        self._pending: list[tuple[str, Batch]] = []
        self._pending_bytes = 0
        self.recorded = 0

    def read(self, entry: AnyEntry) -> None:
        self.samples.read(entry)
        if isinstance(entry, Fact):
            self.state.apply(entry)
        elif isinstance(entry, BatchPart):
            data = self.batches.add(entry)
            if data:
                self._queue_batch(entry.worker, _decode_batch(data))
                self._pending_bytes += len(data)

    def _queue_batch(self, worker: str, batch: Batch) -> None:
        if self.state.starts and self.plan.phases[len(self.state.starts) - 1].kind == "profiling":
            self.workers.add(worker, batch)
        self.raw.writelines(batch.raw)
        if batch.rows:
            self._pending.append((worker, batch))

    @property
    def full(self) -> bool:
        """Whether it is time to call `digest`, which costs little more for many batches than for one."""
        return self._pending_bytes > MAX_PENDING_BYTES

    @property
    def needs_tokenizer(self) -> bool:
        return self.count_tokens is None and any(batch.texts for _, batch in self._pending)

    def totals(self, *phases: int) -> PhaseTotals:
        """The totals of one phase, or of all the phases of one kind."""
        if phases not in self._totals:
            start_ns = self.state.starts[phases[0]] if phases[0] < len(self.state.starts) else 0
            self._totals[phases] = PhaseTotals(self.scratch / f"totals-{len(self._totals)}", start_ns)
        return self._totals[phases]

    def ledger(self, *phases: int) -> Ledger:
        """The sum of these phases' ledgers."""
        ledgers = (astuple(self.state.ledger(phase, *self.totals(phase).outcomes)) for phase in phases)
        return Ledger(*map(sum, zip(*ledgers, strict=True)))

    def digest(self) -> None:
        """Computes the metrics of all the pending batches at once."""
        pending = self._pending
        self._pending = []
        self._pending_bytes = 0
        if not pending:
            return
        rows = np.frombuffer(bytearray().join(batch.rows for _, batch in pending), ROW)
        self.recorded += len(rows)
        stamps = np.concatenate([np.frombuffer(batch.stamps, np.int64) + batch.shift_ns for _, batch in pending])
        sizes = [len(batch.rows) // ROW.itemsize for _, batch in pending]
        shifts = np.repeat([batch.shift_ns for _, batch in pending], sizes)
        for name in TIMES:
            rows[name] += np.where(rows[name] != 0, shifts, 0)  # onto the run's clock; 0 means "never"
        workers: list[bytes] = []
        failures: dict[int, Failure] = {}
        tokenized = np.full((len(rows), 2), np.nan)
        for (worker, batch), size in zip(pending, sizes, strict=True):
            first_row = len(workers)
            failures.update({first_row + number: failure for number, failure in batch.failures.items()})
            if batch.texts and self.count_tokens:
                counts = self.count_tokens([text for pair in batch.texts.values() for text in pair])
                tokenized[first_row + np.array(list(batch.texts))] = np.reshape(counts, (-1, 2))
            workers += [json.encode(worker)] * size
        for phase in sorted(set(rows["phase"].tolist())):
            chosen = rows["phase"] == phase
            numbers = np.flatnonzero(chosen).tolist()
            own_stamps = stamps[np.repeat(chosen, rows["events"])]
            measured = measure(rows[chosen], own_stamps, tokenized[chosen], self.plan.endpoint.use_server_token_count)
            own_failures = {new: failures[old] for new, old in enumerate(numbers) if old in failures}
            self._add(phase, measured, own_failures)
            if self.plan.export.level != "summary":
                own_workers = [workers[number] for number in numbers]
                self.records.writelines(jsonl.lines(self.plan, phase, measured, own_workers, own_failures))

    def _add(self, phase: int, measured: Measured, failures: dict[int, Failure]) -> None:
        if self.plan.slos:
            measured.metrics["good_request_count"] = meets(measured, self.plan.slos)
        if self.spans:
            self.spans.add(measured, failures)
        same_kind = self.measured if phase in self.measured else self.warmups
        self.totals(phase).add(measured, failures)
        if len(same_kind) > 1:
            self.totals(*same_kind).add(measured, failures)
        if phase in self.measured:
            self.slowest.add(measured, failures)
            self.breakdown.add(measured, self.totals(*same_kind).start_ns)

    def close(self) -> None:
        for file in (self.records, self.raw):
            file.raw.close()  # without a flush, which would fail again on a full disk
        shutil.rmtree(self.scratch, ignore_errors=True)
