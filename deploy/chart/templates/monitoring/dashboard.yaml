{{- if .Values.monitoring.dashboard.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wakegate.metadata" (dict "root" . "role" "dashboard" "labels" .Values.monitoring.dashboard.labels) | nindent 2 }}
data:
  wakegate.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
