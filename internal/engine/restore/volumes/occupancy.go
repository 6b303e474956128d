package volumes

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
)

// deletionTimeout covers a pod's default grace period, after which its deleted claim goes.
const deletionTimeout = 45 * time.Second

// checkClaimsAreFree fails the volumes whose claim's name is still taken, or that a pod
// would use before they are filled.
func (r *Restorer) checkClaimsAreFree(ctx context.Context) error {
	deadline := time.Now().Add(deletionTimeout)
	users := map[string]map[string]string{}
	for _, v := range r.All {
		if err := r.awaitDeletion(ctx, v, deadline); err != nil {
			return err
		}
		namespace := v.Result.Namespace
		if !v.Fill || r.objects.AbsentNamespaces[namespace] {
			continue
		}
		if users[namespace] == nil {
			var err error
			if users[namespace], err = r.claimUsers(ctx, namespace); err != nil {
				return err
			}
		}
		switch pod := users[namespace][v.Result.Claim]; {
		case pod == "":
		case v.Live != nil:
			v.Fail("an earlier restore left it unfilled, and pod %s uses it now; %s stops the workload and fills it", pod, option.InPlace)
		default:
			v.Fail("pod %s waits for this claim, and would start on it before it is filled: scale down or delete its workload, and restore again", pod)
		}
	}
	return nil
}

func (r *Restorer) awaitDeletion(ctx context.Context, v *Volume, deadline time.Time) error {
	for v.going && !r.DryRun {
		if time.Now().After(deadline) {
			v.Fail("a claim of this name is being deleted, and a pod or finalizer still holds it")
			return nil
		}
		if err := kube.Sleep(ctx, attempt.PollInterval); err != nil {
			return err
		}
		_, err := r.Cluster.Get(ctx, v.Item.Path())
		if kube.Fatal(ctx, err) {
			return err
		}
		v.going = !apierrors.IsNotFound(err)
	}
	return nil
}

// claimUsers names, for each claim, a pod that uses it or waits for it.
func (r *Restorer) claimUsers(ctx context.Context, namespace string) (map[string]string, error) {
	pods, err := r.Cluster.ListAll(ctx, kube.NamespacesPath+"/"+namespace+"/pods")
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("missing RBAC: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("list the pods of namespace %s: %w", namespace, err)
	}
	users := map[string]string{}
	for _, pod := range pods {
		neverStarts := pod.Deleting() && pod.Get("spec.nodeName").Str == ""
		if neverStarts || pod.Label(mover.TemporaryLabel) == "true" || transform.SkipRule(kube.Pods, pod).Reason == v1alpha1.ReasonFinished {
			continue
		}
		for _, claim := range selection.ClaimsUsed(kube.Pods, pod).Names {
			users[claim] = pod.Name
		}
	}
	return users, nil
}
