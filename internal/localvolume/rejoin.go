package localvolume

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
)

// registrationWait is how long the kubelet has to label its Node before it is asked again.
const registrationWait = 10 * time.Second

// followNode notices a Node object that was deleted and made again. The new one lacks the label
// that the volumes' affinity names, and the published room went with the old.
func (n *node) followNode() error {
	var uid types.UID
	return n.self.onChange(func(self *corev1.Node) {
		if self.UID != uid {
			uid = self.UID
			n.capacityChanged()
		}
		if n.Register != nil && self.Labels[nodelocal.NodeLabel] == "" {
			n.registration.AddAfter(n.Node, registrationWait)
		}
	})
}

func (n *node) checkRegistration(ctx context.Context, name string) error {
	if self, exists := n.self.get(name); exists && self.Labels[nodelocal.NodeLabel] == "" {
		klog.FromContext(ctx).Info("Registering with the kubelet again, since the Node lacks the driver's label")
		n.Register()
		n.registration.AddAfter(name, registrationWait)
	}
	return nil
}

// checkPresence marks a bound volume that is not on the disk, as on a node that came back with an empty one.
// The mark lets the claim be replaced although its node exists. It erases nothing, and goes if the volume turns up.
func (n *node) checkPresence(ctx context.Context, name string) error {
	pv, ok := n.volumes.get(name)
	if !ok || pv.Status.Phase != corev1.VolumeBound || pv.Spec.ClaimRef == nil {
		return nil
	}
	var mark *string
	if claim := pv.Spec.ClaimRef; n.lacks(ctx, pv) {
		mark = new("true")
		n.events.Eventf(claim, corev1.EventTypeWarning, ReasonVolumeMissing,
			"node %s does not have this volume in %s. Mount its disk and restart the driver or, if the data is gone, refill the claim from its last backup: %s",
			n.Node, n.Directory, nodelocal.RestoreCommand(claim.Namespace, claim.Name))
	}
	if metav1.HasAnnotation(pv.ObjectMeta, nodelocal.MissingAnnotation) == (mark != nil) {
		return nil
	}
	return amend(ctx, n.client.CoreV1().PersistentVolumes().Patch, pv, kube.Fields{"metadata": kube.Fields{"annotations": kube.Fields{nodelocal.MissingAnnotation: mark}}})
}
