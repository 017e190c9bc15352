"""Slurm as Prometheus's metrics."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NoReturn

import structlog
from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from prony_common.errors import PronyError
from prony_telemetry.node.metrics import family
from prony_telemetry.slurm import Slurm, read_slurm

EVERY_S = 60
HISTORY = timedelta(days=1)


class _Figures(Collector):
    def __init__(self, slurm: Slurm) -> None:
        self._slurm = slurm

    def collect(self) -> Iterator[Metric]:
        slurm = self._slurm
        who = ["user", "account", "state"]
        jobs = Counter[tuple[str, ...]]()
        gpus = Counter[tuple[str, ...]]()
        for job in slurm.queue:
            jobs[key := (job.user, job.account, job.state, job.partition)] += 1
            gpus[key] += job.gpus
        total, used, free = (
            sum(getattr(node, key) for node in slurm.nodes) for key in ("gpus", "gpus_used", "gpus_free")
        )
        states = {"used": used, "free": free, "unavailable": total - used - free} if slurm.nodes else {}
        yield family("prony_slurm_nodes", "By state", ["state"], Counter(node.state for node in slurm.nodes).items())
        yield family("prony_slurm_gpus", "By state", ["state"], states.items())
        for name, counts in (("jobs", jobs), ("gpus", gpus)):
            yield family(
                f"prony_slurm_queue_{name}", "Now", [*who, "partition"], ((*key, n) for key, n in counts.items())
            )
        for name in ("jobs", "gpu_seconds"):
            rows = ((each.user, each.account, each.state, getattr(each, name)) for each in slurm.history)
            yield family(f"prony_slurm_history_{name}", "In the window", who, rows)
        limits = {(each.kind, each.name, each.scope): each.gpus for each in slurm.limits}
        yield family(
            "prony_slurm_gpu_limit", "Quotas", ["kind", "name", "scope"], ((*key, n) for key, n in limits.items())
        )
        yield family("prony_slurm_commands_failed", "Of five", [], [(len(slurm.not_checked),)])


def exposition(slurm: Slurm) -> bytes:
    return generate_latest(_Figures(slurm))


class SlurmMetrics:
    """Read on a timer, so that no scrape waits for Slurm's controller, or adds to its load."""

    text = b""

    async def run(self) -> NoReturn:
        while True:
            try:
                now = datetime.now(UTC)
                self.text = exposition(await asyncio.to_thread(read_slurm, now - HISTORY, now))
            except PronyError as error:
                self.text = exposition(Slurm(not_checked=[error.cause] * 5))
                structlog.get_logger().warning(error.cause)
            await asyncio.sleep(EVERY_S)
