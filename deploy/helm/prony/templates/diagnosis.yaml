{{- define "prony.diagnosisRules" -}}
{{ include "prony.surroundingsRules" . }}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: [apps], resources: [daemonsets, replicasets, statefulsets], verbs: [list]}
- {apiGroups: [batch], resources: [jobs], verbs: [list]}
- {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [list]}
- {apiGroups: [prony.dev], resources: [benchmarkjobs, benchmarksweeps, benchmarkschedules, workloadprofiles], verbs: [list]}
{{- if .Values.diagnosis.readLogs }}
- {apiGroups: [""], resources: [pods/log], verbs: [get]}
{{- end }}
{{- end }}

{{- define "prony.diagnosisEnv" -}}
- {name: PRONY_K8S_WATCHDOG_PENDING_THRESHOLD_SECONDS, value: "{{ .Values.watchdog.pendingThresholdSeconds }}"}
- {name: PRONY_POOL_LABEL, value: {{ quote .Values.monitoring.poolLabel }}}
- {name: PRONY_AGENT_NAMESPACE, value: {{ quote .Release.Namespace }}}
{{- if .Values.agent.enabled }}
{{ include "prony.fromSecret" (list "PRONY_AGENT_TOKEN" (include "prony.secret" .) "agent-token") }}
{{- end }}
{{- range $store := list "prometheus" "loki" "victorialogs" }}
{{- with index $.Values.monitoring $store }}
- {name: PRONY_{{ upper $store }}_URL, value: {{ quote .url }}}
{{- with .tenant }}
- {name: PRONY_{{ upper $store }}_TENANT, value: {{ quote . }}}
{{- end }}
{{- with .tokenSecret }}
{{ include "prony.fromSecret" (list (printf "PRONY_%s_TOKEN" (upper $store)) . "token") }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- if .Values.diagnosis.enabled }}
{{ include "prony.account" (list . "diagnosis" (include "prony.diagnosisRules" .)) }}
---
{{ include "prony.service" (list . "diagnosis" (include "prony.diagnosisEnv" .)) }}
{{- if and .Values.agent.enabled .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "prony.metadata" (list . "ask-agents") | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/proxy], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "prony.metadata" (list . "ask-agents") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "prony.name" . }}-ask-agents}
subjects: [{kind: ServiceAccount, name: {{ include "prony.name" . }}-diagnosis, namespace: {{ .Release.Namespace }}}]
{{- end }}
{{- end }}
