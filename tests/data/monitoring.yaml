# Invented series, a minute apart, and what each named query must make of them. N is a gauge, and +N a counter that
# grows by N a second. `expect` is the sum over a query's series; NAME/LABELS is another grouping, where that differs.
# Node n1 has an H100 that two pods share, and n2 an AMD GPU. Both are in the pool a.
series:
  'kube_node_labels{node="n1",label_nodepool="a"}': 1
  'kube_node_labels{node="n2",label_eks_amazonaws_com_nodegroup="a",label_node_kubernetes_io_instance_type="p5"}': 1
  'kube_node_info{node="n1",instance="one"}': 1
  'kube_node_info{node="n1",instance="its twin"}': 1
  'kube_node_info{node="n2"}': 1
  'kube_node_status_condition{node="n1",condition="Ready",status="true"}': 1
  'kube_node_status_condition{node="n2",condition="Ready",status="true"}': 0
  'kube_node_status_condition{node="n2",condition="DiskPressure",status="true"}': 1
  'kube_node_status_allocatable{node="n1",resource="nvidia_com_gpu"}': 8
  'kube_node_status_allocatable{node="n1",resource="cpu"}': 64
  'kube_pod_status_phase{namespace="t",pod="p",phase="Running"}': 1
  'kube_pod_status_phase{namespace="t",pod="q",phase="Pending"}': 1
  'kube_pod_status_phase{namespace="t",pod="done",phase="Succeeded"}': 1
  'kube_pod_status_phase{namespace="t",pod="done",phase="Running"}': 0
  'kube_pod_container_resource_requests{namespace="t",pod="p",node="n1",resource="nvidia_com_gpu"}': 2
  'kube_pod_container_resource_requests{namespace="t",pod="q",resource="nvidia_com_gpu"}': 4
  'kube_pod_container_resource_requests{namespace="t",pod="done",node="n1",resource="nvidia_com_gpu"}': 1
  'kube_pod_container_status_restarts_total{namespace="t",pod="p"}': "+0.01"
  'kube_deployment_status_replicas{namespace="t",deployment="d"}': 3
  'kube_deployment_spec_replicas{namespace="t",deployment="d"}': 1x25 2x1 3x10
  'kube_statefulset_replicas{namespace="t",statefulset="s"}': 1
  'kube_job_status_active{namespace="t",job_name="over"}': 0
  'kube_resourcequota{namespace="t",resource="requests.nvidia.com/gpu",type="used"}': 2
  'kube_resourcequota{namespace="t",resource="requests.nvidia.com/gpu",type="hard"}': 8
  'node_cpu_seconds_total{instance="n1:9100",mode="idle"}': "+3"
  'node_cpu_seconds_total{instance="n1:9100",mode="user"}': "+1"
  'node_memory_MemTotal_bytes{instance="10.0.0.1:9100",node="n1"}': 1000
  'node_memory_MemAvailable_bytes{instance="10.0.0.1:9100",node="n1"}': 400
  'container_cpu_usage_seconds_total{namespace="t",pod="p",container="c"}': "+0.5"
  'container_cpu_usage_seconds_total{namespace="t",pod="p"}': "+0.5"
  'container_memory_working_set_bytes{namespace="t",pod="p",container="c"}': 700
  'container_fs_reads_bytes_total{namespace="t",pod="p",container="c"}': "+10"
  'container_fs_writes_bytes_total{namespace="t",pod="p",container="c"}': "+20"
  'container_network_receive_bytes_total{namespace="t",pod="p"}': "+30"
  'container_network_transmit_bytes_total{namespace="t",pod="p"}': "+40"
  'apiserver_request_duration_seconds_bucket{verb="GET",le="0.1"}': "+1"
  'apiserver_request_duration_seconds_bucket{verb="GET",le="+Inf"}': "+1"
  'apiserver_request_duration_seconds_bucket{verb="WATCH",le="60"}': "+1"
  'apiserver_request_duration_seconds_bucket{verb="WATCH",le="+Inf"}': "+1"
  'apiserver_request_total{code="200"}': "+9"
  'apiserver_request_total{code="503"}': "+1"
  'etcd_disk_wal_fsync_duration_seconds_bucket{le="0.01"}': "+1"
  'etcd_disk_wal_fsync_duration_seconds_bucket{le="+Inf"}': "+1"
  etcd_server_has_leader: 1
  'workqueue_depth{job="kube-controller-manager",name="job"}': 6
  'workqueue_depth{job="apiserver",name="crd"}': 50
  'scheduler_scheduling_attempt_duration_seconds_bucket{le="2"}': "+1"
  'scheduler_scheduling_attempt_duration_seconds_bucket{le="+Inf"}': "+1"
  'scheduler_pending_pods{queue="unschedulable"}': 7
  scheduler_preemption_attempts_total: "+0.25"
  'kubelet_running_pods{node="n1"}': 12
  'DCGM_FI_DEV_GPU_UTIL{Hostname="n1",gpu="0",pod="p"}': 80
  'DCGM_FI_DEV_GPU_UTIL{Hostname="n1",gpu="0",pod="q"}': 80
  'DCGM_FI_PROF_GR_ENGINE_ACTIVE{Hostname="n1",gpu="0"}': 0.7
  'DCGM_FI_PROF_PIPE_TENSOR_ACTIVE{Hostname="n1",gpu="0",modelName="NVIDIA H100 PCIe"}': 0.5
  'DCGM_FI_DEV_FB_USED{Hostname="n1",gpu="0"}': 60
  'DCGM_FI_DEV_FB_FREE{Hostname="n1",gpu="0"}': 20
  'DCGM_FI_DEV_POWER_USAGE{Hostname="n1",gpu="0",pod="p"}': 300
  'DCGM_FI_DEV_POWER_USAGE{Hostname="n1",gpu="0",pod="q"}': 300
  'DCGM_FI_DEV_GPU_TEMP{Hostname="n1",gpu="0"}': 70
  'DCGM_FI_DEV_MEMORY_TEMP{Hostname="n1",gpu="0"}': 75
  'DCGM_FI_DEV_FAN_SPEED{Hostname="n1",gpu="0"}': 45
  'DCGM_FI_DEV_SM_CLOCK{Hostname="n1",gpu="0"}': 1400
  'DCGM_FI_DEV_CLOCKS_EVENT_REASONS{Hostname="n1",gpu="0"}': 76
  'DCGM_FI_DEV_CLOCK_THROTTLE_REASONS{Hostname="n1",gpu="1"}': 277
  'DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{Hostname="n1",gpu="0"}': "+0.1"
  'DCGM_FI_DEV_ECC_SBE_VOL_TOTAL{Hostname="n1",gpu="0"}': "+2"
  'DCGM_FI_DEV_ROW_REMAP_FAILURE{Hostname="n1",gpu="0"}': 1
  'DCGM_FI_DEV_XID_ERRORS{Hostname="n1",gpu="0"}': 79
  'DCGM_FI_DEV_XID_ERRORS{Hostname="n1",gpu="1"}': 13
  'DCGM_FI_PROF_NVLINK_TX_BYTES{Hostname="n1",gpu="0"}': 100
  'DCGM_FI_PROF_NVLINK_RX_BYTES{Hostname="n1",gpu="0"}': 200
  'DCGM_FI_PROF_PCIE_TX_BYTES{Hostname="n1",gpu="0"}': 10
  'DCGM_FI_PROF_PCIE_RX_BYTES{Hostname="n1",gpu="0"}': 20
  'DCGM_FI_DEV_PCIE_REPLAY_COUNTER{Hostname="n1",gpu="0"}': "+3"
  'amd_gpu_gfx_activity{hostname="n2",gpu_id="0"}': 40
  'gpu_used_vram{hostname="n2",gpu_id="0"}': 30
  'gpu_total_vram{hostname="n2",gpu_id="0"}': 120
  'gpu_power_usage{hostname="n2",gpu_id="0"}': 500
  'gpu_package_power{hostname="n2",gpu_id="0"}': 500
  'gpu_junction_temperature{hostname="n2",gpu_id="0"}': 80
  'gpu_clock{hostname="n2",gpu_id="0",clock_type="system"}': 2000
  'gpu_clock{hostname="n2",gpu_id="0",clock_type="memory"}': 2500
  'gpu_ecc_correct_total{hostname="n2",gpu_id="0"}': "+1"
  'gpu_xgmi_link_rx{hostname="n2",gpu_id="0",link_index="1"}': "+1"
  'gpu_xgmi_link_tx{hostname="n2",gpu_id="0",link_index="1"}': "+2"
  'gpu_xgmi_link_rx{hostname="n2",gpu_id="0",link_index="2"}': "+3"
  'gpu_xgmi_link_tx{hostname="n2",gpu_id="0",link_index="2"}': "+4"
  'pcie_bandwidth{hostname="n2",gpu_id="0"}': 8
  'prony_node_kernel_events_total{node="n1",kind="xid",code="79"}': 2
  'prony_node_kernel_event_timestamp_seconds{node="n1",kind="xid",code="79",severity="critical"}': 1500
  'prony_node_kernel_log_readable{node="n1"}': 1
  'prony_node_profiling_ready{node="n1",check="kptr_restrict"}': 1
  'prony_node_pcie_aer_errors_total{node="n1",device="0000:01:00.0",severity="correctable"}': "+0.5"
  'prony_node_pcie_lanes_lost{node="n1",device="0000:01:00.0"}': 8
  'prony_node_rdma_events_total{node="n1",counter="np_cnp_sent"}': "+11"
  'prony_node_fabric_ready{node="n1",gpu="0"}': 1
  'prony_node_fabric_clique_info{node="n1",gpu="0",clique="u.7"}': 1
  'prony_node_fabric_clique_info{node="n1",gpu="1",clique="u.7"}': 1
  'prony_node_imex_ready{node="n1",part="daemon"}': 1
  'prony_node_c2c_links_down{node="n1",gpu="0"}': 3
  'prony_node_gpu_recovery_action{node="n1",gpu="0"}': 4
  'node_infiniband_port_data_received_bytes_total{node="n1",device="mlx5_0",port="1"}': "+5000"
  'node_infiniband_port_data_transmitted_bytes_total{node="n1",device="mlx5_0",port="1"}': "+6000"
  'node_infiniband_link_downed_total{node="n1",device="mlx5_0",port="1"}': 0x25 1x10
  'node_network_receive_bytes_total{node="n1",device="eth0"}': "+100"
  'node_network_receive_bytes_total{node="n1",device="lo"}': "+900"
  'node_network_receive_bytes_total{node="n1",device="veth1"}': "+900"
  'node_network_transmit_bytes_total{node="n1",device="eth0"}': "+200"
  'node_network_receive_errs_total{node="n1",device="eth0"}': "+1"
  'node_network_transmit_errs_total{node="n1",device="eth0"}': "+2"
  'node_filesystem_avail_bytes{node="n1",mountpoint="/",fstype="ext4"}': 30
  'node_filesystem_size_bytes{node="n1",mountpoint="/",fstype="ext4"}': 200
  'node_disk_read_bytes_total{node="n1",device="nvme0n1"}': "+7"
  'node_disk_written_bytes_total{node="n1",device="nvme0n1"}': "+8"
  'kubelet_volume_stats_used_bytes{namespace="t",persistentvolumeclaim="c"}': 1
  'kubelet_volume_stats_capacity_bytes{namespace="t",persistentvolumeclaim="c"}': 5
  'node_hwmon_chip_names{node="n1",chip="acpi",chip_name="power_meter"}': 1
  'node_hwmon_chip_names{node="n1",chip="cpu",chip_name="k10temp"}': 1
  'node_hwmon_chip_names{node="n1",chip="dimm",chip_name="spd5118"}': 1
  'node_hwmon_chip_names{node="n1",chip="nic",chip_name="mlx5"}': 1
  'node_hwmon_sensor_label{node="n1",chip="nic",sensor="temp2",label="Module0"}': 1
  'node_hwmon_power_average_watt{node="n1",chip="acpi"}': 4100
  'node_hwmon_power_average_watt{node="n1",chip="amdgpu"}': 9000
  'ipmi_dcmi_power_consumption_watts{instance="n2:9290"}': 3000
  'node_rapl_package_joules_total{node="n1"}': "+150"
  'node_hwmon_fan_rpm{node="n1",chip="a",sensor="fan1"}': 9000
  'node_hwmon_fan_alarm{node="n1",chip="a",sensor="fan1"}': 1
  'node_hwmon_temp_celsius{node="n1",chip="cpu",sensor="temp1"}': 61
  'node_hwmon_temp_crit_celsius{node="n1",chip="cpu",sensor="temp1"}': 95
  'node_hwmon_temp_celsius{node="n1",chip="dimm",sensor="temp1"}': 42
  'node_hwmon_temp_celsius{node="n1",chip="nic",sensor="temp1"}': 73
  'node_hwmon_temp_celsius{node="n1",chip="nic",sensor="temp2"}': 54
  'vllm:kv_cache_usage_perc{namespace="t",model_name="m"}': 0.5
  'vllm:gpu_cache_usage_perc{namespace="t",model_name="m"}': 0.5
  'vllm:num_requests_running{namespace="t",model_name="m"}': 4
  'sglang:num_running_reqs{namespace="t",model_name="s"}': 5
  'tgi_queue_size{namespace="t"}': 6
  'vllm:generation_tokens_total{namespace="t",model_name="m"}': "+1000"
  'vllm:time_to_first_token_seconds_bucket{namespace="t",model_name="m",le="1"}': "+1"
  'vllm:time_to_first_token_seconds_bucket{namespace="t",model_name="m",le="+Inf"}': "+1"
  'vllm:num_preemptions_total{namespace="t",model_name="m"}': "+0.2"
  'prony_benchmark_progress_ratio{namespace="t",benchmark="b"}': 0.4
  'prony_benchmark_requests_per_second{namespace="t",benchmark="b"}': 12
  'prony_benchmark_output_tokens_per_second{namespace="t",benchmark="b"}': 1200
  'prony_benchmark_requests_total{namespace="t",benchmark="b",outcome="failed"}': 1
  'prony_benchmark_requests_total{namespace="t",benchmark="b",outcome="succeeded"}': 49
  'prony_benchmark_time_to_first_token_seconds{namespace="t",benchmark="b"}': 0.2
  'prony_benchmark_inter_token_latency_seconds{namespace="t",benchmark="b"}': 0.02
  'prony_benchmark_request_latency_seconds{namespace="t",benchmark="b",quantile="0.99"}': 3
  'prony_benchmark_run_info{namespace="t",benchmark="b",run="r",trace_id="abc"}': 1
  'up{app_kubernetes_io_name="prony",component="operator"}': 1
  'up{app_kubernetes_io_name="other"}': 1
  'process_resident_memory_bytes{app_kubernetes_io_name="prony",component="operator"}': 80
  'process_cpu_seconds_total{app_kubernetes_io_name="prony",component="operator"}': "+0.01"
  'prony_operator_handler_total{handler="benchmarkjob",outcome="success"}': "+2"
  'prony_operator_handler_total{handler="benchmarkjob",outcome="retry"}': "+1"
  'prony_operator_handler_total{handler="benchmarkjob",outcome="error"}': "+1"
  'prony_operator_volume_free_bytes{namespace="p"}': 300
  'prony_operator_volume_size_bytes{namespace="p"}': 1000
  'prony_operator_bus_connected{namespace="p"}': 1
  'prony_operator_outbox_events{namespace="p"}': 4
  'prony_operator_outbox_oldest_seconds{namespace="p"}': 17
  'prony_operator_bucket_reachable{namespace="p"}': 1
  'prony_operator_bucket_waiting_results{namespace="p"}': 2
  'prony_operator_benchmark_waiting_seconds{namespace="p",tenant="t",benchmark="b",stage="Queued"}': 90
  'prony_operator_regression{namespace="p",tenant="t",benchmark="b"}': 1
  'prony_operator_schedule_ready{namespace="p",tenant="t",schedule="s"}': 1
  'prony_profiler_reconciles_total{outcome="success"}': "+1"
  'prony_operator_handler_duration_seconds_bucket{le="0.5"}': "+1"
  'prony_operator_handler_duration_seconds_bucket{le="+Inf"}': "+1"
  'prony_slurm_nodes{state="idle"}': 10
  'prony_slurm_gpus{state="free"}': 16
  'prony_slurm_queue_jobs{state="RUNNING",user="a",instance="one"}': 3
  'prony_slurm_queue_jobs{state="RUNNING",user="a",instance="its twin"}': 3
  'prony_slurm_queue_gpus{state="RUNNING",user="a"}': 24
  'prony_slurm_queue_gpus{state="PENDING",user="a"}': 99
  'prony_slurm_history_jobs{state="FAILED"}': 5
  'prony_slurm_history_gpu_seconds{account="x"}': 7200
  'prony_slurm_gpu_limit{kind="qos",name="normal"}': 32
  'ALERTS{alertname="Invented",alertstate="firing"}': 1
