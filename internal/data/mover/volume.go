package mover

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Volume is one claim, or one volume of a pod, and what to do with it.
type Volume struct {
	// Claim, if it is in Cofferdam's namespace, is a temporary one. The mover of a backup
	// mounts that itself, so it need not be bound yet.
	Claim *corev1.PersistentVolumeClaim
	// Node, if set, is where a temporary claim must be read.
	Node string
	// Near, if set, is the volume that a temporary claim is a copy of. The claim is read where that can be, by a pod with Tolerations.
	Near        *corev1.PersistentVolume
	Tolerations []corev1.Toleration
	// Pod and PodVolume name, in place of Claim, an emptyDir or another volume that has no
	// claim. FillPodVolume restores such a volume.
	Pod       *corev1.Pod
	PodVolume string
	// Label is what progress and logs call the volume, if not its namespace and name.
	Label string
	// Repo, if set, is used in place of Config.Repo.
	Repo *repository.Repository

	// Source, Exclude and Earlier are for a backup.
	Source  repository.Source
	Exclude []string
	Earlier repository.SnapshotID
	// CutAt is when the snapshot was cut that a temporary claim was made from.
	CutAt time.Time
	// Tracking spares reading all of a temporary block claim.
	Tracking agent.Tracking `json:"-"`
	// Fresh refuses a copy that an earlier process of the run began.
	Fresh bool
	// Turn, if set, has the slot for the backup's mover.
	Turn Turn
	// Share, if set, takes the place of Turn for a temporary claim. That must be bound, or it could hold up the others.
	Share *Share `json:"-"`

	// Snapshot, Paths and Overwrite are for a restore. A Volume without a Snapshot is only
	// mounted, so that it is placed with the rest of its Group, and has no Outcome.
	Snapshot  repository.SnapshotID
	Paths     []string
	Overwrite bool
	// Tolerance says what metadata the volume may impose on a restore.
	Tolerance *filetree.Tolerance
	Renumber  filetree.Renumbering
	// Omitted, if set, are paths that must be vacant. Then only Paths are restored, even if there are none.
	Omitted []string
	// Bind gives a Volume without a Snapshot an Outcome, and a holder even if no other needs one.
	// It is for a claim that waits for its first consumer to fill itself from a CSI snapshot.
	Bind bool
	// Compare makes a restore write nothing. It fails with filetree.ErrDiffers unless the
	// claim is equal to the whole Snapshot.
	Compare bool
	// Vet, if set, must agree to the claim's disk before anything is written there. inspect asks the disk's node about it.
	Vet func(disk *corev1.PersistentVolume, inspect func() (agent.Storage, error)) error `json:"-"`
	// Vacant, if set, makes a restore fail with filetree.ErrNotEmpty even if the claim equals the
	// Snapshot. It is called once the claim's disk has been found free, while that is being filled.
	Vacant func(*corev1.PersistentVolume) `json:"-"`
}

func (v Volume) namespace() string {
	if v.Claim == nil {
		return v.Pod.Namespace
	}
	return v.Claim.Namespace
}

func (v Volume) label() string {
	if v.Claim == nil {
		return cmp.Or(v.Label, v.Pod.Namespace+"/"+v.Pod.Name+"/"+v.PodVolume)
	}
	return cmp.Or(v.Label, v.Claim.Namespace+"/"+v.Claim.Name)
}

// operation is what Restore does with the volume.
func (v Volume) operation() agent.Operation {
	if v.Compare {
		return agent.Compare
	}
	return agent.Restore
}

func (v Volume) outcome(result filetree.Result, err error) Outcome {
	outcome := Outcome{Namespace: v.namespace(), Result: result, Err: err}
	if v.Claim != nil {
		outcome.Claim = v.Claim.Name
	}
	return outcome
}

// Group is the claims of one workload pod, which one holder mounts together.
type Group struct {
	// Pod gives the holder its scheduling constraints, and may be nil. One without a UID is
	// taken for a template, whose nodeName is the user's choice and not the scheduler's.
	Pod     *corev1.Pod
	Volumes []Volume
}

// Outcome is how one Volume fared. Claim is empty for a volume that has none.
type Outcome struct {
	Namespace, Claim string
	Result           filetree.Result
	Err              error
	// Begun says that a mover of a restore is known to have been at work on the claim.
	Begun bool
}
