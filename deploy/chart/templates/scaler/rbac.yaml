{{- define "wakegate.scaler.rules" -}}
watched:
  - apiGroups: [http.keda.sh]
    resources: [httpscaledobjects, interceptorroutes]
    verbs: [list, watch]
own:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
{{- end -}}
{{ include "wakegate.rbac" (dict "root" . "role" "scaler") }}
