image:
  # Required: where you pushed the Dockerfile's default target.
  repository: ""
  # Defaults to the chart's appVersion.
  tag: ""
  # "sha256:..."; wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The prefix of every object's name. Defaults to the release's name, with "-wakegate" if it lacks that.
fullnameOverride: ""

crds:
  # The CRDs to install and upgrade. They stay when the release is removed, and so do your routes.
  install: true
  # False leaves out HTTPScaledObject and InterceptorRoute, for when another release owns them.
  routes: true

# Namespaces to serve, with a Role in each. Empty means all of them, with ClusterRoles.
watchNamespaces: []
ignoreNamespaces: []

# The kinds of workload that ScaledObjects scale. interceptor.readPods and scaler.raiseFromZero apply to these.
scaleTargets:
  - { apiGroup: apps, resource: deployments }
  - { apiGroup: apps, resource: statefulsets }
  - { apiGroup: argoproj.io, resource: rollouts }

# A host belongs to the namespace that names it first. Every namespace may use the hosts listed here,
# such as api.example.com, "*.example.com" or "*".
sharedHosts: []

# Services that ask for wakegate with `wakegate.dev/proxy: "true"` in their selector. This lets the operator write
# Services and EndpointSlices in the watched namespaces. Run `wakegate give-back` before you turn it off.
services:
  enabled: true
  # Each port of each such Service gets one of these ports on the interceptors. Keep them below 32768, where Linux's
  # ephemeral ports begin.
  portRange: { first: 20000, last: 23999 }
  portsPerNamespace: 250

# Other clusters reach the Services that a RoutePolicy exports at this port, over mutual TLS.
peerPort:
  enabled: false
  # A Secret in the release's namespace. tls.crt and tls.key are the port's own, and ca.crt vouches for peers.
  secretName: ""
  # The load balancer must pass TCP through, and not end TLS.
  service:
    type: LoadBalancer
    port: 15443
    annotations: {}
    # Local keeps the peer's address, which allowCIDRs matches on.
    externalTrafficPolicy: Local
    loadBalancerSourceRanges: []

# Import Services from other clusters with RemoteServices. This lets the interceptor read Secrets in the watched
# namespaces. It needs services.enabled.
remoteServices:
  enabled: false

logging:
  level: info
  # console or json
  format: console

# Pod settings of all three roles. They meet the restricted Pod Security profile.
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

interceptor:
  # Used only when autoscaling is off.
  replicas: 2
  # The interceptor's own ScaledObject.
  autoscaling:
    enabled: true
    minReplicas: 2
    maxReplicas: 50
    # Requests in flight per replica.
    targetConcurrency: 200
  # False forwards through each Service, as strict-mTLS meshes and session affinity need.
  directPodRouting: true
  # Lets the interceptor read the pods and workloads of apps that are waking. It then uses a pod as soon as its
  # probes pass, and says why a wake is stalled. RBAC cannot narrow this right, and pod specs may hold secrets.
  readPods: true
  # After SIGTERM: how long to serve on while unready, then how long open requests may take.
  shutdownDelaySeconds: 5
  drainTimeoutSeconds: 30
  # A ConfigMap that applies without a restart. Keys: logLevel, logRequests, requestTimeout,
  # responseHeaderTimeout, readinessTimeout, connectTimeout.
  liveSettings: {}
  tls:
    # A kubernetes.io/tls Secret with the default certificate. Setting it opens port 8443.
    secretName: ""
  service:
    type: ClusterIP
    port: 8080
    tlsPort: 8443
    annotations: {}
  # The bounds on connections and held requests follow from the memory limit, and the number of
  # workers from the CPU limit.
  resources:
    requests: { cpu: 100m, memory: 64Mi }
    limits: { cpu: "1", memory: 64Mi }
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  # Further variables, as a container's `env` list. One of the same name replaces the chart's.
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # Empty spreads the pods over nodes and zones where it can.
  topologySpreadConstraints: []
  priorityClassName: ""

scaler:
  replicas: 2
  # Lets the scaler raise a wanted workload from zero when KEDA has not done so within 200 ms.
  # `wakegate wake` and the figures for savings need this too.
  raiseFromZero: true
  # Lets the scaler mark pods that have long requests, so that idle ones are removed first. It needs Kubernetes 1.30.
  deletionCost: true
  # Lets the scaler read a sleeping workload's resource requests, to work out what its sleep saves.
  readWorkloads: true
  resources:
    requests: { cpu: 20m, memory: 32Mi }
    limits: { cpu: 500m, memory: 64Mi }
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

operator:
  # One replica leads and the others wait.
  replicas: 1
  metrics:
    # HTTPS on 8443 with tokens checked by the API server, which takes a ClusterRole.
    # False serves plain HTTP on 8080.
    secure: true
    # A kubernetes.io/tls Secret. Empty means a self-signed certificate.
    certSecretName: ""
  resources:
    requests: { cpu: 10m, memory: 32Mi }
    limits: { cpu: 500m, memory: 64Mi }
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  podAnnotations: {}
  podLabels: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: ""

# Serve Ingresses directly. This lets the interceptor and the operator read Secrets in the watched namespaces.
ingress:
  enabled: false
  className: wakegate
  # Also take Ingresses that name no class.
  defaultClass: false
  # The Service for outside traffic. Its address goes into each Ingress's status.
  service:
    type: LoadBalancer
    port: 80
    tlsPort: 443
    annotations: {}
    # Local keeps the client's address, which allowCIDRs and sourceCIDRs match on.
    externalTrafficPolicy: Local

# Close the interceptor's admin port, which lists every route, to all but the scaler and the operator.
networkPolicy:
  enabled: true
  # Further NetworkPolicy peers that may reach it.
  adminFrom: []
  # Peers that may reach its metrics port. Empty means anyone.
  metricsFrom: []

monitoring:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"
