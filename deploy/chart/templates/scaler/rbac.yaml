{{- define "wakegate.scaler.rules" -}}
watched:
  - apiGroups: [http.keda.sh]
    resources: [httpscaledobjects, interceptorroutes]
    verbs: [get, list, watch]
  # The cause of a stalled wake goes into the route's status and an Event.
  - apiGroups: [http.keda.sh]
    resources: [httpscaledobjects/status, interceptorroutes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # An adopted Service's conditions say whether it may be called idle.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch]
  {{- if .Values.scaler.raiseFromZero }}
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [get, list, watch]
  {{- range .Values.scaleTargets }}
  - apiGroups: [{{ .apiGroup | quote }}]
    resources: [{{ .resource }}/scale]
    verbs: [get, update]
  {{- if $.Values.scaler.readWorkloads }}
  - apiGroups: [{{ .apiGroup | quote }}]
    resources: [{{ .resource }}]
    verbs: [get]
  {{- end }}
  {{- end }}
  {{- end }}
  {{- if and .Values.scaler.deletionCost (include "wakegate.canConfine" .) }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, patch]
  {{- end }}
own:
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
{{- end -}}
{{ include "wakegate.rbac" (dict "root" . "role" "scaler") }}
