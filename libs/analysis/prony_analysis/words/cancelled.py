"""What a sweep's line and table say of a run whose requests ran out of time."""

from prony_analysis.runs import Summary
from prony_analysis.targets import Metric

WAITED_IN_VAIN = "requests ran out of time and were cancelled, and the throughput includes the wait for them"


def waited_in_vain(metrics: Summary) -> bool:
    """Whether requests ran out of time. The run then lasted as long as they did, which lowers its throughput."""
    return bool(Metric("request_latency", "max").with_cut_off(metrics))
