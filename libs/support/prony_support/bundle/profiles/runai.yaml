description: Run:ai's request about a GPU memory limit that its pages do not show
components:
  - {name: workload-exporter, namespace: runai, selector: app=workload-exporter, tail: 500}
  - {name: metrics-exporter, namespace: runai, selector: app=metrics-exporter, tail: 500}
  - {name: scheduler, namespace: runai, selector: app=runai-scheduler-default, tail: 500}
queries:
  runai_scheduler_gpu_memory_mb_limit_per_pod: runai_scheduler_gpu_memory_mb_limit_per_pod
  runai_gpu_memory_mb_limit_per_workload: runai_gpu_memory_mb_limit_per_workload
  runai_requested_gpu_memory_mb_per_workload: runai_requested_gpu_memory_mb_per_workload
values:
  - name: GPU memory limit
    pod_keys: [gpu-memory, gpu-fraction, runai-allocated-gpu-memory]
