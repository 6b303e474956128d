package csisnapshot

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube"
)

const nudgeInterval = 3 * time.Second

// discard removes a dynamic snapshot with its data.
func (c client) discard(ctx context.Context, f family, snapshot kube.Object, owner Owner) error {
	content := f.contentOf(snapshot)
	// Marked first, the content can be found after a crash. With Delete, the controller removes it too.
	if _, err := c.markForDeletion(ctx, f, content, owner.meta(content, componentOwner)); err != nil {
		return err
	}
	defer c.keepNudging(ctx, content)()
	if err := c.removeSnapshot(ctx, f, snapshot, owner); err != nil {
		return err
	}
	// The controller may have gone by Retain, or made the content only now.
	return c.destroy(ctx, f, content)
}

// keepNudging changes a content now and then. A sidecar that keeps failing to take a snapshot can miss
// its deletion, and would look again only after a back-off of minutes.
func (c client) keepNudging(ctx context.Context, content ref) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	go func() {
		for kube.Sleep(ctx, nudgeInterval) == nil {
			beat := metav1.ObjectMeta{Annotations: map[string]string{mark.Heartbeat: time.Now().UTC().Format(time.RFC3339)}}
			_, _ = c.amend(ctx, content, marking(beat, "")) // whoever waits for the content reports trouble
		}
	}()
	return stop
}

// removeSnapshot deletes a snapshot, if there is one, and a group's members. It leaves the content to its policy.
func (c client) removeSnapshot(ctx context.Context, f family, snapshot kube.Object, owner Owner) error {
	if !snapshot.Exists() {
		return nil
	}
	members, err := c.markMembers(ctx, f, snapshot, owner)
	if err != nil {
		return err
	}
	// Members can be deleted only once their group is gone.
	for _, refs := range [][]ref{{f.snapshots.named(snapshot.Namespace, snapshot.Name)}, members.snapshots} {
		if err := c.delete(ctx, refs...); err != nil {
			return err
		}
		if err := c.awaitGone(ctx, refs...); err != nil {
			return err
		}
	}
	for _, content := range members.contents {
		if err := c.forget(ctx, singles, content); err != nil {
			return err
		}
	}
	return c.awaitGone(ctx, members.contents...)
}

// markForDeletion sees to it that deleting a content deletes its data. It reports whether there is such a content.
func (c client) markForDeletion(ctx context.Context, f family, r ref, marks metav1.ObjectMeta) (found bool, err error) {
	content, err := c.find(ctx, r)
	if err != nil || !content.Exists() {
		return false, err
	}
	content, err = c.amend(ctx, r, deleting(f, content, marks))
	return content.Exists(), err
}

// deleting returns a patch with which a content takes its data along, whenever it is deleted and by whom.
func deleting(f family, content kube.Object, marks metav1.ObjectMeta) contentPatch {
	patch := marking(marks, snapshotv1.VolumeSnapshotContentDelete)
	patch.Metadata.Annotations[f.beingDeleted()] = "yes"
	var finalizers []string
	for _, finalizer := range content.Meta("finalizers").Array() {
		finalizers = append(finalizers, finalizer.Str)
	}
	// The controller protects no content that is unbound, and a new one only after a moment.
	if !content.Deleting() && !slices.Contains(finalizers, f.finalizer()) {
		patch.Metadata.Finalizers = slices.Concat(finalizers, []string{f.finalizer()})
	}
	return patch
}

// destroy removes a content, if there is one, with its data.
func (c client) destroy(ctx context.Context, f family, content ref) error {
	if found, err := c.markForDeletion(ctx, f, content, metav1.ObjectMeta{}); !found || err != nil {
		return err
	}
	if err := c.delete(ctx, content); err != nil {
		return err
	}
	return c.awaitGone(ctx, content)
}

// forget deletes a content and spares its data.
func (c client) forget(ctx context.Context, f family, content ref) error {
	patch := marking(metav1.ObjectMeta{Annotations: map[string]string{f.beingDeleted(): "yes"}}, snapshotv1.VolumeSnapshotContentRetain)
	if _, err := c.amend(ctx, content, patch); err != nil {
		return err
	}
	return c.delete(ctx, content)
}

// removeClaim deletes a temporary claim, and its volume whatever the StorageClass's reclaimPolicy.
func (c client) removeClaim(ctx context.Context, r ref) error {
	claim, err := c.find(ctx, r)
	if err != nil || !claim.Exists() {
		return err
	}
	// A provisioner may be at work on a claim that has no volume. This is the name that they give.
	name := cmp.Or(claim.Get("spec.volumeName").Str, "pvc-"+string(claim.UID()))
	volume, err := c.reclaim(ctx, name, claim)
	if err != nil {
		return err
	}
	if err := c.delete(ctx, r); err != nil {
		return err
	}
	switch err := c.awaitGone(ctx, r); {
	case err != nil:
		return err
	case !volume.Exists(): // a later run finds one that takes longer still
		_, err := c.reclaim(ctx, name, claim)
		return err
	case !provision.MadeFor(volume, claim):
		return provision.GiveBack(ctx, c.Cluster, volume)
	case isOriginal(volume, claim):
		return c.delete(ctx, volumes.named("", name))
	}
	return nil
}

// reclaim sees to it that a claim's storage goes with it only if it was made for that claim. It returns the volume as it was, if any.
func (c client) reclaim(ctx context.Context, name string, claim kube.Object) (kube.Object, error) {
	volume, err := c.find(ctx, volumes.named("", name))
	if err != nil || volume.Get("spec.claimRef.uid").Str != string(claim.UID()) {
		return kube.Object{}, err
	}
	policy := corev1.PersistentVolumeReclaimRetain
	if provision.MadeFor(volume, claim) && !isOriginal(volume, claim) {
		policy = corev1.PersistentVolumeReclaimDelete
	}
	return volume, c.setReclaimPolicy(ctx, volume, policy)
}

func (c client) setReclaimPolicy(ctx context.Context, volume kube.Object, policy corev1.PersistentVolumeReclaimPolicy) error {
	if volume.Get("spec.persistentVolumeReclaimPolicy").Str == string(policy) {
		return nil
	}
	if err := c.SetReclaimPolicy(ctx, volume.Name, volume.UID(), policy, writeOptions); kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("change %s: %w", volumes.named("", volume.Name), err)
	}
	return nil
}
