# Enough of KEDA's ScaledObject to merge and to be refused as the real one is.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scaledobjects.keda.sh
spec:
  group: keda.sh
  scope: Namespaced
  names: { kind: ScaledObject, plural: scaledobjects }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: { status: {} }
      schema:
        openAPIV3Schema:
          type: object
          properties:
            status: { type: object, x-kubernetes-preserve-unknown-fields: true }
            spec:
              type: object
              required: [scaleTargetRef, triggers]
              properties:
                scaleTargetRef:
                  type: object
                  required: [name]
                  properties:
                    apiVersion: { type: string }
                    kind: { type: string }
                    name: { type: string }
                pollingInterval: { type: integer, minimum: 1 }
                cooldownPeriod: { type: integer }
                initialCooldownPeriod: { type: integer }
                idleReplicaCount: { type: integer }
                minReplicaCount: { type: integer }
                maxReplicaCount: { type: integer, minimum: 1 }
                advanced:
                  type: object
                  properties:
                    restoreToOriginalReplicaCount: { type: boolean }
                triggers:
                  type: array
                  minItems: 1
                  items:
                    type: object
                    required: [type, metadata]
                    properties:
                      type: { type: string }
                      metadata: { type: object, additionalProperties: { type: string } }
