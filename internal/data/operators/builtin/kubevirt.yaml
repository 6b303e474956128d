version: v1
rules:
- resources: [virtualmachineinstances.kubevirt.io]
  when: {ownedBy: VirtualMachine.kubevirt.io}
  skip: rebuilt
- resources: [pods]
  when: {labels: {kubevirt.io: virt-launcher}}
  skip: rebuilt
- resources: [pods]
  when: {labels: {kubevirt.io: hotplug-disk}}
  skip: rebuilt
- resources:
  - virtualmachineinstancemigrations.kubevirt.io
  - virtualmachinerestores.snapshot.kubevirt.io
  - virtualmachinesnapshots.snapshot.kubevirt.io
  - virtualmachinesnapshotcontents.snapshot.kubevirt.io
  - virtualmachineclones.clone.kubevirt.io
  - virtualmachineexports.export.kubevirt.io
  - virtualmachinebackups.backup.kubevirt.io
  - objecttransfers.cdi.kubevirt.io
  skip: finished
# KubeVirt refuses a new instance that has its own labels.
- resources: [virtualmachineinstances.kubevirt.io]
  status: drop
  patch:
    metadata:
      labels:
        kubevirt.io/created-by: null
        kubevirt.io/install-strategy: null
        kubevirt.io/migrationJobUID: null
        kubevirt.io/migrationTargetNodeName: null
        kubevirt.io/nodeName: null
        kubevirt.io/schedulable: null
# The status pins the revision of the instance type. It also holds work that was waiting.
- resources: [virtualmachines.kubevirt.io]
  status: keep
  after: [datavolumes.cdi.kubevirt.io, controllerrevisions.apps]
  patch: {status: {stateChangeRequests: null, volumeRequests: null, memoryDumpRequest: null, snapshotInProgress: null, restoreInProgress: null}}
  stop: {spec: {runStrategy: Halted, running: null}}
# Only a request starts such a machine, and putting its runStrategy back makes none. With no instance it is off already.
- resources: [virtualmachines.kubevirt.io]
  when: {fields: {spec.runStrategy: Manual, status.created: "true"}}
  unstoppable: with runStrategy Manual it would stay off, so run `virtctl stop` before the restore, and `virtctl start` after it
- resources: [datavolumes.cdi.kubevirt.io]
  status: drop
# It takes the restored claim as it is, and does not import again.
- resources: [datavolumes.cdi.kubevirt.io]
  when: {fields: {status.phase: Succeeded}}
  patch: {metadata: {annotations: {cdi.kubevirt.io/allowClaimAdoption: "true"}}}
