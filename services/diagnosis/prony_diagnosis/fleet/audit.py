"""Whether a GPU cluster has the monitoring that its users should expect, line by line. Only what was seen passes."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from prony_diagnosis.fleet.sources import Sources
from prony_kube import names
from prony_kube.backends import Backend, BackendError, Series
from prony_kube.names import Json
from prony_kube.objects import GPU, amounts, dig, gpus_in
from prony_monitoring.catalogue import QUERIES
from prony_monitoring.checks import Check, Outcome
from prony_triage.scene import listing

STACK = "Install kube-prometheus-stack with deploy/monitoring/kube-prometheus-stack.yaml."
AGENT, DCGM = (
    "Set the chart's agent.enabled and monitoring.podMonitor.",
    "Run dcgm-exporter with deploy/monitoring/dcgm-counters.csv, or AMD's exporter.",
)
SENSORS = "Load the hwmon drivers for node-exporter, or run ipmi_exporter."
DAY_OLD = "count(count_over_time(up[1h] offset 1d))"
Verdict = tuple[Outcome, str]


@dataclass
class Facts:
    """None is what could not be read."""

    nodes: list[Json] | None
    quotas: list[Json] | None
    series: dict[str, list[Series]] | None
    """By a query's name."""
    no_prometheus: Verdict
    alerting: Verdict
    kernel_logs: Verdict
    of_this_host: dict[str, Check]
    """Its profiling checks, and `slurm`, where they were made."""
    counters: Check | None

    def has(self, *queries: str) -> bool:
        return any((self.series or {}).get(name) for name in queries)

    def labelled(self, key: str, words: str = "") -> bool:
        return any(
            words in dig(node, "metadata.labels", {}).get(key, "\0") and key in dig(node, "metadata.labels", {})
            for node in self.nodes or []
        )

    @property
    def gpus(self) -> int:
        return sum(gpus_in(amounts(dig(node, "status.allocatable"))) for node in self.nodes or [])


Judge = Callable[[Facts], Verdict]


def scraped(*queries: str) -> Judge:
    """Each of the queries must have series; of those joined by |, one."""

    def judge(facts: Facts) -> Verdict:
        if facts.series is None:
            return facts.no_prometheus
        if absent := [each.replace("|", " or ") for each in queries if not facts.has(*each.split("|"))]:
            return "fail", f"Prometheus has no series for {listing(absent, 6)}."
        counts = (
            f"{name} ({len(found)})"
            for each in queries
            for name in each.split("|")
            if (found := facts.series.get(name))
        )
        return "pass", f"Series: {', '.join(counts)}."

    return judge


def given(applies: Callable[[Facts], bool], lacking: str, judge: Judge) -> Judge:
    """A thing is known to be absent only if the nodes could be read."""

    def guarded(facts: Facts) -> Verdict:
        if applies(facts) or (verdict := judge(facts))[0] == "pass":
            return judge(facts)
        return (
            ("manual", f"The nodes were not read. {verdict[1]}") if facts.nodes is None else ("not-applicable", lacking)
        )

    return guarded


def with_gpus(judge: Judge) -> Judge:
    return given(lambda facts: bool(facts.gpus) or facts.has("gpu_power"), "No node has a GPU.", judge)


def by_hand(what: str) -> Judge:
    return lambda _: ("manual", what)


def _from_the_api(facts: Facts) -> Verdict:
    if facts.nodes is None:
        return scraped("nodes", "nodes_not_ready", "pods")(facts)
    return (
        "pass",
        f"The API lists {len(facts.nodes)} node(s) and {facts.gpus} GPU(s), with their conditions; prony "
        "cluster overview shows them.",
    )


def _quotas(facts: Facts) -> Verdict:
    limited = {
        q["metadata"]["namespace"]
        for q in facts.quotas or []
        if any(GPU.search(key) for key in dig(q, "spec.hard", {}))
    }
    if limited or facts.has("slurm_quotas"):
        return "pass", f"GPU quotas bind {listing(sorted(limited)) or 'users of Slurm'}."
    return (
        ("manual", "The quotas could not be read.")
        if facts.quotas is None
        else ("fail", "No ResourceQuota limits GPUs.")
    )


def _slurm(facts: Facts) -> Verdict:
    if own := facts.of_this_host.get("slurm"):
        return own.status, own.evidence
    return (
        scraped("slurm_history")(facts)
        if facts.has("slurm_nodes")
        else ("not-applicable", "No Slurm was found, here or in Prometheus.")
    )


def _job_history(facts: Facts) -> Verdict:
    return verdict if (verdict := _slurm(facts))[0] != "not-applicable" else scraped("pods", "trend")(facts)


