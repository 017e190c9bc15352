"""What the audit has read, and the functions that evaluate an item from it. Only what was observed passes."""

from collections.abc import Callable
from dataclasses import dataclass

from prony_cluster.sources import NAME_A_PROMETHEUS
from prony_common.checks import Check, CheckStatus
from prony_kube.backends import TimeSeries
from prony_kube.names import Json
from prony_kube.objects import GPU, amounts, dig, gpus_in
from prony_triage.index import join_words

Evaluation = tuple[CheckStatus, str]
"""A status, and the evidence for it."""
NO_PROMETHEUS: Evaluation = ("fail", f"No Prometheus was found. {NAME_A_PROMETHEUS}")
PROFILE_IN_A_POD = "prony cluster audit --profile-in NAMESPACE"


class NotRead(Exception):
    """An evaluator needs series that could not be read. The message says why."""


@dataclass
class Facts:
    """A field is None if it could not be read."""

    nodes: list[Json] | None
    quotas: list[Json] | None
    series: dict[str, list[TimeSeries]]
    """By query name, of the queries that were answered."""
    unread: dict[str, str]
    """By query name, why it was not. A query is in neither if the cluster is known to have no Prometheus."""
    alerting: Evaluation
    has_log_store: bool
    host_checks: dict[str, Check]
    """The profiling and Slurm checks of the host that runs the audit, by id."""
    pod_profiling: Check | None
    """Whether a pod could profile a kernel, if one was tried."""

    def require(self, *queries: str) -> None:
        """Raises NotRead if one of them was not read, unless another has series, which settles it."""
        reasons = [self.unread[query] for query in queries if query in self.unread]
        if reasons and not any(map(self.series.get, queries)):
            raise NotRead(reasons[0])

    def series_of(self, query: str) -> list[TimeSeries]:
        self.require(query)
        return self.series.get(query, [])

    def has_series(self, *queries: str) -> bool:
        self.require(*queries)
        return any(map(self.series.get, queries))

    def surely_lacks(self, *queries: str) -> bool:
        return not any(query in self.unread or self.series.get(query) for query in queries)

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
        if not facts.series and not facts.unread:
            return NO_PROMETHEUS
        choices = [each.split("|") for each in queries]
        if missing := [" or ".join(names) for names in choices if facts.surely_lacks(*names)]:
            return "fail", f"Prometheus has no series for {join_words(missing, len(missing))}."
        for names in choices:
            facts.require(*names)
        present = [name for names in choices for name in names if facts.series.get(name)]
        counts = ", ".join(f"{name} ({len(facts.series[name])})" for name in present)
        return "pass", f"Series: {counts}."

    return evaluate


def only_if(applies: Callable[[Facts], bool], otherwise: str, evaluator: Evaluator) -> Evaluator:
    """Skips an item that does not apply, which can be known only if the nodes were read."""

    def evaluate(facts: Facts) -> Evaluation:
        try:
            status, evidence = evaluator(facts)
        except NotRead:
            if facts.nodes is None or applies(facts):
                raise
            return "skip", otherwise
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
    status, evidence = scraped(*queries)(facts)
    if status == "pass" and facts.nodes is None and not facts.has_series("gpu_power"):
        return "unknown", f"The nodes were not read, so it is not known if a GPU exporter is needed. {evidence}"
    return status, evidence


def _some_nodes(nodes: list[str], query: str) -> str:
    named = join_words(nodes)
    return f"{named}; prony cluster query {query} lists all" if named.endswith(" more") else named


def kernel_logs(facts: Facts) -> Evaluation:
    agents = facts.series_of("kernel_log_readable")
    if failing := [each.labels.get("node", "") for each in agents if not each.value]:
        return "fail", f"The agent cannot read it on {_some_nodes(failing, 'kernel_log_readable')}."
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
        reported = [each for each in facts.series.get("profiling_ready", []) if each.labels.get("check") in settings]
        if failing := [f"{each.labels.get('node')} ({each.labels['check']})" for each in reported if not each.value]:
            return "fail", f"It fails on {_some_nodes(failing, 'profiling_ready')}."
        if reported:
            nodes = {each.labels.get("node") for each in reported}
            return "pass", f"It passes on all {len(nodes)} node(s) with an agent."
        if checks := [facts.host_checks[name] for name in settings if name in facts.host_checks]:
            evidence = f"On this host, {join_words(check.detail for check in checks)}."
            return "pass" if all(check.passed for check in checks) else "fail", evidence
        facts.require("profiling_ready")
        return "unknown", "No agent reports it. Run prony node check on a GPU node."

    return evaluate


def counter_access(facts: Facts) -> Evaluation:
    if check := facts.pod_profiling or facts.host_checks.get("gpu_counters"):
        return check.status, f"{check.detail} {check.fix}".strip()
    status, evidence = ready_to_profile("gpu_counters_open")(facts)
    if status == "fail":
        return "fail", f"The driver restricts the counters to root. {evidence}"
    return "unknown", f"No kernel was profiled. Run prony cluster audit on a GPU node, or {PROFILE_IN_A_POD}."


def container_profiling(facts: Facts) -> Evaluation:
    if facts.pod_profiling:
        return counter_access(facts)
    return "unknown", f"No pod was tried. Run {PROFILE_IN_A_POD}."


def api_access(facts: Facts) -> Evaluation:
    if facts.nodes is None:
        return "unknown", "The API did not list the nodes."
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
