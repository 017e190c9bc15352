"""Turns a run's log into its ledger, its totals and its JSONL file. Reading an entry twice changes nothing."""

import shutil
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np
from msgspec import msgpack
from msgspec.structs import astuple

from prony_common.events import Ledger
from prony_common.messages import AnyEntry, BatchPart, Fact
from prony_common.plan import Plan
from prony_common.records import ROW, Batch
from prony_common.request_traces import request_traces
from prony_common.run_state import RunState
from prony_records import cut_off, http_trace, jsonl, media, speculation
from prony_records.batches import Assembler
from prony_records.breakdown import Breakdown
from prony_records.choices import time_each_choice
from prony_records.drafts import Draft, Part
from prony_records.joined import Joined, join
from prony_records.metrics import Measured, measure, meets
from prony_records.samples import Samples
from prony_records.sessions import TURN, Agents, turns_of
from prony_records.slowest import Key, Picked, Slowest
from prony_records.spans import RequestSpans
from prony_records.spooled_rows import SpooledRows
from prony_records.totals import PhaseTotals
from prony_records.vitals import WorkerTotals
from prony_workload.datasets.packed import Dataset
from prony_workload.script import Script
from prony_workload.tokenizer import TokenCounter

if TYPE_CHECKING:
    from prony_records.checker import Checker

MAX_PENDING_BYTES = 1 << 18

_decode_batch = msgpack.Decoder(Batch).decode


class Fold(NamedTuple):
    """What one records-manager made of its share. It points to files in its scratch folder."""

    totals: dict[tuple[int, ...], PhaseTotals]
    breakdown: Breakdown
    workers: WorkerTotals
    slowest: Slowest
    spans: dict[str, dict[Key, Picked]] | None
    unjudged: list[tuple[int, Joined]]
    records: Part
    raw: Part
    missing_batches: int
    turns: SpooledRows


def _checker_of(plan: Plan) -> "Checker | None":
    if not plan.replies:
        return None
    from prony_records.checker import Checker

    return Checker(plan.replies)


