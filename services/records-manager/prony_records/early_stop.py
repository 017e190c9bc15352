"""When a run should be stopped, because it can no longer meet what was asked of it."""

from prony_common.catalogue import METRICS
from prony_common.events import RunProgress
from prony_common.plan import Plan
from prony_records.live import LiveTotals

FEWEST_COMPLETED = 10
MARGIN = 1.5  # on the expected number of requests, where that is only an estimate


def reason_to_stop(plan: Plan, shares: list[LiveTotals], now: RunProgress) -> str | None:
    phase = plan.phases[shares[0].phase]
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
    for number, ceiling in enumerate(plan.ceilings):
        reached = sum(each.toward_ceilings[number] for each in shares)
        broken = reached > (ceiling.limit * expected if ceiling.share is None else ceiling.share * expected + 2)
        if broken:
            target = f"{ceiling.limit:g} {METRICS[ceiling.tag].unit}"
            return f"Stopped early: {ceiling.tag} can no longer meet its target of {target}."
    return None
