package podindex

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"cofferdam.dev/cofferdam/internal/kube"
)

// ErrOwnerGone means that orphaned pods were not adopted, because the owner is deleted or
// being deleted. The garbage collector would delete any pod that named it.
var ErrOwnerGone = errors.New("the owner is gone")

// Owner is a controller of pods.
type Owner struct {
	Namespace string
	// Reference is the controller reference that its pods have.
	Reference metav1.OwnerReference
	Selector  labels.Selector
	// Read gets the owner from the API server, never from a cache.
	Read func(context.Context) (metav1.Object, error)
}

// Orphans returns the pods of a namespace that match, have no controller and are not being deleted.
func (l Live) Orphans(namespace string, selector labels.Selector) []*corev1.Pod {
	return slices.DeleteFunc(l.ByController(namespace, ""), func(pod *corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || !selector.Matches(labels.Set(pod.Labels))
	})
}

// Claim returns an owner's pods. First it releases those that have stopped matching, and
// adopts the orphans that match. With nothing to change it makes no request.
func (l Live) Claim(ctx context.Context, client coreclient.PodsGetter, owner Owner) ([]*corev1.Pod, error) {
	pods := client.Pods(owner.Namespace)
	var owned []*corev1.Pod
	for _, pod := range l.ByController(owner.Namespace, owner.Reference.UID) {
		if owner.Selector.Matches(labels.Set(pod.Labels)) {
			owned = append(owned, pod)
			continue
		}
		others := slices.DeleteFunc(slices.Clone(pod.OwnerReferences), func(r metav1.OwnerReference) bool { return r.UID == owner.Reference.UID })
		if _, err := setOwners(ctx, pods, pod, others); err != nil {
			return nil, fmt.Errorf("release pod %s: %w", pod.Name, err)
		}
	}
	orphans := l.Orphans(owner.Namespace, owner.Selector)
	if len(orphans) == 0 {
		return owned, nil
	}
	if err := owner.confirm(ctx); err != nil {
		return nil, err
	}
	for _, pod := range orphans {
		adopted, err := setOwners(ctx, pods, pod, append(slices.Clone(pod.OwnerReferences), owner.Reference))
		if err != nil {
			return nil, fmt.Errorf("adopt pod %s: %w", pod.Name, err)
		}
		if adopted != nil {
			owned = append(owned, adopted)
		}
	}
	return owned, nil
}

func (o Owner) confirm(ctx context.Context) error {
	now, err := o.Read(ctx)
	switch {
	case apierrors.IsNotFound(err), err == nil && (now.GetUID() != o.Reference.UID || now.GetDeletionTimestamp() != nil):
		return ErrOwnerGone
	case err != nil:
		return fmt.Errorf("check that %s %s still exists: %w", o.Reference.Kind, o.Reference.Name, err)
	}
	return nil
}

// setOwners replaces a pod's owner references. It returns a nil pod if the pod has changed or gone since
// it was cached: the informer will deliver that change, and the caller then decides again.
func setOwners(ctx context.Context, pods coreclient.PodInterface, pod *corev1.Pod, owners []metav1.OwnerReference) (*corev1.Pod, error) {
	patch := kube.MergePatch(kube.Fields{"resourceVersion": pod.ResourceVersion, "ownerReferences": owners}, "metadata")
	patched, err := pods.Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil, nil
	}
	return patched, err
}
