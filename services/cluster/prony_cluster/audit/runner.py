"""Reads what the checklist needs to know about a cluster, and evaluates each item."""

import asyncio

import msgspec

from prony_cluster.audit.checklist import CHECKLIST, Item
from prony_cluster.audit.evaluators import NO_PROMETHEUS, Evaluation, Facts, NotRead
from prony_cluster.sources import NAME_A_PROMETHEUS, Sources
from prony_common.checks import Check
from prony_kube import names
from prony_kube.backends import PROMETHEUS_SELECTORS, Backend, BackendError, Prometheus
from prony_kube.objects import dig
from prony_monitoring.catalogue import QUERIES
from prony_monitoring.checklist import Checklist

SAMPLES_FROM_YESTERDAY = "count(count_over_time(up[1h] offset 1d))"


async def _alerting(prometheus: Prometheus) -> Evaluation:
    try:
        alertmanagers = msgspec.json.decode(await prometheus.get("/api/v1/alertmanagers"))
        rules = msgspec.json.decode(await prometheus.get("/api/v1/rules"))
    except BackendError as error:
        return "unknown", f"The alerts were not listed. {error.cause}"
    except msgspec.DecodeError:
        return "unknown", "This Prometheus does not list its rules."
    alerts = sum(rule.get("type") == "alerting" for group in dig(rules, "data.groups", []) for rule in group["rules"])
    receivers = len(dig(alertmanagers, "data.activeAlertmanagers", []))
    evidence = f"Prometheus has {alerts} alert(s), and {receivers} Alertmanager(s)."
    return "pass" if alerts and receivers else "fail", evidence


async def _why_no_prometheus(sources: Sources) -> str:
    """Empty if the cluster is known to have none: its Services could be searched."""
    if await sources.objects(names.SERVICE, labelSelector=PROMETHEUS_SELECTORS[0]) is None:
        return f"No Prometheus is named, and the cluster could not be searched for one. {NAME_A_PROMETHEUS}"
    return ""


def _evaluate(item: Item, facts: Facts) -> Check:
    try:
        status, evidence = item.evaluate(facts)
    except NotRead as reason:
        return Check(item.title, "unknown", str(reason))
    return Check(item.title, status, evidence, item.fix if status in ("fail", "unknown") else "")


async def audit(
    sources: Sources,
    log_store: Backend | None,
    host_checks: dict[str, Check] | None = None,
    pod_profiling: Check | None = None,
) -> Checklist:
    queries = {name: query.promql(match=sources.match) for name, query in QUERIES.items()}
    queries["trend"] = SAMPLES_FROM_YESTERDAY
    nodes, quotas, results = await asyncio.gather(
        sources.objects(names.NODE), sources.objects(names.QUOTA), sources.series(queries.values())
    )
    unread = {name: why for name, promql in queries.items() if (why := sources.failed_queries.get(promql))}
    if sources.prometheus:
        alerting = await _alerting(sources.prometheus)
    elif unread:
        alerting = ("unknown", next(iter(unread.values())))
    elif why := await _why_no_prometheus(sources):
        unread = dict.fromkeys(queries, why)
        alerting = ("unknown", why)
    else:
        alerting = NO_PROMETHEUS
    facts = Facts(
        nodes=nodes,
        quotas=quotas,
        series={name: results[promql] for name, promql in queries.items() if promql in results},
        unread=unread,
        alerting=alerting,
        has_log_store=bool(log_store),
        host_checks=host_checks or {},
        pod_profiling=pod_profiling,
    )
    return {section: {item.id: _evaluate(item, facts) for item in items} for section, items in CHECKLIST.items()}
