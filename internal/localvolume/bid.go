package localvolume

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/util"

	"cofferdam.dev/cofferdam/internal/localvolume/disk/xfs"
)

const (
	// bidWindow spreads bids out, so that most nodes see that they have lost without sending one.
	bidWindow = time.Second
	// rebidPeriod is how often a node looks again at a claim that it could not take.
	rebidPeriod = 20 * time.Second
)

func bidDelay() time.Duration { return rand.N(bidWindow) }

// bid takes a claim with Immediate binding, which the scheduler gives to no node. All bids
// name the same version of the claim, so the API server accepts exactly one.
func (n *node) bid(ctx context.Context, key string) error {
	claim, ok := n.claims.get(key)
	if !ok || !n.mayBidFor(claim) {
		return nil
	}
	class, ok := n.classes.get(util.GetPersistentVolumeClaimClass(claim))
	if !ok {
		return fmt.Errorf("its StorageClass is not one of %s", n.DriverName)
	}
	if waitsForPod(class) {
		return nil
	}
	fits, err := n.fits(ctx, claim, class)
	if err != nil {
		return err
	}
	if !fits {
		n.bids.AddAfter(key, rebidPeriod+bidDelay())
		return nil
	}
	if err := selectNode(ctx, n.client, claim, &n.Node); !apierrors.IsConflict(err) {
		return err
	}
	return nil // if it was not a rival's bid that changed the claim, the change queues it again
}

func waitsForPod(class *storagev1.StorageClass) bool {
	return class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}

func (n *node) fits(ctx context.Context, claim *corev1.PersistentVolumeClaim, class *storagev1.StorageClass) (bool, error) {
	if claim.Spec.DataSourceRef != nil {
		return true, nil // whoever wins passes it to the node that has the source
	}
	left, err := n.room(ctx)
	if err != nil || left < max(claim.Spec.Resources.Requests.Storage().Value(), xfs.MinSize) {
		return false, err
	}
	self, err := n.client.CoreV1().Nodes().Get(ctx, n.Node, metav1.GetOptions{})
	if err != nil || self.Spec.Unschedulable {
		return false, err
	}
	if len(class.AllowedTopologies) > 0 {
		return slices.ContainsFunc(class.AllowedTopologies, func(term corev1.TopologySelectorTerm) bool { return inTopology(self, term) }), nil
	}
	// Few pods could use a volume on a tainted node.
	return !slices.ContainsFunc(self.Spec.Taints, func(taint corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }), nil
}

func inTopology(node *corev1.Node, term corev1.TopologySelectorTerm) bool {
	for _, need := range term.MatchLabelExpressions {
		if value, ok := node.Labels[need.Key]; !ok || !slices.Contains(need.Values, value) {
			return false
		}
	}
	return true
}
