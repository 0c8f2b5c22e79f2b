# A route to a server on this machine, for use without a cluster:
#
#   wakegate interceptor --manifests config/samples/local.yaml --proxy-port 8080 --admin-port 9090
#   curl -H 'Host: local.example.com' http://127.0.0.1:8080/
#
# Set `ready` to false, and requests are held until it is true again.
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata:
  name: local
spec:
  target:
    service: local
    port: 80
  rules:
    - hosts: [local.example.com]
  scalingMetric:
    concurrency:
      targetValue: 10
---
apiVersion: v1
kind: Service
metadata:
  name: local
spec:
  ports:
    - name: http
      port: 80
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: local
  labels:
    kubernetes.io/service-name: local
addressType: IPv4
ports:
  - name: http
    port: 3000
endpoints:
  - addresses: [127.0.0.1]
    conditions:
      ready: true
