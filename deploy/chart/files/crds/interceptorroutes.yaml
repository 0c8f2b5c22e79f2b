---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: interceptorroutes.http.keda.sh
spec:
  group: http.keda.sh
  names:
    kind: InterceptorRoute
    listKind: InterceptorRouteList
    plural: interceptorroutes
    singular: interceptorroute
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.target.service
      name: TargetService
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1beta1
    schema:
      openAPIV3Schema:
        description: Which requests go to a Service, and how they are counted for scaling.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which requests go to a Service, and how they are counted for scaling.
            properties:
              coldStart:
                description: What requests get while the Service has no ready pod. By default they are held.
                properties:
                  fallback:
                    description: Where requests go once the readiness timeout has passed.
                    properties:
                      service:
                        description: The Service to fall back to.
                        properties:
                          name:
                            description: A Service in this namespace.
                            minLength: 1
                            type: string
                          port:
                            description: The Service's port, by number.
                            format: int32
                            maximum: 65535
                            minimum: 1
                            type: integer
                          portName:
                            description: The Service's port, by name.
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                        x-kubernetes-validations:
                        - message: set exactly one of 'port' and 'portName'
                          rule: has(self.port) != has(self.portName)
                    required:
                    - service
                    type: object
                  maxPendingRequests:
                    description: The most requests that each interceptor holds for this route.
                    format: int32
                    minimum: 1
                    type: integer
                  overflow:
                    description: "What requests past that limit get: `Reject` (a 503, the default) or `Placeholder`."
                    enum:
                    - Reject
                    - Placeholder
                    type: string
                  placeholder:
                    description: A reply given at once, while the app wakes.
                    properties:
                      response:
                        description: The reply.
                        properties:
                          body:
                            description: The body, written out.
                            maxLength: 32768
                            type: string
                          bodyFromConfigMap:
                            description: The body, from a ConfigMap. Without a key, the request's path picks one.
                            properties:
                              key:
                                description: The entry to serve. Its extension sets the Content-Type.
                                type: string
                              name:
                                description: "A ConfigMap in this namespace with the label `http.keda.sh/response-body: \"true\"`."
                                minLength: 1
                                type: string
                            required:
                            - name
                            type: object
                          headers:
                            additionalProperties:
                              type: string
                            description: Headers of the reply.
                            type: object
                          statusCode:
                            description: "The status: 200 by default for a static route, otherwise 503."
                            format: int32
                            maximum: 599
                            minimum: 100
                            type: integer
                        type: object
                        x-kubernetes-validations:
                        - message: set 'body' or 'bodyFromConfigMap', not both
                          rule: "!(has(self.body) && has(self.bodyFromConfigMap))"
                    required:
                    - response
                    type: object
                type: object
                x-kubernetes-validations:
                - message: >-
                    set at least one of 'fallback', 'placeholder', 'maxPendingRequests' and
                    'overflow'
                  rule: >-
                    has(self.fallback) || has(self.placeholder) || has(self.maxPendingRequests) ||
                    has(self.overflow)
              rules:
                description: A request that matches any rule takes this route. With no rules, none does.
                items:
                  description: >-
                    Matches a request with any of its hosts, any of its paths and all of its
                    headers.
                  properties:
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
                      x-kubernetes-list-type: set
                    paths:
                      description: Path prefixes. The longest wins. Left out, every path matches.
                      items:
                        description: A path prefix.
                        properties:
                          value:
                            description: "Matches whole segments: `/api` takes `/api/x` but not `/apix`."
                            minLength: 1
                            type: string
                        required:
                        - value
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              scalingMetric:
                description: What KEDA scales on.
                properties:
                  concurrency:
                    description: Scale on requests in flight.
                    properties:
                      targetValue:
                        description: Requests in flight for each pod.
                        format: int32
                        minimum: 1
                        type: integer
                    required:
                    - targetValue
                    type: object
                  requestRate:
                    description: Scale on requests per second.
                    properties:
                      granularity:
                        default: 1s
                        description: The step by which the window slides.
                        type: string
                      targetValue:
                        description: Requests per second for each pod.
                        format: int32
                        minimum: 1
                        type: integer
                      window:
                        default: 1m
                        description: The time over which the rate is averaged.
                        type: string
                    required:
                    - targetValue
                    type: object
                type: object
                x-kubernetes-validations:
                - message: set 'concurrency', 'requestRate' or both
                  rule: has(self.concurrency) || has(self.requestRate)
              staticRoutes:
                description: Requests that are never counted and never wake the app. The first match wins.
                items:
                  description: A part of the route that has a fixed reply.
                  properties:
                    response:
                      description: The reply.
                      properties:
                        body:
                          description: The body, written out.
                          maxLength: 32768
                          type: string
                        bodyFromConfigMap:
                          description: The body, from a ConfigMap. Without a key, the request's path picks one.
                          properties:
                            key:
                              description: The entry to serve. Its extension sets the Content-Type.
                              type: string
                            name:
                              description: "A ConfigMap in this namespace with the label `http.keda.sh/response-body: \"true\"`."
                              minLength: 1
                              type: string
                          required:
                          - name
                          type: object
                        headers:
                          additionalProperties:
                            type: string
                          description: Headers of the reply.
                          type: object
                        statusCode:
                          description: "The status: 200 by default for a static route, otherwise 503."
                          format: int32
                          maximum: 599
                          minimum: 100
                          type: integer
                      type: object
                      x-kubernetes-validations:
                      - message: set 'body' or 'bodyFromConfigMap', not both
                        rule: "!(has(self.body) && has(self.bodyFromConfigMap))"
                    responseMode:
                      default: WhenUnavailable
                      description: "`Always` never asks the app. `WhenUnavailable` forwards while a pod is ready."
                      enum:
                      - Always
                      - WhenUnavailable
                      type: string
                    rules:
                      description: A request that matches any rule is answered here.
                      items:
                        description: >-
                          Matches a request with any of its hosts, any of its paths and all of its
                          headers.
                        properties:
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
                            x-kubernetes-list-type: set
                          paths:
                            description: Path prefixes. The longest wins. Left out, every path matches.
                            items:
                              description: A path prefix.
                              properties:
                                value:
                                  description: "Matches whole segments: `/api` takes `/api/x` but not `/apix`."
                                  minLength: 1
                                  type: string
                              required:
                              - value
                              type: object
                            type: array
                            x-kubernetes-list-type: atomic
                        type: object
                      minItems: 1
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - rules
                  - response
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              target:
                description: The Service that gets the traffic.
                properties:
                  port:
                    description: The Service's port, by number.
                    format: int32
                    maximum: 65535
                    minimum: 1
                    type: integer
                  portName:
                    description: The Service's port, by name.
                    minLength: 1
                    type: string
                  service:
                    description: A Service in this namespace.
                    minLength: 1
                    type: string
                required:
                - service
                type: object
                x-kubernetes-validations:
                - message: set exactly one of 'port' and 'portName'
                  rule: has(self.port) != has(self.portName)
              timeouts:
                description: Timeouts that replace the interceptor's own.
                properties:
                  readiness:
                    description: The longest wait for a ready pod. With a fallback, `0s` means 30s.
                    type: string
                  request:
                    description: The longest time for a whole request.
                    type: string
                  responseHeader:
                    description: The longest wait for the app's response headers, not counting the wake.
                    type: string
                type: object
            required:
            - target
            - scalingMetric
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
            type: object
        required:
        - metadata
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
