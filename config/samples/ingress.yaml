# An Ingress that wakegate serves itself, when its ingress class is `wakegate`.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: blog
spec:
  ingressClassName: wakegate
  tls:
    - hosts: [blog.example.com]
      secretName: blog-tls
  rules:
    - host: blog.example.com
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service:
                name: blog
                port:
                  name: http
---
apiVersion: v1
kind: Service
metadata:
  name: blog
spec:
  selector:
    app: blog
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: blog
spec:
  scaleTargetRef:
    name: blog
  minReplicaCount: 0
  triggers:
    - type: external-push
      metadata:
        scalerAddress: wakegate-scaler.wakegate:9090
        service: blog
        targetConcurrency: "50"
