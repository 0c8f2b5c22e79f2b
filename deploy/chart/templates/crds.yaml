{{- /* Templates, not Helm's crds/ folder, which an upgrade never touches. */ -}}
{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{- $crd := $.Files.Get $path | fromYaml }}
{{- if or $.Values.crds.routes (ne $crd.spec.group "http.keda.sh") }}
---
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep"))) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
