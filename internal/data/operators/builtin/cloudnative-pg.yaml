version: v1
rules:
- resources: [backups.postgresql.cnpg.io]
  skip: finished
- resources: [failoverquorums.postgresql.cnpg.io]
  skip: rebuilt
- resources: [pods, jobs.batch]
  when: {ownedBy: Cluster.postgresql.cnpg.io}
  skip: rebuilt
# The operator has its own way back, which it takes for a Cluster with no status whose claims have no owner.
- resources: [clusters.postgresql.cnpg.io]
  status: drop
  adopts: [persistentvolumeclaims]
  after: [imagecatalogs.postgresql.cnpg.io, clusterimagecatalogs.postgresql.cnpg.io, objectstores.barmancloud.cnpg.io]
  pause: {metadata: {annotations: {cnpg.io/reconciliationLoop: disabled}}}
  # A clone would archive into the original's bucket.
  clone: {metadata: {annotations: {cnpg.io/skipWalArchiving: enabled}}}
# With no lastCheckTime, it may back up at once.
- resources: [scheduledbackups.postgresql.cnpg.io]
  status: keep
  pause: {spec: {suspend: true}}
  clone: {spec: {suspend: true}}
