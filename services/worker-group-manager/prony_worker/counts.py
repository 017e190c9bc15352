"""A group's request counts, in memory that its forked workers share with it."""

import mmap
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

MAX_WORKERS = 10_000
_sent = memoryview(mmap.mmap(-1, 8 * MAX_WORKERS)).cast("q")
_in_flight = memoryview(mmap.mmap(-1, 8 * MAX_WORKERS)).cast("q")


def update(worker: int, newly_sent: int, in_flight: int) -> None:
    _sent[worker] += newly_sent
    _in_flight[worker] = in_flight


class GroupCounts(Collector):
    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily("prony_worker_group_manager_requests_sent", "Requests sent", sum(_sent))
        yield GaugeMetricFamily("prony_worker_group_manager_requests_in_flight", "Requests in flight", sum(_in_flight))
