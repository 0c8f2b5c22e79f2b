# For KEDA, or here its stand-in. The times are short so that the return to zero is quick to see.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: hello
  namespace: default
spec:
  scaleTargetRef:
    name: hello
  minReplicaCount: 0
  pollingInterval: 1
  cooldownPeriod: 3
  triggers:
    - type: external-push
      metadata:
        scalerAddress: wakegate-scaler.wakegate:9090
        interceptorRoute: hello
