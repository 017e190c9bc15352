"""What the audit has read, and the functions that evaluate an item from it. Only what was observed passes."""

from collections.abc import Callable
from dataclasses import dataclass

from prony_common.checks import Check, CheckStatus
from prony_kube.backends import TimeSeries
from prony_kube.names import Json
from prony_kube.objects import GPU, amounts, dig, gpus_in
from prony_triage.index import join_words

Evaluation = tuple[CheckStatus, str]
"""A status, and the evidence for it."""


@dataclass
class Facts:
    """A field is None if it could not be read."""

    nodes: list[Json] | None
    quotas: list[Json] | None
    series: dict[str, list[TimeSeries]] | None
    """By query name."""
    without_prometheus: Evaluation
    alerting: Evaluation
    has_log_store: bool
    host_checks: dict[str, Check]
    """The profiling and Slurm checks of the host that runs the audit, by id."""
    pod_profiling: Check | None
    """Whether a pod could profile a kernel, if one was tried."""

    def series_of(self, query: str) -> list[TimeSeries]:
        return (self.series or {}).get(query, [])

    def has_series(self, *queries: str) -> bool:
        return any(map(self.series_of, queries))

    def has_node_label(self, key: str, containing: str = "") -> bool:
        all_labels = (dig(node, "metadata.labels", {}) for node in self.nodes or [])
        return any(key in labels and containing in labels[key] for labels in all_labels)

    @property
    def gpus(self) -> int:
        return sum(gpus_in(amounts(dig(node, "status.allocatable"))) for node in self.nodes or [])


Evaluator = Callable[[Facts], Evaluation]


def scraped(*queries: str) -> Evaluator:
    """Passes if each query has series. For names joined by |, one of them is enough."""

    def evaluate(facts: Facts) -> Evaluation:
        if facts.series is None:
            return facts.without_prometheus
        if missing := [each.replace("|", " or ") for each in queries if not facts.has_series(*each.split("|"))]:
            return "fail", f"Prometheus has no series for {join_words(missing, 6)}."
        present = [name for each in queries for name in each.split("|") if facts.has_series(name)]
        counts = ", ".join(f"{name} ({len(facts.series_of(name))})" for name in present)
        return "pass", f"Series: {counts}."

    return evaluate


def only_if(applies: Callable[[Facts], bool], otherwise: str, evaluator: Evaluator) -> Evaluator:
    """Skips an item that does not apply, which can be known only if the nodes were read."""

    def evaluate(facts: Facts) -> Evaluation:
        status, evidence = evaluator(facts)
        if status == "pass" or applies(facts):
            return status, evidence
        if facts.nodes is None:
            return "unknown", f"The nodes were not read. {evidence}"
        return "skip", otherwise

    return evaluate


def if_gpus(evaluator: Evaluator) -> Evaluator:
    return only_if(lambda facts: bool(facts.gpus) or facts.has_series("gpu_power"), "No node has a GPU.", evaluator)


def manual(why: str) -> Evaluator:
    return lambda _: ("unknown", why)


def node_inventory(facts: Facts) -> Evaluation:
    if facts.nodes is None:
        return scraped("nodes", "nodes_not_ready", "pods")(facts)
    counts = f"{len(facts.nodes)} node(s) and {facts.gpus} GPU(s)"
    return "pass", f"The API lists {counts}, with their conditions; prony cluster overview shows them."


def exporters(facts: Facts) -> Evaluation:
    queries = ["nodes", "memory_utilization", "pod_memory"]
    if facts.gpus:
        queries.append("gpu_power")
    return scraped(*queries)(facts)


def kernel_logs(facts: Facts) -> Evaluation:
    agents = facts.series_of("kernel_log_readable")
    if failing := [each.labels.get("node", "") for each in agents if not each.value]:
        return "fail", f"The agent cannot read it on {join_words(failing)}."
    if agents:
        return "pass", f"Agents read it on {len(agents)} node(s)."
    if facts.has_log_store:
        return "unknown", "Confirm with: prony cluster logs '' --source kernel"
    return "fail", "No agent reports, and no log store is named."


