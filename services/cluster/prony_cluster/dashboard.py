"""Answers the dashboard's questions with what `prony cluster` and `prony kube debug` use."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from prony_cluster.agents import Agents
from prony_cluster.audit.runner import audit
from prony_cluster.incidents import read_incidents
from prony_cluster.log_search import log_store, search_cluster, search_store
from prony_cluster.overview import take_overview
from prony_cluster.schedules import read_schedules
from prony_cluster.sources import Sources
from prony_kube import names
from prony_kube.api import Api, ApiError, unless
from prony_kube.backends import find_prometheus, is_url
from prony_kube.experiments import ProfileStatus
from prony_kube.objects import dig
from prony_monitoring.checklist import checklist_rows
from prony_monitoring.logs import LogResult
from prony_monitoring.overview import Overview
from prony_monitoring.questions import Audit, Findings, Incidents, NamedProfile, Question
from prony_triage.collect import FORBIDDEN, Collector
from prony_triage.engine import diagnose
from prony_triage.snapshot import Gap, Scope, hide_other_tenants, masked_for_rules, read_thresholds

# Below the dashboard's own wait, so that a source which hangs does not hide what the others have said.
SOURCE_LIMIT_S = 10
LOGS_LIMIT_S = 15
NAME_A_NAMESPACE = "If you have rights in one namespace, add ?namespace=NAME to this page's address."


async def _why_unreachable(api: Api) -> str:
    try:
        async with asyncio.timeout(SOURCE_LIMIT_S):
            await api.call("GET", "/version")
    except ApiError as error:
        return str(error)
    except TimeoutError:
        return f"It did not answer within {SOURCE_LIMIT_S} s."
    return ""


async def _sources(api: Api) -> Sources:
    """A Prometheus that has a URL of its own is read even without the API."""
    sources = Sources(api, None, os.environ.get("PRONY_POOL_LABEL", ""))
    if is_url(os.environ.get("PRONY_PROMETHEUS_URL", "")) and (why := await _why_unreachable(api)):
        sources.api = None
        sources.add_gap(f"The Kubernetes API: {why}")
    sources.prometheus = await find_prometheus(sources.api, None)
    if sources.prometheus:
        sources.prometheus.limit_s = SOURCE_LIMIT_S
    return sources


async def _overview(api: Api, _: Question) -> Overview:
    return await take_overview(await _sources(api))


async def _incidents(api: Api, question: Question) -> Incidents:
    return await read_incidents(api, question.node, SOURCE_LIMIT_S)


async def _audit(api: Api, _: Question) -> Audit:
    sources = await _sources(api)
    return Audit(checklist_rows(await audit(sources, log_store(api, {}))), sources.gaps)


async def _bug_report(api: Api, question: Question) -> bytes:
    return await (await Agents.find(api)).bug_report(question.node)


async def _logs(api: Api, question: Question) -> LogResult:
    assert question.search
    if store := log_store(api, {}):
        return await search_store(store, question.search)
    return await search_cluster(api, question.search, limit_s=LOGS_LIMIT_S)


async def _findings(api: Api, question: Question) -> Findings:
    namespace = question.namespace
    snapshot = await Collector(api, Scope(namespace), read_thresholds(os.environ)).read_all()
    if namespace:
        hide_other_tenants(snapshot, namespace)
    diagnosis = await asyncio.to_thread(lambda: diagnose(masked_for_rules(snapshot)))
    gaps = [f"{gap.what}: {gap.why}" for gap in diagnosis.gaps]
    if not namespace and Gap("pods", FORBIDDEN) in diagnosis.gaps:
        gaps.insert(0, f"You may not list the pods of all namespaces. {NAME_A_NAMESPACE}")
    return Findings(diagnosis.findings, gaps)


async def _profiles(api: Api, question: Question) -> list[NamedProfile]:
    profiles = []
    items = await unless(404, api.list(names.WORKLOAD_PROFILE, question.namespace or None)) or []
    for item in sorted(items, key=lambda item: item["metadata"]["creationTimestamp"], reverse=True):
        with suppress(ValueError):  # it has no status yet
            profile = msgspec.convert(item.get("status"), ProfileStatus).to_profile()
            metadata = item["metadata"]
            image = dig(item, "spec.workloadImage", "")
            profiles.append(NamedProfile(metadata["namespace"], metadata["name"], image, profile))
    return profiles


TOPICS: dict[str, Callable[[Api, Question], Awaitable[object]]] = {
    "overview": _overview,
    "incidents": _incidents,
    "audit": _audit,
    "bug-report": _bug_report,
    "logs": _logs,
    "findings": _findings,
    "profiles": _profiles,
    "schedules": read_schedules,
}


async def answer(api: Api, question: Question) -> bytes:
    try:
        reply = await TOPICS[question.topic](api, question)
    except ApiError as error:
        if error.status == 403 and question.topic in ("profiles", "schedules") and not question.namespace:
            error.fix = NAME_A_NAMESPACE
        raise
    return reply if isinstance(reply, bytes) else msgspec.json.encode(reply)
