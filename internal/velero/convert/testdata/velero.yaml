apiVersion: velero.io/v1
kind: BackupStorageLocation
metadata:
  name: default
  labels: {component: velero, app.kubernetes.io/managed-by: Helm}
spec:
  provider: velero.io/aws
  objectStorage: {bucket: backups, prefix: prod/velero}
  config:
    region: eu-west-1
    s3Url: http://store.example:9000
    s3ForcePathStyle: "true"
    kmsKeyId: alias/backups
  backupSyncPeriod: 2m0s
---
apiVersion: velero.io/v1
kind: BackupStorageLocation
metadata: {name: archive}
spec:
  provider: azure
  accessMode: ReadOnly
  objectStorage: {bucket: archive}
  config: {storageAccount: acme, resourceGroup: backups}
  credential: {name: azure, key: file}
---
apiVersion: velero.io/v1
kind: VolumeSnapshotLocation
metadata: {name: default}
spec: {provider: aws}
---
apiVersion: velero.io/v1
kind: Schedule
metadata:
  name: nightly
  annotations:
    velero.io/csi-volumesnapshot-class_disk.example.com: fast
spec:
  schedule: "CRON_TZ=Europe/Paris 0 2 * * *"
  useOwnerReferencesInBackup: false
  template:
    includedNamespaces: [shop]
    ttl: 0s
    csiSnapshotTimeout: 0s
    itemOperationTimeout: 0s
    metadata: {}
    volumeSnapshotLocations: [default]
    resourcePolicy: {kind: ConfigMap, name: policies}
    hooks:
      resources:
      - name: flush
        labelSelector: {matchLabels: {app: db}}
        pre:
        - exec: {command: [sh, -c, " sync "], onError: Fail, timeout: 0s}
---
apiVersion: velero.io/v1
kind: Schedule
metadata: {name: weekly}
spec:
  schedule: "@every 168h"
  paused: true
  template:
    ttl: 2160h0m0s
    storageLocation: default
    snapshotMoveData: true
    defaultVolumesToRestic: false
    datamover: acme
    uploaderConfig: {parallelFilesUpload: 4}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: policies}
data:
  policies.yaml: |
    version: v1
    includeExcludePolicy:
      excludedNamespaceScopedResources: [events]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: modifiers}
data:
  rules: |
    version: v1
    resourceModifierRules:
    - conditions: {groupResource: deployments.apps}
      patches: [{operation: replace, path: /spec/replicas, value: "1"}]
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: change-storage-class
  labels: {velero.io/plugin-config: "", velero.io/change-storage-class: RestoreItemAction}
data: {gp2: gp3}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: change-image
  labels: {velero.io/plugin-config: "", velero.io/change-image-name: RestoreItemAction}
data: {case1: "old.example:5000, registry.example"}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: repositories}
data:
  kopia: '{"cacheLimitMB": 2048, "fullMaintenanceInterval": "fastGC"}'
---
apiVersion: v1
kind: ConfigMap
metadata: {name: node-agent}
data:
  config.json: |
    {
      "loadConcurrency": {"globalConfig": 3, "perNodeConfig": [{"number": 1}]},
      "cachePVC": {"storageClass": "scratch"},
      "podResources": {"cpuRequest": "500m", "cpuLimit": "0", "memoryLimit": "1Gi"},
      "priorityClassName": "low",
      "backupPVC": {"gp2": {"readOnly": true}}
    }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: velero}
spec:
  replicas: 0
  selector: {matchLabels: {deploy: velero}}
  template:
    metadata:
      labels: {deploy: velero}
    spec:
      initContainers:
      - {name: aws, image: "registry.example/velero-plugin-for-aws:v1"}
      - {name: vault, image: "registry.example/vault-plugin:v1"}
      containers:
      - name: velero
        image: registry.example/velero:v1
        command: [/velero]
        args: [server, --features=EnableCSI, --default-backup-ttl, 72h, --client-qps=50, --default-volumes-to-fs-backup]
      volumes:
      - name: cloud-credentials
        secret: {secretName: velero-keys}
