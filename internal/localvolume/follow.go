package localvolume

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/controller"
	"sigs.k8s.io/sig-storage-lib-external-provisioner/v13/util"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

// The scheduler gives all of a pod's new claims to one node, and does not know where a copy's source is. If
// that node passes the copy on and makes the others, the pod can run nowhere. Nodes may not read pods, so they
// hand every new claim of that namespace back once, and the scheduler chooses again with the copy in its place.
const (
	// siblingWait outlasts the gap between the scheduler's changes to the claims of one pod.
	siblingWait = 2 * time.Second
	// sourceWait is how long claims wait for a copy on their node whose source is not known yet.
	sourceWait = 30 * time.Second
	// passingMemory is how long after a copy was passed on other claims are handed back.
	passingMemory = 10 * time.Minute
)

// yieldToCopies returns an error if a claim must not be provisioned here and now.
func (n *node) yieldToCopies(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	for began := time.Now(); ; {
		passed, wait := n.lookAtCopies(ctx, claim)
		if passed != "" && passed != claim.Annotations[mark.HandedBack] {
			back := kube.Fields{kube.SelectedNodeAnnotation: nil, mark.HandedBack: passed}
			if err := amend(ctx, n.client.CoreV1().PersistentVolumeClaims(claim.Namespace).Patch, claim, kube.Fields{"metadata": kube.Fields{"annotations": back}}); err != nil {
				return err
			}
			return &controller.IgnoredError{Reason: "the claim was handed back, since a copy that its pod may use has gone to another node"}
		}
		if time.Since(began) >= wait {
			return nil
		}
		if err := kube.Sleep(ctx, siblingWait/4); err != nil {
			return err
		}
	}
}

// lookAtCopies returns the latest mark.PassedOn that this node wrote in a claim's namespace, and how long to wait for another.
func (n *node) lookAtCopies(ctx context.Context, claim *corev1.PersistentVolumeClaim) (passed string, wait time.Duration) {
	latest := time.Now().Add(-passingMemory)
	for _, other := range n.claims.all() {
		_, ours := n.classes.get(util.GetPersistentVolumeClaimClass(other))
		if !ours || other.Namespace != claim.Namespace || other.UID == claim.UID || other.Spec.DataSourceRef == nil {
			continue
		}
		note := other.Annotations[mark.PassedOn]
		if at, err := time.Parse(time.RFC3339Nano, strings.TrimPrefix(note, n.Node+" ")); err == nil && at.After(latest) {
			latest, passed = at, note
		}
		selected := other.Annotations[kube.SelectedNodeAnnotation]
		if other.Spec.VolumeName != "" || selected != "" && selected != n.Node {
			continue
		}
		found, err := n.findSource(ctx, other)
		_, populated := errors.AsType[*controller.IgnoredError](err)
		switch {
		case populated, err == nil && (found.home.Node == "" || found.home.Label == n.home.Label):
		case selected == "":
			wait = max(wait, siblingWait)
		default:
			wait = sourceWait
		}
	}
	return passed, wait
}
