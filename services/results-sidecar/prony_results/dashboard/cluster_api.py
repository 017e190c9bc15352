"""The routes for the cluster itself, which diagnosis answers, and for kernel profiles."""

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
from prony_common.errors import PronyError
from prony_common.profiles import Profile
from prony_monitoring.logs import MAX_LINES, Found, Level, Search, Source
from prony_monitoring.overview import Overview
from prony_monitoring.questions import Ask, Audit, Findings, Incidents, NamedProfile, Question
from prony_results.dashboard.access import Access
from prony_results.dashboard.index import Index
from prony_results.dashboard.listing import Limit, Offset, Page, Text
from prony_results.dashboard.routing import BYTES, Routes

T = TypeVar("T")
SHARED_S = 5
MOST_KERNELS = 50
NO_CLUSTER = "No cluster is connected. Start prony serve with --kube, or set the chart's diagnosis.enabled."
Namespace = Annotated[str, Query(pattern=r"^[a-z0-9-]{0,63}$")]
NODE = r"^[a-z0-9.-]{0,253}$"


class Profiles(Page[NamedProfile]):
    """They come without their kernels."""

    not_checked: list[str]


class ProfileDetail(NamedProfile):
    """`labels` are the kernels' short names."""

    labels: list[str]
    charts: list[Chart]


def _of_folders(index: Index) -> list[NamedProfile]:
    index.freshen()
    found = []
    for name, path in index.rows("SELECT name, profile FROM others WHERE profile NOT NULL ORDER BY name", {}):
        with suppress(PronyError):  # others write a profile.json too
            found.append(NamedProfile("", name, "", read_json(Path(os.fsdecode(path)), Profile)))
    return found


def add_cluster_routes(route: Routes, index: Index, access: Access, ask: Ask | None) -> None:
    recent: dict[bytes, tuple[float, asyncio.Future[bytes]]] = {}

    async def asked(question: Question) -> bytes:
        if not ask:
            raise HTTPException(404, NO_CLUSTER)
        try:
            return await ask(question)
        except PronyError as error:
            raise HTTPException(424, str(error)) from None

    async def shared(kind: type[T], topic: Any, namespace: str = "") -> T:
        """However many pages are open, the cluster is asked once in a few seconds."""
        for key, (began, answer) in list(recent.items()):
            if answer.done() and (answer.exception() or monotonic() - began > SHARED_S):
                del recent[key]
        if (key := msgspec.json.encode(question := Question(topic, namespace))) not in recent:
            recent[key] = monotonic(), asyncio.ensure_future(asked(question))
        return msgspec.json.decode(await asyncio.shield(recent[key][1]), type=kind)

    def of_all(request: Request) -> None:
        if access.viewer(request).scope:
            raise HTTPException(403, "The nodes are everyone's, so this needs an administrator's token.")

    def narrowed(request: Request, namespace: Namespace = "") -> str:
        return access.of_namespace(request, namespace).scope or namespace if namespace else access.viewer(request).scope

    OfAll = Annotated[None, Depends(of_all)]
    Narrowed = Annotated[str, Depends(narrowed)]

    @route("GET", "/cluster/overview")
    async def cluster_overview(_: OfAll) -> Overview:
        return await shared(Overview, "overview")

    @route("GET", "/cluster/incidents")
    async def incidents(_: OfAll) -> Incidents:
        """Xids and the other events in the nodes' kernel logs."""
        return await shared(Incidents, "incidents")

    @route("GET", "/cluster/audit")
    async def audit(_: OfAll) -> Audit:
        return await shared(Audit, "audit")

    @route("POST", "/cluster/nodes/{node}/bug-report")
    async def bug_report(_: OfAll, node: Annotated[str, InPath(pattern=NODE)]) -> Response:
        """A .tar.gz from the node's agent. It can take minutes."""
        return Response(await asked(Question("bug-report", node=node)), media_type=BYTES)

    @route("GET", "/cluster/logs")
    async def logs(
        request: Request,
        namespace: Narrowed,
        text: Text = "",
        node: Annotated[str, Query(pattern=NODE)] = "",
        level: Level = "debug",
        source: Source | None = None,
        minutes: Annotated[int, Query(ge=1, le=60 * 24 * 90)] = 60,
        limit: Annotated[int, Query(ge=1, le=MAX_LINES)] = 200,
    ) -> Found:
        """The newest lines of the last `minutes`. It always needs a token; a namespace has only its containers'."""
        if not access.viewer(request).has_token:
            raise HTTPException(401, "Reading logs needs a token.")
        sources: list[Source] = ["container"] if namespace else [source] if source else []
        since = (now := datetime.now(UTC)) - timedelta(minutes=minutes)
        search = Search(
            text=text, since=since, until=now, node=node, namespace=namespace, level=level, sources=sources, limit=limit
        )
        return msgspec.json.decode(await asked(Question("logs", search=search)), type=Found)

    @route("GET", "/findings")
    async def findings(namespace: Narrowed) -> Findings:
        """What prony kube debug would find now."""
        return await shared(Findings, "findings", namespace)

    async def all_profiles(namespace: str, gaps: list[str]) -> list[NamedProfile]:
        found = [] if namespace else await asyncio.to_thread(_of_folders, index)
        try:
            return found + (await shared(list[NamedProfile], "profiles", namespace) if ask else [])
        except HTTPException as refusal:
            gaps.append(refusal.detail)
            return found

    @route("GET", "/profiles")
    async def profiles(namespace: Narrowed, limit: Limit = 50, offset: Offset = 0) -> Profiles:
        found = await all_profiles(namespace, gaps := list[str]())
        for each in found:
            each.profile.kernels = []
        return Profiles(found[offset : offset + limit], len(found), gaps)

    @route("GET", "/profiles/{name:path}")
    async def profile(namespace: Narrowed, name: str) -> ProfileDetail:
        for each in await all_profiles(namespace, gaps := list[str]()):
            if (each.namespace, each.name) == (namespace, name):
                del (kernels := each.profile.kernels)[MOST_KERNELS:]
                drawn = kernel_charts(each.profile, 12) if kernels else []
                return ProfileDetail(
                    namespace, name, each.image, each.profile, [kernel.label for kernel in kernels], drawn
                )
        raise HTTPException(424 if gaps else 404, " ".join(gaps) or "There is no such profile.")