expect: {
  nodes: 2, nodes_not_ready: 1, node_conditions: 1, pods: 3, workloads: 2, pods_pending: 1, pod_restarts: 9,
  scaling_events: 2, gpus_allocatable: 8, gpus_requested: 2, gpu_quota_used: 25, cpu_utilization: 25,
  memory_utilization: 60, pod_cpu: 0.5, pod_memory: 700, pod_disk: 30, pod_network: 70, apiserver_latency: 0.099,
  apiserver_requests: 10, apiserver_errors: 10, etcd_fsync: 0.0099, etcd_leader: 1, controller_queues: 6,
  scheduler_latency: 1.98, scheduler_pending: 7, scheduler_preemptions: 0.25, kubelet_pods: 12,
  gpu_utilization: 120, gpu_utilization/: 60, gpu_utilization/pool: 60, gpu_tflops: 378, gpu_tflops_each: 378,
  gpu_memory: 100, gpu_memory/: 45, gpu_memory/pool: 45, gpu_power: 800, gpu_temperature: 150, gpu_temperature/: 80,
  gpu_memory_temperature: 75, gpu_fan: 45, gpu_clock: 3400, gpu_slowdown: 1, ecc_uncorrectable: 0.1, ecc_correctable: 3,
  ecc_uncorrectable_count: 180,
  row_remap_failure: 1, last_xid: 92, critical_xid: 79, kernel_events: 2, kernel_event_age: 300, kernel_log_readable: 1,
  profiling_ready: 1, nvlink_throughput: 300, xgmi_throughput: 10000, pcie_throughput: 1000030, pcie_replays: 3,
  pcie_aer: 0.5, pcie_lanes_lost: 8, infiniband_in: 5000, infiniband_out: 6000, infiniband_link_downs: 1, roce_trouble: 11,
  fabric_ready: 1, fabric_cliques: 2, imex_ready: 1, c2c_links_down: 3, gpu_recovery_action: 4, network_in: 100,
  network_out: 200, network_errors: 3, disk_full: 85, disk_throughput: 15, volume_full: 20, node_power: 7100,
  cpu_power: 150, fans: 9000, fans_failed: 1, cpu_temperature: 61, memory_temperature: 42, nic_temperature: 73,
  transceiver_temperature: 54, temperature_margin: 34, kv_cache_usage: 50, requests_running: 9, requests_waiting: 6,
  server_tokens: 1000, server_ttft: 0.99, server_preemptions: 0.2, benchmark_progress: 0.4, benchmark_requests: 12,
  benchmark_tokens: 1200, benchmark_errors: 2, benchmark_ttft: 0.2, benchmark_itl: 0.02, benchmark_latency: 3,
  benchmark_traces: 1, prony_up: 1, prony_memory: 80, prony_cpu: 0.01, prony_reconciles: 5, prony_reconcile_latency: 0.495,
  prony_reconcile_errors: 1, prony_reconcile_retries: 25, prony_leader: 1, prony_volume_free: 300, prony_volume_used: 70,
  prony_bus_connected: 1, prony_outbox_events: 4, prony_outbox_age: 17, prony_bucket_reachable: 1, prony_bucket_waiting: 2,
  benchmark_waiting: 90, benchmark_regressions: 1, schedules_ready: 1, new_critical_xids: 1,
  slurm_nodes: 10, slurm_gpus: 16, slurm_queue: 3, slurm_gpus_by_user: 24, slurm_history: 5, slurm_gpu_hours: 2,
  slurm_quotas: 32, alerts_firing: 1
}
# For each alert, its series while it must fire and while it must not.
alerts:
  GpuFault: {'prony_node_kernel_event_timestamp_seconds{node="n",severity="critical"}': [3900, 3900]}
  NodeKernelWarning: {'prony_node_kernel_event_timestamp_seconds{node="n",severity="warning"}': [3900, 3900]}
  GpuXid: {'DCGM_FI_DEV_XID_ERRORS{gpu="0"}': [0x60 79x10, 79]}
  GpuUncorrectableEcc: {DCGM_FI_DEV_ECC_DBE_VOL_TOTAL: ["+0.01", "+0"]}
  GpuCorrectableEcc: {gpu_ecc_correct_total: ["+2", "+0.5"]}
  GpuRowRemapFailed: {DCGM_FI_DEV_ROW_REMAP_FAILURE: [1, 0]}
  GpuNeedsRecovery: {prony_node_gpu_recovery_action: [2, 0]}
  GpuHot: {DCGM_FI_DEV_GPU_TEMP: [90, 85]}
  GpuSlowedDown: {DCGM_FI_DEV_CLOCKS_EVENT_REASONS: [128, 5]}
  PcieErrors: {'prony_node_pcie_aer_errors_total{severity="fatal"}': ["+0.01", "+0"]}
  PcieCorrectedErrors: {'prony_node_pcie_aer_errors_total{severity="correctable"}': ["+2", "+0.5"]}
  PcieLanesLost: {prony_node_pcie_lanes_lost: [8, 0]}
  FabricNotReady: {prony_node_fabric_ready: [0, 1]}
  ImexNotReady: {prony_node_imex_ready: [0, 1]}
  C2cLinkDown: {prony_node_c2c_links_down: [1, 0]}
  InfinibandLinkFlapped: {node_infiniband_link_downed_total: ["+0.01", "+0"]}
  RoceRetries:
    'prony_node_rdma_events_total{counter="out_of_sequence"}': ["+20", "+1"]
    'prony_node_rdma_events_total{counter="np_cnp_sent"}': ["+99", "+99"]
  HardwareNearCriticalTemperature: {node_hwmon_temp_celsius: [97, 80], node_hwmon_temp_crit_celsius: [100, 100]}
  FanFailed: {node_hwmon_fan_alarm: [1, 0]}
  NodeNotReady: {'kube_node_status_condition{condition="Ready",status="true"}': [0, 1]}
  DiskAlmostFull: {node_filesystem_avail_bytes: [5, 20], node_filesystem_size_bytes: [100, 100]}
  PodsPending: {'kube_pod_status_phase{phase="Pending"}': [1, 0]}
  PodRestarting: {kube_pod_container_status_restarts_total: ["+0.01", "+0.001"]}
  ApiServerSlow:
    'apiserver_request_duration_seconds_bucket{verb="GET",le="0.5"}': ["+0", "+1"]
    'apiserver_request_duration_seconds_bucket{verb="GET",le="5"}': ["+1", "+1"]
    'apiserver_request_duration_seconds_bucket{verb="GET",le="+Inf"}': ["+1", "+1"]
  EtcdDiskSlow:
    'etcd_disk_wal_fsync_duration_seconds_bucket{le="0.1"}': ["+0", "+1"]
    'etcd_disk_wal_fsync_duration_seconds_bucket{le="1"}': ["+1", "+1"]
    'etcd_disk_wal_fsync_duration_seconds_bucket{le="+Inf"}': ["+1", "+1"]
  KvCacheFull: {'vllm:kv_cache_usage_perc': [0.99, 0.9]}
  BenchmarkErrors:
    'prony_benchmark_requests_total{outcome="failed"}': [10, 10]
    'prony_benchmark_requests_total{outcome="succeeded"}': [50, 500]
  KernelLogUnread: {prony_node_kernel_log_readable: [0, 1]}
  PronyServiceDown: {'up{app_kubernetes_io_name="prony"}': [0, 1]}
  PronyOperatorGone: {'prony_operator_bus_connected{namespace="gone"}': [1x9 _x62, 1]}
  PronyVolumeFilling:
    'prony_operator_volume_free_bytes{namespace="filling"}': [100000000, 200000000]
    'prony_operator_volume_size_bytes{namespace="filling"}': [1000000000, 1000000000]
  PronyVolumeFull: {prony_operator_volume_free_bytes: [33554431, 33554432]}
  PronyBusDisconnected: {prony_operator_bus_connected: [0, 1]}
  PronyOutboxStuck: {prony_operator_outbox_oldest_seconds: [700, 30]}
  PronyBucketUnreachable: {prony_operator_bucket_reachable: [0, 1]}
  PronyBucketBacklog: {prony_operator_bucket_waiting_results: [2, 0]}
  PronyReconcileErrors:
    'prony_operator_handler_total{handler="a",outcome="error"}': ["+0.02", "+0"]
    'prony_operator_handler_total{handler="a",outcome="fatal"}': ["+1", "+1"]
  PronyReconcileRetries:
    'prony_operator_handler_total{handler="b",outcome="retry"}': ["+2", "+0.5"]
    'prony_operator_handler_total{handler="b",outcome="success"}': ["+1", "+1"]
  PronyBenchmarkStuck: {'prony_operator_benchmark_waiting_seconds{benchmark="a",stage="Storing"}': [2000, 600]}
  PronyBenchmarkStarved: {'prony_operator_benchmark_waiting_seconds{benchmark="b",stage="Queued"}': [50000, 20000]}
  PronyRegression: {prony_operator_regression: [1, 0]}
  PronyScheduleNotReady: {prony_operator_schedule_ready: [0, 1]}
  SlurmGpusUnavailable: {'prony_slurm_gpus{state="unavailable"}': [8, 0]}
