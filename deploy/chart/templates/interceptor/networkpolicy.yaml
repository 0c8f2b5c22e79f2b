{{- if .Values.networkPolicy.enabled }}
{{- $role := dict "root" . "role" "interceptor" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "wakegate.metadata" $role | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "wakegate.selector" $role | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8080
        {{- if include "wakegate.tls" . }}
        - port: 8443
        {{- end }}
        {{- if .Values.peerPort.enabled }}
        - port: 15443
        {{- end }}
        {{- if .Values.services.enabled }}
        - port: {{ .Values.services.portRange.first }}
          endPort: {{ .Values.services.portRange.last }}
        {{- end }}
    - ports:
        - port: 2223
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - port: 9090
      from:
        - podSelector:
            matchLabels:
              {{- include "wakegate.selector" (dict "root" . "role" "scaler") | nindent 14 }}
        {{- if .Values.services.enabled }}
        - podSelector:
            matchLabels:
              {{- include "wakegate.selector" (dict "root" . "role" "operator") | nindent 14 }}
        {{- end }}
        {{- with .Values.networkPolicy.adminFrom }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
