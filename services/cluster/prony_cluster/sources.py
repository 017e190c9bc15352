"""Where the cluster's objects and metrics are read: the Kubernetes API and Prometheus. Either may be missing."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass, field

from prony_kube.api import Api, ApiError
from prony_kube.backends import BackendError, Prometheus, TimeSeries
from prony_kube.names import Json, Kind

POOL_LABELS = (
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
    "karpenter.sh/nodepool",
    "crusoe.ai/nodepool.name",
    "nodepool",
    "node.kubernetes.io/instance-type",
)
QUERIES_AT_ONCE = 8


@dataclass
class Sources:
    api: Api | None
    prometheus: Prometheus | None
    pool_label: str = ""
    match: str = ""
    """PromQL matchers that pick this cluster's series."""
    gaps: list[str] = field(default_factory=list)

    def add_gap(self, gap: str) -> None:
        if gap not in self.gaps:
            self.gaps.append(gap)

    def pool_of(self, labels: dict[str, str]) -> str:
        keys = [self.pool_label] if self.pool_label else POOL_LABELS
        return next((labels[key] for key in keys if labels.get(key)), "")

    async def objects(self, kind: Kind, namespace: str | None = None, **selectors: str) -> list[Json] | None:
        """None if they cannot be read."""
        if not self.api:
            return None
        try:
            return await self.api.list(kind, namespace, **selectors)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            where = f"in {namespace}" if namespace else "everywhere"
            self.add_gap(f"{kind.plural}: you may not list them {where}.")
            return None

    async def series(self, queries: Iterable[str]) -> dict[str, list[TimeSeries]]:
        """By PromQL. A query that fails has no entry."""
        results = dict[str, list[TimeSeries]]()
        slots = asyncio.Semaphore(QUERIES_AT_ONCE)

        async def run(promql: str) -> None:
            async with slots:
                if not self.prometheus:
                    return
                try:
                    results[promql] = await self.prometheus.series(promql)
                except BackendError as error:
                    self.add_gap(str(error))
                    if not error.reachable:
                        self.prometheus = None

        await asyncio.gather(*map(run, dict.fromkeys(queries)))
        return results
