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
NAME_A_PROMETHEUS = "Name one in PRONY_PROMETHEUS_URL, or in the chart's monitoring.prometheus.url."


@dataclass
class Sources:
    api: Api | None
    prometheus: Prometheus | None
    pool_label: str = ""
    match: str = ""
    """PromQL matchers that pick this cluster's series."""
    gaps: list[str] = field(default_factory=list)
    failed_queries: dict[str, str] = field(default_factory=dict, init=False)
    """By PromQL, why Prometheus gave no answer."""
    forbidden: set[Kind] = field(default_factory=set, init=False)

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
            if error.status == 401:
                raise
            if error.status in (403, 404):
                self.forbidden.add(kind)
                where = f"in {namespace}" if namespace else "everywhere"
                self.add_gap(f"{kind.plural}: you may not list them {where}.")
            else:
                self.add_gap(f"{kind.plural}: {error.cause}")
            return None

    async def series(self, queries: Iterable[str]) -> dict[str, list[TimeSeries]]:
        """By PromQL. A query that fails has no entry. Once Prometheus has not answered, it is not asked again."""
        results = dict[str, list[TimeSeries]]()
        slots = asyncio.Semaphore(QUERIES_AT_ONCE)
        outage = ""

        async def run(promql: str) -> None:
            nonlocal outage
            async with slots:
                if outage:
                    self.failed_queries[promql] = outage
                if not self.prometheus:
                    return
                try:
                    results[promql] = await self.prometheus.series(promql)
                except BackendError as error:
                    self.failed_queries[promql] = error.cause
                    self.add_gap(error.cause if error.reachable else str(error))
                    if not error.reachable:
                        outage = error.cause
                        self.prometheus = None

        await asyncio.gather(*map(run, dict.fromkeys(queries)))
        return results
