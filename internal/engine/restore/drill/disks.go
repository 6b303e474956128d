package drill

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube"
)

// settleDisks decides, for each disk of the drill's claims, whether its storage goes with its claim.
// It returns those that exist.
func (r *removal) settleDisks(ctx context.Context, hasClaims bool) (left []string, err error) {
	r.needSecrets = false
	disks, err := r.env.Cluster.ListAll(ctx, kube.PersistentVolumesPath)
	// This user's drills make no claims, but a dead drill may be another's.
	if apierrors.IsForbidden(err) && !hasClaims {
		return nil, nil
	}
	for _, disk := range disks {
		since, ours := r.born[disk.Get("spec.claimRef.namespace").Str]
		if !ours {
			continue
		}
		left, r.needSecrets = append(left, "volume "+disk.Name), r.needSecrets || usesOwnSecrets(disk)
		var failure error
		if provision.WasMatched(disk) || disk.Meta("creationTimestamp").Time().Before(since) {
			failure = r.giveBack(ctx, disk)
		} else {
			failure = r.settle(ctx, disk, provision.Twin(disk, disks))
		}
		if failure = kube.IgnoreNotFound(failure); failure == nil {
			r.settled[types.UID(disk.Get("spec.claimRef.uid").Str)] = true
		}
		err = errors.Join(err, failure)
	}
	return left, err
}

// usesOwnSecrets reports whether a disk's driver needs a Secret in the claim's namespace to detach or delete it.
func usesOwnSecrets(disk kube.Object) bool {
	namespace := disk.Get("spec.claimRef.namespace").Str
	return disk.Annotation("volume.kubernetes.io/provisioner-deletion-secret-namespace") == namespace ||
		disk.Get("spec.csi.controllerPublishSecretRef.namespace").Str == namespace
}

// settle overrules the class either way. Storage that may be another volume's too is retained, and loses only its object.
func (r *removal) settle(ctx context.Context, disk kube.Object, twin string) error {
	if twin == "" && (disk.Annotation(DisposableAnnotation) != "" || isNewStorage(ctx, r.env.Cluster, disk)) {
		return r.setPolicy(ctx, disk, corev1.PersistentVolumeReclaimDelete)
	}
	if err := r.setPolicy(ctx, disk, corev1.PersistentVolumeReclaimRetain); err != nil {
		return err
	}
	why := "it is not proven to be new, and another volume may share it"
	if twin != "" {
		why = "volume " + twin + " has it too"
	}
	r.spared[disk.Name] = fmt.Sprintf("the storage of claim %s (%s) was not deleted, as %s", disk.Get("spec.claimRef.name").Str, provision.Location(disk), why)
	return r.env.Cluster.Delete(ctx, kube.PersistentVolumesPath+"/"+disk.Name) // it stays until its claim has gone
}

// giveBack is for a spare volume that appeared just in time for one of the drill's claims to be bound to it.
func (r *removal) giveBack(ctx context.Context, disk kube.Object) error {
	if _, seen := r.spares[disk.Name]; !seen {
		r.spares[disk.Name] = disk
	}
	if disk.Get("status.phase").Str == string(corev1.VolumeReleased) {
		return provision.GiveBack(ctx, r.env.Cluster, r.spares[disk.Name])
	}
	return r.setPolicy(ctx, disk, corev1.PersistentVolumeReclaimRetain)
}

func (r *removal) setPolicy(ctx context.Context, disk kube.Object, policy corev1.PersistentVolumeReclaimPolicy) error {
	if disk.Get("spec.persistentVolumeReclaimPolicy").Str == string(policy) {
		return nil
	}
	return r.env.Cluster.SetReclaimPolicy(ctx, disk.Name, disk.UID(), policy, asDrill)
}
