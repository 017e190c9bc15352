"""Every named query. Rates are over five minutes, since samples may be a minute apart."""

from prony_monitoring.promql import Query, either, of_gpu, on_node, series

GPU = ("node", "gpu")
POD = ("namespace", "pod")
SERVER = ("namespace", "model_name")
RUN = ("namespace", "benchmark")
PORT = ("node", "device", "port")
DEVICE = ("node", "device")
# Dense FP16, by a pattern for DCGM's modelName. The first that matches counts.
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
CRITICAL_XIDS = (48, 54, 62, 64, 74, 79, 95, 109, 119, 120, 136, 140, 143, 158)
SLOWDOWNS = (0x8, 0x20, 0x40, 0x80)
REAL_NICS = 'device!~"lo|veth.*|cali.*|lxc.*|cni.*|flannel.*|docker.*|br-.*"'
REAL_DISKS = 'device!~"(loop|ram|dm-|md).*"'
FILESYSTEMS = 'fstype!~"tmpfs|overlay|squashfs|ramfs"'
CONTAINERS = 'container!="",container!="POD"'
SHORT_CALLS = 'verb!~"WATCH|CONNECT",subresource!~"log|proxy|exec|portforward|attach"'


def rate(selector: str) -> str:
    return f"rate({selector}[5m])"


def host(name: str, matchers: str = "") -> str:
    return series(name, matchers, "node")


def now(name: str, matchers: str = "") -> str:
    return on_node(host(name, matchers))


def per_second(name: str, matchers: str = "") -> str:
    return on_node(rate(host(name, matchers)))


def dcgm(field: str, matchers: str = "") -> str:
    return series(f"DCGM_FI_{field}", matchers, "Hostname")


def amd(name: str, matchers: str = "") -> str:
    return series(f"(amd_)?{name}", matchers, "hostname")


def mean(selector: str) -> str:
    return f"avg_over_time({selector}[5m])"


def both(nvidia: str, *others: str) -> str:
    return either(*map(of_gpu, (nvidia, *others)))


def slices(selector: str, fold: str = "sum") -> str:
    """Of a GPU's MIG instances, or AMD's partitions."""
    return f"{fold} without (GPU_I_ID, gpu_partition_id) ({of_gpu(selector, 'GPU_I_ID', 'gpu_partition_id')})"


def state(name: str, matchers: str = "") -> str:
    """kube-state-metrics may run twice."""
    return f"max without (instance, job) ({series(name, matchers, 'node' if '_node_' in name else 'namespace')})"


def server(vllm: str, *others: str) -> str:
    return series("|".join([f"((ray_)?vllm:|trtllm_)?({vllm})", *others]), "", "namespace")


def counter_of_servers(*names: str) -> str:
    """rate() drops the name, so each is taken on its own."""
    return either(*(rate(series(name, "", "namespace")) for name in names))


def of_chips(name: str, chips: str, sensors: str = "") -> str:
    """Of the hwmon chips with such a driver, and the sensors with such a label."""
    drivers = host("node_hwmon_chip_names", f'chip_name=~"{chips}"')
    labels = host("node_hwmon_sensor_label", f'label=~"{sensors}"')
    return on_node(
        f"{host(name)} and on (instance, chip) {drivers}" + f" and on (instance, chip, sensor) {labels}" * bool(sensors)
    )


def temperature(chips: str, sensors: str = "") -> str:
    return of_chips("node_hwmon_temp_celsius", chips, sensors)


_USED = either(slices(dcgm("DEV_FB_USED")), slices(amd("gpu_used_vram")))
_WHOLE = either(slices(f"{dcgm('DEV_FB_USED')} + {dcgm('DEV_FB_FREE')}"), slices(amd("gpu_total_vram")))
_TFLOPS = either(
    *(
        slices(mean(dcgm("PROF_PIPE_TENSOR_ACTIVE", f'modelName=~".*{model}([^0-9].*)?"')), "avg") + f" * {peak}"
        for model, peak in PEAK_TFLOPS.items()
    )
)
_REASONS = of_gpu(series("DCGM_FI_DEV_(CLOCKS_EVENT|CLOCK_THROTTLE)_REASONS", "", "Hostname"))
_GPUS = 'resource=~"nvidia_com_gpu|amd_com_gpu"'
_ACTIVE = f"""and on (namespace, pod) {state("kube_pod_status_phase", 'phase=~"Pending|Running"')} == 1"""
_WATTS = (mean(amd(f"gpu_{name}")) for name in ("power_usage", "package_power", "average_package_power"))
_BOARD_WATTS = both(mean(dcgm("DEV_POWER_USAGE")), *_WATTS)
_TOKENS = (
    "((ray_)?vllm:|sglang:)?generation_tokens_total",
    "tgi_request_generated_tokens_sum",
    "llamacpp:tokens_predicted_total",
)
_KINDS = {"Deployment": "deployment_status_replicas", "StatefulSet": "statefulset_replicas", "Job": "job_status_active"}
_WORKLOADS = either(
    *(f'label_replace({state(f"kube_{name}")} > bool 0, "kind", "{kind}", "", "")' for kind, name in _KINDS.items())
)
_NODE_WATTS = either(
    of_chips("node_hwmon_power_average_watt", ".*power_meter"), now("ipmi_dcmi_power_consumption_watts")
)

