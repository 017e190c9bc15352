"""Every named query. Rates are over five minutes, since samples may be a minute apart."""

from collections.abc import Callable

from prony_monitoring.promql import Query, either, per_gpu, series, with_node
from prony_monitoring.servers import server_signal

GPU = ("node", "gpu")
POD = ("namespace", "pod")
SERVER = ("namespace", "model_name")
RUN = ("namespace", "benchmark")
PLATFORM = ("namespace",)
PORT = ("node", "device", "port")
DEVICE = ("node", "device")
# Dense FP16 peaks, by a pattern for DCGM's modelName. The first match is used.
PEAK_TFLOPS = {
    "GB200": 2500,
    "B200": 2250,
    "H[12]00 NVL": 835,
    "H100 PCIe": 756,
    "H[12]00": 989,
    "A100": 312,
    "L40S": 362,
    "L4": 121,
}
# The names that DCGM 4.6 and 4.7 gave to fields, each with what turns its unit into the old one.
NEW_DCGM_NAMES = {
    "DEV_POWER_USAGE": ("DEV_BOARD_POWER_WATTS", ""),
    "DEV_GPU_TEMP": ("DEV_GPU_TEMP_CELSIUS", ""),
    "DEV_MEMORY_TEMP": ("DEV_MEMORY_TEMP_CELSIUS", ""),
    "DEV_ROW_REMAP_FAILURE": ("DEV_ROW_REMAP_FAILED", ""),
    "DEV_PCIE_REPLAY_COUNTER": ("DEV_PCIE_REPLAY_TOTAL", ""),
    "DEV_XID_ERRORS": ("DEV_XID_ERROR", ""),
    "PROF_GR_ENGINE_ACTIVE": ("PROF_GR_ENGINE_UTIL_RATIO", ""),
    "PROF_PIPE_TENSOR_ACTIVE": ("PROF_TENSOR_UTIL_RATIO", ""),
    "DEV_FB_USED": ("DEV_FB_USED_BYTES", " / 1048576"),
    "DEV_FB_FREE": ("DEV_FB_FREE_BYTES", " / 1048576"),
    "DEV_SM_CLOCK": ("DEV_SM_CLOCK_HERTZ", " / 1e6"),
    "DEV_FAN_SPEED": ("DEV_FAN_SPEED_RATIO", " * 100"),
}
CRITICAL_XIDS = (
    46,
    48,
    54,
    62,
    64,
    74,
    79,
    95,
    109,
    110,
    119,
    120,
    136,
    140,
    143,
    151,
    155,
    156,
    158,
    167,
    169,
    171,
    172,
)
SLOWDOWNS = (0x8, 0x20, 0x40, 0x80)
REAL_NICS = 'device!~"lo|veth.*|cali.*|lxc.*|cni.*|flannel.*|docker.*|br-.*"'
REAL_DISKS = 'device!~"(loop|ram|dm-|md).*"'
FILESYSTEMS = 'fstype!~"tmpfs|overlay|squashfs|ramfs"'
CONTAINERS = 'container!="",container!="POD"'
SHORT_API_CALLS = 'verb!~"WATCH|CONNECT",subresource!~"log|proxy|exec|portforward|attach"'


def rate(selector: str) -> str:
    return f"rate({selector}[5m])"


def node_gauge(name: str, matchers: str = "") -> str:
    return with_node(series(name, matchers))


def node_rate(name: str, matchers: str = "") -> str:
    return with_node(rate(series(name, matchers)))


def dcgm(field: str, matchers: str = "", function: Callable[[str], str] = str) -> str:
    """Under its old name or its new one. A `function` drops the name, so each name needs its own call."""
    old = function(series(f"DCGM_FI_{field}", matchers))
    if field not in NEW_DCGM_NAMES:
        return old
    name, conversion = NEW_DCGM_NAMES[field]
    return either(old, dcgm(name, matchers, function) + conversion)


