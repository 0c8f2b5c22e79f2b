# Generated from deploy/chart by `make manifests`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: wakegate
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: wakegate-interceptor
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: interceptor
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: wakegate
      app.kubernetes.io/instance: "wakegate"
      app.kubernetes.io/component: interceptor
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8080
        - port: 20000
          endPort: 23999
    - ports:
        - port: 2223
    - ports:
        - port: 9090
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: wakegate
              app.kubernetes.io/instance: "wakegate"
              app.kubernetes.io/component: scaler
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: wakegate
              app.kubernetes.io/instance: "wakegate"
              app.kubernetes.io/component: operator
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakegate-interceptor
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: interceptor
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: wakegate
      app.kubernetes.io/instance: "wakegate"
      app.kubernetes.io/component: interceptor
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakegate-operator
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: operator
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: wakegate
      app.kubernetes.io/instance: "wakegate"
      app.kubernetes.io/component: operator
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: wakegate-scaler
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: scaler
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: wakegate
      app.kubernetes.io/instance: "wakegate"
      app.kubernetes.io/component: scaler
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wakegate-interceptor
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: interceptor
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wakegate-operator
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: operator
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: wakegate-scaler
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: scaler
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: wakegate-settings
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: interceptor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "wakegate:wakegate-interceptor"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - http.keda.sh
    resources:
    - httpscaledobjects
    - interceptorroutes
    verbs:
    - list
    - watch
  - apiGroups:
    - wakegate.dev
    resources:
    - routepolicies
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - services
    - configmaps
    verbs:
    - list
    - watch
  - apiGroups:
    - discovery.k8s.io
    resources:
    - endpointslices
    verbs:
    - list
    - watch
  - apiGroups:
    - discovery.k8s.io
    resources:
    - endpointslices
    verbs:
    - patch
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - list
    - watch
  - apiGroups:
    - keda.sh
    resources:
    - scaledobjects
    verbs:
    - get
    - list
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - get
  - apiGroups:
    - apps
    resources:
    - deployments/scale
    verbs:
    - get
  - apiGroups:
    - apps
    resources:
    - statefulsets/scale
    verbs:
    - get
  - apiGroups:
    - argoproj.io
    resources:
    - rollouts/scale
    verbs:
    - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "wakegate:wakegate-operator"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - http.keda.sh
    resources:
    - httpscaledobjects
    - interceptorroutes
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - http.keda.sh
    resources:
    - httpscaledobjects
    - httpscaledobjects/status
    - interceptorroutes/status
    verbs:
    - patch
  - apiGroups:
    - http.keda.sh
    resources:
    - httpscaledobjects/finalizers
    verbs:
    - update
  - apiGroups:
    - wakegate.dev
    resources:
    - routepolicies
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - wakegate.dev
    resources:
    - routepolicies/status
    verbs:
    - patch
  - apiGroups:
    - keda.sh
    resources:
    - scaledobjects
    verbs:
    - get
    - list
    - watch
    - create
    - patch
    - delete
  - apiGroups:
    - autoscaling
    resources:
    - horizontalpodautoscalers
    verbs:
    - get
    - list
    - patch
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - get
    - list
  - apiGroups:
    - apps
    resources:
    - deployments/scale
    verbs:
    - get
    - update
  - apiGroups:
    - apps
    resources:
    - statefulsets
    verbs:
    - get
    - list
  - apiGroups:
    - apps
    resources:
    - statefulsets/scale
    verbs:
    - get
    - update
  - apiGroups:
    - argoproj.io
    resources:
    - rollouts
    verbs:
    - get
    - list
  - apiGroups:
    - argoproj.io
    resources:
    - rollouts/scale
    verbs:
    - get
    - update
  - apiGroups:
    - ""
    resources:
    - services
    verbs:
    - get
  - apiGroups:
    - ""
    resources:
    - services
    - configmaps
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
  - apiGroups:
    - wakegate.dev
    resources:
    - remoteservices
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - wakegate.dev
    resources:
    - remoteservices/status
    verbs:
    - patch
  - apiGroups:
    - ""
    resources:
    - services
    verbs:
    - get
    - create
    - update
    - patch
    - delete
  - apiGroups:
    - ""
    resources:
    - services/status
    verbs:
    - patch
  - apiGroups:
    - discovery.k8s.io
    resources:
    - endpointslices
    verbs:
    - list
    - watch
    - create
    - update
    - delete
  - apiGroups:
    - networking.k8s.io
    resources:
    - networkpolicies
    verbs:
    - list
    - watch
  - apiGroups:
    - authentication.k8s.io
    resources:
    - tokenreviews
    verbs:
    - create
  - apiGroups:
    - authorization.k8s.io
    resources:
    - subjectaccessreviews
    verbs:
    - create
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: "wakegate:wakegate-scaler"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - http.keda.sh
    resources:
    - httpscaledobjects
    - interceptorroutes
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - http.keda.sh
    resources:
    - httpscaledobjects/status
    - interceptorroutes/status
    verbs:
    - patch
  - apiGroups:
    - ""
    resources:
    - events
    verbs:
    - create
  - apiGroups:
    - ""
    resources:
    - services
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - keda.sh
    resources:
    - scaledobjects
    verbs:
    - get
    - list
    - watch
  - apiGroups:
    - apps
    resources:
    - deployments/scale
    verbs:
    - get
    - update
  - apiGroups:
    - apps
    resources:
    - deployments
    verbs:
    - get
  - apiGroups:
    - apps
    resources:
    - statefulsets/scale
    verbs:
    - get
    - update
  - apiGroups:
    - apps
    resources:
    - statefulsets
    verbs:
    - get
  - apiGroups:
    - argoproj.io
    resources:
    - rollouts/scale
    verbs:
    - get
    - update
  - apiGroups:
    - argoproj.io
    resources:
    - rollouts
    verbs:
    - get
  - apiGroups:
    - ""
    resources:
    - pods
    verbs:
    - get
    - list
    - patch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "wakegate:wakegate-interceptor"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "wakegate:wakegate-interceptor"
