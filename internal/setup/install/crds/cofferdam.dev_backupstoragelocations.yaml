---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: backupstoragelocations.cofferdam.dev
spec:
  group: cofferdam.dev
  names:
    categories:
    - cofferdam
    kind: BackupStorageLocation
    listKind: BackupStorageLocationList
    plural: backupstoragelocations
    shortNames:
    - cdlocation
    singular: backupstoragelocation
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .spec.provider
      name: Provider
      type: string
    - jsonPath: .spec.objectStorage.bucket
      name: Bucket
      type: string
    - jsonPath: .spec.accessMode
      name: Access
      type: string
    - jsonPath: .spec.default
      name: Default
      type: boolean
    - jsonPath: .status.lastSyncedTime
      name: Synced
      type: date
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: BackupStorageLocation is a repository, and the settings for the
          runs that use it.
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
            description: BackupStorageLocationSpec says where a repository is and
              how to open it.
            properties:
              accessMode:
                description: AccessMode says whether a location may be written.
                enum:
                - ReadWrite
                - ReadOnly
                type: string
              backupSyncPeriod:
                description: BackupSyncPeriod is how often backups made elsewhere
                  are looked for. Unset means 1m, over 1h means 1h, and 0 never.
                pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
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
              config:
                description: StoreConfig is what a provider needs besides the bucket.
                properties:
                  activeDirectoryAuthorityURI:
                    description: ActiveDirectoryAuthorityURI is where to sign in to
                      Azure. If empty, it is in the cloud that the endpoint is in.
                    type: string
                  addressing:
                    description: Addressing puts an S3 bucket's name in the path or
                      in the host's name. If empty, it is found out.
                    enum:
                    - path
                    - virtual
                    type: string
                  endpoint:
                    type: string
                  kmsKeyId:
                    description: KMSKeyID is the ID, alias or ARN of the key for that,
                      and implies aws:kms.
                    type: string
                  profile:
                    description: Profile is a section of an AWS credentials file.
                    type: string
                  publicUrl:
                    description: PublicURL is the store's address from outside the
                      cluster, where that differs.
                    type: string
                  region:
                    type: string
                  s3Url:
                    description: S3URL is the address of an S3 store as pods reach
                      it, and Endpoint that of any other.
                    type: string
                  serverSideEncryption:
                    description: ServerSideEncryption is sent with each upload, for
                      an S3 bucket that demands it.
                    enum:
                    - AES256
                    - aws:kms
                    - aws:kms:dsse
                    type: string
                  storageAccount:
                    type: string
                type: object
              credential:
                description: Credential holds the provider's credentials file. Unset
                  uses the operator's own identity.
                properties:
                  key:
                    minLength: 1
                    type: string
                  name:
                    minLength: 1
                    type: string
                required:
                - key
                - name
                type: object
              csiSnapshotTimeout:
                description: CSISnapshotTimeout is how long a driver may take to cut
                  a snapshot. Unset means 10m.
                pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                type: string
              default:
                type: boolean
              defaultVolumesToFsBackup:
                description: DefaultVolumesToFsBackup copies the volumes of pods live,
                  unless a pod opts out.
                type: boolean
              encryptionKey:
                description: EncryptionKey holds the repository's key. There is no
                  default.
                properties:
                  key:
                    minLength: 1
                    type: string
                  name:
                    minLength: 1
                    type: string
                required:
                - key
                - name
                type: object
              itemOperationTimeout:
                description: ItemOperationTimeout is how long one volume's transfer
                  may take. Unset means no limit.
                pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                type: string
              maintenance:
                description: Maintenance schedules the care of a repository. Each
                  schedule is written as a Schedule's is, or is "never".
                properties:
                  copySchedule:
                    description: CopySchedule, if empty, copies daily.
                    type: string
                  copyTo:
                    description: CopyTo names another BackupStorageLocation, which
                      is kept as a copy of this one. Verifying either mends it from
                      the other.
                    type: string
                  drillSchedule:
                    description: DrillSchedule, if set, restores each Schedule's newest
                      Completed backup into scratch namespaces.
                    type: string
                  pruneSchedule:
                    description: PruneSchedule, if empty, prunes daily, but only a
                      copy, or a repository that this cluster has backed up to.
                    type: string
                  readDataPercent:
                    description: |-
                      ReadDataPercent is the share of the data that each verification reads, the least recently read first.
                      Unset means 10, so that weekly verifications read all of it in ten weeks.
                    maximum: 100
                    minimum: 0
                    type: integer
                  verifySchedule:
                    description: VerifySchedule, if empty, verifies weekly.
                    type: string
                type: object
              maxPause:
                description: |-
                  MaxPause is how long the containers that write to a volume may be paused, if nothing else gives it at one
                  instant. Unset means 2s, and 0 never pauses.
                pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                type: string
              moveTo:
                description: |-
                  MoveTo has the operator bring every backup to a new repository, while runs go on. It then writes that
                  repository's store and Secrets into this spec, and removes this field.
                properties:
                  config:
                    description: StoreConfig is what a provider needs besides the
                      bucket.
                    properties:
                      activeDirectoryAuthorityURI:
                        description: ActiveDirectoryAuthorityURI is where to sign
                          in to Azure. If empty, it is in the cloud that the endpoint
                          is in.
                        type: string
                      addressing:
                        description: Addressing puts an S3 bucket's name in the path
                          or in the host's name. If empty, it is found out.
                        enum:
                        - path
                        - virtual
                        type: string
                      endpoint:
                        type: string
                      kmsKeyId:
                        description: KMSKeyID is the ID, alias or ARN of the key for
                          that, and implies aws:kms.
                        type: string
                      profile:
                        description: Profile is a section of an AWS credentials file.
                        type: string
                      publicUrl:
                        description: PublicURL is the store's address from outside
                          the cluster, where that differs.
                        type: string
                      region:
                        type: string
                      s3Url:
                        description: S3URL is the address of an S3 store as pods reach
                          it, and Endpoint that of any other.
                        type: string
                      serverSideEncryption:
                        description: ServerSideEncryption is sent with each upload,
                          for an S3 bucket that demands it.
                        enum:
                        - AES256
                        - aws:kms
                        - aws:kms:dsse
                        type: string
                      storageAccount:
                        type: string
                    type: object
                  credential:
                    description: SecretKey is one key of a Secret in Cofferdam's namespace.
                    properties:
                      key:
                        minLength: 1
                        type: string
                      name:
                        minLength: 1
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  encryptionKey:
                    description: SecretKey is one key of a Secret in Cofferdam's namespace.
                    properties:
                      key:
                        minLength: 1
                        type: string
                      name:
                        minLength: 1
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  lockMode:
                    description: LockMode and LockPeriod give the new repository S3
                      object lock. Unset, it gets the old one's, unless NoLock is
                      set.
                    enum:
                    - GOVERNANCE
                    - COMPLIANCE
                    type: string
                  lockPeriod:
                    pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                    type: string
                  noLock:
                    type: boolean
                  objectStorage:
                    description: ObjectStorage is a bucket or container.
                    properties:
                      bucket:
                        minLength: 2
                        type: string
                      caCert:
                        description: CACert and CACertRef hold PEM certificates to
                          trust besides the system's.
                        format: byte
                        type: string
                      caCertRef:
                        description: SecretKey is one key of a Secret in Cofferdam's
                          namespace.
                        properties:
                          key:
                            minLength: 1
                            type: string
                          name:
                            minLength: 1
                            type: string
                        required:
                        - key
                        - name
                        type: object
                      prefix:
                        type: string
                    required:
                    - bucket
                    type: object
                  provider:
                    description: Provider is a kind of store.
                    enum:
                    - aws
                    - gcp
                    - azure
                    type: string
                  rotateKey:
                    description: RotateKey says that the old key is not to be trusted.
                      Copies then take no more backups until they are rotated too.
                    type: boolean
                required:
                - encryptionKey
                - objectStorage
                - provider
                type: object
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
              objectStorage:
                description: ObjectStorage is a bucket or container.
                properties:
                  bucket:
                    minLength: 2
                    type: string
                  caCert:
                    description: CACert and CACertRef hold PEM certificates to trust
                      besides the system's.
                    format: byte
                    type: string
                  caCertRef:
                    description: SecretKey is one key of a Secret in Cofferdam's namespace.
                    properties:
                      key:
                        minLength: 1
                        type: string
                      name:
                        minLength: 1
                        type: string
                    required:
                    - key
                    - name
                    type: object
                  prefix:
                    type: string
                required:
                - bucket
                type: object
              provider:
                description: Provider is a kind of store.
                enum:
                - aws
                - gcp
                - azure
                type: string
              snapshotClasses:
                description: SnapshotClasses chooses a VolumeSnapshotClass for each
                  driver.
                items:
                  description: SnapshotClass is the VolumeSnapshotClass for the volumes
                    of one CSI driver.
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
                description: SnapshotMoveData, when false, leaves the data in the
                  storage system's snapshots.
                type: boolean
              snapshotVolumes:
                description: SnapshotVolumes, when false, takes no CSI snapshots.
                type: boolean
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
              validationFrequency:
                description: ValidationFrequency is how often the store is tried.
                  Unset means 1m. With 0, or over 1h, it is tried hourly.
                pattern: ^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$
                type: string
              volumeGroupSnapshotLabelKey:
                description: |-
                  VolumeGroupSnapshotLabelKey is the label by which claims share a VolumeGroupSnapshot.
                  Empty means velero.io/volume-group.
                type: string
            required:
            - encryptionKey
            - objectStorage
            - provider
            type: object
          status:
            description: BackupStorageLocationStatus is what the operator last saw
              of a repository.
            properties:
              adopted:
                additionalProperties:
                  format: date-time
                  type: string
                description: |-
                  Adopted says when the operator first saw each word of the annotation cofferdam.dev/adopt-backups-of.
                  The backups that a word adopts stay for at least a day from then.
                type: object
              backups:
                type: integer
              clusterName:
                type: string
              clusterUID:
                description: ClusterUID and ClusterName are the operator's own. Only
                  backups that have both, or were adopted, expire here.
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
              copy:
                description: Chore is the record of one kind of maintenance.
                properties:
                  lastAttempt:
                    format: date-time
                    type: string
                  lastSuccess:
                    format: date-time
                    type: string
                  message:
                    description: Message sums up the last attempt.
                    type: string
                type: object
              dataRead:
                description: DataRead says how far verifications have come in reading
                  all the data.
                properties:
                  percent:
                    description: Percent stays at 100 after the first round.
                    type: integer
                  since:
                    description: Since is set from then on. All the data has been
                      read, or else written, since that time.
                    format: date-time
                    type: string
                type: object
              drill:
                description: Chore is the record of one kind of maintenance.
                properties:
                  lastAttempt:
                    format: date-time
                    type: string
                  lastSuccess:
                    format: date-time
                    type: string
                  message:
                    description: Message sums up the last attempt.
                    type: string
                type: object
              lastSyncedTime:
                format: date-time
                type: string
              lastValidationTime:
                format: date-time
                type: string
              message:
                type: string
              move:
                description: Chore is the record of one kind of maintenance.
                properties:
                  lastAttempt:
                    format: date-time
                    type: string
                  lastSuccess:
                    format: date-time
                    type: string
                  message:
                    description: Message sums up the last attempt.
                    type: string
                type: object
              observedGeneration:
                format: int64
                type: integer
              phase:
                description: LocationPhase says whether a location can be used.
                enum:
                - Available
                - Unavailable
                type: string
              prune:
                description: Chore is the record of one kind of maintenance.
                properties:
                  lastAttempt:
                    format: date-time
                    type: string
                  lastSuccess:
                    format: date-time
                    type: string
                  message:
                    description: Message sums up the last attempt.
                    type: string
                type: object
              repositoryID:
                type: string
              verify:
                description: Chore is the record of one kind of maintenance.
                properties:
                  lastAttempt:
                    format: date-time
                    type: string
                  lastSuccess:
                    format: date-time
                    type: string
                  message:
                    description: Message sums up the last attempt.
                    type: string
                type: object
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}
