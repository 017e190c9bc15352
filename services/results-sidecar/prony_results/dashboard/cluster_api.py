"""The routes for the cluster, which the cluster service answers, and for kernel profiles."""

import asyncio
import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from time import monotonic
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import Depends, HTTPException, Query, Request, Response
from fastapi import Path as InPath

from prony_analysis.charts import Chart, kernel_charts
from prony_analysis.runs import read_json
from prony_common.errors import PronyError, printable
from prony_common.profiles import Problem, Profile, unreadable_profile
from prony_monitoring.logs import MAX_LINES, Level, LogQuery, LogResult, Source
from prony_monitoring.overview import Overview
from prony_monitoring.questions import Ask, Audit, Findings, Incidents, NamedProfile, Question
from prony_results.dashboard.access import Access
from prony_results.dashboard.index import Index
from prony_results.dashboard.listing import Limit, Offset, Page, Text
from prony_results.dashboard.routing import BYTES, Routes

T = TypeVar("T")
CACHE_S = 5
MAX_KERNELS = 50
NO_CLUSTER = "No cluster is connected. Start prony serve with --kube, or set the chart's diagnosis.enabled."
Namespace = Annotated[str, Query(pattern=r"^[a-z0-9-]{0,63}$")]
NODE_PATTERN = r"^[a-z0-9.-]{0,253}$"


class Profiles(Page[NamedProfile]):
    """The profiles are listed without their kernels."""

    not_checked: list[str]


class ProfileDetail(NamedProfile):
    """`labels` are the kernels' short names. `ncu_command` profiles the costliest kernel of a trace."""

    labels: list[str]
    charts: list[Chart]
    ncu_command: str


def _damaged(path: Path, error: PronyError) -> Profile | None:
    """None for the profile.json of another tool."""
    with suppress(OSError), path.open("rb") as file:
        head = file.read(200)
        if b'"boundType"' in head or b'{"formatVersion":1,"boundType"'.startswith(b"".join(head.split())):
            return unreadable_profile(Problem("Damaged", error.cause.replace(str(path), path.name), error.fix))
    return None


def _profiles_in_folders(index: Index) -> list[NamedProfile]:
    index.freshen()
    items = []
    rows = dict(index.rows("SELECT name, profile FROM others WHERE profile NOT NULL ORDER BY name", {}))
    for name, stored in rows.items():
        path = Path(os.fsdecode(stored))
        try:
            profile: Profile | None = read_json(path, Profile)
        except PronyError as error:
            profile = _damaged(path, error)
        if profile:
            own = printable(path.resolve().parent.name)  # for the served folder itself, since no URL can end in "."
            items.append(NamedProfile("", name or (f"{own} (this folder)" if own in rows else own), "", profile))
    return items


