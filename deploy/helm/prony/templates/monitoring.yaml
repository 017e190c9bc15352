{{- $name := include "prony.name" . }}
{{- $values := .Values.monitoring }}
{{- $labels := merge (include "prony.labels" (list . "monitoring") | fromYaml) $values.labels }}
{{- $operated := .Capabilities.APIVersions.Has "monitoring.coreos.com/v1" }}
{{- if and $values.rules $operated }}
{{- $rules := .Files.Get "files/rules.yaml" | replace "docs/runbook.md" $values.runbookUrl }}
{{- with $values.poolLabel }}
{{- $rules = replace "label_nodepool" (printf "label_%s" (regexReplaceAll "[^a-zA-Z0-9]" . "_")) $rules }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {name: {{ $name }}, namespace: {{ .Release.Namespace }}, labels: {{ toJson $labels }}}
spec: {{- $rules | nindent 2 }}
{{- end }}
{{- if and $values.podMonitor $operated }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: {{ $name }}-annotated-pods, namespace: {{ .Release.Namespace }}, labels: {{ toJson $labels }}}
spec:
  namespaceSelector: {any: true}
  selector: {}
  sampleLimit: {{ $values.sampleLimit }}
  podMetricsEndpoints:
    - relabelings:
        {{- range (.Files.Get "files/scrape.yaml" | fromYamlArray | first).relabel_configs }}
        - {{ toJson . | replace "source_labels" "sourceLabels" | replace "target_label" "targetLabel" }}
        {{- end }}
{{- end }}
{{- range $path, $_ := $values.dashboards | ternary (.Files.Glob "files/dashboards/*.json") dict }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard-{{ base $path | trimSuffix ".json" }}
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge (dict "grafana_dashboard" "1") $labels | toJson }}
data:
  prony-{{ base $path }}: {{ $.Files.Get $path | toJson }}
{{- end }}
{{- with .Values.tracing.tempoUrl }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-tempo
  namespace: {{ $.Release.Namespace }}
  labels: {{ merge (dict "grafana_datasource" "1") $labels | toJson }}
data:
  prony-tempo.yaml: |
    apiVersion: 1
    datasources:
      - {name: Tempo (Prony), uid: prony-tempo, type: tempo, access: proxy, url: {{ toJson . }}}
{{- end }}
