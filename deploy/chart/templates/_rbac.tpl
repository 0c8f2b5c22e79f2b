{{/*
A role's permissions. The template "wakegate.ROLE.rules" gives three lists of rules: `watched`
hold in the namespaces served, `own` in the release's, and `cluster` are for cluster-scoped kinds.
*/}}
{{- define "wakegate.rbac" -}}
{{- $rules := include (printf "wakegate.%s.rules" .role) .root | fromYaml -}}
{{- with $rules.Error }}{{ fail . }}{{ end -}}
{{- $account := printf "%s-%s" (include "wakegate.fullname" .root) .role -}}
{{- /* Outside its namespace a release is not known by its name alone. */ -}}
{{- $qualified := printf "%s:%s" .root.Release.Namespace $account -}}
{{- $cluster := $rules.cluster | default list -}}
{{- $grants := list (dict "name" $account "namespace" .root.Release.Namespace "rules" $rules.own) -}}
{{- range .root.Values.watchNamespaces -}}
{{- $grants = append $grants (dict "name" $qualified "namespace" . "rules" $rules.watched) -}}
{{- else -}}
{{- $cluster = concat $rules.watched $cluster -}}
{{- end -}}
{{- range append $grants (dict "name" $qualified "rules" $cluster) -}}
{{- if .rules }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "wakegate.labels" $.root | nindent 4 }}
rules:
  {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ .name | quote }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels:
    {{- include "wakegate.labels" $.root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ $account }}
    namespace: {{ $.root.Release.Namespace | quote }}
{{- end }}
{{- end }}
{{- end -}}

{{/*
Whether the release can have ValidatingAdmissionPolicies. One that has no other cluster-scoped object may be
installed by someone who cannot make any.
*/}}
{{- define "wakegate.canConfine" -}}
{{- $isClusterScoped := or (not .Values.watchNamespaces) .Values.crds.install .Values.operator.metrics.secure .Values.ingress.enabled -}}
{{- if and $isClusterScoped (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end -}}
{{- end -}}
