"""The node agents, reached through the API server's proxy."""

import asyncio
import base64
import os
from collections.abc import Iterable
from typing import Any, TypeVar

import msgspec

from prony_common.errors import PronyError
from prony_kube import names
from prony_kube.api import Api, unless
from prony_kube.names import Json
from prony_kube.objects import dig

T = TypeVar("T")

AGENT_SELECTOR = "app.kubernetes.io/name=prony,app.kubernetes.io/component=agent"
AGENT_PORT = 9410
TOKEN_VARIABLE = "PRONY_AGENT_TOKEN"
AT_ONCE = 32
MAX_REPLY_BYTES = 192 << 20
REPORT_LIMIT_S = 900


async def _read_token(api: Api, pod: Json) -> str:
    """From the Secret that the agent's pod names. Empty if the user may not read it."""
    variables = pod["spec"]["containers"][0]["env"]
    reference = next(dig(each, "valueFrom.secretKeyRef") for each in variables if each["name"] == TOKEN_VARIABLE)
    secret = await unless(403, api.get(names.SECRET.path(pod["metadata"]["namespace"], reference["name"])))
    return base64.b64decode(dig(secret, "data", {}).get(reference["key"], "")).decode()


class Agents:
    def __init__(self, api: Api, pods: dict[str, Json] | None, token: str, limit_s: float | None = None) -> None:
        """`pods` are by node, or None if the user may not list them. `limit_s` is for all the replies to one `ask`."""
        self._api = api
        self._token = token
        self._limit_s = limit_s
        self.pods = pods or {}
        self.are_listed = pods is not None
        self._slots = asyncio.Semaphore(AT_ONCE)

    @classmethod
    async def find(cls, api: Api, limit_s: float | None = None) -> "Agents":
        namespace = os.environ.get("PRONY_AGENT_NAMESPACE")
        labelled = await unless(403, api.list(names.POD, namespace, labelSelector=AGENT_SELECTOR))
        if labelled is None:
            return cls(api, None, "")
        # Any tenant can put the label on a pod, which would then be sent the token.
        pods = [pod for pod in labelled if dig(pod["spec"]["containers"][0], "securityContext.privileged")]
        namespaces = sorted({pod["metadata"]["namespace"] for pod in pods})
        if len(namespaces) > 1:
            raise PronyError(f"There are agents in {', '.join(namespaces)}.", "Choose with PRONY_AGENT_NAMESPACE.")
        running = {pod["spec"]["nodeName"]: pod for pod in pods if dig(pod, "status.phase") == "Running"}
        token = os.environ.get(TOKEN_VARIABLE, "")
        if running and not token:
            token = await _read_token(api, next(iter(running.values())))
        return cls(api, running, token, limit_s)

    async def _get(self, node: str, path: str, read_timeout_s: float = 30, **query: Any) -> bytes:
        if node not in self.pods:
            raise PronyError(
                f"No agent that you may see runs on {node}.", "Check the name, and the chart's agent.enabled."
            )
        if not self._token:
            raise PronyError("You may not read the agents' token.", f"Ask an administrator, or set {TOKEN_VARIABLE}.")
        pod = self.pods[node]["metadata"]
        url = names.POD.path(pod["namespace"], f"{pod['name']}:{AGENT_PORT}", "proxy", path)
        headers = {names.TOKEN_HEADER: self._token}
        data = bytearray()
        async with (
            self._slots,
            self._api.open("GET", url, query, headers=headers, read_timeout_s=read_timeout_s) as reply,
        ):
            async for chunk in reply.content.iter_any():
                data += chunk
                if len(data) > MAX_REPLY_BYTES:
                    raise PronyError(f"The reply of the agent on {node} is over {MAX_REPLY_BYTES >> 20} MiB.")
        return bytes(data)

    async def _get_in_time(self, node: str, path: str, **query: Any) -> bytes:
        try:
            async with asyncio.timeout(self._limit_s):
                return await self._get(node, path, **query)
        except TimeoutError:
            raise PronyError(f"It did not answer within {self._limit_s} s.") from None

    async def ask(self, nodes: Iterable[str], path: str, kind: type[T], gaps: list[str], **query: Any) -> dict[str, T]:
        """By node, the replies of the agents that answer. Each failure is added to `gaps`."""
        replies = dict[str, T]()

        async def ask_one(node: str) -> None:
            try:
                replies[node] = msgspec.json.decode(await self._get_in_time(node, path, **query), type=kind)
            except (PronyError, msgspec.DecodeError) as error:
                gap = f"The agent on {node}: {error}" if self._token else str(error)
                if gap not in gaps:
                    gaps.append(gap)

        await asyncio.gather(*map(ask_one, nodes))
        return replies

    async def bug_report(self, node: str) -> bytes:
        return await self._get(node, "bug-report", REPORT_LIMIT_S)
