{{- define "wakegate.scaler.pod" -}}
gracePeriod: 10
env:
  KEDA_HTTP_SCALER_PORT: "9090"
  KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE: {{ .Release.Namespace | quote }}
  KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE: {{ include "wakegate.fullname" . }}-interceptor-admin
  KEDA_HTTP_SCALER_TARGET_ADMIN_PORT: "9090"
  WAKEGATE_SCALER_SERVICE: {{ .Release.Namespace }}/{{ include "wakegate.fullname" . }}-scaler
  {{- if and .Values.scaler.deletionCost (include "wakegate.canConfine" .) }}
  WAKEGATE_DELETION_COST_INTERVAL: 30s
  {{- end }}
  {{- with .Values.watchNamespaces }}
  KEDA_HTTP_WATCH_NAMESPACE: {{ join "," . | quote }}
  {{- end }}
ports:
  - { name: grpc, containerPort: 9090 }
  - { name: metrics, containerPort: 2223 }
probes:
  livenessProbe:
    grpc: { port: 9090, service: liveness }
    timeoutSeconds: 5
    failureThreshold: 6
  readinessProbe:
    grpc: { port: 9090, service: readiness }
    periodSeconds: 2
    timeoutSeconds: 2
{{- end -}}
{{ include "wakegate.workload" (dict "root" . "role" "scaler") }}
