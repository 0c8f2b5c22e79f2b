# What train.sh's second interceptor serves. The first imports it.
apiVersion: v1
kind: Service
metadata: {name: far}
spec:
  selector: {app: far, wakegate.dev/proxy: "true"}
  ports: [{name: http, port: 80, nodePort: 17500}, {name: raw, port: 81, nodePort: 17501}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: far, labels: {kubernetes.io/service-name: far}}
addressType: IPv4
ports: [{name: http, port: 17300}, {name: raw, port: 17300}]
endpoints: [{addresses: [127.77.0.1]}]
---
apiVersion: wakegate.dev/v1alpha1
kind: RoutePolicy
metadata: {name: far}
spec:
  targetRefs: [{kind: Service, name: far}]
  export: {to: [shop.test]}
