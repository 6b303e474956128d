---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: restores.cofferdam.dev
spec:
  group: cofferdam.dev
  names:
    categories:
    - cofferdam
    kind: Restore
    listKind: RestoreList
    plural: restores
    shortNames:
    - cdrestore
    singular: restore
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.backupName
      name: Backup
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.errors
      name: Errors
      type: integer
    - jsonPath: .status.warnings
      name: Warnings
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Restore puts the contents of one Backup into a cluster.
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
            description: RestoreSpec says what to restore and how to change it. Filters
              use the backup's names.
            properties:
              allowPartiallyFailed:
                description: AllowPartiallyFailed lets ScheduleName take a PartiallyFailed
                  backup too.
                type: boolean
              backupName:
                type: string
              cache:
                description: Cache bounds the optional disk cache.
                properties:
                  limit:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Limit is hard. Zero uses no disk at all, and so does
                      none, unless a run's location has one.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  maxAge:
                    description: MaxAge drops older entries. Zero keeps them until
                      room is needed.
                    pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                    type: string
                  nodeLimit:
                    anyOf:
                    - type: integer
                    - type: string
                    description: NodeLimit bounds the caches of all the movers on
                      one node together.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  storageClass:
                    description: StorageClass gives each mover a cache volume of its
                      own instead of an emptyDir.
                    type: string
                type: object
              excludedNamespaces:
                items:
                  type: string
                type: array
              excludedResources:
                items:
                  type: string
                type: array
              existingResourcePolicy:
                description: ExistingResourcePolicy says what happens to an object
                  that exists and differs.
                enum:
                - none
                - update
                type: string
              fileOwners:
                description: |-
                  FileOwners is for a volume that imposes owners or modes. With keep, the default, the volume fails if the
                  workload's user would lose access to a file. With target it does not. Either way the differences are reported.
                enum:
                - keep
                - target
                type: string
              hooks:
                description: RestoreHooks are run in restored pods. A pod's annotations
                  replace them.
                properties:
                  resources:
                    items:
                      description: RestoreResourceHooks are the hooks of some pods.
                      properties:
                        excludedNamespaces:
                          items:
                            type: string
                          type: array
                        excludedResources:
                          items:
                            type: string
                          type: array
                        includedNamespaces:
                          items:
                            type: string
                          type: array
                        includedResources:
                          items:
                            type: string
                          type: array
                        labelSelector:
                          description: |-
                            A label selector is a label query over a set of resources. The result of matchLabels and
                            matchExpressions are ANDed. An empty label selector matches all objects. A null
                            label selector matches no objects.
                          properties:
                            matchExpressions:
                              description: matchExpressions is a list of label selector
                                requirements. The requirements are ANDed.
                              items:
                                description: |-
                                  A label selector requirement is a selector that contains values, a key, and an operator that
                                  relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector
                                      applies to.
                                    type: string
                                  operator:
                                    description: |-
                                      operator represents a key's relationship to a set of values.
                                      Valid operators are In, NotIn, Exists and DoesNotExist.
                                    type: string
                                  values:
                                    description: |-
                                      values is an array of string values. If the operator is In or NotIn,
                                      the values array must be non-empty. If the operator is Exists or DoesNotExist,
                                      the values array must be empty. This array is replaced during a strategic
                                      merge patch.
                                    items:
                                      type: string
                                    type: array
                                    x-kubernetes-list-type: atomic
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                              x-kubernetes-list-type: atomic
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: |-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                                map is equivalent to an element of matchExpressions, whose key field is "key", the
                                operator is "In", and the values array contains only "value". The requirements are ANDed.
                              type: object
                          type: object
                          x-kubernetes-map-type: atomic
                        name:
                          description: Name tells the hooks apart in reports.
                          type: string
                        postHooks:
                          items:
                            description: RestoreHook is one step after a pod is back.
                            properties:
                              exec:
                                description: RestoreExec is a command of a RestoreHook.
                                properties:
                                  command:
                                    items:
                                      type: string
                                    minItems: 1
                                    type: array
                                  container:
                                    description: Container is the pod's first, if
                                      empty.
                                    type: string
                                  execTimeout:
                                    description: ExecTimeout is 30s if unset.
                                    pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                                    type: string
                                  onError:
                                    description: HookErrorMode says what a hook's
                                      failure means.
                                    enum:
                                    - Continue
                                    - Fail
                                    type: string
                                  waitForReady:
                                    description: WaitForReady waits until the container
                                      is ready, too.
                                    type: boolean
                                  waitTimeout:
                                    description: WaitTimeout is how long the container
                                      may take to start.
                                    pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                                    type: string
                                required:
                                - command
                                type: object
                              init:
                                description: Init is Velero's init hook. Its initContainers
                                  run before those of the restored pod.
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            type: object
                            x-kubernetes-validations:
                            - message: exactly one of the fields in [exec init] must
                                be set
                              rule: (has(self.exec)?1:0)+(has(self.init)?1:0) == 1
                          type: array
                      type: object
                    type: array
                type: object
              imageMapping:
                additionalProperties:
                  type: string
                description: ImageMapping replaces a prefix of container images. The
                  longest match wins.
                type: object
              inPlace:
                description: InPlace overwrites the data of existing claims, and restores
                  no objects.
                properties:
                  paths:
                    description: Paths are files or directories, from the volume's
                      root. Empty means the whole volume.
                    items:
                      type: string
                    type: array
                  replaceLost:
                    description: |-
                      ReplaceLost gives the Volumes, whose node must be gone, new claims on other nodes. An empty
                      BackupName then means the newest backup of this cluster that has their data.
                    type: boolean
                  volumes:
                    description: Volumes are namespace/claim, as in the backup. Empty
                      means every selected claim.
                    items:
                      type: string
                    type: array
                type: object
              includeClusterResources:
                description: |-
                  IncludeClusterResources, when unset, takes all cluster-scoped objects if every
                  namespace is selected, and otherwise those that the selected objects need.
                type: boolean
              includedNamespaces:
                description: Namespace lists take globs.
                items:
                  type: string
                type: array
              includedResources:
                description: Resource lists take any name that kubectl accepts, and
                  globs.
                items:
                  type: string
                type: array
              itemOperationTimeout:
                description: ItemOperationTimeout is how long one volume's transfer
                  may take. Unset means no limit.
                pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                type: string
              labelSelector:
                description: LabelSelector and OrLabelSelectors exclude each other.
                properties:
                  matchExpressions:
                    description: matchExpressions is a list of label selector requirements.
                      The requirements are ANDed.
                    items:
                      description: |-
                        A label selector requirement is a selector that contains values, a key, and an operator that
                        relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies
                            to.
                          type: string
                        operator:
                          description: |-
                            operator represents a key's relationship to a set of values.
                            Valid operators are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: |-
                            values is an array of string values. If the operator is In or NotIn,
                            the values array must be non-empty. If the operator is Exists or DoesNotExist,
                            the values array must be empty. This array is replaced during a strategic
                            merge patch.
                          items:
                            type: string
                          type: array
                          x-kubernetes-list-type: atomic
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: |-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                      map is equivalent to an element of matchExpressions, whose key field is "key", the
                      operator is "In", and the values array contains only "value". The requirements are ANDed.
                    type: object
                type: object
                x-kubernetes-map-type: atomic
              loadDumps:
                description: |-
                  LoadDumps, when true, loads every dump into its database, even one that is running. Unset loads only
                  those that stand in for a restored volume. False loads none, and restores the files as they were copied.
                type: boolean
              maxConcurrency:
                description: MaxConcurrency caps the requests in flight to the API
                  server.
                minimum: 0
                type: integer
              mover:
                description: Mover shapes the Jobs that move volume data.
                properties:
                  imagePullSecrets:
                    description: ImagePullSecrets name Secrets in Cofferdam's namespace.
                    items:
                      type: string
                    type: array
                  labels:
                    additionalProperties:
                      type: string
                    description: 'Labels are put on every pod that a run makes: movers,
                      holders and the hooks'' guard.'
                    type: object
                  perNode:
                    description: PerNode is the most movers that run on one node at
                      once.
                    minimum: 0
                    type: integer
                  priorityClassName:
                    type: string
                  resources:
                    description: ResourceRequirements describes the compute resource
                      requirements.
                    properties:
                      claims:
                        description: |-
                          Claims lists the names of resources, defined in spec.resourceClaims,
                          that are used by this container.

                          This field depends on the
                          DynamicResourceAllocation feature gate.

                          This field is immutable. It can only be set for containers.
                        items:
                          description: ResourceClaim references one entry in PodSpec.ResourceClaims.
                          properties:
                            name:
                              description: |-
                                Name must match the name of one entry in pod.spec.resourceClaims of
                                the Pod where this field is used. It makes that resource available
                                inside a container.
                              type: string
                            request:
                              description: |-
                                Request is the name chosen for a request in the referenced claim.
                                If empty, everything from the claim is made available, otherwise
                                only the result of this request.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                        x-kubernetes-list-map-keys:
                        - name
                        x-kubernetes-list-type: map
                      limits:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Limits describes the maximum amount of compute resources allowed.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                      requests:
                        additionalProperties:
                          anyOf:
                          - type: integer
                          - type: string
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        description: |-
                          Requests describes the minimum amount of compute resources required.
                          If Requests is omitted for a container, it defaults to Limits if that is explicitly specified,
                          otherwise to an implementation-defined value. Requests cannot exceed Limits.
                          More info: https://kubernetes.io/docs/concepts/configuration/manage-resources-containers/
                        type: object
                    type: object
                  startTimeout:
                    description: StartTimeout is how long a mover or holder pod may
                      take to start.
                    pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                    type: string
                  tolerations:
                    items:
                      description: |-
                        The pod this Toleration is attached to tolerates any taint that matches
                        the triple <key,value,effect> using the matching operator <operator>.
                      properties:
                        effect:
                          description: |-
                            Effect indicates the taint effect to match. Empty means match all taint effects.
                            When specified, allowed values are NoSchedule, PreferNoSchedule and NoExecute.
                          type: string
                        key:
                          description: |-
                            Key is the taint key that the toleration applies to. Empty means match all taint keys.
                            If the key is empty, operator must be Exists; this combination means to match all values and all keys.
                          type: string
                        operator:
                          description: |-
                            Operator represents a key's relationship to the value.
                            Valid operators are Exists, Equal, Lt, and Gt. Defaults to Equal.
                            Exists is equivalent to wildcard for value, so that a pod can
                            tolerate all taints of a particular category.
                            Lt and Gt perform numeric comparisons (requires feature gate TaintTolerationComparisonOperators).
                          type: string
                        tolerationSeconds:
                          description: |-
                            TolerationSeconds represents the period of time the toleration (which must be
                            of effect NoExecute, otherwise this field is ignored) tolerates the taint. By default,
                            it is not set, which means tolerate the taint forever (do not evict). Zero and
                            negative values will be treated as 0 (evict immediately) by the system.
                          format: int64
                          type: integer
                        value:
                          description: |-
                            Value is the taint value the toleration matches to.
                            If the operator is Exists, the value should be empty, otherwise just a regular string.
                          type: string
                      type: object
                    type: array
                type: object
              namespaceMapping:
                additionalProperties:
                  type: string
                type: object
              operatorRules:
                description: 'OperatorRules adds to what is known of operators: what
                  to skip, whose status to keep, and what pauses them.'
                properties:
                  inline:
                    description: Inline is the document's text.
                    type: string
                  kind:
                    description: Kind is "configmap" when Name is set.
                    type: string
                  name:
                    description: Name is a ConfigMap that has exactly one key, in
                      Cofferdam's namespace or, for a tenant, in its own.
                    type: string
                type: object
                x-kubernetes-validations:
                - message: exactly one of the fields in [name inline] must be set
                  rule: (has(self.name)?1:0)+(has(self.inline)?1:0) == 1
              orLabelSelectors:
                items:
                  description: |-
                    A label selector is a label query over a set of resources. The result of matchLabels and
                    matchExpressions are ANDed. An empty label selector matches all objects. A null
                    label selector matches no objects.
                  properties:
                    matchExpressions:
                      description: matchExpressions is a list of label selector requirements.
                        The requirements are ANDed.
                      items:
                        description: |-
                          A label selector requirement is a selector that contains values, a key, and an operator that
                          relates the key and values.
                        properties:
                          key:
                            description: key is the label key that the selector applies
                              to.
                            type: string
                          operator:
                            description: |-
                              operator represents a key's relationship to a set of values.
                              Valid operators are In, NotIn, Exists and DoesNotExist.
                            type: string
                          values:
                            description: |-
                              values is an array of string values. If the operator is In or NotIn,
                              the values array must be non-empty. If the operator is Exists or DoesNotExist,
                              the values array must be empty. This array is replaced during a strategic
                              merge patch.
                            items:
                              type: string
                            type: array
                            x-kubernetes-list-type: atomic
                        required:
                        - key
                        - operator
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                    matchLabels:
                      additionalProperties:
                        type: string
                      description: |-
                        matchLabels is a map of {key,value} pairs. A single {key,value} in the matchLabels
                        map is equivalent to an element of matchExpressions, whose key field is "key", the
                        operator is "In", and the values array contains only "value". The requirements are ANDed.
                      type: object
                  type: object
                  x-kubernetes-map-type: atomic
                type: array
              preserveNodePorts:
                description: PreserveNodePorts keeps the node ports that the cluster
                  chose, too.
                type: boolean
              reattachVolumes:
                description: ReattachVolumes binds claims to the disks that they had,
                  instead of new ones.
                type: boolean
              resourceModifier:
                description: Document is a YAML file of rules. Exactly one of Name
                  and Inline is set.
                properties:
                  inline:
                    description: Inline is the document's text.
                    type: string
                  kind:
                    description: Kind is "configmap" when Name is set.
                    type: string
                  name:
                    description: Name is a ConfigMap that has exactly one key, in
                      Cofferdam's namespace or, for a tenant, in its own.
                    type: string
                type: object
                x-kubernetes-validations:
                - message: exactly one of the fields in [name inline] must be set
                  rule: (has(self.name)?1:0)+(has(self.inline)?1:0) == 1
              resourcePolicy:
                description: Document is a YAML file of rules. Exactly one of Name
                  and Inline is set.
                properties:
                  inline:
                    description: Inline is the document's text.
                    type: string
                  kind:
                    description: Kind is "configmap" when Name is set.
                    type: string
                  name:
                    description: Name is a ConfigMap that has exactly one key, in
                      Cofferdam's namespace or, for a tenant, in its own.
                    type: string
                type: object
                x-kubernetes-validations:
                - message: exactly one of the fields in [name inline] must be set
                  rule: (has(self.name)?1:0)+(has(self.inline)?1:0) == 1
              restorePVs:
                description: RestorePVs, when false, restores no data that came from
                  a snapshot. Live copies are still restored.
                type: boolean
              restoreStatus:
                description: RestoreStatus chooses the resources whose status is restored.
                  Unset means custom resources.
                properties:
                  excludedResources:
                    items:
                      type: string
                    type: array
                  includedResources:
                    items:
                      type: string
                    type: array
                type: object
              scheduleName:
                description: ScheduleName stands for that schedule's newest Completed
                  backup.
                type: string
              skipVolumeData:
                description: SkipVolumeData creates claims without filling them.
                type: boolean
              storageClassMapping:
                additionalProperties:
                  type: string
                type: object
              storageLocation:
                description: StorageLocation names a BackupStorageLocation. Empty
                  means the one that has the backup.
                type: string
              transfer:
                description: Transfer tunes one process that reads or writes the repository.
                  Zero means the default.
                properties:
                  bandwidth:
                    anyOf:
                    - type: integer
                    - type: string
                    description: Bandwidth is in bytes a second, each way. Zero is
                      no limit, whatever a run's location has.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  compression:
                    type: string
                  memoryBudget:
                    anyOf:
                    - type: integer
                    - type: string
                    description: MemoryBudget bounds buffers and plans. A mover keeps
                      a further quarter of it of the repository's index, and the rest
                      on disk.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  parallelism:
                    description: Parallelism is the number of workers.
                    minimum: 0
                    type: integer
                type: object
            type: object
            x-kubernetes-validations:
            - message: the spec of a run cannot change
              rule: self == oldSelf
            - message: set backupName or scheduleName
              rule: (has(self.backupName) && size(self.backupName) > 0) || has(self.scheduleName)
                || (has(self.inPlace) && has(self.inPlace.replaceLost))
            - message: set backupName or scheduleName, not both
              rule: '!(has(self.backupName) && size(self.backupName) > 0 && has(self.scheduleName))'
            - message: at most one of the fields in [labelSelector orLabelSelectors]
                may be set
              rule: (has(self.labelSelector)?1:0)+(has(self.orLabelSelectors)?1:0)
                <= 1
          status:
            description: RestoreStatus is the result of a Restore.
            properties:
              attempts:
                description: Attempts counts the times that the operator started or
                  resumed the run.
                type: integer
              backupName:
                description: BackupName is the backup that the spec came to mean.
                type: string
              bytes:
                format: int64
                type: integer
              completionTimestamp:
                format: date-time
                type: string
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.  If that is not known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .status.conditions[x].observedGeneration is 9, the condition is out of date
                        with respect to the current state of the instance.
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: |-
                        reason contains a programmatic identifier indicating the reason for the condition's last transition.
                        Producers of specific condition types may define expected values and meanings for this field,
                        and whether the values are considered a guaranteed API.
                        The value should be a CamelCase string.
                        This field may not be empty.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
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
              errors:
                type: integer
              failureReason:
                type: string
              files:
                description: Files and Bytes total the volume data before deduplication
                  and compression.
                format: int64
                type: integer
              hookStatus:
                description: HookStatus counts a run's hooks.
                properties:
                  hooksAttempted:
                    type: integer
                  hooksFailed:
                    type: integer
                type: object
              movedBytes:
                description: MovedBytes is the volume data that a backup uploaded,
                  or a restore wrote.
                format: int64
                type: integer
              objects:
                additionalProperties:
                  type: integer
                description: Objects and Volumes count outcomes.
                type: object
              observedGeneration:
                format: int64
                type: integer
              phase:
                description: Phase is where a run stands.
                enum:
                - New
                - InProgress
                - Completed
                - PartiallyFailed
                - Failed
                - Cancelled
                type: string
              progress:
                description: Progress is kept up to date by the operator.
                properties:
                  bytesDone:
                    format: int64
                    type: integer
                  itemsBackedUp:
                    description: A backup counts ItemsBackedUp, and a restore ItemsRestored.
                    format: int64
                    type: integer
                  itemsRestored:
                    format: int64
                    type: integer
                  step:
                    description: Step is what the run is doing now.
                    type: string
                  totalBytes:
                    format: int64
                    type: integer
                  totalItems:
                    format: int64
                    type: integer
                type: object
              recordUID:
                description: RecordUID is the restore's UID in the repository.
                type: string
              startTimestamp:
                format: date-time
                type: string
              tenant:
                description: Tenant is set for a restore that a namespace asked for
                  itself.
                properties:
                  author:
                    description: Author is the user with whose rights it ran.
                    type: string
                  bytes:
                    description: Bytes is what a backup counts towards MaxBytes.
                    format: int64
                    type: integer
                  namespace:
                    type: string
                  namespaceUID:
                    description: |-
                      UID is a type that holds unique ID values, including UUIDs.  Because we
                      don't ONLY use UUIDs, this is an alias to string.  Being a type captures
                      intent and helps make sure that UIDs and names do not get conflated.
                    type: string
                  schedule:
                    description: Schedule is a backup's label cofferdam.dev/schedule-name,
                      as its tenant knows it.
                    type: string
                type: object
              validationErrors:
                description: ValidationErrors is set when the run failed for its input,
                  and changed nothing.
                items:
                  type: string
                type: array
              volumes:
                additionalProperties:
                  type: integer
                type: object
              warnings:
                type: integer
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
