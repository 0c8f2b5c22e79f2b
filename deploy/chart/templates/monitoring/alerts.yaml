{{- if .Values.monitoring.alerts.enabled }}
{{- $name := include "wakegate.fullname" . }}
{{- $own := printf "namespace=%q,job=~\"%s-(interceptor-metrics|scaler|operator-metrics)\"" .Release.Namespace $name }}
{{- $route := "{{ $labels.route_namespace }}/{{ $labels.route_name }}" }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "wakegate.metadata" (dict "root" . "role" "alerts" "labels" .Values.monitoring.alerts.labels) | nindent 2 }}
spec:
  groups:
    - name: wakegate
      rules:
        - alert: WakegateRouteNotWaking
          expr: sum by (route_namespace, route_name) (wakegate_route_held_requests{ {{- $own -}} }) > 0
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: Requests for {{ $route }} have been waiting for 10 minutes.
            description: Its workload has no ready pod, or too few. The route's WakeStalled condition says why.
        - alert: WakegateRequestsRejected
          expr: sum by (route_namespace, route_name) (rate(interceptor_cold_start_rejections_total{ {{- $own -}} }[5m])) > 0
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: Requests for {{ $route }} are turned away because too many are held.
            description: Raise the route's maxPendingRequests or the interceptor's memory, or make the app start sooner.
        - alert: WakegateGatewayErrors
          expr: >-
            sum by (route_namespace, route_name) (rate(interceptor_request_count_total{ {{- $own -}} ,code=~"502|504"}[5m]))
            / sum by (route_namespace, route_name) (rate(interceptor_request_count_total{ {{- $own -}} }[5m])) > 0.05
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: Over 5% of the requests for {{ $route }} end in 502 or 504.
            description: The Proxy-Status header of such a reply names the cause.
        - alert: WakegateWatchStale
          expr: max by (job, watch) (wakegate_source_stale_seconds{ {{- $own -}} }) > 120
          for: 2m
          labels: { severity: critical }
          annotations:
            summary: {{ "{{ $labels.job }} has lost its watch of {{ $labels.watch }}." | quote }}
            description: It works from what it last saw, so it misses new routes and new pods.
        - alert: WakegateScalerBlind
          expr: min(wakegate_scaler_fresh_replicas{ {{- $own -}} }) == 0
          for: 2m
          labels: { severity: critical }
          annotations:
            summary: A scaler hears from no interceptor.
            description: It answers KEDA with errors, so no app wakes or scales. Check that it can reach the admin port.
        - alert: WakegateScalerMissingReplicas
          expr: max(wakegate_scaler_stale_replicas{ {{- $own -}} }) > 0
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: An interceptor has stopped reporting to the scaler.
            description: Its requests are not counted.
        {{- if .Values.remoteServices.enabled }}
        - alert: WakegateRemoteServiceDown
          expr: min by (object_namespace, object_name) (wakegate_remote_service_up{ {{- $own -}} }) == 0
          for: 5m
          labels: { severity: warning }
          annotations:
            summary: {{ "An interceptor cannot reach the RemoteService {{ $labels.object_namespace }}/{{ $labels.object_name }}." | quote }}
            description: Its Ready condition says why.
        {{- end }}
        {{- if .Values.operator.replicas }}
        - alert: WakegateOperatorHasNoLeader
          expr: absent(leader_election_master_status{ {{- $own -}} } == 1)
          for: 10m
          labels: { severity: warning }
          annotations:
            summary: No operator holds the Lease, or none can be scraped.
            description: Traffic is unharmed, but ScaledObjects and conditions are not kept up to date.
        - alert: WakegateObjectsNotReady
          expr: max by (kind) (wakegate_operator_objects_not_ready{ {{- $own -}} }) > 0
          for: 30m
          labels: { severity: info }
          annotations:
            summary: {{ "{{ $value }} objects of kind {{ $labels.kind }} are not Ready." | quote }}
            description: The Ready condition of each says why.
        {{- end }}
{{- end }}
