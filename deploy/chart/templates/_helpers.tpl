{{/* The templates that take a dict expect `root`, the chart's context, and `role`. */}}

{{/* Short enough that the interceptor's name fits KEDA's limit of 54 for a ScaledObject. */}}
{{- define "wakegate.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-wakegate" .Release.Name) (contains "wakegate" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 42 | trimSuffix "-" -}}
{{- end -}}

{{- define "wakegate.labels" -}}
app.kubernetes.io/name: wakegate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end -}}

{{- define "wakegate.selector" -}}
app.kubernetes.io/name: wakegate
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .role }}
{{- end -}}

{{/* The metadata of an object in the release's namespace, named after its role or `name`. */}}
{{- define "wakegate.metadata" -}}
name: {{ include "wakegate.fullname" .root }}-{{ .name | default .role }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "wakegate.labels" .root | nindent 2 }}
  app.kubernetes.io/component: {{ .role }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .annotations }}
annotations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end -}}

{{- define "wakegate.image" -}}
{{- $repository := required "set image.repository to where you pushed the image: see docs/install.md" .Values.image.repository -}}
{{- if .Values.image.digest -}}
{{ $repository }}@{{ .Values.image.digest }}
{{- else -}}
{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end -}}

{{/* Not empty when the interceptor has a TLS listener. */}}
{{- define "wakegate.tls" -}}
{{- if or .Values.ingress.enabled .Values.interceptor.tls.secretName }}true{{ end -}}
{{- end -}}
