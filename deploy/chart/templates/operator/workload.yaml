{{- define "wakegate.operator.pod" -}}
{{- $metrics := .Values.operator.metrics -}}
{{- $name := include "wakegate.fullname" . -}}
gracePeriod: 10
args:
  - --leader-elect
  {{- if $metrics.secure }}
  - --metrics-bind-address=:8443
  - --metrics-secure=true
  - --metrics-auth=true
  {{- with $metrics.certSecretName }}
  - --metrics-cert-dir=/certs
certSecret: {{ . | quote }}
  {{- end }}
  {{- end }}
env:
  KEDA_HTTP_OPERATOR_NAMESPACE: {{ .Release.Namespace | quote }}
  KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE: {{ $name }}-scaler
  KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_PORT: "9090"
  WAKEGATE_HOST_CLAIMS: {{ .Release.Namespace }}/{{ include "wakegate.fullname" . }}-host-claims
  {{- if .Values.services.enabled }}
  {{- $range := .Values.services.portRange }}
  {{- if gt (int $range.first) (int $range.last) }}{{ fail "services.portRange.first is above services.portRange.last" }}{{ end }}
  WAKEGATE_SERVICE_PORTS: {{ .Release.Namespace }}/{{ $name }}-service-ports
  WAKEGATE_INTERCEPTOR_SERVICE: {{ .Release.Namespace }}/{{ $name }}-interceptor-replicas
  WAKEGATE_SERVICE_PORT_RANGE: {{ $range.first }}-{{ $range.last }}
  WAKEGATE_SERVICE_PORTS_PER_NAMESPACE: {{ .Values.services.portsPerNamespace | quote }}
  {{- end }}
  {{- with .Values.sharedHosts }}
  WAKEGATE_SHARED_HOSTS: {{ join "," . | quote }}
  {{- end }}
  {{- with .Values.watchNamespaces }}
  KEDA_HTTP_OPERATOR_WATCH_NAMESPACE: {{ join "," . | quote }}
  {{- end }}
  {{- if .Values.ingress.enabled }}
  WAKEGATE_PUBLISH_SERVICE: {{ .Release.Namespace }}/{{ $name }}-ingress
  {{- end }}
ports:
  - { name: metrics, containerPort: {{ ternary 8443 8080 $metrics.secure }} }
  - { name: probes, containerPort: 8081 }
probes:
  livenessProbe:
    httpGet: { path: /healthz, port: probes }
    timeoutSeconds: 5
  readinessProbe:
    httpGet: { path: /readyz, port: probes }
    timeoutSeconds: 5
{{- end -}}
{{ include "wakegate.workload" (dict "root" . "role" "operator") }}
