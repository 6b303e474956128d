package volumes

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
)

var (
	// storageIsGone matches what the kubelet or an attacher says of a volume whose storage is no more.
	storageIsGone = regexp.MustCompile(`(Mount|Map|Attach)Volume\..*(does not exist|[Nn]o such file|code = NotFound|type check failed)`)
	// nodeIsUnfit matches what the scheduler says of each node that a volume is not on.
	nodeIsUnfit = regexp.MustCompile(`volume node affinity|PersistentVolume's node affinity`)
)

// considerOldDisk decides, under --reattach-volumes, whether a claim can have the disk that it had.
func (s *storage) considerOldDisk(ctx context.Context, v *Volume) error {
	if !s.Restore.Spec.ReattachVolumes || s.Drill || v.oldName == "" {
		return nil
	}
	if v.Live != nil { // an interrupted restore has decided
		v.reattach = Unfilled(v.Live) && v.Live.Spec.VolumeName == v.oldName
		return nil
	}
	if err := s.load(ctx); err != nil {
		return err
	}
	switch disk := s.disks[v.oldName]; {
	case disk != nil && (heldFor(disk, v.wanted) || disk.Status.Phase == corev1.VolumeReleased):
		v.release = disk
	case disk != nil && !available(disk, v.wanted):
		v.whyNotOld = "belongs to another claim"
	case disk != nil:
	case v.Old == nil:
		v.whyNotOld = "is neither in the cluster nor among the objects to restore"
	case !s.blind && isDeletedWithClaim(v.Old) && s.isSourceCluster(ctx):
		v.whyNotOld = "was deleted with its claim"
	case v.Old.Spec.CSI != nil && s.lacksDriver(ctx, v.Old.Spec.CSI.Driver):
		why := "needs CSI driver " + v.Old.Spec.CSI.Driver + ", which runs on no node"
		if v.Saved.Snapshot != "" && s.whyDeclined(v.Saved) == "" {
			v.whyNotOld = why
		} else {
			v.recreate, v.driverless, v.Result.Warnings = true, true, append(v.Result.Warnings, "its old volume "+why)
		}
	default:
		v.recreate = true
	}
	if v.reattach = v.whyNotOld == ""; v.reattach {
		v.volumeName, v.untouched = v.oldName, true
	}
	return nil
}

func isDeletedWithClaim(disk *corev1.PersistentVolume) bool {
	return disk.Annotations[kube.ProvisionedByAnnotation] != "" && disk.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete
}

func (s *storage) isSourceCluster(ctx context.Context) bool {
	system, err := s.Cluster.Get(ctx, kube.NamespacesPath+"/kube-system")
	return err == nil && string(system.UID()) == s.Backup.Record.Backup.Status.ClusterUID
}

// explainNewDisk reports that a claim gets the backup's data in place of its old disk, or fails it if there is none.
func (v *Volume) explainNewDisk() {
	switch {
	case v.whyNotOld == "":
	case v.Fill || v.Clone:
		v.Result.Warnings = append(v.Result.Warnings, fmt.Sprintf("its old volume %s %s, so it gets another, with the backup's data", v.oldName, v.whyNotOld))
	default:
		v.Fail("its old volume %s %s, and there is no data for a new one: %s", v.oldName, v.whyNotOld, v.Result.Message)
	}
}

// keepOldData accepts a reattached disk with what it holds, which is at least as new as the backup.
func (v *Volume) keepOldData() {
	v.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNotRequested, "the claim has its old volume "+v.oldName+", as it is")
	if v.Saved.Snapshot != "" {
		v.Result.Message += fmt.Sprintf("; %s replaces its data with the backup's", option.InPlace)
	}
}

// noteMountFailure keeps the complaint of a holder that could not start.
func (v *Volume) noteMountFailure(outcome mover.Outcome) {
	if outcome.Err != nil && !outcome.Begun {
		v.mountFailure = outcome.Err.Error()
	}
}

