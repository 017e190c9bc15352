# helm install monitoring prometheus-community/kube-prometheus-stack -n monitoring --create-namespace -f THIS-FILE
prometheus:
  prometheusSpec:
    scrapeInterval: 60s
    retention: 30d
    # Also select the PodMonitor and the rules of Prony's chart, which is another Helm release.
    podMonitorSelectorNilUsesHelmValues: false
    serviceMonitorSelectorNilUsesHelmValues: false
    ruleSelectorNilUsesHelmValues: false
    externalLabels: {cluster_id: my-cluster}
    storageSpec:
      volumeClaimTemplate:
        spec:
          accessModes: [ReadWriteOnce]
          resources: {requests: {storage: 200Gi}}
    # To forward the GPUs' and Prony's series. The token comes from a Secret, so a $ in it does no harm.
    # remoteWrite:
    #   - url: https://metrics.example/api/v1/write
    #     authorization: {credentials: {name: remote-write, key: token}}
    #     writeRelabelConfigs: [{action: keep, sourceLabels: [__name__], regex: "DCGM_.*|gpu_.*|prony.*|pool:.*"}]

kube-state-metrics:
  metricLabelsAllowlist:  # add the chart's monitoring.poolLabel, if you set it
    - nodes=[nodepool,cloud.google.com/gke-nodepool,eks.amazonaws.com/nodegroup,kubernetes.azure.com/agentpool,karpenter.sh/nodepool,crusoe.ai/nodepool.name,node.kubernetes.io/instance-type]

prometheus-node-exporter:
  prometheus:
    monitor:
      relabelings: [{action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}]

grafana:
  sidecar:
    dashboards: {searchNamespace: ALL}
    datasources: {searchNamespace: ALL}
