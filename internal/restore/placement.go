package restore

import (
	"context"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/mover"
	"cofferdam.dev/cofferdam/internal/pick"
	"cofferdam.dev/cofferdam/internal/repository"
)

// holderGroups puts together the claims of each workload pod, so that they end up on a
// node where that pod can run.
func (r *run) holderGroups(ctx context.Context) ([]mover.Group, error) {
	type podKey struct {
		user *item
		// replica tells apart the pods of one StatefulSet, and claims that nothing uses.
		replica string
	}
	var keys []podKey
	var users []*item
	members := map[podKey][]mover.Volume{}
	for _, v := range r.volumes {
		// A claim that gets no data, but has or will have a disk, still decides where its pod can run.
		member := mover.Volume{Claim: v.wanted}
		if v.fill {
			member = mover.Volume{Claim: v.live, Snapshot: repository.SnapshotID(v.saved.Snapshot)}
		} else if v.result.Outcome == v1alpha1.OutcomeFailed || (!v.provisioned && (v.live == nil || v.live.Spec.VolumeName == "")) {
			continue
		}
		key := podKey{replica: v.result.String()}
		if candidates := r.contents.users[v.claim]; len(candidates) > 0 {
			key = podKey{user: slices.MinFunc(candidates, func(a, b *item) int { return placementRank(a) - placementRank(b) })}
			if key.user.is(kube.StatefulSets) {
				key.replica = strings.TrimPrefix(v.claim.key.Name, pick.ClaimStem(v.claim.key.Name))
			}
		}
		if members[key] == nil {
			keys = append(keys, key)
		}
		members[key] = append(members[key], member)
	}
	keys = slices.DeleteFunc(keys, func(key podKey) bool {
		return !slices.ContainsFunc(members[key], func(member mover.Volume) bool { return member.Snapshot != "" })
	})
	for _, key := range keys {
		if key.user != nil {
			users = append(users, key.user)
		}
	}
	var mu sync.Mutex
	pods := map[*item]*corev1.Pod{}
	err := r.each(ctx, users, func(ctx context.Context, user *item, saved kube.Object) error {
		pod := r.podOf(ctx, user, saved)
		mu.Lock()
		defer mu.Unlock()
		pods[user] = pod
		return nil
	})
	var groups []mover.Group
	for _, key := range keys {
		groups = append(groups, mover.Group{Pod: pods[key.user], Volumes: members[key]})
	}
	return groups, err
}

// placementRank puts first the user of a claim that best tells where its pod will run: the
// user's edits reach what is restored, and a controller overrules what it owns.
func placementRank(user *item) int {
	_, owned := kube.PodTemplatePath(controllerKind(user))
	switch {
	case user.pending() && !owned:
		return 0
	case user.pending():
		return 1
	}
	return 2
}

// podOf returns the pod that a workload will run, or nil: a workload that cannot be prepared
// is reported when its turn comes.
func (r *run) podOf(ctx context.Context, user *item, saved kube.Object) *corev1.Pod {
	d, err := r.prepare(user, saved)
	if err != nil {
		return nil
	}
	fields, _ := kube.PodTemplatePath(user.kind.name)
	template, _, _ := unstructured.NestedMap(d.obj.Object, fields...)
	pod := &corev1.Pod{}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(template, pod) != nil {
		return nil
	}
	pod.Namespace, pod.Name, pod.OwnerReferences = user.result.Namespace, user.result.Name, d.owners
	if user.is(kube.Pods) && r.lacksNode(ctx, pod.Spec.NodeName) {
		pod.Spec.NodeName = ""
	}
	return pod
}
