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
  {{- if and .Values.services.enabled (or .Values.watchNamespaces (include "wakegate.canConfine" .)) }}
  # A replica joins and leaves the slices of adopted Services. admissionpolicy.yaml confines it to those.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [patch]
  {{- end }}
  {{- if .Values.interceptor.readPods }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # These explain a wake that has no pod.
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get]
  {{- range .Values.scaleTargets }}
  - apiGroups: [{{ .apiGroup | quote }}]
    resources: [{{ .resource }}/scale]
    verbs: [get]
  {{- end }}
  {{- end }}
  {{- if .Values.remoteServices.enabled }}
  - apiGroups: [wakegate.dev]
    resources: [remoteservices]
    verbs: [list, watch]
  {{- end }}
  {{- if or .Values.ingress.enabled .Values.remoteServices.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  {{- end }}
  {{- if .Values.ingress.enabled }}
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [list, watch]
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
  {{- if .Values.services.enabled }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "wakegate.fullname" . }}-service-ports]
    verbs: [list, watch]
  {{- end }}
{{- end -}}
{{ include "wakegate.rbac" (dict "root" . "role" "interceptor") }}
