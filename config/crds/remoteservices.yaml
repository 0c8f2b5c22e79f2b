---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: remoteservices.wakegate.dev
spec:
  group: wakegate.dev
  names:
    kind: RemoteService
    listKind: RemoteServiceList
    plural: remoteservices
    singular: remoteservice
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.path
      name: Path
      type: string
    - jsonPath: .status.ports
      name: Ports
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: >-
          Imports a Service that another cluster exports. The operator makes a local
          Service with this object's name.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: >-
              Imports a Service that another cluster exports. The operator makes a local
              Service with this object's name.
            properties:
              peer:
                description: The other cluster's peer port.
                properties:
                  address:
                    description: A host name or an IP address, and a port, such as west.example.com:15443.
                    maxLength: 260
                    pattern: ^([A-Za-z0-9._-]+|\[[0-9A-Fa-f:.]+\]):[0-9]{1,5}$
                    type: string
                  secretName:
                    description: >-
                      A Secret in this namespace. `tls.crt` and `tls.key` say who we are, and
                      `ca.crt` vouches for the peer.
                    maxLength: 253
                    minLength: 1
                    type: string
                  serverName:
                    description: >-
                      The name that the peer's certificate must have. The default is the host of
                      `address`.
                    maxLength: 253
                    minLength: 1
                    type: string
                required:
                - address
                - secretName
                type: object
              service:
                description: The Service, as the other cluster knows it.
                properties:
                  name:
                    description: Its name.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                  namespace:
                    description: Its namespace.
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                required:
                - namespace
                - name
                type: object
            required:
            - peer
            - service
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
              path:
                description: The local Service, the peer and the peer's Service.
                type: string
              phase:
                description: Pending, Ready, Degraded or Unavailable.
                type: string
              ports:
                description: The local Service's ports, with commas between them.
                type: string
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
