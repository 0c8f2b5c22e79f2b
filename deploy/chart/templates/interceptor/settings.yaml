apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wakegate.metadata" (dict "root" . "role" "interceptor" "name" "settings") | nindent 2 }}
{{- with .Values.interceptor.liveSettings }}
data:
  {{- range $key, $value := . }}
  {{ $key }}: {{ $value | quote }}
  {{- end }}
{{- end }}
