package drill

import (
	"context"
	"sync"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	provisioned := among.Where(func(v *volumes.Volume) bool { return v.Fill || v.Clone })
	var classes map[string]*storagev1.StorageClass
	if len(provisioned) > 0 {
		var err error
		// Most classes name no Secrets, so a user who may not list them can still drill.
		if classes, err = csisnapshot.StorageClasses(ctx, cluster); err != nil && !apierrors.IsForbidden(err) {
			return err
		}
	}
	for _, v := range provisioned {
		claim := v.ForMover().Claim
		class := classes[storagehelpers.GetPersistentVolumeClaimClass(claim)]
		if class == nil {
			continue
		}
		names, keys := csisnapshot.SecretsOf(class, claim)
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