def gpu_quotas(facts: Facts) -> Evaluation:
    namespaces = {
        quota["metadata"]["namespace"]
        for quota in facts.quotas or []
        if any(GPU.search(key) for key in dig(quota, "spec.hard", {}))
    }
    if namespaces or facts.has_series("slurm_quotas"):
        return "pass", f"GPU quotas apply to {join_words(sorted(namespaces)) or 'users of Slurm'}."
    if facts.quotas is None:
        return "unknown", "The quotas could not be read."
    return "fail", "No ResourceQuota limits GPUs."


def quotas(facts: Facts) -> Evaluation:
    if facts.quotas:
        return "pass", f"There are {len(facts.quotas)} ResourceQuota(s)."
    return gpu_quotas(facts)


def slurm_accounting(facts: Facts) -> Evaluation:
    if check := facts.host_checks.get("slurm"):
        return check.status, check.detail
    if facts.has_series("slurm_nodes"):
        return scraped("slurm_history")(facts)
    return "skip", "No Slurm was found, here or in Prometheus."


def job_history(facts: Facts) -> Evaluation:
    status, evidence = slurm_accounting(facts)
    return scraped("pods", "trend")(facts) if status == "skip" else (status, evidence)


def ready_to_profile(*settings: str) -> Evaluator:
    def evaluate(facts: Facts) -> Evaluation:
        reported = [each for each in facts.series_of("profiling_ready") if each.labels.get("check") in settings]
        if failing := [f"{each.labels.get('node')} ({each.labels['check']})" for each in reported if not each.value]:
            return "fail", f"It fails on {join_words(failing)}."
        if reported:
            nodes = {each.labels.get("node") for each in reported}
            return "pass", f"It passes on all {len(nodes)} node(s) with an agent."
        if checks := [facts.host_checks[name] for name in settings if name in facts.host_checks]:
            evidence = f"On this host, {join_words(check.detail for check in checks)}."
            return "pass" if all(check.passed for check in checks) else "fail", evidence
        return "unknown", "No agent reports it. Run prony node check on a GPU node."

    return evaluate


def counter_access(facts: Facts) -> Evaluation:
    if check := facts.pod_profiling or facts.host_checks.get("gpu_counters"):
        return check.status, f"{check.detail} {check.fix}".strip()
    status, evidence = ready_to_profile("gpu_counters_open")(facts)
    if status == "fail":
        return "fail", f"The driver restricts the counters to root. {evidence}"
    return "unknown", "No kernel was profiled. Add --profile-in NAMESPACE, or run this on a GPU node."


def container_profiling(facts: Facts) -> Evaluation:
    if facts.pod_profiling:
        return counter_access(facts)
    return "unknown", "No pod was tried. Add --profile-in NAMESPACE."


def api_access(facts: Facts) -> Evaluation:
    if facts.nodes is None:
        return "unknown", "No API was reached."
    return "pass", "The Kubernetes API answers."


def health_checks(facts: Facts) -> Evaluation:
    if facts.has_series("kernel_log_readable"):
        return "unknown", "Passive: the agents watch the kernel. Confirm that an active test runs between jobs."
    return "unknown", "No agent was seen. Ask what checks the provider runs."


def has_inference_server(facts: Facts) -> bool:
    return facts.has_series("requests_running")


def has_gb200(facts: Facts) -> bool:
    return any(facts.has_node_label("nvidia.com/gpu.product", model) for model in ("GB200", "GB300"))


def has_rdma(facts: Facts) -> bool:
    if facts.has_node_label("feature.node.kubernetes.io/rdma.available"):
        return True
    resources = (key for node in facts.nodes or [] for key in dig(node, "status.allocatable", {}))
    return any("rdma" in key or "mlnx" in key for key in resources)


def has_gpu_links(facts: Facts) -> bool:
    models = ("SXM", "HBM3", "H200", "B200", "B300", "NVL")
    has_nvlink = any(facts.has_node_label("nvidia.com/gpu.product", model) for model in models)
    return has_nvlink or facts.has_node_label("amd.com/gpu.product-name", "MI")
