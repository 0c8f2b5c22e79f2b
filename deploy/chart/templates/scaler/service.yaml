{{- $role := dict "root" . "role" "scaler" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "wakegate.metadata" $role | nindent 2 }}
spec:
  selector:
    {{- include "wakegate.selector" $role | nindent 4 }}
  ports:
    - { name: grpc, port: 9090, targetPort: grpc }
    - { name: metrics, port: 2223, targetPort: metrics }
---
# An interceptor shows its status to the addresses that this name has, so that a scaler can show the whole fleet.
apiVersion: v1
kind: Service
metadata:
  {{- include "wakegate.metadata" (merge (dict "name" "scaler-pods") $role) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "wakegate.selector" $role | nindent 4 }}
  ports:
    - { name: grpc, port: 9090, targetPort: grpc }
