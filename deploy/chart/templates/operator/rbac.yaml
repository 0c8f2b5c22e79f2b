{{- define "wakegate.operator.rules" -}}
watched:
  - apiGroups: [http.keda.sh]
    resources: [httpscaledobjects, interceptorroutes]
    verbs: [get, list, watch]
  # Patching an HTTPScaledObject itself is for removing the add-on's finalizer.
  - apiGroups: [http.keda.sh]
    resources: [httpscaledobjects, httpscaledobjects/status, interceptorroutes/status]
    verbs: [patch]
  # Some clusters ask this of whoever sets blockOwnerDeletion.
  - apiGroups: [http.keda.sh]
    resources: [httpscaledobjects/finalizers]
    verbs: [update]
  - apiGroups: [wakegate.dev]
    resources: [routepolicies]
    verbs: [get, list, watch]
  - apiGroups: [wakegate.dev]
    resources: [routepolicies/status]
    verbs: [patch]
  - apiGroups: [keda.sh]
    resources: [scaledobjects]
    verbs: [get, list, watch, create, patch, delete]
  # An annotation on a stale HPA prompts KEDA to rewrite it.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [get, list, patch]
  # These are for finding the workload behind a Service, and for waking it when wakegate stops scaling it.
  {{- range .Values.scaleTargets }}
  - apiGroups: [{{ .apiGroup | quote }}]
    resources: [{{ .resource }}]
    verbs: [get, list]
  - apiGroups: [{{ .apiGroup | quote }}]
    resources: [{{ .resource }}/scale]
    verbs: [get, update]
  {{- end }}
  - apiGroups: [""]
    resources: [services]
    verbs: [get]
  - apiGroups: [""]
    resources: [services, configmaps]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  {{- if .Values.ingress.enabled }}
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses/status]
    verbs: [patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  {{- end }}
  {{- if .Values.services.enabled }}
  # Without remoteServices.enabled, a RemoteService's status says that it is off.
  - apiGroups: [wakegate.dev]
    resources: [remoteservices]
    verbs: [get, list, watch]
  - apiGroups: [wakegate.dev]
    resources: [remoteservices/status]
    verbs: [patch]
  # The operator writes only private and imported Services. Patching is for the give-back job, which takes the line out.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create, update, patch, delete]
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch, create, update, delete]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  {{- end }}
own:
  {{- if .Values.services.enabled }}
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "wakegate.fullname" . }}-service-ports]
    verbs: [list, watch, update]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  {{- end }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ include "wakegate.fullname" . }}-host-claims]
    verbs: [list, watch, create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [http-add-on.keda.sh]
    verbs: [get, update]
  {{- if .Values.ingress.enabled }}
  - apiGroups: [""]
    resources: [services]
    resourceNames: [{{ include "wakegate.fullname" . }}-ingress]
    verbs: [list, watch]
  {{- end }}
cluster:
  {{- if .Values.ingress.enabled }}
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [list, watch]
  {{- end }}
  {{- if .Values.operator.metrics.secure }}
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- end }}
{{- end -}}
{{ include "wakegate.rbac" (dict "root" . "role" "operator") }}
