# Imports the Service prod/shop of another cluster. docs/clusters.md shows how to make the Secret.
apiVersion: wakegate.dev/v1alpha1
kind: RemoteService
metadata:
  name: shop
spec:
  peer:
    address: west.example.com:15443
    secretName: west
  service:
    namespace: prod
    name: shop
