# A scrape job for every pod annotated prony.dev/scrape: "true", with prony.dev/port and prony.dev/path.
# The chart's PodMonitor is made from it; without the Prometheus Operator, add it to scrape_configs.
- job_name: prony-annotated-pods
  kubernetes_sd_configs: [{role: pod}]
  relabel_configs:
    - {action: keep, source_labels: [__meta_kubernetes_pod_annotation_prony_dev_scrape], regex: "true"}
    - {action: keep, source_labels: [__meta_kubernetes_pod_phase], regex: Running}
    - {action: replace, source_labels: [__meta_kubernetes_pod_annotation_prony_dev_path], regex: (/.*), target_label: __metrics_path__}
    - {action: replace, source_labels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_prony_dev_port], regex: '([0-9.]+);(\d+)', replacement: "$1:$2", target_label: __address__}
    - {action: replace, source_labels: [__meta_kubernetes_pod_ip, __meta_kubernetes_pod_annotation_prony_dev_port], regex: '(.*:.*);(\d+)', replacement: "[$1]:$2", target_label: __address__}
    - {action: replace, source_labels: [__meta_kubernetes_namespace], target_label: namespace}
    - {action: replace, source_labels: [__meta_kubernetes_pod_name], target_label: pod}
    - {action: replace, source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
    - {action: replace, source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name], target_label: app_kubernetes_io_name}
    - {action: replace, source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], target_label: component}
    # A pod is found once for each container and port. Without these labels, those are one target.
    - {action: labeldrop, regex: container|endpoint}
