package drill

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

// DisposableAnnotation is on a PersistentVolume whose storage is proven to be a drill's own. A new volume proves nothing,
// nor does an empty one: some provisioners give two claims one directory. Drills of different versions sweep by it, so it never changes.
const DisposableAnnotation = v1alpha1.Group + "/drill-disposable"

// isNewStorage reports whether the object of a disk that was provisioned for a drill, and has no twin, proves
// its storage to be new: it is a device, or a directory that is named after the drill's claim or namespace.
func isNewStorage(ctx context.Context, cluster *kube.Cluster, disk kube.Object) bool {
	return namesClaimOf(disk, provision.Path(disk)) || isDevice(ctx, cluster, disk.Get("spec.csi.driver").Str, disk)
}

func namesClaimOf(disk kube.Object, path string) bool {
	uid, namespace := disk.Get("spec.claimRef.uid").Str, disk.Get("spec.claimRef.namespace").Str
	path = strings.ReplaceAll(path, "_", "-") // some storage systems allow no hyphen in a name
	return uid != "" && namespace != "" && (strings.Contains(path, uid) || strings.Contains(path, namespace))
}

// isDevice is true of a driver's claim or volume that cannot be a directory on a share: a raw device, or an image of
// the node-local driver. That a driver attaches its volumes proves nothing, since that is the default.
func isDevice(ctx context.Context, cluster *kube.Cluster, driverName string, claimOrVolume kube.Object) bool {
	switch {
	case claimOrVolume.Get("spec.volumeMode").Str == string(corev1.PersistentVolumeBlock):
		return true
	case !kube.ValidName(driverName):
		return false
	}
	driver, err := cluster.Typed.StorageV1().CSIDrivers().Get(ctx, driverName, metav1.GetOptions{})
	return err == nil && driver.Labels[nodelocal.DriverLabel] != ""
}

// diskVetter decides whether the disks of a drill's claims are the drill's own.
type diskVetter struct {
	cluster *kube.Cluster
	journal *run.Journal
	disks   *provision.Volumes
}

// vet returns an error unless a claim's storage is proven to be new. inspect asks the node that has it mounted.
func (d diskVetter) vet(ctx context.Context, claim *corev1.PersistentVolumeClaim, name string, inspect func() (agent.Storage, error)) error {
	disk, err := d.cluster.Get(ctx, kube.PersistentVolumesPath+"/"+name)
	if err != nil {
		return err
	}
	doubt, err := d.doubt(ctx, claim, disk, inspect)
	if doubt == "" || err != nil {
		return err
	}
	// At once, since someone may delete the namespace of a drill that was killed.
	if !provision.WasMatched(disk) {
		d.mark(ctx, name, func(ctx context.Context) error {
			return d.cluster.SetReclaimPolicy(ctx, name, disk.UID(), corev1.PersistentVolumeReclaimRetain, kube.WriteOptions{Manager: attempt.PlainManager})
		})
	}
	return fmt.Errorf("its volume %s %s, so nothing was written there: choose another class with %s", name, doubt, option.StorageClassMappings)
}

func (d diskVetter) doubt(ctx context.Context, claim *corev1.PersistentVolumeClaim, disk kube.Object, inspect func() (agent.Storage, error)) (string, error) {
	if provision.WasMatched(disk) || disk.Meta("creationTimestamp").Time().Before(claim.CreationTimestamp.Time) {
		return "was not made for the drill", nil
	}
	all, err := d.disks.All(ctx)
	if err != nil {
		return "", err
	}
	if twin := provision.Twin(disk, all); twin != "" {
		return "has the storage of volume " + twin, nil
	}
	if isNewStorage(ctx, d.cluster, disk) {
		return "", nil
	}
	storage, err := inspect()
	if err != nil || storage.WholeDevice || namesClaimOf(disk, storage.Path) || !storage.Born.Before(claim.CreationTimestamp.Time) {
		return "", err
	}
	return "cannot be shown to have new storage, and may be another's directory", nil
}

func (d diskVetter) markDisposable(ctx context.Context, name string, uid types.UID) {
	d.mark(ctx, name, func(ctx context.Context) error {
		patch := kube.MergePatch(kube.Fields{"uid": uid, "annotations": kube.Fields{DisposableAnnotation: "true"}}, "metadata")
		_, err := d.cluster.Patch(ctx, kube.PersistentVolumesPath+"/"+name, types.MergePatchType, patch, kube.WriteOptions{Manager: attempt.PlainManager})
		return err
	})
}

// mark only logs a failure, since the drill's cleanup judges each disk again.
func (d diskVetter) mark(ctx context.Context, name string, write func(context.Context) error) {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	if err := write(ctx); err != nil {
		d.journal.Warn("a volume of the drill could not be marked", "volume", name, "error", err)
	}
}

func (r *trial) newVetter() diskVetter {
	return diskVetter{cluster: r.Cluster, journal: r.Journal, disks: &provision.Volumes{Cluster: r.Cluster}}
}

// BeforeFilling has each claim filled only if its storage is new and empty, and its disk then marked as disposable.
func (r *trial) BeforeFilling(ctx context.Context, groups []mover.Group) {
	vetter := r.newVetter()
	for _, group := range groups {
		for i := range group.Volumes {
			if volume := &group.Volumes[i]; volume.Snapshot != "" {
				volume.Vet = func(disk *corev1.PersistentVolume, inspect func() (agent.Storage, error)) error {
					return vetter.vet(ctx, volume.Claim, disk.Name, inspect)
				}
				volume.Vacant = func(disk *corev1.PersistentVolume) { vetter.markDisposable(ctx, disk.Name, disk.UID) }
			}
		}
	}
}

// vetClones marks the disks that were made from kept snapshots as disposable, if their storage is new.
// The others stay after the drill, with a warning.
func (r *trial) vetClones(ctx context.Context, among volumes.List) error {
	vetter := r.newVetter()
	var groups []mover.Group
	doubtful := among.Where(func(v *volumes.Volume) bool {
		if v.Result.Outcome != v1alpha1.OutcomeFilled || !v.IsKept() {
			return false
		}
		claim, _ := r.Cluster.Get(ctx, v.Item.Path()) // the holder meets the same fault
		disk, err := r.Cluster.Get(ctx, kube.PersistentVolumesPath+"/"+claim.Get("spec.volumeName").Str)
		return err != nil || !isNewStorage(ctx, r.Cluster, disk)
	})
	for _, v := range doubtful {
		r.unproven.Store(v, true)
		vet := func(disk *corev1.PersistentVolume, inspect func() (agent.Storage, error)) error {
			err := vetter.vet(ctx, v.Live, disk.Name, inspect)
			if err == nil {
				vetter.markDisposable(ctx, disk.Name, disk.UID)
				r.unproven.Delete(v)
			}
			return err
		}
		groups = append(groups, mover.Group{Pod: v.Pod, Volumes: []mover.Volume{{Claim: v.Live, Bind: true, Compare: true, Vet: vet}}})
	}
	err := r.volumes.RunMovers(ctx, doubtful, groups, func(v *volumes.Volume, outcome mover.Outcome) {
		if outcome.Err != nil {
			r.Journal.Warn("a volume is not proven to be the drill's own", "volume", v.Result.String(), "error", outcome.Err)
		}
	})
	if err != nil && !kube.Fatal(ctx, err) {
		r.Warnings = append(r.Warnings, "the volumes that were made from kept snapshots could not be inspected: "+err.Error())
		return nil
	}
	return err
}
