package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

// A claim's data source and selector cannot change, and a claim that has them does not get an empty
// volume. So it is first created without them. Once it has its data it is deleted, and created again
// with them, bound to the same volume. That volume is retained meanwhile, and records the claim.

const (
	claimProtection = "kubernetes.io/pvc-protection"
	// ClaimTimeout is how long a deleted claim may take to go.
	ClaimTimeout = 2 * time.Minute
)

// RebindClaims gives their final form to the claims that have an interim one.
func (r *Restorer) RebindClaims(ctx context.Context, volumes []*Volume) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(r.Workers)
	for _, v := range volumes {
		interim := v.interim || v.Live != nil && v.Live.Annotations[transform.InterimAnnotation] != ""
		if !interim || r.DryRun || r.Drill || v.Result.Outcome == v1alpha1.OutcomeFailed {
			continue
		}
		group.Go(func() error {
			err := r.rebind(ctx, v)
			if err != nil && !kube.Fatal(ctx, err) {
				v.Fail("its claim could not be made again with its data source, which restoring again retries: %v", err)
				return nil
			}
			return err
		})
	}
	return group.Wait()
}

func (r *Restorer) rebind(ctx context.Context, v *Volume) error {
	disk, err := r.holdDisk(ctx, v)
	if kube.Fatal(ctx, err) {
		return err
	}
	if err != nil { // nothing has changed, and the claim works as it is
		v.Result.Warnings = append(v.Result.Warnings, fmt.Sprintf("the claim lacks its data source or selector, so remove that from its manifest: %v", err))
		patch := kube.AnnotationPatch(transform.InterimAnnotation, nil)
		_, err := r.Cluster.Patch(ctx, v.Item.Path(), types.MergePatchType, patch, kube.WriteOptions{Manager: attempt.PlainManager})
		return kube.IgnoreNotFound(err)
	}
	claim, err := replaceClaimOf(ctx, r.Cluster, disk)
	if err != nil {
		return err
	}
	v.Item.Exists(claim)
	if v.Live, err = kube.Decode[corev1.PersistentVolumeClaim](claim); err == nil && r.Restore.Spec.InPlace != nil {
		return r.objects.HandOver(ctx, v.Item, &objects.Desired{}, claim, nil, objects.UnfinishedManager)
	}
	v.Item.Unlinked = true // the new object needs its owners and field managers
	return err
}

// holdDisk makes a claim's volume outlive it, and returns that volume.
func (r *Restorer) holdDisk(ctx context.Context, v *Volume) (kube.Object, error) {
	var claim kube.Object
	timeout := attempt.LagTimeout
	if v.immediate && !v.driverless {
		timeout = time.Minute
	}
	bound, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if r.Cluster.Await(bound, kube.ClaimsPath(v.Result.Namespace), v.Result.Claim, func(obj kube.Object) (bool, error) {
		claim = obj
		return claim.Get("status.phase").Str == string(corev1.ClaimBound), nil
	}) != nil {
		return kube.Object{}, errors.Join(ctx.Err(), errors.New("it has no volume yet"))
	}
	users, err := r.claimUsers(ctx, v.Result.Namespace) // afresh: a pod may have come while earlier claims were replaced
	if pod := users[v.Result.Claim]; err != nil || pod != "" {
		return kube.Object{}, cmp.Or(err, fmt.Errorf("pod %s uses it", pod))
	}
	path := kube.PersistentVolumesPath + "/" + claim.Get("spec.volumeName").Str
	disk, err := r.Cluster.Get(ctx, path)
	if err != nil || disk.Label(transform.RebindingLabel) != "" {
		return disk, err
	}
	before, err := disk.Unstructured()
	if err != nil {
		return disk, err
	}
	after := before.DeepCopy()
	if err := transform.HoldForRebinding(after, claim); err != nil {
		return disk, err
	}
	patch, err := objects.MergePatch(before, after)
	if err != nil {
		return disk, err
	}
	return r.Cluster.Patch(ctx, path, types.MergePatchType, patch, kube.WriteOptions{Manager: attempt.PlainManager})
}

// FinishRebinding carries on where an interrupted restore of the same namespaces stopped, since a claim may be missing.
func (r *Restorer) FinishRebinding(ctx context.Context) error {
	if r.DryRun || r.Drill || r.objects.Contents.ByName[kube.Claims] == nil {
		return nil
	}
	disks, err := r.Cluster.ListLabelled(ctx, kube.PersistentVolumesPath, transform.RebindingLabel)
	if kube.Fatal(ctx, err) {
		return err
	}
	for _, disk := range disks { // a user who may not list volumes has not rebound any
		if !slices.Contains(r.objects.TargetNamespaces(), disk.Get("spec.claimRef.namespace").Str) {
			continue
		}
		if err := r.resumeRebinding(ctx, disk); kube.Fatal(ctx, err) {
			return err
		} else if err != nil {
			r.Warnings = append(r.Warnings, fmt.Sprintf("an interrupted restore left volume %s without its claim, so it stays retained: %v", disk.Name, err))
		}
	}
	return nil
}

