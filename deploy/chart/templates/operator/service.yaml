{{- $role := dict "root" . "role" "operator" "name" "operator-metrics" -}}
{{- $secure := .Values.operator.metrics.secure -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "wakegate.metadata" $role | nindent 2 }}
spec:
  selector:
    {{- include "wakegate.selector" $role | nindent 4 }}
  ports:
    - { name: metrics, port: {{ ternary 8443 8080 $secure }}, targetPort: metrics }
