"""Where the cluster's figures and logs are read: its API, Prometheus and the node agents."""

import asyncio
import base64
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from prony_common.errors import PronyError
from prony_common.events import NodeIncident
from prony_kube import names
from prony_kube.api import Api, ApiError, unless
from prony_kube.backends import BackendError, Prometheus, Series
from prony_kube.names import Json, Kind
from prony_kube.objects import dig

T = TypeVar("T")

POOL_LABELS = (
    *("cloud.google.com/gke-nodepool", "eks.amazonaws.com/nodegroup", "kubernetes.azure.com/agentpool"),
    *("karpenter.sh/nodepool", "crusoe.ai/nodepool.name", "nodepool", "node.kubernetes.io/instance-type"),
)
AGENTS = "app.kubernetes.io/name=prony,app.kubernetes.io/component=agent"
AGENT_PORT = 9410
AT_ONCE = 8
MAX_REPLY_BYTES = 192 << 20
REPORT_LIMIT_S = 900


@dataclass
class Sources:
    api: Api | None
    prometheus: Prometheus | None
    pool_label: str = ""
    match: str = ""
    """PromQL matchers that pick this cluster's series."""
    gaps: list[str] = field(default_factory=list)

    def miss(self, what: str) -> None:
        self.gaps += [what] * (what not in self.gaps)

    def pool_of(self, labels: dict[str, str]) -> str:
        return next(filter(None, map(labels.get, [self.pool_label] if self.pool_label else POOL_LABELS)), "")

    async def objects(self, kind: Kind, namespace: str | None = None, **selectors: str) -> list[Json] | None:
        try:
            return await self.api.list(kind, namespace, **selectors) if self.api else None
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            self.miss(f"{kind.plural}: you may not list them{f' in {namespace}' if namespace else ' everywhere'}.")
            return None

    async def series(self, queries: Iterable[str]) -> dict[str, list[Series]]:
        """A query that fails has no entry."""
        found = dict[str, list[Series]]()
        slots = asyncio.Semaphore(AT_ONCE)

        async def ask(promql: str) -> None:
            async with slots:
                try:
                    found.update({promql: await self.prometheus.series(promql)} if self.prometheus else {})
                except BackendError as error:
                    self.miss(str(error))
                    self.prometheus = self.prometheus if error.reached else None

        await asyncio.gather(*map(ask, dict.fromkeys(queries)))
        return found


class Agents:
    """Reached through the API server, with the token that their pods name."""

    def __init__(self, api: Api, pods: list[Json]) -> None:
        self._api = api
        self._token = os.environ.get("PRONY_AGENT_TOKEN", "")
        self.pods = {pod["spec"]["nodeName"]: pod for pod in pods if dig(pod, "status.phase") == "Running"}
        self._slots = asyncio.Semaphore(4 * AT_ONCE)

    @classmethod
    async def find(cls, api: Api) -> "Agents":
        place = os.environ.get("PRONY_AGENT_NAMESPACE")
        labelled = await unless(403, api.list(names.POD, place, labelSelector=AGENTS)) or []
        # Any tenant can put the label on a pod, which would then be sent the token.
        pods = [pod for pod in labelled if dig(pod["spec"]["containers"][0], "securityContext.privileged")]
        if len(places := sorted({pod["metadata"]["namespace"] for pod in pods})) > 1:
            raise PronyError(f"There are agents in {', '.join(places)}.", "Choose with PRONY_AGENT_NAMESPACE.")
        agents = cls(api, pods)
        if not agents._token and (pod := next(iter(agents.pods.values()), None)):
            variables = pod["spec"]["containers"][0]["env"]
            named = next(
                dig(each, "valueFrom.secretKeyRef") for each in variables if each["name"] == "PRONY_AGENT_TOKEN"
            )
            secret = await unless(403, api.get(names.SECRET.path(pod["metadata"]["namespace"], named["name"])))
            agents._token = base64.b64decode(dig(secret, "data", {}).get(named["key"], "")).decode()
        return agents

    async def fetch(self, node: str, path: str, quiet_s: float = 30, **query: Any) -> bytes:
        if not (pod := self.pods.get(node)):
            raise PronyError(
                f"No agent that you may see runs on {node}.", "Check the name, and the chart's agent.enabled."
            )
        if not self._token:
            raise PronyError("You may not read the agents' token.", "Ask an administrator, or set PRONY_AGENT_TOKEN.")
        place = names.POD.path(pod["metadata"]["namespace"], f"{pod['metadata']['name']}:{AGENT_PORT}", "proxy", path)
        headers = {names.TOKEN_HEADER: self._token}
        data = bytearray()
        async with self._slots, self._api.open("GET", place, query, headers=headers, quiet_s=quiet_s) as reply:
            async for chunk in reply.content.iter_any():
                data += chunk
                if len(data) > MAX_REPLY_BYTES:
                    raise PronyError(f"The answer of the agent on {node} is over {MAX_REPLY_BYTES >> 20} MiB.")
        return bytes(data)

    async def ask(self, nodes: Iterable[str], path: str, kind: type[T], gaps: list[str], **query: Any) -> list[T]:
        async def one(node: str) -> list[T]:
            try:
                return [msgspec.json.decode(await self.fetch(node, path, **query), type=kind)]
            except (PronyError, msgspec.DecodeError) as error:
                said = f"The agent on {node}: {error}" if self._token else str(error)
                gaps.extend([said] * (said not in gaps))
                return []

        return [each for found in await asyncio.gather(*map(one, nodes)) for each in found]

    async def bug_report(self, node: str) -> bytes:
        return await self.fetch(node, "bug-report", REPORT_LIMIT_S)

    async def incidents(self, gaps: list[str]) -> list[NodeIncident]:
        found = await self.ask(self.pods, "incidents", list[NodeIncident], gaps)
        return sorted((each for own in found for each in own), key=lambda each: each.time, reverse=True)
