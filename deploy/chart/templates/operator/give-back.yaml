{{- /* `lookup` gives nothing under `helm template`, whose output is often applied whole. The Job would then run at once. */ -}}
{{- if and .Values.services.enabled (lookup "v1" "ServiceAccount" .Release.Namespace "") }}
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" -}}
{{- $role := dict "root" . "role" "give-back" "annotations" $hook -}}
{{- $operator := .Values.operator -}}
# A Service that kept the line would lead nowhere once wakegate is gone, so this runs first.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "wakegate.metadata" $role | nindent 2 }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        {{- include "wakegate.selector" $role | nindent 8 }}
        {{- with $operator.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $operator.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "wakegate.fullname" . }}-operator
      restartPolicy: Never
      enableServiceLinks: false
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: give-back
          image: {{ include "wakegate.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/wakegate, give-back]
          args:
            - --zap-encoder={{ .Values.logging.format }}
            - --namespaces={{ join "," .Values.watchNamespaces }}
            - --ignore-namespaces={{ join "," .Values.ignoreNamespaces }}
          resources:
            {{- toYaml $operator.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
      nodeSelector:
        {{- toYaml (merge (dict) $operator.nodeSelector (dict "kubernetes.io/os" "linux")) | nindent 8 }}
      {{- with $operator.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
