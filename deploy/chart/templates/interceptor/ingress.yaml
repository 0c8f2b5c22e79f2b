{{- if .Values.ingress.enabled }}
{{- $role := dict "root" . "role" "interceptor" -}}
{{- $service := .Values.ingress.service -}}
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: {{ .Values.ingress.className | quote }}
  labels:
    {{- include "wakegate.labels" . | nindent 4 }}
  {{- if .Values.ingress.defaultClass }}
  annotations:
    ingressclass.kubernetes.io/is-default-class: "true"
  {{- end }}
spec:
  controller: wakegate.dev/ingress
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wakegate.metadata" (merge (dict "name" "ingress" "annotations" $service.annotations) $role) | nindent 2 }}
spec:
  type: {{ $service.type }}
  {{- if ne $service.type "ClusterIP" }}
  externalTrafficPolicy: {{ $service.externalTrafficPolicy }}
  {{- end }}
  selector:
    {{- include "wakegate.selector" $role | nindent 4 }}
  ports:
    - { name: http, port: {{ $service.port }}, targetPort: proxy }
    - { name: https, port: {{ $service.tlsPort }}, targetPort: proxy-tls }
{{- end }}
