{{- $monitor := .Values.monitoring.serviceMonitor -}}
{{- if $monitor.enabled }}
{{- range list "interceptor" "scaler" "operator" }}
{{- $role := dict "root" $ "role" . "labels" $monitor.labels }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "wakegate.metadata" $role | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "wakegate.selector" $role | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitor.interval }}
      {{- if and (eq . "operator") $.Values.operator.metrics.secure }}
      scheme: https
      bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      tlsConfig:
        {{- with $.Values.operator.metrics.certSecretName }}
        serverName: {{ include "wakegate.fullname" $ }}-operator-metrics.{{ $.Release.Namespace }}.svc
        ca:
          secret: { name: {{ . | quote }}, key: ca.crt }
        {{- else }}
        insecureSkipVerify: true
        {{- end }}
      {{- end }}
{{- end }}
{{- end }}
