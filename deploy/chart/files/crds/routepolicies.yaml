---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: routepolicies.wakegate.dev
spec:
  group: wakegate.dev
  names:
    kind: RoutePolicy
    listKind: RoutePolicyList
    plural: routepolicies
    singular: routepolicy
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.targetRefs[0].name
      name: Target
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          How routes and adopted Services in this namespace sleep, wake and admit
          clients. Every section is optional. Where several policies have one target, each section
          comes from the oldest policy that has it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: >-
              How routes and adopted Services in this namespace sleep, wake and admit
              clients. Every section is optional. Where several policies have one target, each section
              comes from the oldest policy that has it.
            properties:
              affinity:
                description: Keeps each browser on one pod.
                properties:
                  cookie:
                    description: The name of the cookie that wakegate sets.
                    maxLength: 128
                    minLength: 1
                    pattern: ^[A-Za-z0-9_.-]+$
                    type: string
                required:
                - cookie
                type: object
              allowCIDRs:
                description: Only clients in these networks are served, with or without TLS.
                items:
                  maxLength: 64
                  minLength: 1
                  type: string
                maxItems: 1024
                minItems: 1
                type: array
              awake:
                description: Hours in which the app is kept awake, with or without traffic.
                items:
                  description: A span of wall-clock time on some days of the week.
                  properties:
                    days:
                      description: The days on which the span begins. The default is every day.
                      items:
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                        type: string
                      maxItems: 7
                      minItems: 1
                      type: array
                    from:
                      description: When it begins, as "HH:MM" in quotes.
                      pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                      type: string
                    timeZone:
                      description: The name of a time zone, such as Europe/Berlin or UTC.
                      maxLength: 64
                      minLength: 1
                      type: string
                    to:
                      description: When it ends. A time before `from` is on the next day.
                      pattern: ^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$
                      type: string
                  required:
                  - from
                  - to
                  - timeZone
                  type: object
                maxItems: 16
                minItems: 1
                type: array
              cache:
                description: Keeps replies in a shared HTTP cache. Empty, it follows the app's headers.
                properties:
                  rules:
                    description: Exceptions by path. The longest prefix wins.
                    items:
                      description: How replies under one path are cached.
                      properties:
                        never:
                          description: Store nothing.
                          type: boolean
                        pathPrefix:
                          description: A path prefix, by whole segments.
                          minLength: 1
                          type: string
                        ttl:
                          description: >-
                            How long a reply stays fresh, whatever the app says. Private replies are still
                            not stored.
                          pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                          type: string
                      required:
                      - pathPrefix
                      type: object
                      x-kubernetes-validations:
                      - message: set 'ttl' or 'never', not both
                        rule: "!(has(self.ttl) && has(self.never) && self.never)"
                    maxItems: 64
                    type: array
                  staleWhileAsleep:
                    description: For how long past its freshness a copy is served while the app sleeps.
                    pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
              dontWake:
                description: >-
                  Requests that are never counted, so that they neither wake the app nor keep it
                  awake.
                items:
                  description: Matches a request that meets every condition given.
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
                      maxItems: 16
                      minItems: 1
                      type: array
                    methods:
                      description: Any of these methods.
                      items:
                        pattern: ^[A-Z][A-Z-]*$
                        type: string
                      maxItems: 16
                      minItems: 1
                      type: array
                    pathPrefix:
                      description: A path prefix, by whole segments.
                      minLength: 1
                      type: string
                    response:
                      description: The reply while the app sleeps. By default an empty 503.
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
                    sourceCIDRs:
                      description: Any of these client networks.
                      items:
                        maxLength: 64
                        minLength: 1
                        type: string
                      maxItems: 1024
                      minItems: 1
                      type: array
                    userAgent:
                      description: A regular expression, searched for in the User-Agent.
                      maxLength: 4096
                      minLength: 1
                      type: string
                  type: object
                  x-kubernetes-validations:
                  - message: >-
                      set at least one of 'userAgent', 'methods', 'pathPrefix', 'headers' and
                      'sourceCIDRs'
                    rule: >-
                      has(self.userAgent) || has(self.methods) || has(self.pathPrefix) ||
                      has(self.headers) || has(self.sourceCIDRs)
                maxItems: 32
                type: array
              export:
                description: Lets other clusters use a Service, through the interceptors' peer port.
                properties:
                  to:
                    description: >-
                      DNS names or URIs. A peer's certificate must have one of them among its subject
                      alternative names.
                    items:
                      maxLength: 2048
                      minLength: 1
                      type: string
                    maxItems: 64
                    minItems: 1
                    type: array
                required:
                - to
                type: object
              idle:
                description: When the app counts as idle.
                properties:
                  ask:
                    description: Asks each ready pod before an app without traffic is called idle.
                    properties:
                      every:
                        description: >-
                          How often each interceptor replica asks. The default is 30s, and the least is
                          1s.
                        pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      limit:
                        description: >-
                          The longest that the answers can keep an app without traffic awake. The default
                          is 24h.
                        pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                        type: string
                      path:
                        description: The path to ask for.
                        maxLength: 1024
                        pattern: ^/
                        type: string
                      port:
                        description: >-
                          A port of the pod that speaks plain HTTP. The default is the port that gets the
                          app's requests.
                        format: int32
                        maximum: 65535
                        minimum: 1
                        type: integer
                    required:
                    - path
                    type: object
                  connectionsAfter:
                    description: >-
                      A WebSocket, event stream or TCP connection that has carried no payload for
                      this long stops counting, until its next message. Without it, each counts for as
                      long as it is open.
                    pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
              limits:
                description: Bounds the requests on each pod, and queues the rest.
                properties:
                  maxQueued:
                    description: The most requests that wait. Any more get a 503.
                    format: int32
                    minimum: 0
                    type: integer
                  perPod:
                    description: The most requests in flight on one pod, from each interceptor replica.
                    format: int32
                    minimum: 1
                    type: integer
                type: object
              retry:
                description: Sends idempotent requests again when the app answers with certain statuses.
                properties:
                  attempts:
                    default: 3
                    description: The most tries in all, the first included.
                    format: int32
                    maximum: 10
                    minimum: 1
                    type: integer
                  onStatus:
                    default:
                    - 503
                    description: The statuses that cause another try.
                    items:
                      format: int32
                      maximum: 599
                      minimum: 400
                      type: integer
                    maxItems: 16
                    minItems: 1
                    type: array
                type: object
              scale:
                description: How an adopted Service, or the backends of an Ingress, are scaled.
                properties:
                  concurrency:
                    description: >-
                      The requests and TCP connections in flight that one pod should have. The
                      default is 100.
                    format: int32
                    minimum: 1
                    type: integer
                  idleAfter:
                    description: How long the app has to be idle before it sleeps. The default is 5m.
                    pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  max:
                    description: >-
                      The most pods. The default is the number that the app had before, and at least
                      10 with `concurrency` or `rate`.
                    format: int32
                    minimum: 1
                    type: integer
                  min:
                    description: The fewest pods. The default is 0, which lets the app sleep.
                    format: int32
                    minimum: 0
                    type: integer
                  rate:
                    description: The requests and new TCP connections per second that one pod should get.
                    format: int32
                    minimum: 1
                    type: integer
                type: object
                x-kubernetes-validations:
                - message: set 'concurrency' or 'rate', not both
                  rule: "!(has(self.concurrency) && has(self.rate))"
                - message: "'min' must not be above 'max'"
                  rule: "!(has(self.min) && has(self.max) && self.min > self.max)"
              targetRefs:
                description: The routes, Ingresses and adopted Services that this applies to, by name.
                items:
                  description: An object in this namespace.
                  properties:
                    kind:
                      description: The object's kind.
                      enum:
                      - InterceptorRoute
                      - HTTPScaledObject
                      - Ingress
                      - Service
                      type: string
                    name:
                      description: The object's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 64
                minItems: 1
                type: array
              targetSelector:
                description: >-
                  The routes, Ingresses and adopted Services that this applies to, by their
                  labels. Empty, it selects them all.
                properties:
                  matchExpressions:
                    description: Other conditions on labels.
                    items:
                      description: A condition on one label.
                      properties:
                        key:
                          description: The label's name.
                          maxLength: 317
                          minLength: 1
                          type: string
                        operator:
                          description: "`In` and `NotIn` need values. `Exists` and `DoesNotExist` take none."
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: The values to compare with.
                          items:
                            type: string
                          maxItems: 256
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 32
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: Labels that must have these values.
                    maxProperties: 32
                    type: object
                type: object
              timeouts:
                description: Timeouts for requests. Those that a route sets itself come first.
                properties:
                  readiness:
                    description: The longest wait for a ready pod.
                    pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  request:
                    description: The longest time for a whole request.
                    pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  responseHeader:
                    description: The longest wait for the app's response headers, not counting the wake.
                    pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                type: object
              tls:
                description: TLS towards clients and towards the app.
                properties:
                  backend:
                    description: Speaks TLS to the app.
                    properties:
                      caSecretName:
                        description: >-
                          A Secret whose `ca.crt` holds the authorities to trust, instead of the
                          interceptor's.
                        maxLength: 253
                        minLength: 1
                        type: string
                      clientSecretName:
                        description: A Secret with `tls.crt` and `tls.key`, offered as the client certificate.
                        maxLength: 253
                        minLength: 1
                        type: string
                      serverName:
                        description: The name to send and verify, instead of `<service>.<namespace>`.
                        maxLength: 253
                        minLength: 1
                        type: string
                    type: object
                  clientCertificates:
                    description: Asks clients for a certificate.
                    properties:
                      caSecretName:
                        description: A Secret whose `ca.crt` holds the authorities to trust.
                        maxLength: 253
                        minLength: 1
                        type: string
                      mode:
                        default: Require
                        description: "`Require` refuses clients without a certificate. `Optional` verifies one that is offered."
                        enum:
                        - Require
                        - Optional
                        type: string
                    required:
                    - caSecretName
                    type: object
                  http2:
                    description: Whether clients may use HTTP/2. They may by default.
                    type: boolean
                  minVersion:
                    description: The lowest version that clients may use, in quotes.
                    enum:
                    - "1.2"
                    - "1.3"
                    type: string
                  redirect:
                    description: Redirects plain HTTP to HTTPS.
                    type: boolean
                  secretName:
                    description: A Secret with `tls.crt` and `tls.key`, served for the route's hosts.
                    maxLength: 253
                    minLength: 1
                    type: string
                type: object
              waitingPage:
                description: Shows browsers a page while the app wakes.
                properties:
                  after:
                    default: 2s
                    description: How long a navigation is held before it gets the page.
                    pattern: ^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)$
                    type: string
                  bodyFromConfigMap:
                    description: A page of your own. The key is `index.html` by default.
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
                type: object
              wake:
                description: How the app is woken.
                properties:
                  probePods:
                    description: >-
                      Whether wakegate runs a new pod's probes itself, and uses the pod before the
                      kubelet calls it ready. The default is true. False holds for every route to the
                      same Service port.
                    type: boolean
                type: object
              wakeWith:
                description: >-
                  Routes in this namespace that stay active while this one is. `service:NAME`
                  names a Service that is adopted or behind an Ingress.
                items:
                  maxLength: 261
                  minLength: 1
                  type: string
                maxItems: 64
                type: array
            type: object
            x-kubernetes-validations:
            - message: set 'targetRefs' or 'targetSelector'
              rule: has(self.targetRefs) || has(self.targetSelector)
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
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
