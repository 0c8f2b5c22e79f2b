{{- define "wakegate.interceptor.rules" -}}
watched:
  - apiGroups: [http.keda.sh]
    resources: [httpscaledobjects, interceptorroutes]
    verbs: [list, watch]
  - apiGroups: [wakegate.dev]
    resources: [routepolicies]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [services, configmaps]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- if .Values.ingress.enabled }}
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
cluster:
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [list, watch]
  {{- end }}
own:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "wakegate.fullname" . }}-settings, {{ include "wakegate.fullname" . }}-host-claims]
    verbs: [list, watch]
{{- end -}}
{{ include "wakegate.rbac" (dict "root" . "role" "interceptor") }}
