"""Slurm as Prometheus's metrics."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn

import structlog
from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from prony_common.errors import PronyError
from prony_telemetry.node.metrics import metric_family
from prony_telemetry.slurm import COMMAND_COUNT, Slurm, read_slurm

EVERY_S = 60
HISTORY = timedelta(days=1)


def _rows(counts: Mapping[Any, int]) -> list[tuple[Any, ...]]:
    return [(*labels, count) for labels, count in counts.items()]


class _SlurmCollector(Collector):
    def __init__(self, slurm: Slurm) -> None:
        self._slurm = slurm

    def collect(self) -> Iterator[Metric]:
        slurm = self._slurm
        node_states = Counter(node.state for node in slurm.nodes)
        yield metric_family("prony_slurm_nodes", "Nodes, by state", ["state"], node_states.items())

        total = sum(node.gpus for node in slurm.nodes)
        used = sum(node.gpus_used for node in slurm.nodes)
        free = sum(node.gpus_free for node in slurm.nodes)
        gpu_states = {"used": used, "free": free, "unavailable": total - used - free} if slurm.nodes else {}
        yield metric_family("prony_slurm_gpus", "GPUs, by state", ["state"], gpu_states.items())

        labels = ["user", "account", "state"]
        jobs = Counter[tuple[str, ...]]()
        gpus = Counter[tuple[str, ...]]()
        for job in slurm.queue:
            key = (job.user, job.account, job.state, job.partition)
            jobs[key] += 1
            gpus[key] += job.gpus
        yield metric_family("prony_slurm_queue_jobs", "Jobs in the queue", [*labels, "partition"], _rows(jobs))
        yield metric_family("prony_slurm_queue_gpus", "GPUs of the queued jobs", [*labels, "partition"], _rows(gpus))

        for field, meaning in (("jobs", "Jobs"), ("gpu_seconds", "GPU seconds")):
            rows = ((each.user, each.account, each.state, getattr(each, field)) for each in slurm.history)
            yield metric_family(f"prony_slurm_history_{field}", f"{meaning} in the history's window", labels, rows)

        limits = {(each.kind, each.name, each.scope): each.gpus for each in slurm.limits}
        yield metric_family("prony_slurm_gpu_limit", "GPU limits", ["kind", "name", "scope"], _rows(limits))
        failed = [(len(slurm.not_checked),)]
        yield metric_family(
            "prony_slurm_commands_failed", f"Slurm commands that failed, of {COMMAND_COUNT}", [], failed
        )


def exposition(slurm: Slurm) -> bytes:
    return generate_latest(_SlurmCollector(slurm))


class SlurmMetrics:
    """Read on a timer, so that no scrape waits for Slurm's controller, or adds to its load."""

    text = b""

    async def run(self) -> NoReturn:
        while True:
            try:
                now = datetime.now(UTC)
                self.text = exposition(await asyncio.to_thread(read_slurm, now - HISTORY, now))
            except PronyError as error:
                self.text = exposition(Slurm(not_checked=[error.cause] * COMMAND_COUNT))
                structlog.get_logger().warning(error.cause)
            await asyncio.sleep(EVERY_S)