// diskIsGone tells a disk that is no more from one that cannot be mounted just now. In doubt it is false.
func (r *Restorer) diskIsGone(ctx context.Context, v *Volume) bool {
	if storageIsGone.MatchString(v.mountFailure) && strings.Contains(v.mountFailure, `"`+v.oldName+`"`) {
		return true
	}
	if !nodeIsUnfit.MatchString(v.mountFailure) {
		return false
	}
	disk, err := r.Cluster.Typed.CoreV1().PersistentVolumes().Get(ctx, v.oldName, metav1.GetOptions{})
	if err != nil {
		return false
	}
	nodes, err := r.Cluster.Typed.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	return err == nil && !slices.ContainsFunc(nodes.Items, func(node corev1.Node) bool { return storagehelpers.CheckNodeAffinity(disk, node.Labels) == nil })
}

// replaceGoneDisks takes back the claims whose old disk could not be mounted, and returns those that have a new
// plan. A holder has one complaint for all its claims, so those that it does not name get another try as they are.
func (r *Restorer) replaceGoneDisks(ctx context.Context, volumes List) (again List, err error) {
	failed := volumes.Where(func(v *Volume) bool { return v.mountFailure != "" })
	gone := slices.DeleteFunc(slices.Clone(failed), func(v *Volume) bool { return !v.reattach || !r.diskIsGone(ctx, v) })
	if len(gone) == 0 {
		return nil, nil
	}
	for _, v := range failed {
		complaint, wasFailed := v.mountFailure, v.Result.Outcome == v1alpha1.OutcomeFailed
		v.mountFailure = ""
		switch {
		case slices.Contains(gone, v):
			if err := r.planNewDisk(ctx, v, "cannot be mounted ("+complaint+")"); kube.Fatal(ctx, err) {
				return nil, err
			} else if err != nil {
				v.Fail("its old volume %s cannot be mounted (%s), and its claim could not be made again: %v", v.oldName, complaint, err)
				continue
			}
		case wasFailed:
			v.Set("", "", "")
			v.release = nil // it is bound by now
			r.chooseData(v)
		}
		again = append(again, v)
	}
	return again, r.OpenRepos(ctx)
}

func (r *Restorer) planNewDisk(ctx context.Context, v *Volume, why string) error {
	if err := r.detachOldDisk(ctx, v); err != nil {
		return err
	}
	v.Live, v.binding = nil, binding{whyNotOld: why}
	v.Result = v1alpha1.VolumeResult{Namespace: v.Result.Namespace, Claim: v.Result.Claim, Block: v.Result.Block}
	v.Item.Reset()
	delete(r.storage.disks, v.oldName)
	r.chooseData(v)
	return r.storage.plan(ctx, v)
}

// detachOldDisk deletes the claim, and the PersistentVolume if this restore made it. The storage is never deleted.
func (r *Restorer) detachOldDisk(ctx context.Context, v *Volume) error {
	disk := kube.PersistentVolumesPath + "/" + v.oldName
	live, err := r.Cluster.Get(ctx, disk)
	if err == nil {
		err = r.Cluster.SetReclaimPolicy(ctx, live.Name, live.UID(), corev1.PersistentVolumeReclaimRetain, kube.WriteOptions{Manager: attempt.PlainManager})
	}
	if err != nil {
		return err
	}
	claim, err := r.Cluster.Get(ctx, v.Item.Path())
	if err == nil {
		err = deleteClaim(ctx, r.Cluster, claim)
	}
	if err != nil || !v.recreate {
		return err
	}
	if old := r.objects.Contents.Find(kube.PersistentVolumes, selection.Key{Name: v.oldName}); old != nil {
		old.Reset()
		old.Skip(transform.Skip{Reason: v1alpha1.ReasonProvisionedAnew, Message: "its storage is gone, so its claim gets another volume"})
	}
	return r.Cluster.Delete(ctx, disk)
}
