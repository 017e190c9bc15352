"""What the audit has seen, and the ways to judge a line by it. Only what was seen passes."""

from collections.abc import Callable
from dataclasses import dataclass

from prony_kube.backends import Series
from prony_kube.names import Json
from prony_kube.objects import GPU, amounts, dig, gpus_in
from prony_monitoring.checks import Check, Outcome
from prony_triage.scene import listing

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


def from_the_api(facts: Facts) -> Verdict:
    if facts.nodes is None:
        return scraped("nodes", "nodes_not_ready", "pods")(facts)
    return (
        "pass",
        f"The API lists {len(facts.nodes)} node(s) and {facts.gpus} GPU(s), with their conditions; prony "
        "cluster overview shows them.",
    )


def gpu_quotas(facts: Facts) -> Verdict:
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


def slurm_accounting(facts: Facts) -> Verdict:
    if own := facts.of_this_host.get("slurm"):
        return own.status, own.evidence
    return (
        scraped("slurm_history")(facts)
        if facts.has("slurm_nodes")
        else ("not-applicable", "No Slurm was found, here or in Prometheus.")
    )


def job_history(facts: Facts) -> Verdict:
    return verdict if (verdict := slurm_accounting(facts))[0] != "not-applicable" else scraped("pods", "trend")(facts)


def ready_to_profile(*checks: str) -> Judge:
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


def counter_access(facts: Facts) -> Verdict:
    if facts.counters:
        return facts.counters.status, f"{facts.counters.evidence} {facts.counters.fix}".strip()
    if (setting := ready_to_profile("gpu_counters_open")(facts))[0] == "fail":
        return "fail", f"The driver restricts the counters to root. {setting[1]}"
    return "manual", "No kernel was profiled. Add --profile-in NAMESPACE, or run this on a GPU node."


def in_a_container(facts: Facts) -> Verdict:
    return (
        counter_access(facts)
        if facts.counters and facts.counters.section == "pod"
        else ("manual", "No pod was tried. Add --profile-in NAMESPACE.")
    )


def is_gb200(facts: Facts) -> bool:
    return facts.labelled("nvidia.com/gpu.product", "GB200") or facts.labelled("nvidia.com/gpu.product", "GB300")


def has_rdma(facts: Facts) -> bool:
    offered = (key for node in facts.nodes or [] for key in dig(node, "status.allocatable", {}))
    return facts.labelled("feature.node.kubernetes.io/rdma.available") or any(
        "rdma" in key or "mlnx" in key for key in offered
    )


def has_links(facts: Facts) -> bool:
    return any(
        facts.labelled("nvidia.com/gpu.product", name) for name in ("SXM", "HBM3", "H200", "B200", "B300", "NVL")
    ) or facts.labelled("amd.com/gpu.product-name", "MI")
