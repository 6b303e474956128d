# docs/reference/install.md explains these. `cofferdam install` renders the same templates, with the same defaults.

# Required. `cofferdam image` makes one.
image: ""
# Names of Secrets in this namespace, for pulling the images.
pullSecrets: []
# Tells apart clusters that share a repository.
clusterName: default
kubeletDir: /var/lib/kubelet

# Lets the admin and edit roles back up and restore their own namespaces. One release in a cluster can have it.
selfService: false
# Where users reach the Service cofferdam-server directly, with TLS passed through. Empty goes through the API server.
serverURL: ""

# The spec of the BackupStorageLocation "default". Empty makes none.
location: {}
#  provider: aws
#  objectStorage: {bucket: backups, prefix: prod}
#  config: {region: eu-west-1}
#  encryptionKey: {name: my-secret, key: key}    # an existing Secret, in place of `key` below
#  credential: {name: my-secret, key: cloud}     # an existing Secret, in place of `credentials` below

# The repository's key, best given as --set-file key=key.txt. It is never replaced, and outlives the release.
key: ""
# The provider's credentials file. Without it, or location.credential, the pods use their own identity.
credentials: ""

# For the operator and the movers, as workload identity needs.
serviceAccountAnnotations: {}
podLabels: {}
podAnnotations: {}

operator:
  # One leads, and the others stand by.
  replicas: 1
  # 0 leaves these two to the operator.
  concurrentBackups: 0
  concurrentRestores: 0
  veleroMetrics: false
  logLevel: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""
  # Such as HTTPS_PROXY and NO_PROXY, which movers get too. A proxy that has a password is put in a Secret.
  env: {}
  # An existing Secret, each of whose keys becomes a variable.
  envSecret: ""

localStorage:
  enabled: false
  driverName: local.cofferdam.dev
  directory: /var/lib/cofferdam
  # Upstream's csi-snapshotter, which snapshots need.
  snapshotterImage: ""

crds:
  # Turn this off for a second release in one cluster.
  install: true
