---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: httpscaledobjects.http.keda.sh
spec:
  group: http.keda.sh
  names:
    kind: HTTPScaledObject
    listKind: HTTPScaledObjectList
    plural: httpscaledobjects
    shortNames:
    - httpso
    singular: httpscaledobject
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.targetWorkload
      name: TargetWorkload
      type: string
    - jsonPath: .status.targetService
      name: TargetService
      type: string
    - jsonPath: .spec.replicas.min
      name: MinReplicas
      type: integer
    - jsonPath: .spec.replicas.max
      name: MaxReplicas
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A route, and the workload that KEDA scales for it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: A route, and the workload that KEDA scales for it.
            properties:
              coldStartTimeoutFailoverRef:
                description: Where requests go when the workload is not ready in time.
                properties:
                  port:
                    description: The Service's port, by number.
                    format: int32
                    type: integer
                  portName:
                    description: The Service's port, by name.
                    type: string
                  service:
                    description: A Service in this namespace.
                    type: string
                  timeoutSeconds:
                    default: 30
                    description: Seconds to wait for a ready pod first.
                    format: int32
                    type: integer
                required:
                - service
                type: object
                x-kubernetes-validations:
                - message: set exactly one of 'port' and 'portName'
                  rule: has(self.port) != has(self.portName)
              headers:
                description: Headers that must all be present.
                items:
                  description: A header that a request must carry.
                  properties:
                    name:
                      description: The header's name, in any letter case.
                      minLength: 1
                      type: string
                    value:
                      description: The exact value. Left out, any value matches.
                      type: string
                  required:
                  - name
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - name
                x-kubernetes-list-type: map
              hosts:
                description: >-
                  Exact names, wildcards such as `*.example.com`, or `*`. Left out, every host
                  matches.
                items:
                  type: string
                type: array
              initialCooldownPeriod:
                description: Seconds after creation during which the workload is not scaled to zero.
                format: int32
                type: integer
              pathPrefixes:
                description: >-
                  Path prefixes, by whole segments. The longest wins. Left out, every path
                  matches.
                items:
                  type: string
                type: array
              replicas:
                description: Bounds on the number of pods.
                properties:
                  max:
                    description: The most pods. KEDA assumes 100.
                    format: int32
                    type: integer
                  min:
                    description: The fewest pods. KEDA assumes 0.
                    format: int32
                    type: integer
                type: object
              scaleTargetRef:
                description: The workload to scale and the Service that gets the traffic.
                properties:
                  apiVersion:
                    description: The workload's API version. KEDA assumes `apps/v1`.
                    type: string
                  kind:
                    description: The workload's kind. KEDA assumes `Deployment`.
                    type: string
                  name:
                    description: The workload's name.
                    type: string
                  port:
                    description: The Service's port, by number.
                    format: int32
                    type: integer
                  portName:
                    description: The Service's port, by name.
                    type: string
                  service:
                    description: A Service in this namespace.
                    type: string
                required:
                - service
                type: object
                x-kubernetes-validations:
                - message: set exactly one of 'port' and 'portName'
                  rule: has(self.port) != has(self.portName)
              scaledownPeriod:
                description: Seconds without traffic before the workload goes to zero.
                format: int32
                type: integer
              scalingMetric:
                description: What KEDA scales on. Set one metric; with both, the rate counts.
                properties:
                  concurrency:
                    description: Scale on requests in flight.
                    properties:
                      targetValue:
                        default: 100
                        description: Requests in flight for each pod.
                        format: int64
                        type: integer
                    type: object
                  requestRate:
                    description: Scale on requests per second.
                    properties:
                      granularity:
                        default: 1s
                        description: The step by which the window slides.
                        type: string
                      targetValue:
                        default: 100
                        description: Requests per second for each pod.
                        format: int64
                        type: integer
                      window:
                        default: 1m
                        description: The time over which the rate is averaged.
                        type: string
                    type: object
                type: object
              targetPendingRequests:
                description: The older form of `scalingMetric.concurrency.targetValue`.
                format: int32
                type: integer
              timeouts:
                description: Timeouts that replace the interceptor's own.
                properties:
                  conditionWait:
                    description: The longest wait for a ready pod.
                    type: string
                  responseHeader:
                    description: The longest wait for the app's response headers, not counting the wake.
                    type: string
                type: object
            required:
            - scaleTargetRef
            type: object
          status:
            description: What the operator last saw.
            properties:
              conditions:
                description: The object's state, one aspect to an entry.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause, for people.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: The generation of the object that this is about.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: The cause, for programs.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: The aspect, such as Ready.
                      maxLength: 316
                      pattern: >-
                        ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              targetService:
                description: The Service and port that get the traffic.
                type: string
              targetWorkload:
                description: The workload that is scaled.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
