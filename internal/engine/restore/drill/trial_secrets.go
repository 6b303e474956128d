package drill

import (
	"context"
	"fmt"
	"slices"
	"sync"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/kube"
)

// driverNeeds is what CSI drivers look up in the scratch namespaces, where a StorageClass names Secrets after the claim.
// A trial stores these even if it would not otherwise, since the claims would get no volumes.
type driverNeeds struct {
	mutex   sync.Mutex
	secrets map[types.NamespacedName]bool
	// annotations has, by claim, those that name a Secret.
	annotations map[types.NamespacedName]labels.Set
}

// load does nothing once it has succeeded.
func (n *driverNeeds) load(ctx context.Context, cluster *kube.Cluster, among volumes.List) error {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.secrets != nil {
		return nil
	}
	secrets, annotations := map[types.NamespacedName]bool{}, map[types.NamespacedName]labels.Set{}
	var classes *storagev1.StorageClassList
	for _, v := range among.Where(func(v *volumes.Volume) bool { return v.Fill || v.Clone }) {
		if classes == nil {
			var err error
			if classes, err = cluster.Typed.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{}); err != nil {
				return fmt.Errorf("list StorageClasses: %w", err)
			}
		}
		claim := v.ForMover().Claim
		i := slices.IndexFunc(classes.Items, func(class storagev1.StorageClass) bool {
			return class.Name == storagehelpers.GetPersistentVolumeClaimClass(claim)
		})
		if i < 0 {
			continue
		}
		names, keys := csisnapshot.SecretsOf(&classes.Items[i], claim)
		for _, name := range names {
			secrets[types.NamespacedName{Namespace: claim.Namespace, Name: name}] = true
		}
		kept := labels.Set{}
		for _, key := range keys {
			kept[key] = claim.Annotations[key]
		}
		annotations[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = kept
	}
	n.secrets, n.annotations = secrets, annotations
	return nil
}
