apiVersion: v1
kind: Namespace
metadata: {name: prony-system}
---
# Tilt renders the chart without a cluster, so the chart could not keep secrets that it drew itself.
apiVersion: v1
kind: Secret
metadata: {name: prony-development, namespace: prony-system}
stringData:
  token-key: only-for-development
  admin-token: only-for-development
  bus-services-password: only-for-development
  bus-subscriber-password: only-for-development
