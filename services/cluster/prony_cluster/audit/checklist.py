"""The monitoring that a GPU cluster's users should expect."""

from typing import NamedTuple

from prony_cluster.audit.evaluators import (
    Evaluator,
    api_access,
    container_profiling,
    counter_access,
    exporters,
    gpu_quotas,
    has_gb200,
    has_gpu_links,
    has_inference_server,
    has_rdma,
    health_checks,
    if_gpus,
    job_history,
    kernel_logs,
    manual,
    node_inventory,
    only_if,
    quotas,
    ready_to_profile,
    scraped,
    slurm_accounting,
)

STACK = "Install kube-prometheus-stack with deploy/monitoring/kube-prometheus-stack.yaml."
AGENT = "Set the chart's agent.enabled and monitoring.podMonitor."
DCGM = "Run dcgm-exporter with deploy/monitoring/dcgm-counters.csv, or AMD's exporter."
SENSORS = "Load the hwmon drivers for node-exporter, or run ipmi_exporter."


class Item(NamedTuple):
    id: str
    title: str
    evaluate: Evaluator
    fix: str


CHECKLIST = {
    "Cluster overview": [
        Item("inventory", "Counts of nodes, pods and workloads", node_inventory, STACK),
        Item("node_health", "Each node's present health", node_inventory, STACK),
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
            slurm_accounting,
            "Run slurmdbd, and prony node agent --slurm on a login node.",
        ),
        Item(
            "exporters",
            "kube-state-metrics, node-exporter, cAdvisor and a GPU exporter",
            exporters,
            f"{STACK} {DCGM}",
        ),
        Item(
            "gpu_quotas",
            "GPU quotas, and their use by team",
            if_gpus(gpu_quotas),
            "Give each team's namespace a ResourceQuota on requests.nvidia.com/gpu.",
        ),
        Item("gpu_availability", "Which GPU nodes are free", if_gpus(node_inventory), STACK),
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
            if_gpus(scraped("gpu_utilization", "gpu_memory", "gpu_power", "gpu_temperature")),
            DCGM,
        ),
        Item(
            "kv_cache",
            "KV-cache use, for autoscaling",
            only_if(has_inference_server, "No inference server is scraped.", scraped("kv_cache_usage")),
            "Annotate the server with prony.dev/scrape; see deploy/monitoring/autoscaling.yaml.",
        ),
        Item(
            "alerting",
            "Alerts, and a receiver for them",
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
            kernel_logs,
            f"{AGENT} Or ship it: deploy/monitoring/alloy.yaml.",
        ),
        Item(
            "gb200",
            "GB200 NVL72: clique, IMEX and C2C",
            only_if(has_gb200, "No node is a GB200.", scraped("fabric_cliques", "imex_ready", "c2c_links_down")),
            f"{AGENT} Also set agent.runtimeClassName.",
        ),
    ],
    "Profiling": [
        Item(
            "ncu_on_path",
            "ncu is on the users' PATH",
            if_gpus(ready_to_profile("ncu_on_path")),
            "Install Nsight Compute in the nodes' image.",
        ),
        Item(
            "gpu_counters",
            "GPU counters can be read without root",
            if_gpus(counter_access),
            "Set NVreg_RestrictProfilingToAdminUsers=0, and reload the driver.",
        ),
        Item(
            "container_profiling",
            "Profiling works from a container",
            if_gpus(container_profiling),
            "See docs/ncu.md: the driver's option, or profiler.sysAdminNamespaces.",
        ),
        Item(
            "profiling_guide",
            "Users know how to profile a kernel",
            manual("Prony cannot see what users are taught."),
            "Point them to docs/ncu.md.",
        ),
        Item(
            "perf",
            "perf works without root",
            ready_to_profile("perf_event_paranoid", "kptr_restrict"),
            "sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=0",
        ),
    ],
    "Network": [
        Item(
            "nvlink",
            "NVLink or XGMI throughput",
            only_if(
                has_gpu_links,
                "No node's GPUs are known to have such links.",
                scraped("nvlink_throughput|xgmi_throughput"),
            ),
            DCGM,
        ),
        Item("pcie_throughput", "PCIe throughput", if_gpus(scraped("pcie_throughput")), DCGM),
        Item(
            "infiniband",
            "InfiniBand or RoCEv2 throughput",
            only_if(has_rdma, "No node offers RDMA.", scraped("infiniband_in", "infiniband_out")),
            "Turn on node-exporter's infiniband collector.",
        ),
    ],
    "Resource management": [
        Item(
            "quotas",
            "Quotas for users and groups",
            quotas,
            "Give each team's namespace a ResourceQuota.",
        ),
        Item("node_availability", "Which nodes are available", node_inventory, STACK),
        Item("job_history", "The scheduler's job history", job_history, f"{STACK} For Slurm, run slurmdbd."),
    ],
    "The provider": [
        Item(
            "console",
            "A console, a CLI or an API",
            api_access,
            "Ask the provider.",
        ),
        Item("support", "24/7 support", manual("Check your contract."), "Ask the provider."),
        Item(
            "security",
            "A process for security fixes, with notice",
            manual("Check your contract."),
            "Ask the provider.",
        ),
        Item(
            "health_checks",
            "Active and passive health checks",
            health_checks,
            "Run the agent, and prony node check --active between jobs.",
        ),
    ],
}
