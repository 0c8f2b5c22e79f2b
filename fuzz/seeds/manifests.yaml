# One of each kind, with most fields set: a starting point for mutation.
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata: {name: shop, creationTimestamp: "2024-01-01T00:00:00Z"}
spec:
  target: {service: shop, portName: http}
  rules:
    - hosts: [shop.test, "*.shop.test"]
      paths: [{value: /api}]
      headers: [{name: x-tier, value: gold}]
  scalingMetric:
    requestRate: {targetValue: 10, window: 1m, granularity: 1s}
  timeouts: {readiness: 30s, request: 1m30s}
  coldStart:
    maxPendingRequests: 5
    fallback: {service: {name: spare, port: 80}}
    placeholder:
      response: {statusCode: 503, bodyFromConfigMap: {name: pages}}
  staticRoutes:
    - rules: [{paths: [{value: /health}]}]
      response: {body: ok, headers: {x-kind: static}}
---
apiVersion: http.keda.sh/v1alpha1
kind: HTTPScaledObject
metadata: {name: cart, namespace: default}
spec:
  hosts: [cart.test]
  pathPrefixes: [/]
  scaleTargetRef: {name: cart, service: spare, port: 80}
  coldStartTimeoutFailoverRef: {service: shop, port: 80, timeoutSeconds: 30}
---
apiVersion: wakegate.dev/v1alpha1
kind: RoutePolicy
metadata: {name: shop}
spec:
  targetRefs: [{kind: InterceptorRoute, name: shop}]
  limits: {perPod: 4, maxQueued: 10}
  dontWake: [{userAgent: "(?i)bot", sourceCIDRs: [192.0.2.0/24], response: {body: asleep}}]
  wakeWith: [cart]
  retry: {onStatus: [503], attempts: 3}
  cache: {staleWhileAsleep: 1h, rules: [{pathPrefix: /assets, ttl: 10m}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: site}
spec:
  ingressClassName: wakegate
  rules:
    - host: site.test
      http:
        paths: [{path: /a, pathType: Exact, backend: {service: {name: shop, port: {number: 80}}}}]
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Service
    metadata: {name: shop}
    spec: {ports: [{name: http, port: 80, appProtocol: kubernetes.io/h2c}]}
  - apiVersion: v1
    kind: Service
    metadata: {name: spare}
    spec: {type: ExternalName, externalName: spare.test}
  - apiVersion: discovery.k8s.io/v1
    kind: EndpointSlice
    metadata: {name: shop, labels: {kubernetes.io/service-name: shop}}
    addressType: IPv4
    ports: [{name: http, port: 8080}]
    endpoints: [{addresses: [127.0.0.1], conditions: {ready: true}}]
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: pages, labels: {http.keda.sh/response-body: "true"}}
    data:
      index.html: |
        <p>Waking up.
