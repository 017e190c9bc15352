"""Searches the cluster's logs: in Loki or VictoriaLogs, or else through the Kubernetes API and the node agents."""

import asyncio
import json
import os
import re
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec
from msgspec.structs import replace

from prony_cluster.sources import Agents
from prony_common.masking import Masker
from prony_kube import names
from prony_kube.api import Api, ApiError, unless_lost
from prony_kube.backends import Backend, BackendError
from prony_kube.names import Json
from prony_kube.objects import name_of
from prony_monitoring.logs import LONGEST_LINE, MAX_LINES, SOURCES, Found, Line, Search, level_of
from prony_triage.scene import containers
from prony_triage.snapshot import masker_for

MAX_CONTAINERS = 1000
TAIL_LINES = 20_000
AT_ONCE = 16
MAX_PAGES = 10


def _pattern(search: Search) -> str:
    """A quoted regular expression that matches the text and nothing else, in Go's syntax, which both stores read."""
    return json.dumps("(?i)" + re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", search.text), ensure_ascii=False)


def _line(time: datetime, labels: dict[str, str], text: str) -> Line:
    def label(*keys: str) -> str:
        return str(next(filter(None, map(labels.get, keys)), ""))

    pod = "/".join(
        filter(
            None,
            (
                label(key, f"kubernetes.{other}")
                for key, other in (("namespace", "pod_namespace"), ("pod", "pod_name"), ("container", "container_name"))
            ),
        )
    )
    priority = int(said) if (said := label("priority")).isdecimal() else None
    source = given if (given := label("source")) in SOURCES else "container" if pod else "journal"
    return Line(
        time,
        label("node", "node_name", "kubernetes.pod_node_name"),
        source,
        level_of(text, priority),
        text[:LONGEST_LINE],
        pod,
    )


def _labels(search: Search) -> dict[str, list[str]]:
    chosen = {"node": [search.node], "namespace": [search.namespace], "source": [*map(str, search.sources)] or [""]}
    return {name: values for name, values in chosen.items() if values != [""]}


async def _loki_page(store: Backend, search: Search) -> list[Line]:
    """Their values are plain names, in which only a dot means anything to a pattern."""
    matchers = [f'{name}=~"{"|".join(values).replace(".", "[.]")}"' for name, values in _labels(search).items()]
    query = f"{{{','.join(matchers) or 'job=~`.+`'}}} |~ {_pattern(search)}"
    start, end = (round(each.timestamp() * 1e6) * 1000 for each in (search.since, search.until))
    data = await store.get(
        "/loki/api/v1/query_range", query=query, start=start, end=end + 1000, limit=search.limit, direction="backward"
    )
    return [
        _line(datetime.fromtimestamp(int(entry[0]) // 1000 / 1e6, UTC), each["stream"], entry[1])
        for each in msgspec.json.decode(data)["data"]["result"]
        for entry in each["values"]
    ]


async def _victoria_page(store: Backend, search: Search) -> list[Line]:
    filters = [f"{name}:in({','.join(map(json.dumps, values))})" for name, values in _labels(search).items()]
    query = " ".join([*filters, f"_msg:~{_pattern(search)}"])
    span = {"start": search.since.isoformat(), "end": search.until.isoformat()}
    entries = map(
        msgspec.json.decode,
        (await store.get("/select/logsql/query", query=query, limit=search.limit, **span)).splitlines(),
    )
    return [_line(datetime.fromisoformat(each["_time"]), each, each["_msg"]) for each in entries]


STORES = {"loki": _loki_page, "victorialogs": _victoria_page}


def log_store(api: Api | None, given: dict[str, str | None]) -> Backend | None:
    addresses = {name: given.get(name) for name in STORES if given.get(name)} or {
        name: os.environ.get(f"PRONY_{name.upper()}_URL") for name in STORES
    }
    return next((Backend(name, address, api) for name, address in addresses.items() if address), None)


async def search_store(store: Backend, search: Search) -> Found:
    """A level is told from each line's text, so pages are read back in time until there are enough of that level."""
    lines = list[Line]()
    page = search if search.level == "debug" else replace(search, limit=MAX_LINES)
    masker = Masker()
    for _ in range(MAX_PAGES):
        try:
            read = await STORES[store.name](store, page)
        except (LookupError, TypeError, ValueError, AttributeError):
            raise BackendError(f"{store.shown} does not answer as {store.name} does.", "Check its address.") from None
        lines += (replace(line, text=masker.text(line.text)) for line in read if search.admits(line))
        if len(read) < page.limit or len(lines) >= search.limit:
            return Found(lines, []).newest(search.limit)
        page = replace(page, until=min(line.time for line in read) - timedelta(microseconds=1))
    return Found(lines, [f"Only the lines after {page.until:%F %T} UTC were searched. Narrow the text."]).newest(
        search.limit
    )


async def _search_container(
    api: Api, pod: Json, container: str, previous: bool, search: Search, gaps: list[str]
) -> list[Line]:
    query = {"container": container, "previous": str(previous).lower(), "timestamps": "true", "tailLines": TAIL_LINES}
    query["sinceTime"] = f"{search.since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    found = deque[Line](maxlen=search.limit)
    read = 0
    rest = b""
    where = f"{name_of(pod)}/{container}"
    wanted = search.text.lower()
    try:
        async with api.open("GET", names.POD.path(*name_of(pod).split("/"), "log"), query) as reply:
            async for chunk in reply.content.iter_any():
                *whole, rest = (rest[: 1 << 16] + chunk).split(b"\n")
                read += len(whole)
                for stamp, _, text in (data.decode(errors="replace").partition(" ") for data in whole):
                    with suppress(ValueError):
                        if wanted in text.lower():
                            line = Line(
                                datetime.fromisoformat(stamp),
                                pod["spec"]["nodeName"],
                                "container",
                                level_of(text),
                                text,
                                where,
                            )
                            found.extend([line] * search.admits(line))
        unless_lost(rest)
    except ApiError as error:
        gaps.append(
            "Some containers' logs: you may not read them." if error.status == 403 else f"{where}: {error.cause}"
        )
    gaps += [f"{where}: only its last {TAIL_LINES:,} lines were searched."] * (read >= TAIL_LINES)
    masker = masker_for([pod]) if found else Masker()
    return [replace(line, text=masker.text(line.text)[:LONGEST_LINE]) for line in found]


async def _search_containers(api: Api, search: Search, selector: str) -> Found:
    found = Found([], [])
    slots = asyncio.Semaphore(AT_ONCE)
    chosen = {"labelSelector": selector, "fieldSelector": f"spec.nodeName={search.node}" * bool(search.node)}
    try:
        pods = await api.list(names.POD, search.namespace or None, **chosen)
    except ApiError as error:
        if error.status != 403:
            raise
        return Found(
            [],
            [
                "Containers: you may not list pods "
                f"{f'in {search.namespace}' if search.namespace else 'everywhere; give -n'}."
            ],
        )

    async def one(pod: Json, container: str, previous: bool) -> None:
        async with slots:
            lines = await _search_container(api, pod, container, previous, search, found.gaps)
        found.lines = Found(found.lines + lines, []).newest(search.limit).lines

    logs = [(pod, each.spec["name"], previous) for pod in pods for each in containers(pod) for previous in each.logs]
    await asyncio.gather(*(one(*each) for each in logs[:MAX_CONTAINERS]))
    found.gaps += [f"Only {MAX_CONTAINERS:,} of {len(logs):,} logs were searched. Give -n, -l or --node."] * (
        len(logs) > MAX_CONTAINERS
    )
    return found


async def _search_nodes(api: Api, search: Search) -> Found:
    agents = await Agents.find(api)
    gaps = list[str]()
    if not agents.pods:
        return Found(
            [],
            [
                "The nodes' kernel, journal, kubelet and runtime logs: no agent was found; see the chart's "
                "agent.enabled."
            ],
        )
    answers = await agents.ask(
        [search.node] if search.node else agents.pods, "logs", Found, gaps, search=msgspec.json.encode(search).decode()
    )
    return Found(
        [line for each in answers for line in each.lines], gaps + [gap for each in answers for gap in each.gaps]
    )


async def search_cluster(api: Api, search: Search, selector: str = "") -> Found:
    of_nodes = not selector and any(map(search.wants, SOURCES[1:]))
    parts = await asyncio.gather(
        *([_search_containers(api, search, selector)] if search.wants("container") else []),
        *([_search_nodes(api, search)] if of_nodes else []),
    )
    gaps = list(dict.fromkeys(gap for each in parts for gap in each.gaps))
    return Found([line for each in parts for line in each.lines], gaps).newest(search.limit)
