{{- define "wakegate.interceptor.pod" -}}
{{- $values := .Values.interceptor -}}
gracePeriod: {{ add $values.shutdownDelaySeconds $values.drainTimeoutSeconds 10 }}
certSecret: {{ $values.tls.secretName | quote }}
{{- if .Values.peerPort.enabled }}
peerSecret: {{ required "set peerPort.secretName to a Secret with tls.crt, tls.key and ca.crt" .Values.peerPort.secretName | quote }}
{{- end }}
env:
  KEDA_HTTP_PROXY_PORT: "8080"
  KEDA_HTTP_ADMIN_PORT: "9090"
  KEDA_HTTP_DIRECT_POD_ROUTING: {{ $values.directPodRouting | quote }}
  KEDA_HTTP_SHUTDOWN_DELAY: {{ $values.shutdownDelaySeconds }}s
  KEDA_HTTP_DRAIN_TIMEOUT: {{ $values.drainTimeoutSeconds }}s
  WAKEGATE_NAMESPACE: {{ .Release.Namespace | quote }}
  WAKEGATE_SETTINGS_CONFIG_MAP: {{ include "wakegate.fullname" . }}-settings
  WAKEGATE_STATUS_READERS: {{ include "wakegate.fullname" . }}-scaler-pods.{{ .Release.Namespace }}.svc
  WAKEGATE_HOST_CLAIMS: {{ .Release.Namespace }}/{{ include "wakegate.fullname" . }}-host-claims
  {{- if .Values.services.enabled }}
  WAKEGATE_SERVICE_PORTS: {{ .Release.Namespace }}/{{ include "wakegate.fullname" . }}-service-ports
  WAKEGATE_POD_IPS:
    fieldRef: { fieldPath: status.podIPs }
  {{- end }}
  {{- if .Values.peerPort.enabled }}
  WAKEGATE_PEER_PORT: "15443"
  {{- end }}
  {{- if .Values.remoteServices.enabled }}
  {{- if not .Values.services.enabled }}{{ fail "remoteServices.enabled needs services.enabled" }}{{ end }}
  WAKEGATE_REMOTE_SERVICES: "true"
  {{- end }}
  {{- with .Values.sharedHosts }}
  WAKEGATE_SHARED_HOSTS: {{ join "," . | quote }}
  {{- end }}
  {{- with .Values.watchNamespaces }}
  KEDA_HTTP_WATCH_NAMESPACE: {{ join "," . | quote }}
  {{- end }}
  {{- if $values.tls.secretName }}
  KEDA_HTTP_PROXY_TLS_ENABLED: "true"
  KEDA_HTTP_PROXY_TLS_CERT_PATH: /certs/tls.crt
  KEDA_HTTP_PROXY_TLS_KEY_PATH: /certs/tls.key
  {{- end }}
ports:
  - { name: proxy, containerPort: 8080 }
  {{- if include "wakegate.tls" . }}
  - { name: proxy-tls, containerPort: 8443 }
  {{- end }}
  {{- if .Values.peerPort.enabled }}
  - { name: peer, containerPort: 15443 }
  {{- end }}
  - { name: admin, containerPort: 9090 }
  - { name: metrics, containerPort: 2223 }
probes:
  startupProbe:
    httpGet: { path: /healthz, port: admin }
    periodSeconds: 1
    failureThreshold: 300
  livenessProbe:
    httpGet: { path: /livez, port: admin }
    timeoutSeconds: 5
  readinessProbe:
    httpGet: { path: /readyz, port: admin }
    periodSeconds: 2
    timeoutSeconds: 2
{{- end -}}
{{ include "wakegate.workload" (dict "root" . "role" "interceptor") }}
