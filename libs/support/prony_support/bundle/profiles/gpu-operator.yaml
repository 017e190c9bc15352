description: NVIDIA's GPU operator and what it runs on each node
components:
  - {name: operator, selector: app=gpu-operator}
  - {name: driver, selector: app.kubernetes.io/component=nvidia-driver}
  - {name: container-toolkit, selector: app=nvidia-container-toolkit-daemonset}
  - {name: device-plugin, selector: app=nvidia-device-plugin-daemonset}
  - {name: validator, selector: app=nvidia-operator-validator}
  - {name: feature-discovery, selector: app=gpu-feature-discovery}
  - {name: mig-manager, selector: app=nvidia-mig-manager}
  - {name: dcgm-exporter, selector: app=nvidia-dcgm-exporter}
queries:
  gpu_utilization: DCGM_FI_DEV_GPU_UTIL
  gpu_memory_used_mib: DCGM_FI_DEV_FB_USED
  gpu_temperature: DCGM_FI_DEV_GPU_TEMP
  last_xid: DCGM_FI_DEV_XID_ERRORS > 0
  failed_row_remaps: DCGM_FI_DEV_ROW_REMAP_FAILURE > 0
  reconciliation: '{__name__=~"gpu_operator_.+"}'
