"""Reads what the checklist needs to know about a cluster, and evaluates each item."""

import asyncio

import msgspec

from prony_cluster.audit.checklist import CHECKLIST, Item
from prony_cluster.audit.evaluators import Evaluation, Facts
from prony_cluster.sources import Sources
from prony_common.checks import Check
from prony_kube import names
from prony_kube.backends import Backend, BackendError, Prometheus
from prony_kube.objects import dig
from prony_monitoring.catalogue import QUERIES
from prony_monitoring.checklist import Checklist

SAMPLES_FROM_YESTERDAY = "count(count_over_time(up[1h] offset 1d))"


async def _alerting(prometheus: Prometheus) -> Evaluation:
    try:
        alertmanagers = msgspec.json.decode(await prometheus.get("/api/v1/alertmanagers"))
        rules = msgspec.json.decode(await prometheus.get("/api/v1/rules"))
    except (BackendError, msgspec.DecodeError):
        return "unknown", "This Prometheus does not list its rules."
    alerts = sum(rule.get("type") == "alerting" for group in dig(rules, "data.groups", []) for rule in group["rules"])
    receivers = len(dig(alertmanagers, "data.activeAlertmanagers", []))
    evidence = f"Prometheus has {alerts} alert(s), and {receivers} Alertmanager(s)."
    return "pass" if alerts and receivers else "fail", evidence


def _without_prometheus(nodes_were_read: bool, gaps: list[str]) -> Evaluation:
    """Prometheus is known to be missing only if everything else could be read."""
    if gaps:
        return "unknown", f"No Prometheus could be read. {gaps[-1]}"
    if not nodes_were_read:
        return "unknown", "No Prometheus could be read."
    return "fail", "No Prometheus was found; name one with --prometheus, or monitoring.prometheus.url in the chart."


def _evaluate(item: Item, facts: Facts) -> Check:
    status, evidence = item.evaluate(facts)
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
    without_prometheus = _without_prometheus(nodes is not None, sources.gaps)
    series = None
    alerting = without_prometheus
    if sources.prometheus:
        series = {name: results.get(promql, []) for name, promql in queries.items()}
        alerting = await _alerting(sources.prometheus)
    facts = Facts(
        nodes=nodes,
        quotas=quotas,
        series=series,
        without_prometheus=without_prometheus,
        alerting=alerting,
        has_log_store=bool(log_store),
        host_checks=host_checks or {},
        pod_profiling=pod_profiling,
    )
    return {section: {item.id: _evaluate(item, facts) for item in items} for section, items in CHECKLIST.items()}
