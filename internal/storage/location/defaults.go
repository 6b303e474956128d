package location

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// classAnnotation, followed by a driver, is how Velero's users choose a backup's snapshot class.
const classAnnotation = "velero.io/csi-volumesnapshot-class_"

// FillBackup gives a backup the location's settings, wherever it has none of its own.
func FillBackup(b *v1alpha1.Backup, spec v1alpha1.BackupStorageLocationSpec) {
	FillDataPath(&b.Spec.DataPath, spec)
	own, given := &b.Spec.VolumeCapture, spec.VolumeCapture.DeepCopy()
	own.SnapshotVolumes = cmp.Or(own.SnapshotVolumes, given.SnapshotVolumes)
	own.SnapshotMoveData = cmp.Or(own.SnapshotMoveData, given.SnapshotMoveData)
	own.DefaultVolumesToFsBackup = cmp.Or(own.DefaultVolumesToFsBackup, given.DefaultVolumesToFsBackup)
	own.VolumeGroupSnapshotLabelKey = cmp.Or(own.VolumeGroupSnapshotLabelKey, given.VolumeGroupSnapshotLabelKey)
	own.CSISnapshotTimeout = cmp.Or(own.CSISnapshotTimeout, given.CSISnapshotTimeout)
	own.MaxPause = cmp.Or(own.MaxPause, given.MaxPause)
	for _, class := range given.SnapshotClasses {
		sameDriver := func(other v1alpha1.SnapshotClass) bool { return strings.EqualFold(other.Driver, class.Driver) }
		if !slices.ContainsFunc(own.SnapshotClasses, sameDriver) && b.Annotations[classAnnotation+strings.ToLower(class.Driver)] == "" {
			own.SnapshotClasses = append(own.SnapshotClasses, class)
		}
	}
}

// FillDataPath gives a backup's or a restore's data path the location's settings, wherever it has none of its own.
func FillDataPath(own *v1alpha1.DataPath, spec v1alpha1.BackupStorageLocationSpec) {
	given := spec.DataPath.DeepCopy()
	own.ItemOperationTimeout = cmp.Or(own.ItemOperationTimeout, given.ItemOperationTimeout)

	own.Cache.Limit = cmp.Or(own.Cache.Limit, given.Cache.Limit)
	fillSize(&own.Cache.NodeLimit, given.Cache.NodeLimit)
	own.Cache.MaxAge = cmp.Or(own.Cache.MaxAge, given.Cache.MaxAge)
	own.Cache.StorageClass = cmp.Or(own.Cache.StorageClass, given.Cache.StorageClass)

	fillSize(&own.Transfer.MemoryBudget, given.Transfer.MemoryBudget)
	own.Transfer.Bandwidth = cmp.Or(own.Transfer.Bandwidth, given.Transfer.Bandwidth)
	own.Transfer.Compression = cmp.Or(own.Transfer.Compression, given.Transfer.Compression)
	own.Transfer.Parallelism = cmp.Or(own.Transfer.Parallelism, given.Transfer.Parallelism)

	fillMover(&own.Mover, given.Mover)
}

func fillMover(own *v1alpha1.Mover, given v1alpha1.Mover) {
	own.PerNode = cmp.Or(own.PerNode, given.PerNode)
	own.PriorityClassName = cmp.Or(own.PriorityClassName, given.PriorityClassName)
	own.StartTimeout = cmp.Or(own.StartTimeout, given.StartTimeout)
	// Requests and limits go together: one run's request may be above the location's limit.
	if len(own.Resources.Requests)+len(own.Resources.Limits) == 0 {
		own.Resources = given.Resources
	}
	if len(own.Tolerations) == 0 {
		own.Tolerations = given.Tolerations
	}
	if len(own.Labels) == 0 {
		own.Labels = given.Labels
	}
	if len(own.ImagePullSecrets) == 0 {
		own.ImagePullSecrets = given.ImagePullSecrets
	}
}

func fillSize(own *resource.Quantity, given resource.Quantity) {
	if own.IsZero() {
		*own = given
	}
}
