{{- define "prony.name" -}}
{{- .Values.fullnameOverride | default (ternary .Release.Name (printf "%s-prony" .Release.Name) (contains "prony" .Release.Name)) | trunc 40 | trimSuffix "-" }}
{{- end }}

{{- define "prony.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "prony.secret" -}}
{{ .Values.existingSecret | default (printf "%s-platform" (include "prony.name" .)) }}
{{- end }}

{{- define "prony.claim" -}}
{{ .Values.results.storage.existingClaim | default (printf "%s-results" (include "prony.name" .)) }}
{{- end }}

{{- define "prony.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (printf "%s-operator" (include "prony.name" .)) }}
{{- end }}

{{/* These three take (list $ COMPONENT). */}}
{{- define "prony.selector" -}}
app.kubernetes.io/name: prony
app.kubernetes.io/instance: {{ (first .).Release.Name }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "prony.labels" -}}
{{- $ := first . -}}
{{ include "prony.selector" . }}
app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "prony.metadata" -}}
name: {{ include "prony.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace }}
labels: {{- include "prony.labels" . | nindent 2 }}
{{- end }}

{{- define "prony.podSettings" -}}
enableServiceLinks: false
automountServiceAccountToken: false
securityContext: {{ toJson .Values.podSecurityContext }}
imagePullSecrets:
  {{- range .Values.imagePullSecrets }}
  - name: {{ ternary . (dig "name" "" (ternary dict . (kindIs "string" .))) (kindIs "string" .) }}
  {{- else }} []
  {{- end }}
nodeSelector: {{ toJson .Values.operator.nodeSelector }}
tolerations: {{ toJson .Values.operator.tolerations }}
affinity: {{ toJson .Values.operator.affinity }}
{{- with .Values.operator.priorityClassName }}
priorityClassName: {{ . }}
{{- end }}
{{- end }}

{{- define "prony.container" -}}
image: {{ include "prony.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{ toJson .Values.containerSecurityContext }}
{{- end }}

{{/* Takes (list VARIABLE SECRET KEY). */}}
{{- define "prony.fromSecret" -}}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 }}}
{{- end }}

{{- define "prony.probes" -}}
startupProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 1
  failureThreshold: 120
livenessProbe:
  httpGet: {path: /healthz, port: {{ . }}}
  periodSeconds: 20
  timeoutSeconds: 10
readinessProbe:
  httpGet: {path: /readyz, port: {{ . }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}
