{{- $role := dict "root" . "role" "interceptor" -}}
{{- $service := .Values.interceptor.service -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "wakegate.metadata" (merge (dict "name" "interceptor-proxy" "annotations" $service.annotations) $role) | nindent 2 }}
spec:
  type: {{ $service.type }}
  selector:
    {{- include "wakegate.selector" $role | nindent 4 }}
  ports:
    - { name: proxy, port: {{ $service.port }}, targetPort: proxy }
    {{- if include "wakegate.tls" . }}
    - { name: proxy-tls, port: {{ $service.tlsPort }}, targetPort: proxy-tls }
    {{- end }}
{{- range $name, $port := dict "admin" 9090 "metrics" 2223 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wakegate.metadata" (merge (dict "name" (printf "interceptor-%s" $name)) $role) | nindent 2 }}
spec:
  selector:
    {{- include "wakegate.selector" $role | nindent 4 }}
  ports:
    - { name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }} }
{{- end }}
{{- if .Values.services.enabled }}
---
# From this Service the operator learns each replica's address in every family that the cluster has.
apiVersion: v1
kind: Service
metadata:
  {{- include "wakegate.metadata" (merge (dict "name" "interceptor-replicas") $role) | nindent 2 }}
spec:
  clusterIP: None
  ipFamilyPolicy: PreferDualStack
  selector:
    {{- include "wakegate.selector" $role | nindent 4 }}
  ports:
    - { name: admin, port: 9090, targetPort: admin }
{{- end }}