// resumeRebinding only lets go of the volume if a pod has meanwhile begun to use its claim.
func (r *Restorer) resumeRebinding(ctx context.Context, disk kube.Object) error {
	namespace, name := disk.Get("spec.claimRef.namespace").Str, disk.Get("spec.claimRef.name").Str
	users, err := r.claimUsers(ctx, namespace)
	if err != nil {
		return err
	}
	claim, err := r.Cluster.Get(ctx, kube.ClaimsPath(namespace)+"/"+name)
	if err == nil && users[name] != "" && !claim.Deleting() && string(claim.UID()) == disk.Get("spec.claimRef.uid").Str {
		return releaseHold(ctx, r.Cluster, disk)
	}
	_, err = replaceClaimOf(ctx, r.Cluster, disk)
	return err
}

func releaseHold(ctx context.Context, cluster *kube.Cluster, disk kube.Object) error {
	_, err := cluster.Patch(ctx, kube.PersistentVolumesPath+"/"+disk.Name, types.JSONPatchType,
		transform.FinalPatch(kube.PersistentVolumes, disk), kube.WriteOptions{Manager: attempt.PlainManager})
	return err
}

// replaceClaimOf gives a held volume the claim that it records. It can be repeated from any point.
func replaceClaimOf(ctx context.Context, cluster *kube.Cluster, disk kube.Object) (kube.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, ClaimTimeout)
	defer cancel()
	final := kube.ParseObject(disk.Annotation(transform.RebindingAnnotation))
	claims, path := kube.ClaimsPath(final.Namespace), kube.PersistentVolumesPath+"/"+disk.Name
	claim, err := cluster.Get(ctx, claims+"/"+final.Name)
	switch {
	case err == nil && claim.Get("spec.volumeName").Str != disk.Name:
		return claim, fmt.Errorf("something else has made claim %s/%s", final.Namespace, final.Name)
	case err == nil && transform.FinalPatch(kube.Claims, claim) != nil:
		if err = deleteClaim(ctx, cluster, claim); err == nil {
			claim, err = createBound(ctx, cluster, path, final)
		}
	case apierrors.IsNotFound(err):
		claim, err = createBound(ctx, cluster, path, final)
	}
	if err != nil {
		return claim, err
	}
	// While the volume still counts as released, its own policy would delete it.
	err = cluster.Await(ctx, kube.PersistentVolumesPath, disk.Name, func(now kube.Object) (bool, error) {
		return now.Get("status.phase").Str == string(corev1.VolumeBound) && now.Get("spec.claimRef.uid").Str == string(claim.UID()), nil
	})
	if err == nil {
		err = releaseHold(ctx, cluster, disk)
	}
	return claim, err
}

func createBound(ctx context.Context, cluster *kube.Cluster, diskPath string, claim kube.Object) (kube.Object, error) {
	reserve := kube.MergePatch(kube.Fields{"uid": nil, "resourceVersion": nil}, "spec", "claimRef")
	if _, err := cluster.Patch(ctx, diskPath, types.MergePatchType, reserve, kube.WriteOptions{Manager: attempt.PlainManager}); err != nil {
		return kube.Object{}, err
	}
	for began := time.Now(); ; {
		created, err := cluster.Create(ctx, kube.ClaimsPath(claim.Namespace), []byte(claim.JSON), kube.WriteOptions{Manager: objects.UnfinishedManager})
		// A quota takes a moment to stop counting the deleted claim.
		if err == nil || !strings.Contains(err.Error(), "exceeded quota") || time.Since(began) > 3*attempt.LagTimeout {
			return created, err
		}
		if err := kube.Sleep(ctx, attempt.PollInterval); err != nil {
			return created, err
		}
	}
}

// deleteClaim deletes a claim that a restore has just made, and waits until it is gone. The
// finalizers that came from the backup are removed, since their controllers never knew this object.
func deleteClaim(ctx context.Context, cluster *kube.Cluster, claim kube.Object) error {
	ctx, cancel := context.WithTimeout(ctx, ClaimTimeout)
	defer cancel()
	claims := cluster.Typed.CoreV1().PersistentVolumeClaims(claim.Namespace)
	if !claim.Deleting() {
		patch := kube.MergePatch(kube.Fields{"uid": claim.UID(), "finalizers": []string{claimProtection}}, "metadata")
		if _, err := claims.Patch(ctx, claim.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: attempt.PlainManager}); err != nil {
			return err
		}
		if err := claims.Delete(ctx, claim.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(claim.UID()))}); err != nil {
			return err
		}
	}
	return cluster.Await(ctx, kube.ClaimsPath(claim.Namespace), claim.Name, func(now kube.Object) (bool, error) { return now.UID() != claim.UID(), nil })
}
