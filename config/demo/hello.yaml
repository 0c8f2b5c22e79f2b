# The sample app's Service, and a route that sends every request to it.
apiVersion: v1
kind: Service
metadata:
  name: hello
  namespace: default
spec:
  selector:
    app: hello
  ports:
    - name: http
      port: 80
---
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata:
  name: hello
  namespace: default
spec:
  target:
    service: hello
    port: 80
  rules:
    - hosts: ["*"]
  scalingMetric:
    concurrency:
      targetValue: 100
  timeouts:
    readiness: 30s
