package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
)

// refusalTimeout is how long a provisioner may go on saying that a snapshot does not exist.
const refusalTimeout = 15 * time.Second

// IsKept reports whether the claim's data is only in a snapshot of the storage system.
func (v *Volume) IsKept() bool {
	return v.Saved.Kept != nil && v.Saved.Snapshot == "" && (v.Saved.Outcome != v1alpha1.OutcomeFailed || v.Saved.Reason == v1alpha1.ReasonTorn)
}

// planClone checks that the snapshot's driver will be asked for the claim's disk.
func (s *storage) planClone(v *Volume) {
	class, driver := s.classOf(v.wanted), v.Saved.Kept.Driver
	provisioner := s.provisioners[class]
	migrated := strings.HasPrefix(provisioner, "kubernetes.io/") && provisioner != noProvisioner // served by a CSI driver of another name
	var spare string
	if v.Live == nil {
		spare = s.avoidSpares(v, driver)
	}
	switch {
	case v.Live != nil && (v.Live.Spec.DataSource == nil || v.Live.Annotations[transform.UnfilledAnnotation] != s.BackupName()):
		v.Fail("an earlier restore left it unfilled, and only a new claim can be made from a kept snapshot: delete the claim, and restore again")
	case v.Live == nil && !s.blind && provisioner == "":
		v.Fail("its data is in a snapshot of driver %s, and %s: choose a class with %s", driver, describeClass(class, ""), option.StorageClassMappings)
	case v.Live == nil && !s.blind && provisioner != driver && !migrated:
		v.Fail("its data is in a snapshot of driver %s, but StorageClass %s is %s's: choose another with %s", driver, class, provisioner, option.StorageClassMappings)
	case spare != "":
		v.Fail("its claim would be bound to the spare volume %s, not to a copy of its snapshot: reserve that volume, or choose another class with %s", spare, option.StorageClassMappings)
	default:
		v.Provisioned = true
		v.awaitsPod = !s.immediate[class] && csisnapshot.NodeOf(*v.Saved.Kept) == "" && (v.Live == nil || v.Live.Spec.VolumeName == "")
	}
}

// avoidSpares sees to it that a claim which needs a new disk of a provisioner is not bound to a spare one. It returns
// the name of such a disk if that cannot be prevented: only the scheduler can place the claim, and it would prefer that disk.
func (s *storage) avoidSpares(v *Volume, provisioner string) (unavoidable string) {
	class, unselective := s.classOf(v.wanted), v.wanted.DeepCopy()
	unselective.Spec.Selector = nil // as it will be created
	spare := slices.IndexFunc(s.free, func(disk *corev1.PersistentVolume) bool { return fits(disk, unselective, class) })
	placed := v.Clone && csisnapshot.NodeOf(*v.Saved.Kept) != ""
	switch {
	case spare < 0:
	case !s.immediate[class] && !placed, strings.HasPrefix(provisioner, "kubernetes.io/"):
		return s.free[spare].Name
	default:
		v.demandOf = provisioner
	}
	return ""
}

func (r *Restorer) eachClone(ctx context.Context, step string, volumes []*Volume, visit func(context.Context, *Volume) error) error {
	if len(volumes) == 0 {
		return nil
	}
	return r.WaitFor(ctx, step, func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		group.SetLimit(r.Workers)
		for _, v := range volumes {
			group.Go(func() error {
				err := visit(ctx, v)
				if kube.Fatal(ctx, err) {
					return err
				}
				if err != nil {
					v.Fail("%v", err)
				}
				return nil
			})
		}
		return group.Wait()
	})
}

// offerSnapshots makes each kept snapshot usable in its claim's namespace. A claim whose snapshot is missing is not created.
func (r *Restorer) offerSnapshots(ctx context.Context, volumes List) error {
	clones := volumes.Where(func(v *Volume) bool { return v.Clone && !r.DryRun })
	return r.eachClone(ctx, "finding kept snapshots", clones, func(ctx context.Context, v *Volume) (err error) {
		v.origin, err = csisnapshot.Source(ctx, r.Env.Platform(), *v.Saved.Kept, v.Saved.SnapshotClass, v.Result.Namespace, r.ID())
		switch {
		case v.Live != nil && v.Live.Spec.VolumeName != "":
			return nil // an earlier attempt has left only the tidying up
		case err != nil && v.Live == nil && !kube.Fatal(ctx, err):
			v.Item.Fail(v1alpha1.ReasonVolumeFailed, "it was not created, since its volume cannot be restored")
		case err == nil && v.Live != nil && v.Live.Spec.DataSource.Name != v.origin.DataSource.Name:
			return fmt.Errorf("another restore left claim %s waiting for its snapshot: delete the claim, and restore again", v.Result)
		}
		return err
	})
}

// pointAtOrigin makes a claim that is about to be created ask for a new disk, or for a copy of its kept snapshot.
func (v *Volume) pointAtOrigin(claim *unstructured.Unstructured) error {
	if v.demandOf != "" {
		claim.SetAnnotations(labels.Merge(claim.GetAnnotations(), provision.Demand(v.demandOf)))
	}
	if v.origin == nil {
		return nil
	}
	source := v.origin.DataSource
	unstructured.RemoveNestedField(claim.Object, "spec", "dataSourceRef")
	err := unstructured.SetNestedStringMap(claim.Object, map[string]string{"apiGroup": *source.APIGroup, "kind": source.Kind, "name": source.Name}, "spec", "dataSource")
	if size := resource.NewQuantity(v.origin.Size, resource.BinarySI); err == nil && v.wanted.Spec.Resources.Requests.Storage().Cmp(*size) < 0 {
		err = unstructured.SetNestedField(claim.Object, size.String(), "spec", "resources", "requests", "storage")
	}
	if err == nil && v.origin.Node != "" { // the scheduler does not know where snapshots are
		err = unstructured.SetNestedField(claim.Object, v.origin.Node, "metadata", "annotations", kube.SelectedNodeAnnotation)
	}
	return err
}

