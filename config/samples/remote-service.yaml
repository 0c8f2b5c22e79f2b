# Imports the Service prod/model of another cluster. docs/clusters.md shows how to make the Secret.
apiVersion: wakegate.dev/v1alpha1
kind: RemoteService
metadata:
  name: model
spec:
  peer:
    address: west.example.com:15443
    secretName: west
  service:
    namespace: prod
    name: model
