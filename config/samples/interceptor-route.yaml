# A shop that sleeps, with the ScaledObject that wakes it and a policy that helps it stay asleep.
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata:
  name: shop
spec:
  target:
    service: shop
    portName: http
  rules:
    - hosts: [shop.example.com, "*.shop.example.com"]
  scalingMetric:
    concurrency:
      targetValue: 50
  coldStart:
    maxPendingRequests: 500
  timeouts:
    readiness: 2m
  staticRoutes:
    - rules:
        - paths:
            - value: /robots.txt
      responseMode: Always
      response:
        bodyFromConfigMap:
          name: shop-files
---
apiVersion: wakegate.dev/v1alpha1
kind: RoutePolicy
metadata:
  name: shop
spec:
  targetRefs:
    - kind: InterceptorRoute
      name: shop
  dontWake:
    - userAgent: (?i)uptime|bot
      response:
        statusCode: 200
        body: asleep
  waitingPage:
    after: 2s
  cache:
    staleWhileAsleep: 1h
    rules:
      - pathPrefix: /assets
        ttl: 10m
      - pathPrefix: /api
        never: true
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: shop-files
  labels:
    http.keda.sh/response-body: "true"
data:
  robots.txt: |
    User-agent: *
    Disallow: /cart
---
apiVersion: v1
kind: Service
metadata:
  name: shop
spec:
  selector:
    app: shop
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: shop
spec:
  scaleTargetRef:
    name: shop
  minReplicaCount: 0
  maxReplicaCount: 10
  triggers:
    - type: external-push
      metadata:
        scalerAddress: wakegate-scaler.wakegate:9090
        interceptorRoute: shop
