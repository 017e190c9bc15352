"""Answers the dashboard's questions with what `prony cluster` and `prony kube debug` use."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from contextlib import suppress

import msgspec

from prony_cluster.audit.runner import audit
from prony_cluster.log_search import log_store, search_cluster, search_store
from prony_cluster.overview import take_overview
from prony_cluster.sources import Agents, Sources
from prony_common.profiles import Profile
from prony_kube import names
from prony_kube.api import Api, unless
from prony_kube.backends import find_prometheus
from prony_kube.experiments import ProfileStatus
from prony_kube.objects import dig
from prony_monitoring.logs import Found
from prony_monitoring.overview import Overview
from prony_monitoring.questions import Audit, Findings, Incidents, NamedProfile, Question
from prony_triage.collect import Collector
from prony_triage.engine import diagnose
from prony_triage.snapshot import Scope, masked_for_rules, read_thresholds

MOST_INCIDENTS = 1000


async def _sources(api: Api) -> Sources:
    return Sources(api, await find_prometheus(api, None), os.environ.get("PRONY_POOL_LABEL", ""))


async def _overview(api: Api, _: Question) -> Overview:
    return await take_overview(await _sources(api))


async def _incidents(api: Api, _: Question) -> Incidents:
    agents = await Agents.find(api)
    gaps = [] if agents.pods else ["No node's kernel log is watched. Set the chart's agent.enabled."]
    return Incidents((await agents.incidents(gaps))[:MOST_INCIDENTS], gaps)


async def _audit(api: Api, _: Question) -> Audit:
    sources = await _sources(api)
    return Audit(await audit(sources, log_store(api, {}), {}, None), sources.gaps)


async def _bug_report(api: Api, question: Question) -> bytes:
    return await (await Agents.find(api)).bug_report(question.node)


async def _logs(api: Api, question: Question) -> Found:
    assert question.search
    store = log_store(api, {})
    return await (search_store(store, question.search) if store else search_cluster(api, question.search))


async def _findings(api: Api, question: Question) -> Findings:
    """Those of one namespace are for its tenant, who may not learn of others' pods."""
    namespace = question.namespace
    snapshot = await Collector(api, Scope(namespace), read_thresholds(os.environ)).everything()
    for holder in (snapshot.holders or []) if namespace else []:
        holder.name *= holder.name.startswith(f"{namespace}/")
    found = await asyncio.to_thread(lambda: diagnose(masked_for_rules(snapshot)))
    own = [each for each in found.findings if not namespace or f"/{namespace}/" in each.object]
    return Findings(own, [f"{gap.what}: {gap.why}" for gap in found.gaps])


async def _profiles(api: Api, question: Question) -> list[NamedProfile]:
    found = []
    items = await unless(404, api.list(names.WORKLOAD_PROFILE, question.namespace or None)) or []
    for item in sorted(items, key=lambda item: item["metadata"]["creationTimestamp"], reverse=True):
        with suppress(ValueError):  # it has no status yet
            status = msgspec.convert(item.get("status"), ProfileStatus)
            metadata = item["metadata"]
            metrics = {name: float(text) for name, text in status.metrics.items()}
            unclassified = sum(kernel.launches for kernel in status.kernels if kernel.bound_type == "unknown")
            rest = {"duration_us": metrics.pop("durationUs", None), "unclassified_launches": unclassified}
            known: names.Json = (
                msgspec.structs.asdict(status) | rest | {"metrics": metrics, "complete": True, "problems": []}
            )
            image = dig(item, "spec.workloadImage", "")
            found.append(NamedProfile(metadata["namespace"], metadata["name"], image, Profile(**known)))
    return found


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
    found = await TOPICS[question.topic](api, question)
    return found if isinstance(found, bytes) else msgspec.json.encode(found)
