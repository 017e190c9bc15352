"""A run's figures so far, from the totals of all its records-managers."""

import numpy as np
from msgspec import Struct

from prony_common.events import RunProgress
from prony_common.plan import SECOND, Ceiling
from prony_records.collector import Collector
from prony_records.series import Sketch, SpooledValues
from prony_records.totals import LIVE_TAGS


class LiveTotals(Struct):
    """Of one share of a phase. All but `end_ns` can be added up."""

    share: int
    phase: int
    outcomes: list[int]
    end_ns: int
    output_tokens: float
    latency_sum: float
    sketches: list[bytes]
    toward_ceilings: list[float]
    """For each of the plan's ceilings: the sum of its metric, or how many requests are over its limit."""


def _toward(ceiling: Ceiling, values: SpooledValues) -> float:
    if ceiling.share is None:
        return values.sum
    return float(sum((chunk > ceiling.limit).sum() for chunk in values.chunks()))


def live_totals(collector: Collector) -> LiveTotals:
    number = len(collector.state.starts) - 1
    totals = collector.totals(number)
    return LiveTotals(
        share=collector.share,
        phase=number,
        outcomes=list(totals.outcomes),
        end_ns=totals.end_ns,
        output_tokens=totals["output_sequence_length"].sum,
        latency_sum=totals["request_latency"].sum,
        sketches=[totals.sketches[tag].to_bytes() for tag in LIVE_TAGS],
        toward_ceilings=[_toward(ceiling, totals[ceiling.tag]) for ceiling in collector.plan.ceilings],
    )


def progress(collector: Collector, shares: list[LiveTotals], now_ns: int) -> RunProgress:
    plan = collector.plan
    phase = plan.phases[shares[0].phase]
    start_ns = collector.state.starts[shares[0].phase]
    succeeded, failed, cancelled = np.sum([each.outcomes for each in shares], axis=0).tolist()
    elapsed = max(0, now_ns - start_ns) / SECOND
    measured = (max(each.end_ns for each in shares) - start_ns) / SECOND or 1
    by_count = (succeeded + failed + cancelled) / phase.requests if phase.requests else 0
    by_time = elapsed / phase.duration if phase.duration and phase.open_ended else 0
    ttft, itl, latency = map(Sketch.of_parts, zip(*(each.sketches for each in shares), strict=True))
    return RunProgress(
        run=plan.run,
        namespace=plan.namespace,
        phase=phase.title,
        elapsed_seconds=elapsed,
        fraction_done=min(1, max(by_count, by_time)),
        succeeded=succeeded,
        failed=failed,
        requests_per_second=succeeded / measured,
        output_tokens_per_second=sum(each.output_tokens for each in shares) / measured,
        time_to_first_token_p50_ms=ttft.quantile(0.5),
        inter_token_latency_p50_ms=itl.quantile(0.5),
        request_latency_p50_ms=latency.quantile(0.5),
        request_latency_p99_ms=latency.quantile(0.99),
        request_latency_mean_ms=sum(each.latency_sum for each in shares) / succeeded if succeeded else None,
        planned_requests=phase.requests,
    )
