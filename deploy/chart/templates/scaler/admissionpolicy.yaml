{{- if and .Values.scaler.deletionCost (include "wakegate.canConfine" .) }}
{{- $account := printf "%s-scaler" (include "wakegate.fullname" .) -}}
{{- $name := printf "%s.%s" $account .Release.Namespace -}}
# The right to patch pods would let the scaler change their images, so this policy leaves it only the deletion cost.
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
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods]
        operations: [UPDATE]
  matchConditions:
    - name: by-a-scaler
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ $account }}'
  validations:
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: the scaler may change only a pod's deletion cost
    {{- range $field, $key := dict "labels" "wakegate.dev/deletion-cost" "annotations" "controller.kubernetes.io/pod-deletion-cost" }}
    - expression: >-
        [object, oldObject].all(pod, pod.metadata.?{{ $field }}.orValue({}).all(key, key == '{{ $key }}' ||
        object.metadata.?{{ $field }}[?key] == oldObject.metadata.?{{ $field }}[?key]))
      message: the scaler may change only a pod's deletion cost
    {{- end }}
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
