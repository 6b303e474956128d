// Package localvolume connects the node-local CSI driver to the cluster. Each node provisions,
// grows and deletes its own volumes, with no leader; one central controller tells nodes which
// claims are theirs, and looks after the volumes that no node can see.
package localvolume

import "time"

const (
	// DirectoryAnnotation records, on a PersistentVolume, the --local-storage-dir that holds its data.
	DirectoryAnnotation = "cofferdam.dev/directory"
	// ReasonVolumeMissing is the reason of the event on the claim of such a volume.
	ReasonVolumeMissing = "VolumeMissing"
	// ReasonNodeGone is the reason of the event on a claim whose node has been deleted.
	ReasonNodeGone = "NodeGone"
)

// Names that Kubernetes and its storage libraries chose.
const (
	provisionerAnnotation = "volume.kubernetes.io/storage-provisioner"
	provisionerFinalizer  = "external-provisioner.volume.kubernetes.io/finalizer"
	snapshotNodeLabel     = "snapshot.storage.kubernetes.io/managed-by"
)

const (
	fieldManager = "cofferdam-local-storage"
	// resyncPeriod is well inside the hour for which events are kept.
	resyncPeriod = 10 * time.Minute
)
