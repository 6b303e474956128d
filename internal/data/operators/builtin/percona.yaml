version: v1
rules:
# A Restore would overwrite the data again, and deleting a copy of a Backup can delete what the original stored.
- resources:
  - perconaservermongodbbackups.psmdb.percona.com
  - perconaservermongodbrestores.psmdb.percona.com
  - perconaxtradbclusterbackups.pxc.percona.com
  - perconaxtradbclusterrestores.pxc.percona.com
  - perconaservermysqlbackups.ps.percona.com
  - perconaservermysqlrestores.ps.percona.com
  - perconapgbackups.pgv2.percona.com
  - perconapgrestores.pgv2.percona.com
  - perconapgupgrades.pgv2.percona.com
  skip: finished
- resources:
  - perconaservermongodbs.psmdb.percona.com
  - perconaxtradbclusters.pxc.percona.com
  - perconaservermysqls.ps.percona.com
  status: drop
  stop: {spec: {pause: true}}
- resources: [perconapgclusters.pgv2.percona.com]
  status: drop
  pause: {spec: {unmanaged: true}}
# Its status says which restore has been done already.
- resources: [postgresclusters.upstream.pgv2.percona.com, postgresclusters.postgres-operator.crunchydata.com]
  status: keep
# A clone would write to the original's bucket.
- resources: [perconaservermongodbs.psmdb.percona.com, perconaservermysqls.ps.percona.com]
  when: {fields: {spec.backup.enabled: "true"}}
  clone: {spec: {backup: {enabled: false}}}
- resources: [perconaxtradbclusters.pxc.percona.com]
  clone: {spec: {backup: {schedule: null, pitr: null}}}
- resources: [perconapgclusters.pgv2.percona.com]
  when: {fields: {"spec.backups.pgbackrest.repos.#.[s3,gcs,azure]|@flatten|0": "*"}}
  cloneStop: {spec: {pause: true}}
- resources: [postgresclusters.upstream.pgv2.percona.com, postgresclusters.postgres-operator.crunchydata.com]
  when: {fields: {"spec.backups.pgbackrest.repos.#.[s3,gcs,azure]|@flatten|0": "*"}}
  cloneStop: {spec: {shutdown: true}}
- resources: [statefulsets.apps]
  when: {ownedBy: PostgresCluster.upstream.pgv2.percona.com}
  cloneStop: {spec: {replicas: 0}}
- resources: [statefulsets.apps]
  when: {ownedBy: PostgresCluster.postgres-operator.crunchydata.com}
  cloneStop: {spec: {replicas: 0}}
