{{- $name := include "wakegate.fullname" . -}}
{{- with .Values.interceptor.autoscaling }}
{{- if .enabled }}
{{- if gt (int .minReplicas) (int .maxReplicas) }}
{{- fail "interceptor.autoscaling.minReplicas is above maxReplicas" }}
{{- end }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  {{- include "wakegate.metadata" (dict "root" $ "role" "interceptor") | nindent 2 }}
spec:
  scaleTargetRef:
    name: {{ $name }}-interceptor
  minReplicaCount: {{ .minReplicas }}
  maxReplicaCount: {{ .maxReplicas }}
  triggers:
    - type: external
      metadata:
        scalerAddress: {{ $name }}-scaler.{{ $.Release.Namespace }}:9090
        interceptorTargetPendingRequests: {{ int .targetConcurrency | quote }}
{{- end }}
{{- end }}