QUERIES: dict[str, Query] = {
    # The cluster
    "nodes": Query("Nodes", "none", state("kube_node_info"), ()),
    "nodes_not_ready": Query(
        "Not ready", "none", "1 - " + state("kube_node_status_condition", 'condition="Ready",status="true"')
    ),
    "node_conditions": Query(
        "Pressure and GPU faults",
        "none",
        state("kube_node_status_condition", 'condition=~".*Pressure|GpuFault",status="true"'),
        ("node", "condition"),
    ),
    "pods": Query("Pods", "none", state("kube_pod_status_phase"), ("phase",)),
    "workloads": Query("Workloads", "none", _WORKLOADS, ("kind",)),
    "pods_pending": Query("Pending pods", "none", state("kube_pod_status_phase", 'phase="Pending"'), ("namespace",)),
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
    "gpus_allocatable": Query("GPUs", "none", state("kube_node_status_allocatable", _GPUS)),
    "gpus_requested": Query(
        "GPUs in use, by team",
        "none",
        f"""{state("kube_pod_container_resource_requests", f'{_GPUS},node!=""')} {_ACTIVE}""",
        ("namespace",),
    ),
    "gpu_quota_used": Query(
        "GPU quota in use",
        "percent",
        state("kube_resourcequota", 'resource=~".*/gpu",type="used"'),
        ("namespace",),
        "ratio",
        state("kube_resourcequota", 'resource=~".*/gpu",type="hard"'),
    ),
    "cpu_utilization": Query(
        "CPU",
        "percent",
        per_second("node_cpu_seconds_total", 'mode!="idle"'),
        fold="ratio",
        over=per_second("node_cpu_seconds_total"),
    ),
    "memory_utilization": Query(
        "Memory",
        "percent",
        on_node(f"{host('node_memory_MemTotal_bytes')} - {host('node_memory_MemAvailable_bytes')}"),
        fold="ratio",
        over=now("node_memory_MemTotal_bytes"),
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
        "API server p99", "s", rate(series("apiserver_request_duration_seconds_bucket", SHORT_CALLS)), ("verb",), "p99"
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
    "kubelet_pods": Query("Pods on each kubelet", "none", now("kubelet_running_pods")),
    # GPUs
    "gpu_utilization": Query(
        "GPU use",
        "percent",
        either(
            both(mean(dcgm("DEV_GPU_UTIL")), mean(amd("gpu_gfx_activity"))),
            "100 * " + slices(mean(dcgm("PROF_GR_ENGINE_ACTIVE")), "avg"),
        ),
        GPU,
        "avg",
    ),
    "gpu_tflops": Query("Tensor TFLOPS (FP16, estimated)", "none", _TFLOPS, GPU),
    "gpu_tflops_each": Query("Tensor TFLOPS a GPU (FP16, estimated)", "none", _TFLOPS, GPU, "avg"),
    "gpu_memory": Query("GPU memory in use", "percent", _USED, GPU, "ratio", _WHOLE),
    "gpu_power": Query("GPU power", "watt", _BOARD_WATTS, GPU),
    "gpu_temperature": Query(
        "GPU temperature", "celsius", both(dcgm("DEV_GPU_TEMP"), amd("gpu_junction_temperature")), GPU, "max"
    ),
    "gpu_memory_temperature": Query(
        "GPU memory temperature", "celsius", both(dcgm("DEV_MEMORY_TEMP"), amd("gpu_memory_temperature")), GPU, "max"
    ),
    "gpu_fan": Query("GPU fans", "percent", both(dcgm("DEV_FAN_SPEED")), GPU, "max"),
    "gpu_clock": Query(
        "GPU clock", "rotmhz", both(dcgm("DEV_SM_CLOCK"), amd("gpu_clock", 'clock_type=~"(?i).*system"')), GPU, "avg"
    ),
    "gpu_slowdown": Query(
        "Slowed by heat or a power brake",
        "none",
        "(" + " + ".join(f"floor({_REASONS} / {bit}) % 2" for bit in SLOWDOWNS) + ") > bool 0",
        GPU,
    ),
    "ecc_uncorrectable": Query(
        "Uncorrectable ECC errors",
        "ops",
        both(rate(dcgm("DEV_ECC_DBE_VOL_TOTAL")), rate(amd("gpu_ecc_uncorrect_total"))),
        GPU,
    ),
    "ecc_correctable": Query(
        "Correctable ECC errors",
        "ops",
        both(rate(dcgm("DEV_ECC_SBE_VOL_TOTAL")), rate(amd("gpu_ecc_correct_total"))),
        GPU,
    ),
    "row_remap_failure": Query("Row remapping has failed", "none", both(dcgm("DEV_ROW_REMAP_FAILURE")), GPU),
    "last_xid": Query("Last Xid, from DCGM", "none", both(dcgm("DEV_XID_ERRORS")), GPU, "max"),
    "critical_xid": Query(
        "Last Xid, if it is critical",
        "none",
        both(either(*(f"{dcgm('DEV_XID_ERRORS')} == {xid}" for xid in CRITICAL_XIDS))),
        GPU,
        "max",
    ),
    "kernel_events": Query(
        "Kernel events since the boot", "none", now("prony_node_kernel_events_total"), ("node", "kind", "code")
    ),
    "kernel_event_age": Query(
        "Since the last kernel event",
        "s",
        f"time() - {now('prony_node_kernel_event_timestamp_seconds')}",
        ("node", "kind", "code", "severity"),
        "min",
    ),
    "kernel_log_readable": Query(
        "The agent reads the kernel's log", "none", now("prony_node_kernel_log_readable"), fold="min"
    ),
    "profiling_ready": Query(
        "Ready for profiling", "none", now("prony_node_profiling_ready"), ("node", "check"), "min"
    ),
    # The fabric
    "nvlink_throughput": Query(
        "NVLink, in and out",
        "Bps",
        both(
            f"{dcgm('PROF_NVLINK_TX_BYTES')} + {dcgm('PROF_NVLINK_RX_BYTES')}",
            rate(host("prony_node_nvlink_bytes_total")),
        ),
        GPU,
    ),
    "xgmi_throughput": Query(
        "XGMI, in and out",
        "Bps",
        "1000 * "
        + of_gpu(f"sum without (link_index) ({rate(amd('gpu_xgmi_link_rx'))} + {rate(amd('gpu_xgmi_link_tx'))})"),
        GPU,
    ),
    "pcie_throughput": Query(
        "PCIe, in and out",
        "Bps",
        both(f"{dcgm('PROF_PCIE_TX_BYTES')} + {dcgm('PROF_PCIE_RX_BYTES')}", amd("pcie_bandwidth") + " * 125000"),
        GPU,
    ),
    "pcie_replays": Query(
        "PCIe replays", "ops", both(rate(dcgm("DEV_PCIE_REPLAY_COUNTER")), rate(amd("pcie_replay_count"))), GPU
    ),
    "pcie_aer": Query(
        "PCIe AER errors", "ops", per_second("prony_node_pcie_aer_errors_total"), ("node", "device", "severity")
    ),
    "pcie_lanes_lost": Query("PCIe lanes lost", "none", now("prony_node_pcie_lanes_lost"), DEVICE),
    "infiniband_in": Query(
        "InfiniBand and RoCE in", "Bps", per_second("node_infiniband_port_data_received_bytes_total"), PORT
    ),
    "infiniband_out": Query(
        "InfiniBand and RoCE out", "Bps", per_second("node_infiniband_port_data_transmitted_bytes_total"), PORT
    ),
    "infiniband_link_downs": Query(
        "InfiniBand links that went down in 15 min",
        "none",
        on_node(f"increase({host('node_infiniband_link_downed_total')}[15m])"),
        PORT,
    ),
    "roce_trouble": Query(
        "RoCEv2 congestion and retries", "ops", per_second("prony_node_rdma_events_total"), ("node", "counter")
    ),
    "fabric_ready": Query("NVLink fabric is ready", "none", now("prony_node_fabric_ready"), GPU, "min"),
    "fabric_cliques": Query("GPUs in each clique", "none", now("prony_node_fabric_clique_info"), ("node", "clique")),
    "imex_ready": Query("IMEX is ready", "none", now("prony_node_imex_ready"), ("node", "part"), "min"),
    "c2c_links_down": Query("C2C links that are down", "none", now("prony_node_c2c_links_down"), GPU),
    "gpu_recovery_action": Query(
        "A GPU needs a reset or a reboot", "none", now("prony_node_gpu_recovery_action"), GPU, "max"
    ),
    # Storage, the network and the hardware
    "network_in": Query("Network in", "Bps", per_second("node_network_receive_bytes_total", REAL_NICS)),
    "network_out": Query("Network out", "Bps", per_second("node_network_transmit_bytes_total", REAL_NICS)),
    "network_errors": Query(
        "Network errors",
        "ops",
        " + ".join(per_second(f"node_network_{way}_errs_total", REAL_NICS) for way in ("receive", "transmit")),
    ),
    "disk_full": Query(
        "File systems in use",
        "percent",
        on_node(
            f"100 - 100 * {host('node_filesystem_avail_bytes', FILESYSTEMS)} / "
            f"({host('node_filesystem_size_bytes')} > 0)"
        ),
        ("node", "mountpoint"),
        "max",
    ),
    "disk_throughput": Query(
        "Disk reads and writes",
        "Bps",
        " + ".join(per_second(f"node_disk_{way}_bytes_total", REAL_DISKS) for way in ("read", "written")),
    ),
    "volume_full": Query(
        "Claims in use",
        "percent",
        series("kubelet_volume_stats_used_bytes", "", "namespace"),
        ("namespace", "persistentvolumeclaim"),
        "ratio",
        series("kubelet_volume_stats_capacity_bytes", "", "namespace"),
    ),
    "node_power": Query("Node power", "watt", _NODE_WATTS, fold="max"),
    "cpu_power": Query("CPU packages' power", "watt", per_second("node_rapl_package_joules_total")),
    "fans": Query(
        "Fans",
        "rotrpm",
        either(now("node_hwmon_fan_rpm"), now("ipmi_fan_speed_rpm")),
        ("node", "chip", "sensor", "name"),
        "max",
    ),
    "fans_failed": Query("Fans in alarm", "none", now("node_hwmon_fan_alarm")),
    "cpu_temperature": Query("CPU temperature", "celsius", temperature("coretemp|k10temp|zenpower|acpitz"), fold="max"),
    "memory_temperature": Query("Memory temperature", "celsius", temperature("jc42|spd5118|.*dimm.*"), fold="max"),
    "nic_temperature": Query(
        "NIC temperature", "celsius", temperature("mlx5|mlxsw|bnxt_en|ice|i40e|ixgbe|i350bb"), fold="max"
    ),
    "transceiver_temperature": Query(
        "Transceiver temperature", "celsius", temperature(".+", "(?i).*(module|sfp|front.panel).*"), fold="max"
    ),
    "temperature_margin": Query(
        "Below the critical temperature by",
        "celsius",
        on_node(f"({host('node_hwmon_temp_crit_celsius')} > 0) - {host('node_hwmon_temp_celsius')}"),
        ("node", "chip"),
        "min",
    ),
    # Inference servers
    "kv_cache_usage": Query(
        "KV cache in use",
        "percent",
        "100 * max without (__name__) ("
        + server("kv_cache_usage_perc|gpu_cache_usage_perc|kv_cache_utilization", "sglang:token_usage")
        + ")",
        SERVER,
        "max",
    ),
    "requests_running": Query(
        "Requests running",
        "none",
        server(
            "num_requests_running", "sglang:num_running_reqs", "tgi_batch_current_size", "llamacpp:requests_processing"
        ),
        SERVER,
    ),
    "requests_waiting": Query(
        "Requests waiting",
        "none",
        server(
            "num_requests_waiting",
            "sglang:num_queue_reqs",
            "tgi_queue_size",
            "nv_inference_pending_request_count",
            "llamacpp:requests_deferred",
        ),
        SERVER,
    ),
    "server_tokens": Query("Output tokens", "ops", counter_of_servers(*_TOKENS), SERVER),
    "server_ttft": Query(
        "Time to first token p99",
        "s",
        counter_of_servers("((ray_)?vllm:|sglang:)?time_to_first_token_seconds_bucket"),
        SERVER,
        "p99",
    ),
    "server_preemptions": Query(
        "Preemptions", "ops", counter_of_servers("((ray_)?vllm:)?num_preemptions_total"), SERVER
    ),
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
    "alerts_firing": Query(
        "Alerts that fire", "none", series("ALERTS", 'alertstate="firing"'), ("alertname", "severity")
    ),
}