def _ready(*checks: str) -> Judge:
    def judge(facts: Facts) -> Verdict:
        found = [each for each in (facts.series or {}).get("profiling_ready", []) if each.labels.get("check") in checks]
        if failing := [f"{each.labels.get('node')} ({each.labels['check']})" for each in found if not each.value]:
            return "fail", f"Not so on {listing(failing)}."
        if found:
            return "pass", f"So on all {len({each.labels.get('node') for each in found})} node(s) with an agent."
        if own := [facts.of_this_host[name] for name in checks if name in facts.of_this_host]:
            return "pass" if all(
                each.status == "pass" for each in own
            ) else "fail", f"On this host, {listing(each.evidence for each in own)}."
        return "manual", "No agent reports it. Run prony node check on a GPU node."

    return judge


def _counters(facts: Facts) -> Verdict:
    if facts.counters:
        return facts.counters.status, f"{facts.counters.evidence} {facts.counters.fix}".strip()
    if (setting := _ready("gpu_counters_open")(facts))[0] == "fail":
        return "fail", f"The driver restricts the counters to root. {setting[1]}"
    return "manual", "No kernel was profiled. Add --profile-in NAMESPACE, or run this on a GPU node."


def _in_a_container(facts: Facts) -> Verdict:
    return (
        _counters(facts)
        if facts.counters and facts.counters.section == "pod"
        else ("manual", "No pod was tried. Add --profile-in NAMESPACE.")
    )


def _is_gb200(facts: Facts) -> bool:
    return facts.labelled("nvidia.com/gpu.product", "GB200") or facts.labelled("nvidia.com/gpu.product", "GB300")


def _has_rdma(facts: Facts) -> bool:
    offered = (key for node in facts.nodes or [] for key in dig(node, "status.allocatable", {}))
    return facts.labelled("feature.node.kubernetes.io/rdma.available") or any(
        "rdma" in key or "mlnx" in key for key in offered
    )


def _has_links(facts: Facts) -> bool:
    return any(
        facts.labelled("nvidia.com/gpu.product", name) for name in ("SXM", "HBM3", "H200", "B200", "B300", "NVL")
    ) or facts.labelled("amd.com/gpu.product-name", "MI")


class Item(NamedTuple):
    id: str
    title: str
    judge: Judge
    fix: str


