# The routes that train.sh sends traffic to.
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata: {name: shop}
spec:
  target: {service: web, port: 80}
  rules: [{hosts: [shop.test]}, {hosts: ["*.shop.test"], paths: [{value: /api}]}]
  scalingMetric: {concurrency: {targetValue: 100}}
---
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata: {name: blog}
spec:
  target: {service: web, port: 80}
  rules: [{hosts: [blog.test]}]
  scalingMetric: {concurrency: {targetValue: 100}}
---
apiVersion: wakegate.dev/v1alpha1
kind: RoutePolicy
metadata: {name: blog}
spec:
  targetRefs: [{kind: InterceptorRoute, name: blog}]
  dontWake: [{userAgent: "(?i)uptime|bot", response: {statusCode: 200}}]
  cache: {rules: [{pathPrefix: /, ttl: 1s}]}
---
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata: {name: rpc}
spec:
  target: {service: web, port: 81}
  rules: [{hosts: [rpc.test]}]
  scalingMetric: {concurrency: {targetValue: 100}}
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  ports: [{name: http, port: 80}, {name: grpc, port: 81, appProtocol: kubernetes.io/h2c}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: 17300}, {name: grpc, port: 17301}]
endpoints: [{addresses: [127.77.0.1]}]
---
apiVersion: wakegate.dev/v1alpha1
kind: RemoteService
metadata: {name: far}
spec:
  peer: {address: "127.77.0.1:17543", secretName: far, serverName: shop.test}
  service: {namespace: default, name: far}
---
apiVersion: v1
kind: Service
metadata: {name: far}
spec:
  ports: [{name: http, port: 80, nodePort: 17400}, {name: raw, port: 81, nodePort: 17401}]
