---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: tenants.cofferdam.dev
spec:
  group: cofferdam.dev
  names:
    categories:
    - cofferdam
    kind: Tenant
    listKind: TenantList
    plural: tenants
    shortNames:
    - cdtenant
    singular: tenant
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.storageLocation
      name: Location
      type: string
    - jsonPath: .spec.minInterval
      name: Interval
      type: string
    - jsonPath: .spec.maxBackups
      name: Backups
      type: integer
    - jsonPath: .spec.maxBytes
      name: Bytes
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Tenant holds what an administrator has set for the self-service of the namespace that it is named after. It lives in
          Cofferdam's namespace. The one named all.namespaces fills in what the others leave unset.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          spec:
            default: {}
            description: TenantSpec is a namespace's limits, and the backups that
              it has inherited.
            properties:
              handOvers:
                description: HandOvers give the namespace the backups of earlier namespaces
                  of its name.
                items:
                  description: HandOver gives the backups of one namespace to another
                    of the same name. Both are named by UID.
                  properties:
                    from:
                      description: |-
                        UID is a type that holds unique ID values, including UUIDs.  Because we
                        don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                        intent and helps make sure that UIDs and names do not get conflated.
                      type: string
                    time:
                      description: Time starts the day during which the backups stay,
                        whatever the successor's Schedules say.
                      format: date-time
                      type: string
                    to:
                      description: |-
                        UID is a type that holds unique ID values, including UUIDs.  Because we
                        don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                        intent and helps make sure that UIDs and names do not get conflated.
                      type: string
                  required:
                  - from
                  - time
                  - to
                  type: object
                type: array
              maxBackups:
                description: MaxBackups is how many there may be.
                minimum: 0
                type: integer
              maxBytes:
                anyOf:
                - type: integer
                - type: string
                description: MaxBytes bounds the volume data and dumps of all of them,
                  each counted in full.
                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                x-kubernetes-int-or-string: true
              minInterval:
                description: MinInterval is the shortest time between the starts of
                  two backups.
                pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                type: string
              storageLocation:
                description: StorageLocation takes the backups. Empty means the default
                  one.
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources: {}