// awaitClones gives their outcomes to those claims that are made from kept snapshots.
func (r *Restorer) awaitClones(ctx context.Context, volumes List) error {
	clones := volumes.Where(func(v *Volume) bool { return v.Clone })
	disks := &provision.Volumes{Cluster: r.Cluster}
	return r.eachClone(ctx, "making volumes from snapshots", clones, func(ctx context.Context, v *Volume) error {
		if !r.DryRun {
			if err := r.awaitBound(ctx, v, disks); err != nil {
				return err
			}
		}
		v.Set(v1alpha1.OutcomeFilled, "", "")
		v.Result.Method = v1alpha1.VolumeMethodKeptSnapshot
		if !r.DryRun {
			r.finishVolume(ctx, v)
		}
		return nil
	})
}

// awaitDemanded binds the claims to be filled that Kubernetes was told to leave alone.
func (r *Restorer) awaitDemanded(ctx context.Context, volumes List) error {
	disks := &provision.Volumes{Cluster: r.Cluster}
	demanded := volumes.Where(func(v *Volume) bool { return v.Fill && v.demandOf != "" && !r.DryRun })
	return r.eachClone(ctx, "waiting for new volumes", demanded, func(ctx context.Context, v *Volume) error { return r.awaitBound(ctx, v, disks) })
}

func (r *Restorer) awaitBound(ctx context.Context, v *Volume, disks *provision.Volumes) error {
	path := r.Restore.Spec.DataPath
	timeout := cmp.Or(path.Mover.StartTimeout.Duration, mover.DefaultStartTimeout)
	if path.ItemOperationTimeout != nil {
		timeout = cmp.Or(path.ItemOperationTimeout.Duration, timeout)
	}
	for began := time.Now(); ; {
		claim, err := r.Cluster.Get(ctx, v.Item.Path())
		if err != nil {
			return fmt.Errorf("its claim cannot be read: %w", err)
		}
		if claim.Get("status.phase").Str == string(corev1.ClaimBound) {
			return r.checkCloned(ctx, claim)
		}
		if err := disks.Bind(ctx, claim); err != nil {
			return err
		}
		if waited := time.Since(began); waited > min(refusalTimeout, timeout) {
			complaint := provision.LastComplaint(ctx, r.Cluster.Typed, v.Live)
			slow := complaint.Copying() && waited < mover.CopyTimeout(path)
			if waited > timeout && !slow || strings.Contains(string(complaint), "code = NotFound") {
				return fmt.Errorf("no volume was made for it in %s: %s", waited.Round(time.Second), complaint)
			}
		}
		if err := kube.Sleep(ctx, min(attempt.PollInterval/5+time.Since(began)/10, 5*time.Second)); err != nil {
			return err
		}
	}
}

// checkCloned catches a claim that was bound to a spare volume: the cluster prefers one to provisioning, whatever the data source.
func (r *Restorer) checkCloned(ctx context.Context, claim kube.Object) error {
	name := claim.Get("spec.volumeName").Str
	disk, err := r.Cluster.Get(ctx, kube.PersistentVolumesPath+"/"+name)
	if err != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("check that volume %s was made from its snapshot: %w", name, err)
	}
	if err == nil && !provision.MadeFor(disk, claim) {
		return fmt.Errorf("its claim was bound to the spare volume %s, not to a copy of its snapshot: reserve that volume, delete the claim, and restore again", name)
	}
	return nil
}

// withdrawSnapshots removes the objects that stood for kept snapshots, which leaves the snapshots
// themselves. A claim of this run's that never got its disk goes too, since it would wait for ever.
func (r *Restorer) withdrawSnapshots(ctx context.Context) {
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	var removals sync.WaitGroup
	for _, v := range r.All.Where(func(v *Volume) bool { return v.origin != nil }) {
		removals.Go(func() {
			// A drill removes its claims itself, with care for a volume that comes late.
			if !r.Drill && v.Result.Outcome != v1alpha1.OutcomeFilled && v.Item.Result.Outcome == v1alpha1.OutcomeCreated {
				r.dropIfUnbound(ctx, v)
			}
			if err := v.origin.Remove(ctx); err != nil {
				v.Result.Warnings = append(v.Result.Warnings, "its temporary VolumeSnapshot could not be removed: "+err.Error())
			}
			v.origin = nil
		})
	}
	removals.Wait()
}

func (r *Restorer) dropIfUnbound(ctx context.Context, v *Volume) {
	claims := r.Cluster.Typed.CoreV1().PersistentVolumeClaims(v.Result.Namespace)
	claim, err := claims.Get(ctx, v.Result.Claim, metav1.GetOptions{})
	if err != nil || claim.Spec.VolumeName != "" || claim.UID != v.Item.Live.Load().UID {
		return
	}
	if claims.Delete(ctx, claim.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &claim.UID, ResourceVersion: &claim.ResourceVersion}}) == nil {
		v.Item.Live.Store(nil)
		v.Item.Unlinked = false
		v.Item.Fail(v1alpha1.ReasonVolumeFailed, "it was removed again, since no volume was made for it")
	}
}
