package quiesce

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/fence"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

// planFence works out the refusals that keep everybody but this user from starting what uses the claims. They hold
// back the operators and tools that no rule knows, and those that have yet to notice their pause.
func (w *Workloads) planFence(ctx context.Context, now *survey) (*fence.Fence, error) {
	self, err := w.client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	var controllers []string
	for _, each := range now.workloads {
		if c, is := each.(*controller); is {
			controllers = append(controllers, strings.ToLower(c.kind)+"s/"+c.meta.GetName())
		}
	}
	const (
		// The garbage collector and the namespace controller must be able to delete.
		deletion = "request.operation == 'DELETE' && !request.userInfo.username.matches('^system:(serviceaccount:kube-system:|kube-controller-manager$)')"
		resource = "request.resource.resource"
	)
	claims, changes := fence.List(w.claims), []admissionv1.OperationType{admissionv1.Update, admissionv1.Delete}
	f := &fence.Fence{
		Covers: w.claimIDs(), Namespace: w.namespace, Confined: true,
		Rules: []admissionv1.NamedRuleWithOperations{
			fence.Rule("", []string{"pods"}, admissionv1.Create),
			fence.Rule("", []string{kube.Claims.Resource}, admissionv1.Create, admissionv1.Delete),
			fence.Rule("", []string{"replicationcontrollers", "replicationcontrollers/scale"}, changes...),
			fence.Rule("apps", []string{"*", "*/scale"}, changes...),
			fence.Rule("batch", []string{"*"}, changes...),
		},
		Exempt: "request.userInfo.username == " + strconv.Quote(self.Status.UserInfo.Username),
		Refuse: []string{
			fmt.Sprintf("%s == 'pods' && !(has(object.metadata.labels) && %q in object.metadata.labels) && has(object.spec.volumes) && "+
				"object.spec.volumes.exists(v, has(v.persistentVolumeClaim) && v.persistentVolumeClaim.claimName in %s)", resource, mark.Temporary, claims),
			fmt.Sprintf("%s == %q && request.name in %s && (request.operation == 'CREATE' || %s)", resource, kube.Claims.Resource, claims, deletion),
		},
		Why: "Cofferdam is restoring claims in place, and keeps what uses them stopped",
	}
	if len(controllers) > 0 {
		f.Refuse = append(f.Refuse, fmt.Sprintf("%s + '/' + request.name in %s && (request.operation == 'UPDATE' && object.spec != oldObject.spec || %s)",
			resource, fence.List(controllers), deletion))
	}
	return f, f.Rehearse(ctx, w.cluster)
}

// HeldBy names the Lease of the run, by which others tell whether its fence is still in use.
func (w *Workloads) HeldBy(holder lease.Ref) {
	if w.fence != nil {
		w.fence.Holder = holder
	}
}

// holdBack keeps whatever manages the workloads from starting them again.
func (w *Workloads) holdBack(ctx context.Context) error {
	if w.fence != nil {
		// Without a fence, a workload that is started again is still noticed.
		if err := w.fence.Raise(ctx, w.cluster); err != nil && !errors.Is(err, fence.ErrNotEnforced) {
			return fmt.Errorf("keep others from starting what uses the claims in %s: %w", w.namespace, err)
		}
	}
	// One that a killed run left would refuse another user.
	if err := fence.LowerOthers(ctx, w.cluster, w.fence, w.claimIDs()); err != nil {
		return err
	}
	return w.pauseManagers(ctx)
}
