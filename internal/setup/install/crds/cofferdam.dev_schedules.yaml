---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: schedules.cofferdam.dev
spec:
  group: cofferdam.dev
  names:
    categories:
    - cofferdam
    kind: Schedule
    listKind: ScheduleList
    plural: schedules
    shortNames:
    - cdschedule
    singular: schedule
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.schedule
      name: Schedule
      type: string
    - jsonPath: .spec.paused
      name: Paused
      type: boolean
    - jsonPath: .status.lastSuccessfulBackup
      name: Last good
      type: date
    - jsonPath: .status.lastRun.phase
      name: Last run
      type: string
    - jsonPath: .status.nextBackup
      name: Next
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Schedule makes Backups at set times, and lets old ones go.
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
            description: ScheduleSpec says when to back up what.
            properties:
              paused:
                type: boolean
              retention:
                description: |-
                  Retention keeps backups by the calendar: the newest of each of so many hours, days and so on
                  that have one. A backup stays if any rule keeps it. The zero value leaves it to the TTL.
                properties:
                  keepDaily:
                    minimum: 0
                    type: integer
                  keepHourly:
                    minimum: 0
                    type: integer
                  keepLast:
                    minimum: 0
                    type: integer
                  keepMonthly:
                    minimum: 0
                    type: integer
                  keepWeekly:
                    minimum: 0
                    type: integer
                  keepYearly:
                    minimum: 0
                    type: integer
                type: object
              schedule:
                description: Schedule is five cron fields, or a word such as @daily
                  or @every 6h. It may start with CRON_TZ=ZONE.
                maxLength: 256
                minLength: 1
                type: string
              skipImmediately:
                description: SkipImmediately passes over a backup that is already
                  due when the Schedule is made or unpaused.
                type: boolean
              template:
                description: BackupSpec says what to capture.
                properties:
                  cache:
                    description: Cache bounds the optional disk cache.
                    properties:
                      limit:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Limit is hard. Zero uses no disk at all, and
                          so does none, unless a run's location has one.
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
                        description: NodeLimit bounds the caches of all the movers
                          on one node together.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      storageClass:
                        description: StorageClass gives each mover a cache volume
                          of its own instead of an emptyDir.
                        type: string
                    type: object
                  csiSnapshotTimeout:
                    description: CSISnapshotTimeout is how long a driver may take
                      to cut a snapshot. Unset means 10m.
                    pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                    type: string
                  defaultVolumesToFsBackup:
                    description: DefaultVolumesToFsBackup copies the volumes of pods
                      live, unless a pod opts out.
                    type: boolean
                  excludedClusterScopedResources:
                    items:
                      type: string
                    type: array
                  excludedNamespaceScopedResources:
                    items:
                      type: string
                    type: array
                  excludedNamespaces:
                    items:
                      type: string
                    type: array
                  excludedPaths:
                    description: ExcludedPaths are globs over paths from a volume's
                      root. What they match is left out of every volume.
                    items:
                      type: string
                    type: array
                  excludedResources:
                    items:
                      type: string
                    type: array
                  hooks:
                    description: BackupHooks are run around the capture of volumes.
                      A pod's annotations replace them.
                    properties:
                      deadline:
                        description: Deadline is the longest that a group of pods
                          may stay between its pre and post hooks.
                        pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                        type: string
                      resources:
                        items:
                          description: BackupResourceHooks are the hooks of some pods.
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
                                  description: matchExpressions is a list of label
                                    selector requirements. The requirements are ANDed.
                                  items:
                                    description: |-
                                      A label selector requirement is a selector that contains values, a key, and an operator that
                                      relates the key and values.
                                    properties:
                                      key:
                                        description: key is the label key that the
                                          selector applies to.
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
                            post:
                              items:
                                description: BackupHook is one step before or after
                                  a capture.
                                properties:
                                  exec:
                                    description: BackupExec is a command of a BackupHook.
                                    properties:
                                      command:
                                        items:
                                          type: string
                                        minItems: 1
                                        type: array
                                      container:
                                        description: Container is the pod's first,
                                          if empty.
                                        type: string
                                      onError:
                                        description: HookErrorMode says what a hook's
                                          failure means.
                                        enum:
                                        - Continue
                                        - Fail
                                        type: string
                                      timeout:
                                        description: Timeout is 30s if unset.
                                        pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                                        type: string
                                    required:
                                    - command
                                    type: object
                                required:
                                - exec
                                type: object
                              type: array
                            pre:
                              items:
                                description: BackupHook is one step before or after
                                  a capture.
                                properties:
                                  exec:
                                    description: BackupExec is a command of a BackupHook.
                                    properties:
                                      command:
                                        items:
                                          type: string
                                        minItems: 1
                                        type: array
                                      container:
                                        description: Container is the pod's first,
                                          if empty.
                                        type: string
                                      onError:
                                        description: HookErrorMode says what a hook's
                                          failure means.
                                        enum:
                                        - Continue
                                        - Fail
                                        type: string
                                      timeout:
                                        description: Timeout is 30s if unset.
                                        pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                                        type: string
                                    required:
                                    - command
                                    type: object
                                required:
                                - exec
                                type: object
                              type: array
                          type: object
                        type: array
                    type: object
                  includeClusterResources:
                    description: |-
                      IncludeClusterResources, when unset, takes all cluster-scoped objects if every
                      namespace is selected, and otherwise those that the selected objects need.
                    type: boolean
                  includedClusterScopedResources:
                    items:
                      type: string
                    type: array
                  includedNamespaceScopedResources:
                    items:
                      type: string
                    type: array
                  includedNamespaces:
                    description: Namespace lists take globs.
                    items:
                      type: string
                    type: array
                  includedResources:
                    description: Resource lists take any name that kubectl accepts,
                      and globs.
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
                  maxPause:
                    description: |-
                      MaxPause is how long the containers that write to a volume may be paused, if nothing else gives it at one
                      instant. Unset means 2s, and 0 never pauses.
                    pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                    type: string
                  metadata:
                    description: Metadata, in a Schedule's template, is given to each
                      Backup.
                    properties:
                      annotations:
                        additionalProperties:
                          type: string
                        type: object
                      labels:
                        additionalProperties:
                          type: string
                        type: object
                    type: object
                  mover:
                    description: Mover shapes the Jobs that move volume data.
                    properties:
                      imagePullSecrets:
                        description: ImagePullSecrets name Secrets in Cofferdam's
                          namespace.
                        items:
                          type: string
                        type: array
                      labels:
                        additionalProperties:
                          type: string
                        description: 'Labels are put on every pod that a run makes:
                          movers, holders and the hooks'' guard.'
                        type: object
                      perNode:
                        description: PerNode is the most movers that run on one node
                          at once.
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
                        description: StartTimeout is how long a mover or holder pod
                          may take to start.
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
                  orLabelSelectors:
                    items:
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
                    type: array
                  orderedResources:
                    additionalProperties:
                      type: string
                    description: |-
                      OrderedResources maps a resource to a comma-separated list of its objects
                      (namespace/name, or name), which are captured first and in that order.
                    type: object
                  resourcePolicy:
                    description: ResourcePolicy holds volume policies and further
                      filters.
                    properties:
                      inline:
                        description: Inline is the document's text.
                        type: string
                      kind:
                        description: Kind is "configmap" when Name is set.
                        type: string
                      name:
                        description: Name is a ConfigMap that has exactly one key,
                          in Cofferdam's namespace or, for a tenant, in its own.
                        type: string
                    type: object
                    x-kubernetes-validations:
                    - message: exactly one of the fields in [name inline] must be
                        set
                      rule: (has(self.name)?1:0)+(has(self.inline)?1:0) == 1
                  skipVolumeData:
                    description: SkipVolumeData captures claims without what they
                      hold.
                    type: boolean
                  snapshotClasses:
                    description: SnapshotClasses chooses a VolumeSnapshotClass for
                      each driver.
                    items:
                      description: SnapshotClass is the VolumeSnapshotClass for the
                        volumes of one CSI driver.
                      properties:
                        class:
                          minLength: 1
                          type: string
                        driver:
                          minLength: 1
                          type: string
                      required:
                      - class
                      - driver
                      type: object
                    type: array
                    x-kubernetes-list-map-keys:
                    - driver
                    x-kubernetes-list-type: map
                  snapshotMoveData:
                    description: SnapshotMoveData, when false, leaves the data in
                      the storage system's snapshots.
                    type: boolean
                  snapshotVolumes:
                    description: SnapshotVolumes, when false, takes no CSI snapshots.
                    type: boolean
                  storageLocation:
                    description: StorageLocation names a BackupStorageLocation. Empty
                      means the default one.
                    type: string
                  transfer:
                    description: Transfer tunes one process that reads or writes the
                      repository. Zero means the default.
                    properties:
                      bandwidth:
                        anyOf:
                        - type: integer
                        - type: string
                        description: Bandwidth is in bytes a second, each way. Zero
                          is no limit, whatever a run's location has.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      compression:
                        type: string
                      memoryBudget:
                        anyOf:
                        - type: integer
                        - type: string
                        description: MemoryBudget bounds buffers and plans. A mover
                          keeps a further quarter of it of the repository's index,
                          and the rest on disk.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      parallelism:
                        description: Parallelism is the number of workers.
                        minimum: 0
                        type: integer
                    type: object
                  ttl:
                    description: |-
                      TTL is how long the backup is kept. Unset or zero keeps it until it is deleted, unless it is labelled
                      with a Schedule that has retention rules, which then decide.
                    pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                    type: string
                  volumeGroupSnapshotLabelKey:
                    description: |-
                      VolumeGroupSnapshotLabelKey is the label by which claims share a VolumeGroupSnapshot.
                      Empty means velero.io/volume-group.
                    type: string
                type: object
                x-kubernetes-validations:
                - message: at most one of the fields in [labelSelector orLabelSelectors]
                    may be set
                  rule: (has(self.labelSelector)?1:0)+(has(self.orLabelSelectors)?1:0)
                    <= 1
              timeZone:
                description: TimeZone is an IANA name, for Schedule and Retention.
                  Empty means that of CRON_TZ, or UTC.
                type: string
              useOwnerReferencesInBackup:
                description: UseOwnerReferencesInBackup lets the Backup objects go
                  with the Schedule. Their data stays.
                type: boolean
            required:
            - schedule
            type: object
          status:
            description: ScheduleStatus is what a Schedule has done.
            properties:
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
              lastBackup:
                format: date-time
                type: string
              lastBackupName:
                type: string
              lastRun:
                description: LastRun is the newest backup that has ended, and was
                  not cancelled.
                properties:
                  message:
                    description: Message says why it is not Completed.
                    type: string
                  name:
                    type: string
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
                type: object
              lastSkipped:
                format: date-time
                type: string
              lastSuccessfulBackup:
                description: LastSuccessfulBackup is when the newest Completed backup
                  started.
                format: date-time
                type: string
              nextBackup:
                format: date-time
                type: string
              observedGeneration:
                format: int64
                type: integer
              phase:
                description: SchedulePhase says whether a Schedule can run.
                enum:
                - New
                - Enabled
                - FailedValidation
                type: string
              validationErrors:
                items:
                  type: string
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: 'the name must leave room for a time: use at most 238 characters'
          rule: size(self.metadata.name) <= 238
    served: true
    storage: true
    subresources:
      status: {}
