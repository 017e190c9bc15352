{{- define "prony.diagnosisRules" -}}
{{ include "prony.surroundingsRules" . }}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list]}
- {apiGroups: [batch], resources: [jobs], verbs: [list]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list]}
- {apiGroups: [prony.dev], resources: [benchmarkjobs, benchmarksweeps], verbs: [list]}
{{- end }}

{{- define "prony.diagnosisEnv" -}}
- {name: PRONY_K8S_WATCHDOG_PENDING_THRESHOLD_SECONDS, value: "{{ .Values.watchdog.pendingThresholdSeconds }}"}
{{- end }}

{{- if .Values.diagnosis.enabled }}
{{ include "prony.account" (list . "diagnosis" (include "prony.diagnosisRules" .)) }}
---
{{ include "prony.service" (list . "diagnosis" (include "prony.diagnosisEnv" .)) }}
{{- end }}
