"""Gathers what the checklist needs to know of a cluster, and judges each line."""

import asyncio

import msgspec

from prony_cluster.audit.checklist import CHECKLIST
from prony_cluster.audit.evaluators import Facts, Verdict
from prony_cluster.sources import Sources
from prony_kube import names
from prony_kube.backends import Backend, BackendError, Series
from prony_kube.objects import dig
from prony_monitoring.catalogue import QUERIES
from prony_monitoring.checks import Check
from prony_triage.scene import listing

DAY_OLD = "count(count_over_time(up[1h] offset 1d))"


async def _alerting(sources: Sources) -> Verdict:
    assert sources.prometheus
    try:
        receivers, rules = [
            msgspec.json.decode(await sources.prometheus.get(f"/api/v1/{path}")) for path in ("alertmanagers", "rules")
        ]
    except (BackendError, msgspec.DecodeError):
        return "manual", "This Prometheus does not list its rules."
    alerts = sum(rule.get("type") == "alerting" for group in dig(rules, "data.groups", []) for rule in group["rules"])
    count = len(dig(receivers, "data.activeAlertmanagers", []))
    return "pass" if alerts and count else "fail", f"Prometheus has {alerts} alert(s), and {count} Alertmanager(s)."


def _kernel_logs(found: dict[str, list[Series]] | None, store: Backend | None) -> Verdict:
    if watched := (found or {}).get("kernel_log_readable"):
        blind = [each.labels.get("node", "") for each in watched if not each.value]
        return (
            ("fail", f"The agent cannot read it on {listing(blind)}.")
            if blind
            else ("pass", f"Agents read it on {len(watched)} node(s).")
        )
    return (
        ("manual", "Confirm with: prony cluster logs '' --source kernel")
        if store
        else ("fail", "No agent reports, and no log store is named.")
    )


async def audit(
    sources: Sources, store: Backend | None, of_this_host: dict[str, Check], counters: Check | None
) -> list[Check]:
    asked = {name: query.promql(match=sources.match) for name, query in QUERIES.items()} | {"trend": DAY_OLD}
    nodes, quotas, answers = await asyncio.gather(
        sources.objects(names.NODE), sources.objects(names.QUOTA), sources.series(asked.values())
    )
    found = {name: answers.get(promql, []) for name, promql in asked.items()} if sources.prometheus else None
    absent: Verdict = (
        "fail",
        "No Prometheus was found; name one with --prometheus, or monitoring.prometheus.url in the chart.",
    )
    if nodes is None or sources.gaps:
        absent = ("manual", f"No Prometheus could be read. {' '.join(sources.gaps[-1:])}".strip())
    alerting = await _alerting(sources) if sources.prometheus else absent
    facts = Facts(nodes, quotas, found, absent, alerting, _kernel_logs(found, store), of_this_host, counters)
    return [
        Check(item.id, item.title, status, evidence, item.fix if status in ("fail", "manual") else "", section)
        for section, items in CHECKLIST.items()
        for item in items
        for status, evidence in [item.judge(facts)]
    ]
