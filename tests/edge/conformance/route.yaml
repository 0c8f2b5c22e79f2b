apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata: {name: suite}
spec:
  rules: [{hosts: ["*"]}]
  target: {service: suite, port: 8000}
  scalingMetric: {concurrency: {targetValue: 100}}
---
apiVersion: wakegate.dev/v1alpha1
kind: RoutePolicy
metadata: {name: suite}
spec:
  targetRefs: [{kind: InterceptorRoute, name: suite}]
  cache: {}
---
apiVersion: v1
kind: Service
metadata: {name: suite}
spec:
  type: ExternalName
  externalName: localhost
