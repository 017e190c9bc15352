"""Answers the dashboard's questions with what `prony cluster` and `prony kube debug` use."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from prony_cluster.agents import Agents
from prony_cluster.audit.runner import audit
from prony_cluster.log_search import log_store, search_cluster, search_store
from prony_cluster.overview import take_overview
from prony_cluster.sources import Sources
from prony_kube import names
from prony_kube.api import Api, unless
from prony_kube.backends import find_prometheus
from prony_kube.experiments import ProfileStatus
from prony_kube.objects import dig
from prony_monitoring.checklist import checklist_rows
from prony_monitoring.logs import LogResult
from prony_monitoring.overview import Overview
from prony_monitoring.questions import Audit, Findings, Incidents, NamedProfile, Question
from prony_triage.collect import Collector
from prony_triage.engine import diagnose
from prony_triage.snapshot import Scope, hide_other_tenants, masked_for_rules, read_thresholds

MAX_INCIDENTS = 1000


async def _sources(api: Api) -> Sources:
    return Sources(api, await find_prometheus(api, None), os.environ.get("PRONY_POOL_LABEL", ""))


async def _overview(api: Api, _: Question) -> Overview:
    return await take_overview(await _sources(api))


async def _incidents(api: Api, _: Question) -> Incidents:
    agents = await Agents.find(api)
    gaps = [] if agents.pods else ["No node's kernel log is watched. Set the chart's agent.enabled."]
    return Incidents((await agents.incidents(gaps))[:MAX_INCIDENTS], gaps)


async def _audit(api: Api, _: Question) -> Audit:
    sources = await _sources(api)
    return Audit(checklist_rows(await audit(sources, log_store(api, {}))), sources.gaps)


async def _bug_report(api: Api, question: Question) -> bytes:
    return await (await Agents.find(api)).bug_report(question.node)


async def _logs(api: Api, question: Question) -> LogResult:
    assert question.search
    store = log_store(api, {})
    return await (search_store(store, question.search) if store else search_cluster(api, question.search))


async def _findings(api: Api, question: Question) -> Findings:
    namespace = question.namespace
    snapshot = await Collector(api, Scope(namespace), read_thresholds(os.environ)).read_all()
    if namespace:
        hide_other_tenants(snapshot, namespace)
    diagnosis = await asyncio.to_thread(lambda: diagnose(masked_for_rules(snapshot)))
    findings = [each for each in diagnosis.findings if not namespace or f"/{namespace}/" in each.object]
    return Findings(findings, [f"{gap.what}: {gap.why}" for gap in diagnosis.gaps])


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
}


async def answer(api: Api, question: Question) -> bytes:
    reply = await TOPICS[question.topic](api, question)
    return reply if isinstance(reply, bytes) else msgspec.json.encode(reply)