def add_cluster_routes(route: Routes, index: Index, access: Access, ask: Ask | None) -> None:
    cache: dict[bytes, tuple[float, asyncio.Future[bytes]]] = {}

    async def ask_cluster(question: Question) -> bytes:
        if not ask:
            raise HTTPException(404, NO_CLUSTER)
        try:
            return await ask(question)
        except PronyError as error:
            raise HTTPException(424, str(error)) from None

    async def ask_cached(kind: type[T], topic: Any, namespace: str = "") -> T:
        """However many pages are open, the cluster is asked once in a few seconds."""
        for key, (asked_at, answer) in list(cache.items()):
            if answer.done() and (answer.exception() or monotonic() - asked_at > CACHE_S):
                del cache[key]
        question = Question(topic, namespace)
        key = msgspec.json.encode(question)
        if key not in cache:
            cache[key] = monotonic(), asyncio.ensure_future(ask_cluster(question))
        return msgspec.json.decode(await asyncio.shield(cache[key][1]), type=kind)

    def require_administrator(request: Request) -> None:
        if access.viewer(request).scope:
            raise HTTPException(403, "The nodes are shared by all namespaces, so this needs an administrator's token.")

    def visible_namespace(request: Request, namespace: Namespace = "") -> str:
        if namespace:
            return access.of_namespace(request, namespace).scope or namespace
        return access.viewer(request).scope

    Administrator = Annotated[None, Depends(require_administrator)]
    VisibleNamespace = Annotated[str, Depends(visible_namespace)]

    @route("GET", "/cluster/overview")
    async def cluster_overview(_: Administrator) -> Overview:
        return await ask_cached(Overview, "overview")

    @route("GET", "/cluster/incidents")
    async def incidents(_: Administrator) -> Incidents:
        """Xids and the other events in the nodes' kernel logs."""
        return await ask_cached(Incidents, "incidents")

    @route("GET", "/cluster/audit")
    async def audit(_: Administrator) -> Audit:
        return await ask_cached(Audit, "audit")

    @route("POST", "/cluster/nodes/{node}/bug-report")
    async def bug_report(_: Administrator, node: Annotated[str, InPath(pattern=NODE_PATTERN)]) -> Response:
        """A .tar.gz from the node's agent. It can take minutes."""
        return Response(await ask_cluster(Question("bug-report", node=node)), media_type=BYTES)

    @route("GET", "/cluster/logs")
    async def logs(
        request: Request,
        namespace: VisibleNamespace,
        text: Text = "",
        node: Annotated[str, Query(pattern=NODE_PATTERN)] = "",
        level: Level = "debug",
        source: Source | None = None,
        minutes: Annotated[int, Query(ge=1, le=60 * 24 * 90)] = 60,
        limit: Annotated[int, Query(ge=1, le=MAX_LINES)] = 200,
    ) -> LogResult:
        """The newest lines of the last `minutes`. It needs a token. A namespace has only container logs."""
        if not access.viewer(request).has_token:
            raise HTTPException(401, "Reading logs needs a token.")
        if namespace:
            source = "container"
        sources = [source] if source else []
        now = datetime.now(UTC)
        since = now - timedelta(minutes=minutes)
        search = LogQuery(
            text=text, since=since, until=now, node=node, namespace=namespace, level=level, sources=sources, limit=limit
        )
        return msgspec.json.decode(await ask_cluster(Question("logs", search=search)), type=LogResult)

    @route("GET", "/findings")
    async def findings(namespace: VisibleNamespace) -> Findings:
        """What prony kube debug would find now."""
        return await ask_cached(Findings, "findings", namespace)

    async def all_profiles(namespace: str, gaps: list[str]) -> list[NamedProfile]:
        items = [] if namespace else await asyncio.to_thread(_profiles_in_folders, index)
        if ask:
            try:
                items += await ask_cached(list[NamedProfile], "profiles", namespace)
            except HTTPException as refusal:
                gaps.append(refusal.detail)
        return items

    @route("GET", "/profiles")
    async def profiles(namespace: VisibleNamespace, limit: Limit = 50, offset: Offset = 0) -> Profiles:
        gaps = list[str]()
        items = await all_profiles(namespace, gaps)
        for each in items:
            each.profile.kernels = []
            if each.profile.trace:
                each.profile.trace.kernels = []
        return Profiles(items[offset : offset + limit], len(items), gaps)

    @route("GET", "/profiles/{name:path}")
    async def profile(namespace: VisibleNamespace, name: str) -> ProfileDetail:
        gaps = list[str]()
        for each in await all_profiles(namespace, gaps):
            if (each.namespace, each.name) == (namespace, name):
                kernels = each.profile.kernels
                del kernels[MAX_KERNELS:]
                trace = each.profile.trace
                command = trace.ncu_command() if trace else ""
                if trace:
                    del trace.kernels[MAX_KERNELS:]
                labels = [kernel.label for kernel in kernels]
                charts = kernel_charts(each.profile, 12) if kernels else []
                return ProfileDetail(namespace, name, each.image, each.profile, labels, charts, command)
        raise HTTPException(424 if gaps else 404, " ".join(gaps) or "There is no such profile.")
