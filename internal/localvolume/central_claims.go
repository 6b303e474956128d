package localvolume

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/util"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
)

// The API server selects claims by nothing but their names and labels. So the central controller, which sees them all,
// labels each for the nodes that have work to do on it, and for as long as they have.

// anyNode is the nodelocal.ClaimLabel of a claim that every node must see. No node's name has a capital.
const anyNode = "Any"

// mayNeedNode is true of every claim that has the label, or should have.
func (c *central) mayNeedNode(claim *corev1.PersistentVolumeClaim) bool {
	return awaits(claim, c.DriverName) || outgrown(claim) || isUnboundCopy(claim) || claim.Labels[nodelocal.ClaimLabel] != ""
}

func isUnboundCopy(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.VolumeName == "" && claim.Spec.DataSourceRef != nil
}

func (c *central) tendClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	// A claim goes back to the scheduler if its node went before it had a volume.
	if selected := claim.Annotations[kube.SelectedNodeAnnotation]; selected != "" && awaits(claim, c.DriverName) {
		if gone, err := c.gone(ctx, nodelocal.HomeOn(selected)); gone {
			return selectNode(ctx, c.client, claim, nil)
		} else if err != nil {
			return err
		}
	}
	// A node that saw a pod's plain claim before its copy would not wait to see where that goes.
	if claim.Labels[nodelocal.ClaimLabel] == "" && awaits(claim, c.DriverName) && !isUnboundCopy(claim) {
		for _, other := range c.claims.all() {
			if other.Namespace == claim.Namespace && isUnboundCopy(other) && other.Labels[nodelocal.ClaimLabel] == "" {
				if err := c.label(ctx, other); apierrors.IsConflict(err) {
					return errNotYet
				}
			}
		}
	}
	return c.label(ctx, claim)
}

func (c *central) label(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	wanted, err := c.labelFor(claim)
	if err != nil || wanted == claim.Labels[nodelocal.ClaimLabel] {
		return err
	}
	var value *string
	if wanted != "" {
		value = &wanted
	}
	err = amend(ctx, c.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch, claim, kube.Fields{"metadata": kube.Fields{"labels": kube.Fields{nodelocal.ClaimLabel: value}}})
	if err != nil && !apierrors.IsConflict(err) && !apierrors.IsTooManyRequests(err) {
		c.refused.Store(keyOf(claim), true)
	}
	return err
}

// labelFor returns "" for a claim that needs no node, and the present label for one of another driver.
func (c *central) labelFor(claim *corev1.PersistentVolumeClaim) (string, error) {
	present := claim.Labels[nodelocal.ClaimLabel]
	if name := claim.Spec.VolumeName; name != "" {
		pv, ours := c.volumes.get(name)
		switch {
		case pv == nil:
			return "", errNotYet
		case !ours:
			return present, nil
		case passedLately(claim):
			return anyNode, nil
		case outgrown(claim):
			home, _ := nodelocal.HomeOf(pv)
			return home.Label, nil
		}
		return "", nil
	}
	// A copy is shown from its creation, since the other claims of its pod wait to see where it goes.
	if !awaits(claim, c.DriverName) {
		if _, ours := c.classes.get(util.GetPersistentVolumeClaimClass(claim)); !ours || !isUnboundCopy(claim) {
			return present, nil
		}
	}
	if selected := claim.Annotations[kube.SelectedNodeAnnotation]; selected != "" && !passedLately(claim) {
		return nodelocal.LabelValue(selected), nil
	}
	return anyNode, nil
}

// passedLately reports whether the node that passed a copy on still goes by that.
func passedLately(claim *corev1.PersistentVolumeClaim) bool {
	_, text, _ := strings.Cut(claim.Annotations[mark.PassedOn], " ")
	at, err := time.Parse(time.RFC3339Nano, text)
	return err == nil && time.Since(at) < passingMemory
}

// keepLease tells the nodes that claims are being labelled. It lapses while one's label is refused, as admission may do.
// It does not for a backlog, which every node watching every claim would only make worse.
func (c *central) keepLease(ctx context.Context) {
	for {
		if c.isRefused() {
			klog.FromContext(ctx).Info("A claim cannot be labelled, so nodes will watch every claim")
		} else if err := c.renewLease(ctx); err != nil && ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Cannot renew the Lease, so nodes will watch every claim")
		}
		if kube.Sleep(ctx, leasePeriod) != nil {
			return
		}
	}
}

// isRefused forgets the claims that no longer wait for a label.
func (c *central) isRefused() (refused bool) {
	for key := range c.refused.Range {
		var wanted string
		claim, exists := c.claims.get(key.(string))
		if exists {
			wanted, _ = c.labelFor(claim)
		}
		if wanted != "" && wanted != claim.Labels[nodelocal.ClaimLabel] {
			refused = true
		} else {
			c.refused.Delete(key)
		}
	}
	return refused
}

func (c *central) renewLease(ctx context.Context) error {
	lease := kube.Fields{
		"apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
		"metadata": kube.Fields{
			"name": c.DriverName, "labels": kube.Fields{nodelocal.DriverLabel: c.DriverName}, "annotations": kube.Fields{v1alpha1.VersionAnnotation: c.Version},
		},
		"spec": kube.Fields{"renewTime": metav1.NowMicro(), "leaseDurationSeconds": int(leaseLife.Seconds())},
	}
	_, err := c.client.CoordinationV1().Leases(c.Namespace).Patch(ctx, c.DriverName, types.ApplyPatchType, lease.JSON(), metav1.PatchOptions{FieldManager: fieldManager, Force: new(true)})
	return err
}
