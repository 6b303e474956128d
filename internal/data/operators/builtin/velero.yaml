version: v1
rules:
- resources: [backups.velero.io, restores.velero.io, deletebackuprequests.velero.io]
  skip: finished
- resources: [backuprepositories.velero.io, resticrepositories.velero.io]
  skip: rebuilt