subjects:
  - kind: ServiceAccount
    name: wakegate-interceptor
    namespace: "wakegate"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "wakegate:wakegate-operator"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "wakegate:wakegate-operator"
subjects:
  - kind: ServiceAccount
    name: wakegate-operator
    namespace: "wakegate"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: "wakegate:wakegate-scaler"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: "wakegate:wakegate-scaler"
subjects:
  - kind: ServiceAccount
    name: wakegate-scaler
    namespace: "wakegate"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "wakegate-interceptor"
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - ""
    resourceNames:
    - wakegate-settings
    - wakegate-host-claims
    resources:
    - configmaps
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resourceNames:
    - wakegate-service-ports
    resources:
    - configmaps
    verbs:
    - list
    - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "wakegate-operator"
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - ""
    resources:
    - configmaps
    verbs:
    - create
  - apiGroups:
    - ""
    resourceNames:
    - wakegate-service-ports
    resources:
    - configmaps
    verbs:
    - list
    - watch
    - update
  - apiGroups:
    - discovery.k8s.io
    resources:
    - endpointslices
    verbs:
    - list
    - watch
  - apiGroups:
    - ""
    resourceNames:
    - wakegate-host-claims
    resources:
    - configmaps
    verbs:
    - list
    - watch
    - create
    - patch
  - apiGroups:
    - coordination.k8s.io
    resources:
    - leases
    verbs:
    - create
  - apiGroups:
    - coordination.k8s.io
    resourceNames:
    - http-add-on.keda.sh
    resources:
    - leases
    verbs:
    - get
    - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: "wakegate-scaler"
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
rules:
  - apiGroups:
    - discovery.k8s.io
    resources:
    - endpointslices
    verbs:
    - list
    - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "wakegate-interceptor"
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "wakegate-interceptor"
subjects:
  - kind: ServiceAccount
    name: wakegate-interceptor
    namespace: "wakegate"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "wakegate-operator"
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "wakegate-operator"
subjects:
  - kind: ServiceAccount
    name: wakegate-operator
    namespace: "wakegate"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: "wakegate-scaler"
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: "wakegate-scaler"
subjects:
  - kind: ServiceAccount
    name: wakegate-scaler
    namespace: "wakegate"
---
apiVersion: v1
kind: Service
metadata:
  name: wakegate-interceptor-proxy
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: interceptor
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/component: interceptor
  ports:
    - { name: proxy, port: 8080, targetPort: proxy }
---
apiVersion: v1
kind: Service
metadata:
  name: wakegate-interceptor-admin
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: interceptor
spec:
  selector:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/component: interceptor
  ports:
    - { name: admin, port: 9090, targetPort: admin }
---
apiVersion: v1
kind: Service
metadata:
  name: wakegate-interceptor-metrics
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: interceptor
spec:
  selector:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/component: interceptor
  ports:
    - { name: metrics, port: 2223, targetPort: metrics }
---
# From this Service the operator learns each replica's address in every family that the cluster has.
apiVersion: v1
kind: Service
metadata:
  name: wakegate-interceptor-replicas
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: interceptor
spec:
  clusterIP: None
  ipFamilyPolicy: PreferDualStack
  selector:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/component: interceptor
  ports:
    - { name: admin, port: 9090, targetPort: admin }