class Collector:
    def __init__(
        self, plan: Plan, dataset: Dataset | None, scratch: Path, share: int = 0, shared: Path | None = None
    ) -> None:
        """`shared` is the folder that it has in common with the run's other records-managers, if there are any."""
        shutil.rmtree(scratch, ignore_errors=True)  # left by a records-manager that was killed
        scratch.mkdir(parents=True)
        self.plan = plan
        self.share = share
        self.place = 0  # in the log
        self.scratch = scratch
        self.dataset = dataset
        script = self.script = Script(plan.workload, dataset)
        self.turns = SpooledRows(scratch / "turns", TURN)
        self._agents = Agents(script) if plan.workload.has_graphs else None
        self.state = RunState(plan.phases, lambda phase, indices: script.count_requests(plan.phases[phase], indices))
        self.measured = [number for number, phase in enumerate(plan.phases) if phase.kind == "profiling"]
        self.warmups = [number for number, phase in enumerate(plan.phases) if phase.kind == "warmup"]
        self.breakdown = Breakdown(plan, scratch)
        self.raw = Draft((shared or scratch) / "raw.jsonl", scratch)
        self.records = Draft((shared or scratch) / "records.jsonl", scratch)
        self._totals: dict[tuple[int, ...], PhaseTotals] = {}
        self.workers = WorkerTotals(scratch / "loop_lag")
        self.batches = Assembler(plan.records_managers)
        self.samples = Samples(plan.telemetry)
        self.slowest = Slowest()
        traces = request_traces(plan.run)
        self.spans = RequestSpans(plan, traces) if traces else None
        self._checker = _checker_of(plan)
        self.count_tokens: TokenCounter | None = None
        self._pending: list[tuple[str, Batch]] = []
        self._pending_bytes = 0
        self._latest_phase = -1  # among the records
        self._is_handed_over = False
        self._unjudged: list[tuple[int, Joined]] = []  # each with its phase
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
        phase = len(self.state.starts) - 1 if batch.phase is None else batch.phase
        if phase >= 0 and self.plan.phases[phase].kind == "profiling":
            self.workers.add(worker, batch)
        self.raw.write(self.place, [b"".join(batch.raw)])
        if batch.rows:
            self._latest_phase = max(self._latest_phase, int(np.frombuffer(batch.rows, ROW)["phase"].max()))
            self._pending.append((worker, msgspec.structs.replace(batch, raw=[])))

    @property
    def knows_the_phases(self) -> bool:
        """The facts are read apart from the records, and may lag behind them. `digest` needs each phase's start."""
        return self._latest_phase < len(self.state.starts)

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
        joined = join(pending, self.count_tokens)
        self.recorded += len(joined.rows)
        waiting = cut_off.awaits_judgement(joined)
        for phase in sorted(set(joined.rows["phase"].tolist())):
            in_phase = joined.rows["phase"] == phase
            if (in_phase & waiting).any():
                self._unjudged.append((phase, joined.select(in_phase & waiting)))
            if (in_phase & ~waiting).any():
                self._add(phase, joined.select(in_phase & ~waiting))

    def fold(self) -> Fold:
        """For another records-manager to `merge`. The scratch folder is then no longer removed."""
        self._is_handed_over = True
        return Fold(
            self._totals,
            self.breakdown,
            self.workers,
            self.slowest,
            self.spans.kept if self.spans else None,
            self._unjudged,
            self.records.part,
            self.raw.part,
            self.batches.missing,
            self.turns,
        )

    def merge(self, fold: Fold) -> None:
        for phases, totals in fold.totals.items():
            self.totals(*phases).merge(totals)
        self.breakdown.merge(fold.breakdown)
        self.turns.merge(fold.turns)
        self.workers.merge(fold.workers)
        self.slowest.merge(fold.slowest)
        if self.spans and fold.spans:
            self.spans.merge(fold.spans)
        self._unjudged += fold.unjudged
        self.records.others.append(fold.records)
        self.raw.others.append(fold.raw)
        self.batches.missing += fold.missing_batches
        self.place = max([self.place, *fold.records.places[-1:]])

    def finish(self) -> None:
        """Adds the requests that the grace period cut off. Call it after the last `digest`."""
        for phase, joined in self._unjudged:
            cut_off.fail_overdue(joined, self.totals(phase).successes)
            self._add(phase, joined)
        self._unjudged = []

    def _measure(self, joined: Joined) -> Measured:
        choice_counts = np.ones(len(joined.rows), np.int64)
        choice_counts[list(joined.choices)] = [len(choices) for choices in joined.choices.values()]
        trust_usage = self.plan.endpoint.use_server_token_count
        measured = measure(joined.rows, joined.stamps, joined.tokenized, trust_usage, joined.outputs, choice_counts)
        if joined.choices:
            time_each_choice(measured, joined.choices)
        if joined.speculation:
            measured.metrics |= speculation.request_metrics(joined.speculation, len(joined.rows))
        if joined.media:
            measured.metrics |= media.request_metrics(joined.media, measured.metrics["request_latency"])
        if http_trace.is_wanted(self.plan):
            measured.metrics |= http_trace.request_metrics(measured, joined.traces)
        if self._checker:
            metrics, measured.problems = self._checker.check(joined.said, len(joined.rows))
            measured.metrics |= metrics
            if self.plan.replies and self.plan.replies.rules.schema:  # whole JSON has to stop
                measured.flags["stopped_early"] &= metrics["valid_reply"] != 1
        if self.plan.slos:
            measured.metrics["good_request_count"] = meets(measured, self.plan.slos)
        return measured

    def _add(self, phase: int, joined: Joined) -> None:
        measured = self._measure(joined)
        failures = joined.failures
        if self.spans:
            self.spans.add(measured, failures)
        same_kind = self.measured if phase in self.measured else self.warmups
        for phases in dict.fromkeys([(phase,), tuple(same_kind)]):
            totals = self.totals(*phases)
            totals.add(measured, joined)
            if joined.cut_off:
                totals.add_cut_off(joined, self.plan.slos)
        planned = self.plan.phases[phase]
        if self._agents and planned.multi_turn:
            measured.agents = self._agents.of(planned, measured.rows)
        if planned.multi_turn and self.plan.phase_of_sessions(phase) in self.measured:
            self.turns.add(turns_of(self.plan, phase, measured))
        if phase in self.measured:
            self.slowest.add(measured, failures)
            self.breakdown.add(measured, self.totals(*same_kind).start_ns)
        if self.plan.export.level != "summary":
            lines = jsonl.lines(self.plan, phase, measured, joined.workers, failures, joined.traces)
            self.records.write(self.place, lines)

    def close(self) -> None:
        self.records.close()
        self.raw.close()
        if not self._is_handed_over:
            shutil.rmtree(self.scratch, ignore_errors=True)
