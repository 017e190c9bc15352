"""The outcomes in a stored benchmark's manifest."""

import msgspec

from prony_analysis.outcomes import outcome_of
from prony_analysis.runs import Summary
from prony_common.outcomes import Outcome, ended_as
from prony_kube.names import BENCHMARK_SWEEP
from prony_kube.store import Manifest, StoredRun


def short_summary(run: StoredRun) -> Summary:
    """What the manifest has of a run's summary."""
    keys = ("verdict", "verdict_reasons", "ledger", "was_cancelled", "outcome")
    return {"benchmark_id": run.run, **run.figures, **{key: msgspec.to_builtins(getattr(run, key)) for key in keys}}


def outcome_of_run(run: StoredRun) -> Outcome:
    return run.outcome or outcome_of(short_summary(run))


def outcome_of_benchmark(stored: Manifest) -> Outcome:
    """A job whose pod reported no outcome, because it was lost or is of an earlier release, still has its run's."""
    ending = stored.report.ending()
    if stored.report.outcome or stored.kind == BENCHMARK_SWEEP.name or not stored.runs:
        return ending
    return ended_as(outcome_of_run(stored.runs[0]), ending)