CHECKLIST = {
    "Cluster overview": [
        Item("inventory", "Counts of nodes, pods and workloads", _from_the_api, STACK),
        Item("node_health", "Each node's health, now", _from_the_api, STACK),
        Item(
            "utilization",
            "CPU, memory, disk and network, from the cluster down to the pod",
            scraped("cpu_utilization", "memory_utilization", "disk_full", "network_in", "pod_cpu", "pod_memory"),
            STACK,
        ),
        Item(
            "trends",
            "Trends: at least a day of history",
            scraped("trend"),
            "Give Prometheus a volume and 30 days of retention.",
        ),
        Item(
            "stability", "Restarts, pending pods and scaling events", scraped("pods_pending", "scaling_events"), STACK
        ),
        Item(
            "control_plane",
            "The API server, etcd, the controller manager and the scheduler",
            scraped("apiserver_requests", "etcd_leader", "controller_queues", "scheduler_pending"),
            "Scrape them. On a managed cluster, turn on the provider's control-plane metrics.",
        ),
    ],
    "Resource managers": [
        Item(
            "slurm",
            "Slurm's job statistics, by user and account",
            _slurm,
            "Run slurmdbd, and prony node agent --slurm on a login node.",
        ),
        Item(
            "exporters",
            "kube-state-metrics, node-exporter, cAdvisor and a GPU exporter",
            lambda facts: scraped("nodes", "memory_utilization", "pod_memory", *["gpu_power"] * bool(facts.gpus))(
                facts
            ),
            f"{STACK} {DCGM}",
        ),
        Item(
            "gpu_quotas",
            "GPU quotas, and their use by team",
            with_gpus(_quotas),
            "Give each team's namespace a ResourceQuota on requests.nvidia.com/gpu.",
        ),
        Item("gpu_availability", "Which GPU nodes are free, now", with_gpus(_from_the_api), STACK),
        Item(
            "contention",
            "Contention in the scheduler",
            scraped("scheduler_pending|slurm_queue"),
            "Scrape kube-scheduler.",
        ),
    ],
    "Monitoring stack": [
        Item(
            "prometheus_stack",
            "kube-prometheus-stack, or its parts",
            scraped("nodes", "memory_utilization", "kubelet_pods", "apiserver_requests"),
            STACK,
        ),
        Item(
            "dcgm",
            "DCGM, or AMD's exporter",
            with_gpus(scraped("gpu_utilization", "gpu_memory", "gpu_power", "gpu_temperature")),
            DCGM,
        ),
        Item(
            "kv_cache",
            "KV-cache use, for autoscaling",
            given(
                lambda facts: facts.has("requests_running"),
                "No inference server is scraped.",
                scraped("kv_cache_usage"),
            ),
            "Annotate the server with prony.dev/scrape; see deploy/monitoring/autoscaling.yaml.",
        ),
        Item(
            "alerting",
            "Alerts, and somewhere that they go",
            lambda facts: facts.alerting,
            "Set the chart's monitoring.rules, and route them: deploy/monitoring/alertmanager.yaml.",
        ),
    ],
    "Hardware": [
        Item("node_power", "Each node's power draw", scraped("node_power"), SENSORS),
        Item("fans", "Fan speeds", scraped("fans|gpu_fan"), SENSORS),
        Item(
            "temperatures",
            "CPU, memory, NIC and transceiver temperatures",
            scraped("cpu_temperature", "memory_temperature", "nic_temperature", "transceiver_temperature"),
            SENSORS,
        ),
        Item("pcie_aer", "PCIe AER rates", scraped("pcie_aer"), f"{AGENT} The firmware must hand AER to the kernel."),
        Item(
            "kernel_logs",
            "The kernel's log is watched",
            lambda facts: facts.kernel_logs,
            f"{AGENT} Or ship it: deploy/monitoring/alloy.yaml.",
        ),
        Item(
            "gb200",
            "GB200 NVL72: clique, IMEX and C2C",
            given(_is_gb200, "No node is a GB200.", scraped("fabric_cliques", "imex_ready", "c2c_links_down")),
            f"{AGENT} Give it agent.runtimeClassName.",
        ),
    ],
    "Profiling": [
        Item(
            "ncu_on_path",
            "ncu is on the users' PATH",
            with_gpus(_ready("ncu_on_path")),
            "Install Nsight Compute in the nodes' image.",
        ),
        Item(
            "gpu_counters",
            "GPU counters can be read without root",
            with_gpus(_counters),
            "Set NVreg_RestrictProfilingToAdminUsers=0, and reload the driver.",
        ),
        Item(
            "container_profiling",
            "Profiling works from a container",
            with_gpus(_in_a_container),
            "See docs/ncu.md: the driver's option, or profiler.sysAdminNamespaces.",
        ),
        Item(
            "profiling_guide",
            "Users know how to profile a kernel",
            by_hand("Prony cannot see what users are taught."),
            "Point them to docs/ncu.md.",
        ),
        Item(
            "perf",
            "perf works without root",
            _ready("perf_event_paranoid", "kptr_restrict"),
            "sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=0",
        ),
    ],
    "Network": [
        Item(
            "nvlink",
            "NVLink or XGMI throughput",
            given(
                _has_links, "No node's GPUs are known to have such links.", scraped("nvlink_throughput|xgmi_throughput")
            ),
            DCGM,
        ),
        Item("pcie_throughput", "PCIe throughput", with_gpus(scraped("pcie_throughput")), DCGM),
        Item(
            "infiniband",
            "InfiniBand or RoCEv2 throughput",
            given(_has_rdma, "No node offers RDMA.", scraped("infiniband_in", "infiniband_out")),
            "Turn on node-exporter's infiniband collector.",
        ),
    ],
    "Resource management": [
        Item(
            "quotas",
            "Quotas for users and groups",
            lambda facts: (
                ("pass", f"There are {len(facts.quotas)} ResourceQuota(s).") if facts.quotas else _quotas(facts)
            ),
            "Give each team's namespace a ResourceQuota.",
        ),
        Item("node_availability", "Which nodes are available", _from_the_api, STACK),
        Item("job_history", "The scheduler's job history", _job_history, f"{STACK} For Slurm, run slurmdbd."),
    ],
    "The provider": [
        Item(
            "console",
            "A console, a CLI or an API",
            lambda facts: (
                ("pass", "The Kubernetes API answers.")
                if facts.nodes is not None
                else ("manual", "No API was reached.")
            ),
            "Ask the provider.",
        ),
        Item("support", "Support at every hour", by_hand("That is in the contract."), "Ask the provider."),
        Item(
            "security",
            "A process for security fixes, with notice",
            by_hand("That is in the contract."),
            "Ask the provider.",
        ),
        Item(
            "health_checks",
            "Active and passive health checks",
            lambda facts: (
                ("manual", "Passive: the agents watch the kernel. Confirm that an active test runs between jobs.")
                if facts.has("kernel_log_readable")
                else ("manual", "No agent was seen. Ask what checks the provider runs.")
            ),
            "Run the agent, and prony node check --active between jobs.",
        ),
    ],
}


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
    absent: Verdict = ("fail", "No Prometheus was found; name one with --prometheus.")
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
