{{- define "prony.profilerRules" -}}
{{ include "prony.surroundingsRules" . }}
- {apiGroups: [prony.dev], resources: [cudaexperiments], verbs: [get, list, watch]}
- {apiGroups: [prony.dev], resources: [cudaexperiments/status], verbs: [update]}
- {apiGroups: [prony.dev], resources: [workloadprofiles], verbs: [get, list, watch, create, delete]}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
# It may patch only so that it can give each runner that right, on one ConfigMap.
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [create]}
- {apiGroups: [rbac.authorization.k8s.io], resources: [roles, rolebindings], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [prony-operator], verbs: [get]}
{{- end }}

{{- define "prony.profilerEnv" -}}
- name: PRONY_PROFILER
  value: {{ dict
    "namespace" .Release.Namespace
    "runnerImage" (.Values.profiler.runnerImage | default (printf "%s-ncu:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion)))
    "imagePullPolicy" .Values.image.pullPolicy
    "imagePullSecrets" (include "prony.pullSecrets" . | fromJsonArray)
    "sysAdminNamespaces" .Values.profiler.sysAdminNamespaces
    "watchNamespaces" .Values.operator.watchNamespaces
    "operatorId" (include "prony.operatorId" .)
    "criticalSeconds" .Values.watchdog.pendingCriticalThresholdSeconds
    | toJson | quote }}
{{ include "prony.diagnosisEnv" . }}
{{- end }}

{{- if .Values.profiler.enabled }}
{{ include "prony.account" (list . "profiler" (include "prony.profilerRules" .)) }}
---
{{ include "prony.service" (list . "profiler" (include "prony.profilerEnv" .)) }}
{{- end }}
