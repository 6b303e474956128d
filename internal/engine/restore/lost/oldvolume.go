package lost

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
)

// dropOldVolume deletes the object of a replaced volume, unless the user had it retained. That erases no data.
func (r *Restorer) dropOldVolume(ctx context.Context, l *volume) error {
	if !l.begun || l.OldVolume == nil || l.OldVolume.Spec.PersistentVolumeReclaimPolicy != corev1.PersistentVolumeReclaimDelete {
		return nil
	}
	disks := r.Cluster.Typed.CoreV1().PersistentVolumes()
	disk, err := disks.Get(ctx, l.OldVolume.Name, metav1.GetOptions{})
	if err == nil && volumes.NamesClaim(disk, l.Claim) && disk.Spec.ClaimRef.UID == l.OldUID {
		err = disks.Delete(ctx, disk.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(disk.UID))})
	}
	if err != nil && !apierrors.IsNotFound(err) {
		return fmt.Errorf("remove the old volume of %s: %w", l.Result, err)
	}
	return nil
}

// finishDeleting waits out an old claim that a killed run had begun to delete.
func (r *Restorer) finishDeleting(ctx context.Context, l *volume) error {
	if r.DryRun {
		return nil
	}
	stopSweeping := r.sweepStrandedPods(ctx, []*volume{l})
	defer stopSweeping()
	return r.awaitOldClaim(ctx, l)
}

func (r *Restorer) deleteOldClaim(ctx context.Context, l *volume) error {
	onlyOld := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(l.OldUID))}
	err := r.Cluster.Typed.CoreV1().PersistentVolumeClaims(l.Result.Namespace).Delete(ctx, l.Result.Claim, onlyOld)
	if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
		return err
	}
	return r.awaitOldClaim(ctx, l)
}

func (r *Restorer) awaitOldClaim(ctx context.Context, l *volume) error {
	var finalizers []string
	err := wait.PollUntilContextTimeout(ctx, lostPollInterval, volumes.ClaimTimeout, true, func(context.Context) (bool, error) {
		claim, err := r.Cluster.Typed.CoreV1().PersistentVolumeClaims(l.Result.Namespace).Get(ctx, l.Result.Claim, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		finalizers = slices.Clone(claim.Finalizers)
		return err == nil && claim.UID != l.OldUID, err
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("the old claim %s is held by the finalizers %q: delete the finished pods and the unready snapshots that name it", l.Result, finalizers)
	}
	return err
}
