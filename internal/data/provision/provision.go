// Package provision gets a claim a volume that is made for it, and tells such a volume from one that was there before.
//
// Kubernetes binds a claim to any spare volume of its class that fits, whatever its data source, and
// provisioners refuse a claim with a selector. But Kubernetes looks for no volume for a claim that it
// takes to have been bound once, and provisioners serve any claim that names them. Demand makes such a
// claim, and Bind then does what Kubernetes would have done.
package provision

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	// ProvisionerAnnotation is on a claim that has been handed to a provisioner.
	ProvisionerAnnotation     = "volume.kubernetes.io/storage-provisioner"
	betaProvisionerAnnotation = "volume.beta.kubernetes.io/storage-provisioner"
	boundOnceAnnotation       = "pv.kubernetes.io/bind-completed"
	// MatchedAnnotation is on a volume whose claim Kubernetes chose. A provisioner names the claim itself.
	MatchedAnnotation = "pv.kubernetes.io/bound-by-controller"

	// listLifetime lets the claims of one run share a list of volumes.
	listLifetime = 2 * time.Second
)

var writeOptions = kube.WriteOptions{Manager: "cofferdam"}

// Demand returns the annotations with which a new claim can get no volume but one that provisioner makes.
// A claim whose class waits for a consumer needs a selected node too. Until Bind the claim's phase is Lost,
// which some drivers refuse, so this is only for a class that has a spare volume.
func Demand(provisioner string) map[string]string {
	return map[string]string{boundOnceAnnotation: "yes", ProvisionerAnnotation: provisioner, betaProvisionerAnnotation: provisioner}
}

// Volumes reads a cluster's PersistentVolumes. It is safe for concurrent use.
type Volumes struct {
	Cluster *kube.Cluster

	mu     sync.Mutex
	listed time.Time
	all    []kube.Object
}

// All returns a list that may be a moment old.
func (v *Volumes) All(ctx context.Context) ([]kube.Object, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if time.Since(v.listed) > listLifetime {
		all, err := v.Cluster.ListAll(ctx, kube.PersistentVolumesPath)
		if err != nil {
			return nil, fmt.Errorf("list the PersistentVolumes: %w", err)
		}
		v.all, v.listed = all, time.Now()
	}
	return v.all, nil
}

// Spare returns the name of a volume that any claim of a class could be bound to, or "".
func (v *Volumes) Spare(ctx context.Context, class string) (string, error) {
	all, err := v.All(ctx)
	for _, volume := range all {
		ofClass := volume.Get("spec.storageClassName").Str == class || volume.Annotation(corev1.BetaStorageClassAnnotation) == class
		if ofClass && !volume.Get("spec.claimRef").Exists() && !volume.Deleting() {
			return volume.Name, nil
		}
	}
	return "", err
}

// Bind gives a claim that was made with Demand its volume, if that has come. It leaves any other claim alone.
func (v *Volumes) Bind(ctx context.Context, claim kube.Object) error {
	if claim.Annotation(boundOnceAnnotation) == "" || claim.Get("spec.volumeName").Str != "" {
		return nil
	}
	all, err := v.All(ctx)
	i := slices.IndexFunc(all, func(volume kube.Object) bool { return MadeFor(volume, claim) })
	if i < 0 {
		return err
	}
	patch := kube.Fields{"metadata": kube.Fields{"uid": claim.UID()}, "spec": kube.Fields{"volumeName": all[i].Name}}.JSON()
	if _, err := v.Cluster.Patch(ctx, kube.ClaimsPath(claim.Namespace)+"/"+claim.Name, types.MergePatchType, patch, writeOptions); err != nil {
		return fmt.Errorf("bind claim %s/%s to its new volume: %w", claim.Namespace, claim.Name, err)
	}
	return nil
}

// MadeFor reports whether a provisioner made a volume for this very claim.
func MadeFor(volume, claim kube.Object) bool {
	return volume.Get("spec.claimRef.uid").Str == string(claim.UID()) && !WasMatched(volume) &&
		!volume.Meta("creationTimestamp").Time().Before(claim.Meta("creationTimestamp").Time())
}

// WasMatched reports whether Kubernetes chose an existing volume for its claim. It annotates the volumes
// that it provisions itself in the same way, but names those after their claim.
func WasMatched(volume kube.Object) bool {
	return volume.Annotation(MatchedAnnotation) != "" && volume.Name != "pvc-"+volume.Get("spec.claimRef.uid").Str
}

// GiveBack makes a spare volume available again, with the reclaim policy that it has in volume. It is for
// one that appeared just in time to be bound to a temporary claim, which must be gone by now.
func GiveBack(ctx context.Context, cluster *kube.Cluster, volume kube.Object) error {
	patch := kube.JSONPatch(
		kube.Op("test", "/spec/claimRef/uid", volume.Get("spec.claimRef.uid").Str), kube.Op("remove", "/spec/claimRef", nil),
		kube.Op("replace", "/spec/persistentVolumeReclaimPolicy", volume.Get("spec.persistentVolumeReclaimPolicy").Str))
	if _, err := cluster.Patch(ctx, kube.PersistentVolumesPath+"/"+volume.Name, types.JSONPatchType, patch, writeOptions); kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("make the spare volume %s available again: %w", volume.Name, err)
	}
	return nil
}
