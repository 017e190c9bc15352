"""The routes for the cluster, which the cluster service answers. `read_at` is when an answer was read there."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request, Response
from fastapi import Path as InPath
from pydantic import AwareDatetime

from prony_common.events import NodeIncident
from prony_monitoring.logs import MAX_LINES, Level, LogQuery, LogResult, Source
from prony_monitoring.overview import Overview
from prony_monitoring.questions import Audit, Findings, Incidents, Question
from prony_results.dashboard.access import Access
from prony_results.dashboard.cluster_answers import WAIT_S, ClusterAnswers
from prony_results.dashboard.index import Index
from prony_results.dashboard.listing import Text
from prony_results.dashboard.profiles_api import add_profile_routes
from prony_results.dashboard.routing import BYTES, Routes

NAMESPACE_PATTERN = r"^\s*[A-Za-z0-9-]{0,63}\s*$"
NODE_PATTERN = r"^\s*[A-Za-z0-9.-]{0,253}\s*$"
# `_typed_name` checks these, since it can say in plain words what is wrong.
Namespace = Annotated[str, Query(max_length=1000, json_schema_extra={"pattern": NAMESPACE_PATTERN})]
Node = Annotated[str, Query(max_length=1000, json_schema_extra={"pattern": NODE_PATTERN})]


class DatedOverview(Overview, kw_only=True):
    read_at: datetime


class DatedIncidents(Incidents, kw_only=True):
    read_at: datetime


class DatedAudit(Audit, kw_only=True):
    read_at: datetime


class DatedFindings(Findings, kw_only=True):
    read_at: datetime


class DatedLogs(LogResult, kw_only=True):
    """If older lines match too, `older_until` is the time of the newest of them. Ask again with that as `until`."""

    read_at: datetime
    older_until: datetime | None = None


def _typed_name(text: str, pattern: str, of: str) -> str:
    if not re.match(pattern, text):
        raise HTTPException(
            422, f"No {of} can be named {text.strip()!r}. Give one name, as kubectl get {of}s shows it."
        )
    return text.strip().lower()


def _may_concern(event: NodeIncident, gpu: str) -> bool:
    """An event that names no GPU by its number may be of any."""
    return event.incident.gpu == gpu or not event.incident.gpu.isdecimal()


async def _search(cluster: ClusterAnswers, search: LogQuery) -> DatedLogs:
    """One line more than the limit tells whether there are older ones."""
    limit = search.limit
    search.limit = min(limit + 1, MAX_LINES)
    found = (await cluster.fresh(Question("logs", search=search), WAIT_S)).dated(DatedLogs)
    if len(found.lines) == search.limit:
        found.older_until = found.lines[0].time
    found.lines = found.lines[-limit:]
    return found


def add_cluster_routes(route: Routes, index: Index, access: Access, cluster: ClusterAnswers) -> None:

    def require_administrator(request: Request) -> None:
        if access.viewer(request).scope:
            raise HTTPException(403, "The nodes are shared by all namespaces, so this needs an administrator's token.")

    def visible_namespace(request: Request, namespace: Namespace = "") -> str:
        if namespace := _typed_name(namespace, NAMESPACE_PATTERN, "namespace"):
            return access.of_namespace(request, namespace).scope or namespace
        return access.viewer(request).scope

    Administrator = Annotated[None, Depends(require_administrator)]
    VisibleNamespace = Annotated[str, Depends(visible_namespace)]

    @route("GET", "/cluster/overview")
    async def cluster_overview(_: Administrator) -> DatedOverview:
        return (await cluster.shared(Question("overview"))).dated(DatedOverview)

    @route("GET", "/cluster/incidents")
    async def incidents(_: Administrator, node: Text = "", gpu: Text = "") -> DatedIncidents:
        """Xids and the other events in the nodes' kernel logs. `gpu` is the number of one of the node's."""
        found = (await cluster.shared(Question("incidents", node=node.strip()))).dated(DatedIncidents)
        if node and gpu:
            found.items = [each for each in found.items if _may_concern(each, gpu)]
            found.total = len(found.items)
        return found

    @route("GET", "/cluster/audit")
    async def audit(_: Administrator) -> DatedAudit:
        return (await cluster.shared(Question("audit"))).dated(DatedAudit)

    @route("POST", "/cluster/nodes/{node}/bug-report")
    async def bug_report(_: Administrator, node: Annotated[str, InPath(pattern=NODE_PATTERN)]) -> Response:
        """A .tar.gz from the node's agent. It can take minutes."""
        question = Question("bug-report", node=_typed_name(node, NODE_PATTERN, "node"))
        return Response((await cluster.fresh(question, None)).data, media_type=BYTES)

    @route("GET", "/cluster/logs")
    async def logs(
        request: Request,
        namespace: VisibleNamespace,
        text: Text = "",
        node: Node = "",
        level: Level = "debug",
        source: Source | None = None,
        minutes: Annotated[int, Query(ge=1, le=60 * 24 * 90)] = 60,
        until: AwareDatetime | None = None,
        limit: Annotated[int, Query(ge=1, le=MAX_LINES)] = 200,
    ) -> DatedLogs:
        """The newest lines of the last `minutes`, up to `until`. It needs a token. A namespace has only containers."""
        if not access.viewer(request).has_token:
            raise HTTPException(401, "Reading logs needs a token.")
        now = datetime.now(UTC)
        since = now - timedelta(minutes=minutes)
        search = LogQuery(
            text=text,
            since=since,
            until=max(since, min(now, until or now)),
            node=_typed_name(node, NODE_PATTERN, "node"),
            namespace=namespace,
            level=level,
            sources=[source] if source else [],
            limit=limit,
        )
        if namespace and source not in (None, "container"):
            gap = f"The {source} log belongs to a node, and a namespace has only its containers' logs."
            return DatedLogs([], [gap], read_at=now)
        if namespace:
            search.sources = ["container"]
        return await _search(cluster, search)

    @route("GET", "/findings")
    async def findings(namespace: VisibleNamespace) -> DatedFindings:
        """What prony kube debug finds. A namespace also hears of the nodes that its pods are on."""
        return (await cluster.shared(Question("findings", namespace))).dated(DatedFindings)

    add_profile_routes(route, index, cluster, visible_namespace)
