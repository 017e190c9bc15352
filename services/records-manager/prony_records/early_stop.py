"""When a run should be stopped, because it can no longer meet what was asked of it."""

from prony_common.catalogue import METRICS
from prony_common.events import RunProgress
from prony_records.collector import Collector

FEWEST_COMPLETED = 10
MARGIN = 1.5  # on the expected number of requests, where that is only an estimate


def reason_to_stop(collector: Collector, now: RunProgress) -> str | None:
    plan = collector.plan
    number = len(collector.state.starts) - 1
    phase = plan.phases[number]
    completed = now.succeeded + now.failed
    limit = plan.abort_error_rate
    if phase.kind != "profiling" or completed < max(FEWEST_COMPLETED, phase.concurrency or 0):
        return None
    if limit is not None and now.failed > limit * completed:
        return (
            f"Stopped early: {now.failed:,} of {completed:,} requests failed, over the threshold of {100 * limit:g}%."
        )
    if now.fraction_done >= 1:
        return None
    expected = phase.requests or MARGIN * completed / max(now.fraction_done, 1e-3)
    for ceiling in plan.ceilings:
        values = collector.totals(number)[ceiling.tag]
        if ceiling.share is None:
            broken = values.sum > ceiling.limit * expected
        else:
            over_limit = sum((chunk > ceiling.limit).sum() for chunk in values.chunks())
            broken = over_limit > ceiling.share * expected + 2
        if broken:
            target = f"{ceiling.limit:g} {METRICS[ceiling.tag].unit}"
            return f"Stopped early: {ceiling.tag} can no longer meet its target of {target}."
    return None