---
apiVersion: v1
kind: Service
metadata:
  name: wakegate-operator-metrics
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: operator
spec:
  selector:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/component: operator
  ports:
    - { name: metrics, port: 8443, targetPort: metrics }
---
apiVersion: v1
kind: Service
metadata:
  name: wakegate-scaler
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: scaler
spec:
  selector:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/component: scaler
  ports:
    - { name: grpc, port: 9090, targetPort: grpc }
    - { name: metrics, port: 2223, targetPort: metrics }
---
# An interceptor shows its status to the addresses that this name has, so that a scaler can show the whole fleet.
apiVersion: v1
kind: Service
metadata:
  name: wakegate-scaler-pods
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: scaler
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/component: scaler
  ports:
    - { name: grpc, port: 9090, targetPort: grpc }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wakegate-interceptor
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: interceptor
spec:
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: wakegate
      app.kubernetes.io/instance: "wakegate"
      app.kubernetes.io/component: interceptor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wakegate
        app.kubernetes.io/instance: "wakegate"
        app.kubernetes.io/component: interceptor
    spec:
      serviceAccountName: wakegate-interceptor
      # Service links would add variables named WAKEGATE_*, and thousands in a busy namespace.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: interceptor
          image: "wakegate:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/wakegate, interceptor]
          args:
            - --zap-log-level=info
            - --zap-encoder=console
          env:
            - name: KEDA_HTTP_ADMIN_PORT
              value: "9090"
            - name: KEDA_HTTP_DIRECT_POD_ROUTING
              value: "true"
            - name: KEDA_HTTP_DRAIN_TIMEOUT
              value: "30s"
            - name: KEDA_HTTP_PROXY_PORT
              value: "8080"
            - name: KEDA_HTTP_SHUTDOWN_DELAY
              value: "5s"
            - name: WAKEGATE_HOST_CLAIMS
              value: "wakegate/wakegate-host-claims"
            - name: WAKEGATE_NAMESPACE
              value: "wakegate"
            - name: WAKEGATE_POD_IPS
              valueFrom: {"fieldRef":{"fieldPath":"status.podIPs"}}
            - name: WAKEGATE_SERVICE_PORTS
              value: "wakegate/wakegate-service-ports"
            - name: WAKEGATE_SETTINGS_CONFIG_MAP
              value: "wakegate-settings"
            - name: WAKEGATE_STATUS_READERS
              value: "wakegate-scaler-pods.wakegate.svc"
          ports:
            - containerPort: 8080
              name: proxy
            - containerPort: 9090
              name: admin
            - containerPort: 2223
              name: metrics
          livenessProbe:
            httpGet:
              path: /livez
              port: admin
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            timeoutSeconds: 2
          startupProbe:
            failureThreshold: 300
            httpGet:
              path: /healthz
              port: admin
            periodSeconds: 1
          resources:
            limits:
              cpu: "1"
              memory: 64Mi
            requests:
              cpu: 100m
              memory: 64Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wakegate
              app.kubernetes.io/instance: "wakegate"
              app.kubernetes.io/component: interceptor
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wakegate
              app.kubernetes.io/instance: "wakegate"
              app.kubernetes.io/component: interceptor
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wakegate-operator
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: operator
spec:
  replicas: 1
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: wakegate
      app.kubernetes.io/instance: "wakegate"
      app.kubernetes.io/component: operator
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wakegate
        app.kubernetes.io/instance: "wakegate"
        app.kubernetes.io/component: operator
    spec:
      serviceAccountName: wakegate-operator
      # Service links would add variables named WAKEGATE_*, and thousands in a busy namespace.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: operator
          image: "wakegate:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/wakegate, operator]
          args:
            - --zap-log-level=info
            - --zap-encoder=console
            - "--leader-elect"
            - "--metrics-bind-address=:8443"
            - "--metrics-secure=true"
            - "--metrics-auth=true"
          env:
            - name: KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_PORT
              value: "9090"
            - name: KEDA_HTTP_OPERATOR_EXTERNAL_SCALER_SERVICE
              value: "wakegate-scaler"
            - name: KEDA_HTTP_OPERATOR_NAMESPACE
              value: "wakegate"
            - name: WAKEGATE_HOST_CLAIMS
              value: "wakegate/wakegate-host-claims"
            - name: WAKEGATE_INTERCEPTOR_SERVICE
              value: "wakegate/wakegate-interceptor-replicas"
            - name: WAKEGATE_SERVICE_PORTS
              value: "wakegate/wakegate-service-ports"
            - name: WAKEGATE_SERVICE_PORTS_PER_NAMESPACE
              value: "250"
            - name: WAKEGATE_SERVICE_PORT_RANGE
              value: "20000-23999"
          ports:
            - containerPort: 8443
              name: metrics
            - containerPort: 8081
              name: probes
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            timeoutSeconds: 5
          resources:
            limits:
              cpu: 500m
              memory: 64Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wakegate
              app.kubernetes.io/instance: "wakegate"
              app.kubernetes.io/component: operator
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wakegate
              app.kubernetes.io/instance: "wakegate"
              app.kubernetes.io/component: operator
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: wakegate-scaler
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: scaler
spec:
  replicas: 2
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: wakegate
      app.kubernetes.io/instance: "wakegate"
      app.kubernetes.io/component: scaler
  template:
    metadata:
      labels:
        app.kubernetes.io/name: wakegate
        app.kubernetes.io/instance: "wakegate"
        app.kubernetes.io/component: scaler
    spec:
      serviceAccountName: wakegate-scaler
      # Service links would add variables named WAKEGATE_*, and thousands in a busy namespace.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: scaler
          image: "wakegate:0.1.0"
          imagePullPolicy: IfNotPresent
          command: [/wakegate, scaler]
          args:
            - --zap-log-level=info
            - --zap-encoder=console
          env:
            - name: KEDA_HTTP_SCALER_PORT
              value: "9090"
            - name: KEDA_HTTP_SCALER_TARGET_ADMIN_NAMESPACE
              value: "wakegate"
            - name: KEDA_HTTP_SCALER_TARGET_ADMIN_PORT
              value: "9090"
            - name: KEDA_HTTP_SCALER_TARGET_ADMIN_SERVICE
              value: "wakegate-interceptor-admin"
            - name: WAKEGATE_DELETION_COST_INTERVAL
              value: "30s"
            - name: WAKEGATE_SCALER_SERVICE
              value: "wakegate/wakegate-scaler"
          ports:
            - containerPort: 9090
              name: grpc
            - containerPort: 2223
              name: metrics
          livenessProbe:
            failureThreshold: 6
            grpc:
              port: 9090
              service: liveness
            timeoutSeconds: 5
          readinessProbe:
            grpc:
              port: 9090
              service: readiness
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            limits:
              cpu: 500m
              memory: 64Mi
            requests:
              cpu: 20m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
      nodeSelector:
        kubernetes.io/os: linux
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wakegate
              app.kubernetes.io/instance: "wakegate"
              app.kubernetes.io/component: scaler
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: wakegate
              app.kubernetes.io/instance: "wakegate"
              app.kubernetes.io/component: scaler
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: wakegate-interceptor
  namespace: "wakegate"
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
    app.kubernetes.io/component: interceptor