def amd(name: str, matchers: str = "") -> str:
    return series(f"(amd_)?{name}", matchers)


def mean(selector: str) -> str:
    return f"avg_over_time({selector}[5m])"


def any_vendor(nvidia: str, *others: str) -> str:
    return either(*map(per_gpu, (nvidia, *others)))


def over_partitions(selector: str, operator: str = "sum") -> str:
    """Combines a GPU's MIG instances, or AMD's partitions."""
    return f"{operator} without (GPU_I_ID, gpu_partition_id) ({per_gpu(selector, 'GPU_I_ID', 'gpu_partition_id')})"


def kube_state(name: str, matchers: str = "") -> str:
    """A kube-state-metrics series, counted once even if that runs twice."""
    return f"max without (instance, job) ({series(name, matchers, 'node' if '_node_' in name else 'namespace')})"


def hwmon(name: str, chips: str, sensors: str = "") -> str:
    """A hwmon metric, for the chips whose driver matches `chips` and the sensors whose label matches `sensors`."""
    drivers = series("node_hwmon_chip_names", f'chip_name=~"{chips}"')
    expression = f"{series(name)} and on (instance, chip) {drivers}"
    if sensors:
        labels = series("node_hwmon_sensor_label", f'label=~"{sensors}"')
        expression += f" and on (instance, chip, sensor) {labels}"
    return with_node(expression)


def temperature(chips: str, sensors: str = "") -> str:
    return hwmon("node_hwmon_temp_celsius", chips, sensors)


_GPU_MEMORY_USED = either(over_partitions(dcgm("DEV_FB_USED")), over_partitions(amd("gpu_used_vram")))
_GPU_MEMORY_TOTAL = either(
    over_partitions(f"{dcgm('DEV_FB_USED')} + {dcgm('DEV_FB_FREE')}"), over_partitions(amd("gpu_total_vram"))
)
_TFLOPS = either(
    *(
        over_partitions(dcgm("PROF_PIPE_TENSOR_ACTIVE", f'modelName=~".*{model}([^0-9].*)?"', mean), "avg")
        + f" * {peak}"
        for model, peak in PEAK_TFLOPS.items()
    )
)
_REASONS = per_gpu(series("DCGM_FI_DEV_(CLOCKS_EVENT|CLOCK_THROTTLE)_REASONS"))
# GPU_UTIL_RATIO is a whole percentage in DCGM 4.6, and a ratio from 4.7, which also brought fields in base units.
_UTIL_RATIO = dcgm("DEV_GPU_UTIL_RATIO")
_IS_DCGM_4_7 = per_gpu(
    either(dcgm("DEV_(FB_USED_BYTES|SM_CLOCK_HERTZ|GPU_ENERGY_JOULES_TOTAL)"), f"{_UTIL_RATIO} % 1 > 0")
)
_NEW_GPU_UTIL = either(f"100 * {per_gpu(mean(_UTIL_RATIO))} and {_IS_DCGM_4_7}", per_gpu(mean(_UTIL_RATIO)))
_GPUS = 'resource=~"nvidia_com_gpu|amd_com_gpu"'
_ACTIVE = f"""and on (namespace, pod) {kube_state("kube_pod_status_phase", 'phase=~"Pending|Running"')} == 1"""
_WATTS = (mean(amd(f"gpu_{name}")) for name in ("power_usage", "package_power", "average_package_power"))
_BOARD_WATTS = any_vendor(dcgm("DEV_POWER_USAGE", function=mean), *_WATTS)
_AMD_TEMPERATURES = (f"{amd(f'gpu_{sensor}_temperature')} > 0" for sensor in ("junction", "edge"))  # MI3xx, MI2xx
_KINDS = {"Deployment": "deployment_status_replicas", "StatefulSet": "statefulset_replicas", "Job": "job_status_active"}
_WORKLOADS = either(
    *(
        f'label_replace({kube_state(f"kube_{name}")} > bool 0, "kind", "{kind}", "", "")'
        for kind, name in _KINDS.items()
    )
)
_NODE_WATTS = either(
    hwmon("node_hwmon_power_average_watt", ".*power_meter"), node_gauge("ipmi_dcmi_power_consumption_watts")
)


