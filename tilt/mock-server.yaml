apiVersion: apps/v1
kind: Deployment
metadata: {name: mock-server, namespace: prony-system}
spec:
  selector:
    matchLabels: {app: mock-server}
  template:
    metadata:
      labels: {app: mock-server}
    spec:
      enableServiceLinks: false
      containers:
        - name: mock-server
          image: localhost/prony:development
          imagePullPolicy: IfNotPresent
          args: [mock-server, --host, 0.0.0.0]
          readinessProbe:
            httpGet: {path: /health, port: 8000}
            periodSeconds: 2
---
apiVersion: v1
kind: Service
metadata: {name: mock-server, namespace: prony-system}
spec:
  selector: {app: mock-server}
  ports: [{name: http, port: 8000}]
