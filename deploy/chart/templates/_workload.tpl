{{/*
A role's ServiceAccount, Deployment and disruption budget. The template "wakegate.ROLE.pod" gives
what is particular to the role: args, env (a map to a value or to a `valueFrom`), ports, probes,
certSecret (mounted at /certs), peerSecret (mounted at /peer-certs) and gracePeriod.
*/}}
{{- define "wakegate.workload" -}}
{{- $all := .root.Values -}}
{{- $values := index $all .role -}}
{{- $pod := include (printf "wakegate.%s.pod" .role) .root | fromYaml -}}
{{- with $pod.Error }}{{ fail . }}{{ end -}}
{{- $env := $pod.env -}}
{{- with $all.ignoreNamespaces }}{{ $_ := set $env "WAKEGATE_IGNORE_NAMESPACES" (join "," .) }}{{ end -}}
{{- if $all.ingress.enabled }}{{ $_ := set $env "WAKEGATE_INGRESS_CLASS" $all.ingress.className }}{{ end -}}
{{- range $values.extraEnv }}{{ $_ := unset $env .name }}{{ end -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "wakegate.metadata" . | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wakegate.metadata" . | nindent 2 }}
spec:
  {{- if not (dig "autoscaling" "enabled" false $values) }}
  replicas: {{ $values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      {{- include "wakegate.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "wakegate.selector" . | nindent 8 }}
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "wakegate.fullname" .root }}-{{ .role }}
      # Service links would add variables named WAKEGATE_*, and thousands in a busy namespace.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $pod.gracePeriod }}
      securityContext:
        {{- toYaml $all.podSecurityContext | nindent 8 }}
      {{- with $all.image.pullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: {{ .role }}
          image: {{ include "wakegate.image" .root | quote }}
          imagePullPolicy: {{ $all.image.pullPolicy }}
          command: [/wakegate, {{ .role }}]
          args:
            - --zap-log-level={{ $all.logging.level }}
            - --zap-encoder={{ $all.logging.format }}
            {{- range $pod.args }}
            - {{ . | quote }}
            {{- end }}
          env:
            {{- range $name, $value := $env }}
            - name: {{ $name }}
              {{- if kindIs "map" $value }}
              valueFrom: {{ toJson $value }}
              {{- else }}
              value: {{ $value | quote }}
              {{- end }}
            {{- end }}
            {{- with $values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- toYaml $pod.ports | nindent 12 }}
          {{- toYaml $pod.probes | nindent 10 }}
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          securityContext:
            {{- toYaml $all.securityContext | nindent 12 }}
      {{- if or $pod.certSecret $pod.peerSecret $values.extraVolumes }}
          volumeMounts:
            {{- if $pod.certSecret }}
            - { name: certs, mountPath: /certs, readOnly: true }
            {{- end }}
            {{- if $pod.peerSecret }}
            - { name: peer-certs, mountPath: /peer-certs, readOnly: true }
            {{- end }}
            {{- with $values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- with $pod.certSecret }}
        - name: certs
          secret:
            secretName: {{ . | quote }}
        {{- end }}
        {{- with $pod.peerSecret }}
        - name: peer-certs
          secret:
            secretName: {{ . | quote }}
        {{- end }}
        {{- with $values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- end }}
      nodeSelector:
        {{- toYaml (merge (dict) $values.nodeSelector (dict "kubernetes.io/os" "linux")) | nindent 8 }}
      {{- range $field := list "tolerations" "affinity" "priorityClassName" }}
      {{- with index $values $field }}
      {{- toYaml (dict $field .) | nindent 6 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with $values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "wakegate.selector" $ | nindent 14 }}
        {{- end }}
        {{- end }}
{{- if $values.disruptionBudget.enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "wakegate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ $values.disruptionBudget.maxUnavailable }}
  selector:
    matchLabels:
      {{- include "wakegate.selector" . | nindent 6 }}
{{- end }}
{{- end -}}