def new_critical_xids() -> str:
    """1 for each critical code of the last 15 minutes. A node's agent decides while it reads the kernel's log.

    DCGM has only a GPU's last code, and keeps it until the exporter restarts. So a code counts from when it appears,
    whether it then stays or another takes its place.
    """
    age = "time() - " + node_gauge("prony_node_kernel_event_timestamp_seconds", 'kind="xid",severity="critical"')
    logged = f'label_replace(group without () ({age} < 900), "gpu", "$1", "device", "(.+)")'
    last = f'count_values without () ("code", {per_gpu(dcgm("DEV_XID_ERRORS"))})'
    appeared = f"max_over_time(({last} unless max_over_time({last}[5m:1m] offset 1m))[15m:1m])"
    marked = f'label_replace({appeared}, "severity", "critical", "code", "{"|".join(map(str, CRITICAL_XIDS))}")'
    critical = f'{marked} and on (severity) label_replace(vector(1), "severity", "critical", "", "")'
    return either(logged, f"({critical}) unless on (node) {node_gauge('prony_node_kernel_log_readable')} == 1")


def operator_series(name: str, matchers: str = "") -> str:
    return series(f"prony_operator_{name}", matchers)


QUERIES: dict[str, Query] = {
    # The cluster
    "nodes": Query("Nodes", "none", kube_state("kube_node_info"), ()),
    "nodes_not_ready": Query(
        "Not ready", "none", "1 - " + kube_state("kube_node_status_condition", 'condition="Ready",status="true"')
    ),
    "node_conditions": Query(
        "Pressure and GPU faults",
        "none",
        kube_state("kube_node_status_condition", 'condition=~".*Pressure|GpuFault",status="true"'),
        ("node", "condition"),
    ),
    "pods": Query("Pods", "none", kube_state("kube_pod_status_phase"), ("phase",)),
    "workloads": Query("Workloads", "none", _WORKLOADS, ("kind",)),
    "pods_pending": Query(
        "Pending pods", "none", kube_state("kube_pod_status_phase", 'phase="Pending"'), ("namespace",)
    ),
    "pod_restarts": Query(
        "Restarts in 15 min",
        "none",
        f"increase({series('kube_pod_container_status_restarts_total', '', 'namespace')}[15m]) > 0",
        POD,
    ),
    "scaling_events": Query(
        "Scaling events in 15 min",
        "none",
        f"changes({series('kube_deployment_spec_replicas|kube_statefulset_replicas', '', 'namespace')}[15m])",
        ("namespace",),
    ),
    "gpus_allocatable": Query("GPUs", "none", kube_state("kube_node_status_allocatable", _GPUS)),
    "gpus_requested": Query(
        "GPUs in use, by team",
        "none",
        f"""{kube_state("kube_pod_container_resource_requests", f'{_GPUS},node!=""')} {_ACTIVE}""",
        ("namespace",),
    ),
    "gpu_quota_used": Query(
        "GPU quota in use",
        "percent",
        kube_state("kube_resourcequota", 'resource=~".*/gpu",type="used"'),
        ("namespace",),
        "ratio",
        kube_state("kube_resourcequota", 'resource=~".*/gpu",type="hard"'),
    ),
    "cpu_utilization": Query(
        "CPU",
        "percent",
        node_rate("node_cpu_seconds_total", 'mode!="idle"'),
        aggregation="ratio",
        denominator=node_rate("node_cpu_seconds_total"),
    ),
    "memory_utilization": Query(
        "Memory",
        "percent",
        with_node(f"{series('node_memory_MemTotal_bytes')} - {series('node_memory_MemAvailable_bytes')}"),
        aggregation="ratio",
        denominator=node_gauge("node_memory_MemTotal_bytes"),
    ),
    "pod_cpu": Query(
        "CPU cores, by pod", "none", rate(series("container_cpu_usage_seconds_total", CONTAINERS, "pod")), POD
    ),
    "pod_memory": Query(
        "Memory, by pod", "bytes", series("container_memory_working_set_bytes", CONTAINERS, "pod"), POD
    ),
    "pod_disk": Query(
        "Disk reads and writes, by pod",
        "Bps",
        " + ".join(rate(series(f"container_fs_{way}_bytes_total", CONTAINERS, "pod")) for way in ("reads", "writes")),
        POD,
    ),
    "pod_network": Query(
        "Network in and out, by pod",
        "Bps",
        " + ".join(
            rate(series(f"container_network_{way}_bytes_total", 'pod!=""', "pod")) for way in ("receive", "transmit")
        ),
        POD,
    ),
    # The control plane
    "apiserver_latency": Query(
        "API server p99",
        "s",
        rate(series("apiserver_request_duration_seconds_bucket", SHORT_API_CALLS)),
        ("verb",),
        "p99",
    ),
    "apiserver_requests": Query("API server requests", "reqps", rate(series("apiserver_request_total")), ("code",)),
    "apiserver_errors": Query(
        "API server errors",
        "percent",
        f"{rate(series('apiserver_request_total', 'code=~`5..`'))} or 0 * {rate(series('apiserver_request_total'))}",
        (),
        "ratio",
        rate(series("apiserver_request_total")),
    ),
    "etcd_fsync": Query(
        "etcd fsync p99", "s", rate(series("etcd_disk_wal_fsync_duration_seconds_bucket")), ("instance",), "p99"
    ),
    "etcd_leader": Query("etcd has a leader", "none", series("etcd_server_has_leader"), ("instance",), "min"),
    "controller_queues": Query(
        "Controller manager's queues", "none", series("workqueue_depth", 'job=~".*controller-manager.*"'), ("name",)
    ),
    "scheduler_latency": Query(
        "Scheduling attempt p99", "s", rate(series("scheduler_scheduling_attempt_duration_seconds_bucket")), (), "p99"
    ),
    "scheduler_pending": Query("Pods in the scheduler's queues", "none", series("scheduler_pending_pods"), ("queue",)),
    "scheduler_preemptions": Query("Preemptions", "ops", rate(series("scheduler_preemption_attempts_total")), ()),
    "kubelet_pods": Query("Pods on each kubelet", "none", node_gauge("kubelet_running_pods")),
    # GPUs
    "gpu_utilization": Query(
        "GPU use",
        "percent",
        either(
            any_vendor(dcgm("DEV_GPU_UTIL", function=mean), mean(amd("gpu_gfx_activity"))),
            _NEW_GPU_UTIL,
            "100 * " + over_partitions(dcgm("PROF_GR_ENGINE_ACTIVE", function=mean), "avg"),
        ),
        GPU,
        "avg",
    ),
    "gpu_tflops": Query("Tensor TFLOPS (FP16, estimated)", "none", _TFLOPS, GPU),
    "gpu_tflops_each": Query("Tensor TFLOPS per GPU (FP16, estimated)", "none", _TFLOPS, GPU, "avg"),
    "gpu_memory": Query("GPU memory in use", "percent", _GPU_MEMORY_USED, GPU, "ratio", _GPU_MEMORY_TOTAL),
    "gpu_power": Query("GPU power", "watt", _BOARD_WATTS, GPU),
    "gpu_temperature": Query(
        "GPU temperature", "celsius", any_vendor(dcgm("DEV_GPU_TEMP"), *_AMD_TEMPERATURES), GPU, "max"
    ),
    "gpu_memory_temperature": Query(
        "GPU memory temperature",
        "celsius",
        any_vendor(dcgm("DEV_MEMORY_TEMP"), amd("gpu_memory_temperature")),
        GPU,
        "max",
    ),
    "gpu_fan": Query("GPU fans", "percent", any_vendor(dcgm("DEV_FAN_SPEED")), GPU, "max"),
    "gpu_clock": Query(
        "GPU clock",
        "rotmhz",
        any_vendor(dcgm("DEV_SM_CLOCK"), amd("gpu_clock", 'clock_type=~"(?i).*system"')),
        GPU,
        "avg",
    ),
    "gpu_slowdown": Query(
        "Throttled by heat or a power brake",
        "none",
        "(" + " + ".join(f"floor({_REASONS} / {bit}) % 2" for bit in SLOWDOWNS) + ") > bool 0",
        GPU,
    ),
    "ecc_uncorrectable": Query(
        "Uncorrectable ECC errors",
        "ops",
        any_vendor(dcgm("DEV_ECC_DBE_VOL_TOTAL", function=rate), rate(amd("gpu_ecc_uncorrect_total"))),
        GPU,
    ),
    "ecc_uncorrectable_count": Query(
        "Uncorrectable ECC errors so far",
        "none",
        any_vendor(dcgm("DEV_ECC_DBE_VOL_TOTAL"), amd("gpu_ecc_uncorrect_total")),
        GPU,
    ),
    "ecc_correctable": Query(
        "Correctable ECC errors",
        "ops",
        any_vendor(dcgm("DEV_ECC_SBE_VOL_TOTAL", function=rate), rate(amd("gpu_ecc_correct_total"))),
        GPU,
    ),
    "row_remap_failure": Query("Row remapping has failed", "none", any_vendor(dcgm("DEV_ROW_REMAP_FAILURE")), GPU),
    "last_xid": Query("Last Xid, from DCGM", "none", any_vendor(dcgm("DEV_XID_ERRORS")), GPU, "max"),
    "critical_xid": Query(
        "Last Xid, if it is critical",
        "none",
        any_vendor(either(*(f"{dcgm('DEV_XID_ERRORS')} == {xid}" for xid in CRITICAL_XIDS))),
        GPU,
        "max",
    ),
    "new_critical_xids": Query("Critical Xids in 15 min", "none", new_critical_xids(), (*GPU, "code"), "max"),
    "kernel_events": Query(
        "Kernel events since boot", "none", node_gauge("prony_node_kernel_events_total"), ("node", "kind", "code")
    ),
    "kernel_event_age": Query(
        "Time since the last kernel event",
        "s",
        f"time() - {node_gauge('prony_node_kernel_event_timestamp_seconds')}",
        ("node", "kind", "code", "severity"),
        "min",
    ),
    "kernel_log_readable": Query(
        "The agent reads the kernel's log", "none", node_gauge("prony_node_kernel_log_readable"), aggregation="min"
    ),
    "profiling_ready": Query(
        "Ready for profiling", "none", node_gauge("prony_node_profiling_ready"), ("node", "check"), "min"
    ),
    # The fabric
    "nvlink_throughput": Query(
        "NVLink, in and out",
        "Bps",
        any_vendor(
            f"{dcgm('PROF_NVLINK_TX_BYTES')} + {dcgm('PROF_NVLINK_RX_BYTES')}",
            rate(series("prony_node_nvlink_bytes_total")),
        ),
        GPU,
    ),
    "xgmi_throughput": Query(
        "XGMI, in and out",
        "Bps",
        "1000 * "
        + per_gpu(f"sum without (link_index) ({rate(amd('gpu_xgmi_link_rx'))} + {rate(amd('gpu_xgmi_link_tx'))})"),
        GPU,
    ),
    "pcie_throughput": Query(
        "PCIe, in and out",
        "Bps",
        any_vendor(f"{dcgm('PROF_PCIE_TX_BYTES')} + {dcgm('PROF_PCIE_RX_BYTES')}", amd("pcie_bandwidth") + " * 125000"),
        GPU,
    ),
    "pcie_replays": Query(
        "PCIe replays",
        "ops",
        any_vendor(dcgm("DEV_PCIE_REPLAY_COUNTER", function=rate), rate(amd("pcie_replay_count"))),
        GPU,
    ),
    "pcie_aer": Query(
        "PCIe AER errors", "ops", node_rate("prony_node_pcie_aer_errors_total"), ("node", "device", "severity")
    ),
    "pcie_lanes_lost": Query("PCIe lanes lost", "none", node_gauge("prony_node_pcie_lanes_lost"), DEVICE),
    "infiniband_in": Query(
        "InfiniBand and RoCE in", "Bps", node_rate("node_infiniband_port_data_received_bytes_total"), PORT
    ),
    "infiniband_out": Query(
        "InfiniBand and RoCE out", "Bps", node_rate("node_infiniband_port_data_transmitted_bytes_total"), PORT
    ),
    "infiniband_link_downs": Query(
        "InfiniBand links that went down in 15 min",
        "none",
        with_node(f"increase({series('node_infiniband_link_downed_total')}[15m])"),
        PORT,
    ),
    "roce_trouble": Query(
        "RoCEv2 congestion and retries", "ops", node_rate("prony_node_rdma_events_total"), ("node", "counter")
    ),
    "fabric_ready": Query("NVLink fabric is ready", "none", node_gauge("prony_node_fabric_ready"), GPU, "min"),
    "fabric_cliques": Query(
        "GPUs in each clique", "none", node_gauge("prony_node_fabric_clique_info"), ("node", "clique")
    ),
    "imex_ready": Query("IMEX is ready", "none", node_gauge("prony_node_imex_ready"), ("node", "part"), "min"),
    "c2c_links_down": Query("C2C links that are down", "none", node_gauge("prony_node_c2c_links_down"), GPU),
    "gpu_recovery_action": Query(
        "A GPU needs a reset or a reboot", "none", node_gauge("prony_node_gpu_recovery_action"), GPU, "max"
    ),
    # Storage, the network and the hardware
    "network_in": Query("Network in", "Bps", node_rate("node_network_receive_bytes_total", REAL_NICS)),
    "network_out": Query("Network out", "Bps", node_rate("node_network_transmit_bytes_total", REAL_NICS)),
    "network_errors": Query(
        "Network errors",
        "ops",
        " + ".join(node_rate(f"node_network_{way}_errs_total", REAL_NICS) for way in ("receive", "transmit")),
    ),
    "disk_full": Query(
        "File systems in use",
        "percent",
        with_node(
            f"100 - 100 * {series('node_filesystem_avail_bytes', FILESYSTEMS)} / "
            f"({series('node_filesystem_size_bytes')} > 0)"
        ),
        ("node", "mountpoint"),
        "max",
    ),
    "disk_throughput": Query(
        "Disk reads and writes",
        "Bps",
        " + ".join(node_rate(f"node_disk_{way}_bytes_total", REAL_DISKS) for way in ("read", "written")),
    ),
    "volume_full": Query(
        "Volume space in use",
        "percent",
        series("kubelet_volume_stats_used_bytes", "", "namespace"),
        ("namespace", "persistentvolumeclaim"),
        "ratio",
        series("kubelet_volume_stats_capacity_bytes", "", "namespace"),
    ),
    "node_power": Query("Node power", "watt", _NODE_WATTS, aggregation="max"),
    "cpu_power": Query("CPU packages' power", "watt", node_rate("node_rapl_package_joules_total")),
    "fans": Query(
        "Fans",
        "rotrpm",
        either(node_gauge("node_hwmon_fan_rpm"), node_gauge("ipmi_fan_speed_rpm")),
        ("node", "chip", "sensor", "name"),
        "max",
    ),
    "fans_failed": Query("Fans in alarm", "none", node_gauge("node_hwmon_fan_alarm")),
    "cpu_temperature": Query(
        "CPU temperature", "celsius", temperature("coretemp|k10temp|zenpower|acpitz"), aggregation="max"
    ),
    "memory_temperature": Query(
        "Memory temperature", "celsius", temperature("jc42|spd5118|.*dimm.*"), aggregation="max"
    ),
    "nic_temperature": Query(
        "NIC temperature", "celsius", temperature("mlx5|mlxsw|bnxt_en|ice|i40e|ixgbe|i350bb"), aggregation="max"
    ),
    "transceiver_temperature": Query(
        "Transceiver temperature", "celsius", temperature(".+", "(?i).*(module|sfp|front.panel).*"), aggregation="max"
    ),
    "temperature_margin": Query(
        "Margin to the critical temperature",
        "celsius",
        with_node(f"({series('node_hwmon_temp_crit_celsius')} > 0) - {series('node_hwmon_temp_celsius')}"),
        ("node", "chip"),
        "min",
    ),
    # Inference servers
    "kv_cache_usage": Query("KV cache in use", "percent", f"100 * {server_signal('kv_usage')}", SERVER, "max"),
    "requests_running": Query("Requests running", "none", server_signal("running"), SERVER),
    "requests_waiting": Query("Requests waiting", "none", server_signal("waiting"), SERVER),
    "server_tokens": Query("Output tokens", "ops", server_signal("generated_tokens", "rate"), SERVER),
    "server_ttft": Query("Time to first token p99", "s", server_signal("ttft_count", "buckets"), SERVER, "p99"),
    "server_preemptions": Query("Preemptions", "ops", server_signal("preemptions", "rate"), SERVER),
    # Prony
    "benchmark_progress": Query(
        "Progress", "percentunit", series("prony_benchmark_progress_ratio", "", "namespace"), RUN, "max"
    ),
    "benchmark_requests": Query(
        "Requests", "reqps", series("prony_benchmark_requests_per_second", "", "namespace"), RUN
    ),
    "benchmark_tokens": Query(
        "Output tokens", "ops", series("prony_benchmark_output_tokens_per_second", "", "namespace"), RUN
    ),
    "benchmark_errors": Query(
        "Failed requests",
        "percent",
        series("prony_benchmark_requests_total", 'outcome="failed"', "namespace"),
        RUN,
        "ratio",
        series("prony_benchmark_requests_total", "", "namespace"),
    ),
    "benchmark_ttft": Query(
        "Time to first token p50",
        "s",
        series("prony_benchmark_time_to_first_token_seconds", "", "namespace"),
        RUN,
        "max",
    ),
    "benchmark_itl": Query(
        "Inter-token latency p50",
        "s",
        series("prony_benchmark_inter_token_latency_seconds", "", "namespace"),
        RUN,
        "max",
    ),
    "benchmark_latency": Query(
        "Request latency",
        "s",
        series("prony_benchmark_request_latency_seconds", "", "namespace"),
        (*RUN, "quantile"),
        "max",
    ),
    "benchmark_traces": Query(
        "Runs and their traces",
        "none",
        series("prony_benchmark_run_info", "", "namespace"),
        (*RUN, "run", "trace_id"),
        "max",
    ),
    "prony_up": Query(
        "Services that are up", "none", series("up", 'app_kubernetes_io_name="prony"'), ("component", "pod"), "min"
    ),
    "prony_memory": Query(
        "Memory",
        "bytes",
        series("process_resident_memory_bytes", 'app_kubernetes_io_name="prony"'),
        ("component", "pod"),
    ),
    "prony_cpu": Query(
        "CPU cores",
        "none",
        rate(series("process_cpu_seconds_total", 'app_kubernetes_io_name="prony"')),
        ("component", "pod"),
    ),
    "prony_reconciles": Query(
        "Reconciles",
        "ops",
        either(rate(series("prony_operator_handler_total")), rate(series("prony_profiler_reconciles_total"))),
        ("outcome",),
    ),
    "prony_reconcile_latency": Query(
        "Reconcile p99", "s", rate(series("prony_operator_handler_duration_seconds_bucket")), ("handler",), "p99"
    ),
    "prony_reconcile_errors": Query(
        "Reconciles that met an unexpected error",
        "ops",
        rate(operator_series("handler_total", 'outcome="error"')),
        (*PLATFORM, "handler"),
    ),
    "prony_reconcile_retries": Query(
        "Reconciles that must be tried again",
        "percent",
        rate(operator_series("handler_total", 'outcome="retry"')),
        (*PLATFORM, "handler"),
        "ratio",
        rate(operator_series("handler_total")),
    ),
    # Only the leading operator has these series. This one is 0 for a day after the last leader, and then absent.
    "prony_leader": Query(
        "An operator leads",
        "none",
        either(
            f"{operator_series('bus_connected')} >= bool 0",
            f"0 * max_over_time({operator_series('bus_connected')}[1d])",
        ),
        PLATFORM,
        "max",
    ),
    "prony_volume_free": Query(
        "Free on the results volume", "bytes", operator_series("volume_free_bytes"), PLATFORM, "min"
    ),
    "prony_volume_used": Query(
        "Results volume in use",
        "percent",
        f"100 - 100 * {operator_series('volume_free_bytes')} / ({operator_series('volume_size_bytes')} > 0)",
        PLATFORM,
        "max",
    ),
    "prony_bus_connected": Query(
        "The operator is on the bus", "none", operator_series("bus_connected"), PLATFORM, "max"
    ),
    "prony_outbox_events": Query(
        "Events that wait for the bus", "none", operator_series("outbox_events"), PLATFORM, "max"
    ),
    "prony_outbox_age": Query(
        "The oldest event's wait", "s", operator_series("outbox_oldest_seconds"), PLATFORM, "max"
    ),
    "prony_bucket_reachable": Query("The bucket answers", "none", operator_series("bucket_reachable"), PLATFORM, "max"),
    "prony_bucket_waiting": Query(
        "Results that wait for the bucket", "none", operator_series("bucket_waiting_results"), PLATFORM, "max"
    ),
    "benchmark_waiting": Query(
        "Benchmarks that wait",
        "s",
        operator_series("benchmark_waiting_seconds"),
        ("tenant", "benchmark", "stage"),
        "max",
    ),
    "benchmark_regressions": Query(
        "Regressions", "none", operator_series("regression"), ("tenant", "benchmark"), "max"
    ),
    "schedules_ready": Query(
        "Schedules that are ready", "none", operator_series("schedule_ready"), ("tenant", "schedule"), "min"
    ),
    # Slurm
    "slurm_nodes": Query("Nodes", "none", series("prony_slurm_nodes"), ("state",), "max"),
    "slurm_gpus": Query("GPUs", "none", series("prony_slurm_gpus"), ("state",), "max"),
    "slurm_queue": Query(
        "Jobs in the queue",
        "none",
        f"max without (instance) ({series('prony_slurm_queue_jobs')})",
        ("state", "account"),
    ),
    "slurm_gpus_by_user": Query(
        "GPUs in use",
        "none",
        f"max without (instance) ({series('prony_slurm_queue_gpus', 'state=`RUNNING`')})",
        ("user",),
    ),
    "slurm_history": Query(
        "Jobs of the last day", "none", f"max without (instance) ({series('prony_slurm_history_jobs')})", ("state",)
    ),
    "slurm_gpu_hours": Query(
        "GPU hours of the last day",
        "none",
        f"max without (instance) ({series('prony_slurm_history_gpu_seconds')}) / 3600",
        ("account",),
    ),
    "slurm_quotas": Query("GPU limits", "none", series("prony_slurm_gpu_limit"), ("kind", "name", "scope"), "max"),
    "alerts_firing": Query("Firing alerts", "none", series("ALERTS", 'alertstate="firing"'), ("alertname", "severity")),
}
