package volumes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/objects/selection"
)

// PodGroups puts together the claims of each workload pod, so that they end up on a node where that pod can run.
type PodGroups struct {
	Groups []mover.Group
	byPod  map[string]int
}

// Add takes a claim with the pod that mounts it. That may be a template, or nil.
func (g *PodGroups) Add(pod *corev1.Pod, volume mover.Volume) {
	claim := volume.Claim
	key := claim.Namespace + "/" + claim.Name
	if pod != nil {
		key = fmt.Sprintln(claim.Namespace, pod.Name, pod.Labels)
		if !slices.Contains(podindex.Claims(pod), claim.Name) {
			key += strings.TrimPrefix(claim.Name, selection.ClaimStem(claim.Name)) // the ordinal of a StatefulSet's pod
		}
	}
	if _, known := g.byPod[key]; !known {
		if g.byPod == nil {
			g.byPod = map[string]int{}
		}
		g.byPod[key], g.Groups = len(g.Groups), append(g.Groups, mover.Group{Pod: pod})
	}
	group := &g.Groups[g.byPod[key]]
	group.Volumes = append(group.Volumes, volume)
}

// holderGroups groups the claims by the pods that the restored workloads will run.
func (r *Restorer) holderGroups(ctx context.Context, volumes List) ([]mover.Group, error) {
	if len(volumes.toHold()) == 0 {
		return nil, nil
	}
	err := r.findPods(ctx, volumes)
	var grouped PodGroups
	for _, v := range volumes {
		switch hasDisk := v.Provisioned || v.Live != nil && v.Live.Spec.VolumeName != ""; {
		case v.Fill || v.Clone:
			grouped.Add(v.Pod, v.ForMover())
		case hasDisk && v.Result.Outcome != v1alpha1.OutcomeFailed:
			// It gets no data now, but still decides where its pod can run.
			grouped.Add(v.Pod, mover.Volume{Claim: v.wanted})
		}
	}
	return grouped.Groups, err
}

// findPods gives each volume the pod that decides where its claim belongs.
func (r *Restorer) findPods(ctx context.Context, volumes List) error {
	var users []*objects.Item
	for _, v := range volumes {
		users = append(users, r.usersOf(v)...)
	}
	prepared, err := r.objects.PrepareAll(ctx, users)
	pods := map[*objects.Item]*corev1.Pod{}
	for user, d := range prepared {
		pods[user] = r.objects.PodOf(ctx, user, d)
	}
	for _, v := range volumes {
		v.Pod, v.sharers = nil, nil
		for i, user := range r.usersOf(v) {
			if v.sharers = append(v.sharers, pods[user]); i == 0 {
				v.Pod = pods[user]
			}
		}
	}
	return err
}

// usersOf returns the pods or workloads that best tell how a claim will be used. The first decides where it belongs.
func (r *Restorer) usersOf(v *Volume) []*objects.Item {
	candidates := r.objects.Contents.Users[v.Item]
	if len(candidates) == 0 {
		return nil
	}
	best := placementRank(slices.MinFunc(candidates, func(a, b *objects.Item) int { return placementRank(a) - placementRank(b) }))
	return slices.DeleteFunc(slices.Clone(candidates), func(user *objects.Item) bool { return placementRank(user) != best })
}

// placementRank puts first the user of a claim that best tells where its pod will run: the
// user's edits reach what is restored, and a controller overrules what it owns.
func placementRank(user *objects.Item) int {
	_, owned := kube.PodTemplatePath(objects.ControllerKind(user))
	switch {
	case user.Pending() && !owned:
		return 0
	case user.Pending():
		return 1
	}
	return 2
}
