{{- if and .Values.services.enabled (include "wakegate.canConfine" .) }}
{{- $account := printf "%s-interceptor" (include "wakegate.fullname" .) -}}
{{- $name := printf "%s.%s" $account .Release.Namespace -}}
# RBAC cannot limit the interceptor's right to patch EndpointSlices to wakegate's own, so this policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "wakegate.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [discovery.k8s.io]
        apiVersions: ["*"]
        resources: [endpointslices]
        operations: [UPDATE]
  matchConditions:
    - name: by-an-interceptor
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}'
  validations:
    - expression: >-
        oldObject.metadata.?labels[?'endpointslice.kubernetes.io/managed-by'].orValue('') == 'wakegate.dev' &&
        oldObject.metadata.?labels[?'wakegate.dev/leads-to'].orValue('') == 'interceptors'
      message: an interceptor may edit only wakegate's own slices that lead to interceptors
    - expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.?ports == oldObject.?ports
      message: an interceptor may change only the endpoints of a slice
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "wakegate.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
