{{- if not .Values.nats.external.url }}
{{- $name := include "prony.name" . }}
{{- $secret := include "prony.secret" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "prony.metadata" (list . "nats") | nindent 2 }}
data:
  # Subscribers have an account of their own: within one account, JetStream lets any publisher purge a stream.
  nats.conf: |
    port: 4222
    http_port: 8222
    jetstream { store_dir: /data }
    include ../run/passwords.conf
    accounts {
      PLATFORM {
        jetstream: enabled
        users: [{user: services, password: $SERVICES_PASSWORD}]
        exports: [
          {stream: "prony.v1.events.>"}
          {service: "prony.v1.diagnosis.>"}
          {service: "prony.v1.dashboard", accounts: [DASHBOARD]}
          {service: "prony.v1.events._nodes.>"}
          {service: "$JS.API.CONSUMER.INFO.PRONY_EVENTS.*"}
          {service: "$JS.API.CONSUMER.MSG.NEXT.PRONY_EVENTS.*", response_type: stream}
          {service: "$JS.ACK.PRONY_EVENTS.>"}
        ]
      }
      {{- if .Values.agent.enabled }}
      NODES {
        users: [{user: agent, password: $AGENT_PASSWORD, permissions: {publish: ["prony.v1.events._nodes.>"], subscribe: ["_INBOX.>"]}}]
        imports: [{service: {account: PLATFORM, subject: "prony.v1.events._nodes.>"}}]
        # What PLATFORM gets through an import reaches its stream, but is not exported again.
        exports: [{stream: "prony.v1.events._nodes.>"}]
      }
      {{- end }}
      DASHBOARD {
        users: [{user: dashboard, password: $DASHBOARD_PASSWORD}]
        imports: [{service: {account: PLATFORM, subject: "prony.v1.dashboard"}}]
      }
      SUBSCRIBERS {
        users: [{user: subscriber, password: $SUBSCRIBER_PASSWORD, permissions: {
          subscribe: ["prony.v1.events.>", "_INBOX.>"]
          publish: ["prony.js.CONSUMER.>", "$JS.ACK.PRONY_EVENTS.>"{{ if .Values.diagnosis.answerSubscribers }}, "prony.v1.diagnosis.>"{{ end }}]
        }}]
        imports: [
          {stream: {account: PLATFORM, subject: "prony.v1.events.>"}}
          {{- if .Values.agent.enabled }}
          {stream: {account: NODES, subject: "prony.v1.events._nodes.>"}}
          {{- end }}
          {service: {account: PLATFORM, subject: "prony.v1.diagnosis.>"}}
          {service: {account: PLATFORM, subject: "$JS.API.CONSUMER.INFO.PRONY_EVENTS.*"}, to: "prony.js.CONSUMER.INFO.PRONY_EVENTS.*"}
          {service: {account: PLATFORM, subject: "$JS.API.CONSUMER.MSG.NEXT.PRONY_EVENTS.*"}, to: "prony.js.CONSUMER.MSG.NEXT.PRONY_EVENTS.*"}
          {service: {account: PLATFORM, subject: "$JS.ACK.PRONY_EVENTS.>"}}
        ]
      }
    }
  # NATS reads a variable's value as config, so each byte is escaped: a $ or a quote in a password then survives.
  passwords.sh: |
    escaped() { printf %s "$1" | od -An -v -tx1 | tr -d '\n' | sed 's/ /\\x/g'; }
    printf '%s_PASSWORD: "%s"\n' SERVICES "$(escaped "$SERVICES")" SUBSCRIBER "$(escaped "$SUBSCRIBER")" \
      DASHBOARD "$(escaped "$DASHBOARD")" ${AGENT:+AGENT "$(escaped "$AGENT")"} >/etc/nats/run/passwords.conf
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "prony.metadata" (list . "nats") | nindent 2 }}
spec:
  serviceName: {{ $name }}-nats
  selector:
    matchLabels: {{- include "prony.selector" (list . "nats") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "prony.labels" (list . "nats") | nindent 8 }}
      annotations:  # a change restarts it
        prony.dev/accounts: "{{ .Chart.Version }} {{ .Values.diagnosis.answerSubscribers }}"
    spec:
      {{- include "prony.podSettings" . | nindent 6 }}
      terminationGracePeriodSeconds: 10
      initContainers:
        - name: passwords
          {{- include "prony.container" . | nindent 10 }}
          command: [sh, /etc/nats/config/passwords.sh]
          env:
            {{- include "prony.fromSecret" (list "SERVICES" $secret "bus-services-password") | nindent 12 }}
            {{- include "prony.fromSecret" (list "SUBSCRIBER" $secret "bus-subscriber-password") | nindent 12 }}
            {{- include "prony.fromSecret" (list "DASHBOARD" $secret "admin-token") | nindent 12 }}
            {{- if .Values.agent.enabled }}
            {{- include "prony.fromSecret" (list "AGENT" $secret "bus-agent-password") | nindent 12 }}
            {{- end }}
          resources: {{ toJson .Values.nats.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats/config}
            - {name: run, mountPath: /etc/nats/run}
      containers:
        - name: nats
          image: {{ .Values.nats.image | default (include "prony.image" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          securityContext: {{ toJson .Values.containerSecurityContext }}
          {{- if not .Values.nats.image }}
          command: [nats-server]
          {{- end }}
          args: [--config, /etc/nats/config/nats.conf]
          ports:
            - {name: nats, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.nats.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats/config}
            - {name: run, mountPath: /etc/nats/run}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-nats}
        - name: run
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ .Values.nats.storage.size }}}
        {{- with .Values.nats.storage.storageClassName }}
        storageClassName: {{ . }}
        {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "prony.metadata" (list . "nats") | nindent 2 }}
spec:
  selector: {{- include "prony.selector" (list . "nats") | nindent 4 }}
  ports:
    - {name: tcp-nats, port: 4222, targetPort: nats}
{{- end }}
