{{- $name := include "prony.name" . }}
{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $peers := list (dict "namespaceSelector" (dict "matchExpressions" (list (dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" (append .allowedNamespaces $.Release.Namespace))))) }}
{{- $outside := $peers }}
{{- range .allowedIngressCIDRs }}{{ $outside = append $outside (dict "ipBlock" (dict "cidr" .)) }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "prony.metadata" (list $ "operator") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "prony.selector" (list $ "operator") | nindent 6 }}
  ingress:
    - ports: [{port: http}]
      from: {{ empty .allowedIngressCIDRs | ternary list $outside | toJson }}
    - ports: [{port: metrics}, {port: health}]
      from: {{ toJson $peers }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "prony.metadata" (list $ "nats") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "prony.selector" (list $ "nats") | nindent 6 }}
  ingress:
    - ports: [{port: nats}]
      from: {{ toJson $peers }}
{{- end }}
{{- end }}
{{- if and .Values.serviceMonitor.enabled .Values.operator.metrics.port (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}-operator
  namespace: {{ .Release.Namespace }}
  labels: {{ merge (include "prony.labels" (list . "operator") | fromYaml) .Values.serviceMonitor.labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "prony.selector" (list . "results") | nindent 6 }}
  endpoints:
    - {port: metrics, path: /metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}
{{- with .Values.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "prony.metadata" (list $ "results") | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ . }}
  {{- end }}
  tls: {{ toJson .tls }}
  rules:
    {{- range .hosts | default (list "") }}
    - host: {{ quote . }}
      http:
        paths:
          - path: {{ quote $.Values.ingress.path }}
            pathType: Prefix
            backend:
              service: {name: {{ $name }}-results, port: {name: http}}
    {{- end }}
{{- end }}
{{- end }}
