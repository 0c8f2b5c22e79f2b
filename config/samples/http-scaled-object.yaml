# One object for both routing and scaling. The operator writes its ScaledObject.
apiVersion: http.keda.sh/v1alpha1
kind: HTTPScaledObject
metadata:
  name: wiki
spec:
  hosts: [wiki.example.com]
  scaleTargetRef:
    name: wiki
    service: wiki
    port: 80
  replicas:
    min: 0
    max: 5
  scaledownPeriod: 600
  scalingMetric:
    requestRate:
      targetValue: 20
---
apiVersion: v1
kind: Service
metadata:
  name: wiki
spec:
  selector:
    app: wiki
  ports:
    - port: 80
      targetPort: 8080