spec:
  scaleTargetRef:
    name: wakegate-interceptor
  minReplicaCount: 2
  maxReplicaCount: 50
  triggers:
    - type: external
      metadata:
        scalerAddress: wakegate-scaler.wakegate:9090
        interceptorTargetPendingRequests: "200"
---
# RBAC cannot limit the interceptor's right to patch EndpointSlices to wakegate's own, so this policy does.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: wakegate-interceptor.wakegate
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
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
      expression: request.userInfo.username == 'system:serviceaccount:wakegate:wakegate-interceptor'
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
# The right to patch pods would let the scaler change their images, so this policy leaves it only the deletion cost.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: wakegate-scaler.wakegate
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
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
      expression: request.userInfo.username == 'system:serviceaccount:wakegate:wakegate-scaler'
  validations:
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: the scaler may change only a pod's deletion cost
    - expression: >-
        [object, oldObject].all(pod, pod.metadata.?annotations.orValue({}).all(key, key == 'controller.kubernetes.io/pod-deletion-cost' ||
        object.metadata.?annotations[?key] == oldObject.metadata.?annotations[?key]))
      message: the scaler may change only a pod's deletion cost
    - expression: >-
        [object, oldObject].all(pod, pod.metadata.?labels.orValue({}).all(key, key == 'wakegate.dev/deletion-cost' ||
        object.metadata.?labels[?key] == oldObject.metadata.?labels[?key]))
      message: the scaler may change only a pod's deletion cost
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: wakegate-interceptor.wakegate
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: wakegate-interceptor.wakegate
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: wakegate-scaler.wakegate
  labels:
    app.kubernetes.io/name: wakegate
    app.kubernetes.io/instance: "wakegate"
    app.kubernetes.io/version: "0.1.0"
spec:
  policyName: wakegate-scaler.wakegate
  validationActions: [Deny]
