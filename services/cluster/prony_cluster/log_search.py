"""Searches the cluster's logs: in Loki or VictoriaLogs, or else through the Kubernetes API and the node agents."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from prony_cluster.agents import Agents
from prony_cluster.log_stores import STORES
from prony_common.masking import Masker
from prony_kube import names
from prony_kube.api import Api, ApiError, raise_if_log_removed, unless
from prony_kube.backends import Backend, BackendError
from prony_kube.names import Json
from prony_kube.objects import name_of
from prony_monitoring.logs import (
    LONGEST_LINE,
    MAX_LINES,
    SOURCES,
    LogLine,
    LogQuery,
    LogResult,
    level_of,
    without_colours,
)
from prony_triage.index import containers
from prony_triage.snapshot import masker_for

MAX_CONTAINERS = 1000
TAIL_LINES = 20_000
AT_ONCE = 16
MAX_PAGES = 10


def log_store(api: Api | None, addresses: dict[str, str | None]) -> Backend | None:
    """The first store in `addresses`, or else the first that the environment names. NAME_tenant gives its tenant."""
    from_environment = {name: os.environ.get(f"PRONY_{name.upper()}_URL") for name in STORES}
    for candidates in (addresses, from_environment):
        for name in STORES:
            if address := candidates.get(name):
                return Backend(name, address, api, addresses.get(f"{name}_tenant") or "")
    return None


def _is_wanted(line: LogLine, search: LogQuery) -> bool:
    """A store also returns a line whose own fields merely name the node or the namespace."""
    if search.node and line.node not in ("", search.node):
        return False
    if search.namespace and line.pod.partition("/")[0] not in ("", search.namespace):
        return False
    return search.matches(line)


async def search_store(store: Backend, search: LogQuery) -> LogResult:
    """A store cannot filter by level, nor always by source, so this pages back in time until it has enough lines."""
    lines = list[LogLine]()
    page = search if search.level == "debug" and not search.sources else replace(search, limit=MAX_LINES)
    masker = Masker()
    for _ in range(MAX_PAGES):
        try:
            read = await STORES[store.name](store, page)
        except (LookupError, TypeError, ValueError, AttributeError):
            cause = f"{store.display_address} does not answer as {store.name} does."
            raise BackendError(cause, "Check its address.") from None
        lines += (replace(line, text=masker.text(line.text)) for line in read if _is_wanted(line, search))
        if len(read) < page.limit or len(lines) >= search.limit:
            return LogResult(lines, []).newest(search.limit)
        page = replace(page, limit=MAX_LINES, until=min(line.time for line in read) - timedelta(microseconds=1))
    gap = f"Only the lines after {page.until:%F %T} UTC were searched. Use a more specific text."
    return LogResult(lines, [gap]).newest(search.limit)


async def _container_log(api: Api, pod: Json, container: str, previous: bool, since: datetime) -> AsyncIterator[str]:
    """Each line begins with its timestamp."""
    query = {
        "container": container,
        "previous": str(previous).lower(),
        "timestamps": "true",
        "tailLines": TAIL_LINES,
        "sinceTime": f"{since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}",
    }
    path = names.POD.path(pod["metadata"]["namespace"], pod["metadata"]["name"], "log")
    rest = b""
    async with api.open("GET", path, query) as reply:
        async for chunk in reply.content.iter_any():
            *lines, rest = (rest[: 1 << 16] + chunk).split(b"\n")
            for line in lines:
                yield line.decode(errors="replace")
    raise_if_log_removed(rest)


async def _search_container(api: Api, pod: Json, container: str, previous: bool, search: LogQuery) -> LogResult:
    matches = deque[LogLine](maxlen=search.limit)
    gaps = []
    count = 0
    name = f"{name_of(pod)}/{container}"
    wanted = search.text.lower()
    try:
        async for raw in _container_log(api, pod, container, previous, search.since):
            count += 1
            stamp, _, text = raw.partition(" ")
            if wanted not in without_colours(text).lower():
                continue
            with suppress(ValueError):
                time = datetime.fromisoformat(stamp)
                line = LogLine(time, pod["spec"]["nodeName"], "container", level_of(text), text, name)
                if search.matches(line):
                    matches.append(line)
    except ApiError as error:
        gaps.append(
            "Some containers' logs: you may not read them." if error.status == 403 else f"{name}: {error.cause}"
        )
    if count >= TAIL_LINES:
        gaps.append(f"{name}: only its last {TAIL_LINES:,} lines were searched.")
    masker = masker_for([pod]) if matches else Masker()
    return LogResult([replace(line, text=masker.text(line.text)[:LONGEST_LINE]) for line in matches], gaps)


async def _search_containers(api: Api, search: LogQuery, selector: str, limit_s: float | None) -> LogResult:
    on_node = f"spec.nodeName={search.node}" if search.node else ""
    pods = await unless(
        403, api.list(names.POD, search.namespace or None, labelSelector=selector, fieldSelector=on_node)
    )
    if pods is None:
        where = f"in {search.namespace}" if search.namespace else "in all namespaces; name one"
        return LogResult([], [f"Containers: you may not list pods {where}."])
    total = LogResult([], [])
    slots = asyncio.Semaphore(AT_ONCE)
    searched = 0

    async def search_one(pod: Json, container: str, previous: bool) -> None:
        nonlocal searched
        async with slots:
            result = await _search_container(api, pod, container, previous, search)
        searched += 1
        total.gaps += result.gaps
        total.lines += result.lines
        total.lines = total.newest(search.limit).lines

    logs = [
        (pod, container.spec["name"], previous)
        for pod in pods
        for container in containers(pod)
        for previous in container.available_logs
    ]
    in_time = ""
    try:
        async with asyncio.timeout(limit_s):
            await asyncio.gather(*(search_one(*each) for each in logs[:MAX_CONTAINERS]))
    except TimeoutError:
        in_time = f" within {limit_s} s"
    if searched < len(logs):
        total.gaps.append(
            f"Only {searched:,} of {len(logs):,} logs were searched{in_time}. Name a namespace or a node."
        )
    return total


async def _search_nodes(api: Api, search: LogQuery, limit_s: float | None) -> LogResult:
    agents = await Agents.find(api, limit_s)
    if not agents.pods:
        why = (
            "no agent was found; see the chart's agent.enabled" if agents.are_listed else "you may not list the agents"
        )
        return LogResult([], [f"The nodes' kernel, journal, kubelet and runtime logs: {why}."])
    gaps = list[str]()
    nodes = [search.node] if search.node else agents.pods
    replies = await agents.ask(nodes, "logs", LogResult, gaps, search=msgspec.json.encode(search).decode())
    results = replies.values()
    gaps += [gap for each in results for gap in each.gaps]
    return LogResult([line for each in results for line in each.lines], gaps)


async def search_cluster(api: Api, search: LogQuery, selector: str = "", limit_s: float | None = None) -> LogResult:
    """With `limit_s`, a container or an agent that has not answered by then is left out, and named in the gaps."""
    searches = []
    if search.includes("container"):
        searches.append(_search_containers(api, search, selector, limit_s))
    if not selector and any(search.includes(source) for source in SOURCES if source != "container"):
        searches.append(_search_nodes(api, search, limit_s))
    results = await asyncio.gather(*searches)
    gaps = list(dict.fromkeys(gap for each in results for gap in each.gaps))
    return LogResult([line for each in results for line in each.lines], gaps).newest(search.limit)
