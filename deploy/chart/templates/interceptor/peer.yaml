{{- if .Values.peerPort.enabled }}
{{- $role := dict "root" . "role" "interceptor" -}}
{{- $service := .Values.peerPort.service -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "wakegate.metadata" (merge (dict "name" "peer" "annotations" $service.annotations) $role) | nindent 2 }}
spec:
  type: {{ $service.type }}
  {{- if ne $service.type "ClusterIP" }}
  externalTrafficPolicy: {{ $service.externalTrafficPolicy }}
  {{- end }}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  selector:
    {{- include "wakegate.selector" $role | nindent 4 }}
  ports:
    - { name: tls-peer, port: {{ $service.port }}, targetPort: peer }
{{- end }}
