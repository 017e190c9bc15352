# helm install loki grafana/loki -n monitoring -f THIS-FILE: one replica that keeps logs for 7 days.
deploymentMode: SingleBinary
singleBinary: {replicas: 1, persistence: {size: 100Gi}}
backend: {replicas: 0}
read: {replicas: 0}
write: {replicas: 0}
loki:
  auth_enabled: false
  commonConfig: {replication_factor: 1}
  storage: {type: filesystem}
  schemaConfig:
    configs:
      - {from: "2025-01-01", store: tsdb, object_store: filesystem, schema: v13, index: {prefix: index_, period: 24h}}
  limits_config: {retention_period: 168h}
  compactor: {retention_enabled: true, delete_request_store: filesystem}
