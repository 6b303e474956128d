package volumes

import (
	"cmp"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/objects/selection"
)

// setTolerances tells each mover who will use its claim, in case the volume imposes owners or modes.
func (r *Restorer) setTolerances(groups []mover.Group, byName map[selection.Key]*Volume) {
	for _, group := range groups {
		for i := range group.Volumes {
			claim, pods := group.Volumes[i].Claim, []*corev1.Pod{group.Pod}
			if v := byName[selection.Key{Namespace: claim.Namespace, Name: claim.Name}]; v != nil {
				pods, group.Volumes[i].Renumber = append(pods, v.sharers...), r.renumbering(v)
			}
			var users []filetree.User
			for _, pod := range pods {
				if pod != nil {
					users = append(users, runsAs(pod, func(volume string) bool { return isClaim(pod, volume, claim.Name) })...)
				}
			}
			group.Volumes[i].Tolerance = r.tolerance(users)
		}
	}
}

func (r *Restorer) renumbering(v *Volume) filetree.Renumbering {
	return r.objects.Edits.Reassigned[v.Saved.Namespace].Files()
}

func (r *Restorer) tolerance(users []filetree.User) *filetree.Tolerance {
	t := &filetree.Tolerance{AcceptAll: r.Restore.Spec.FileOwners == v1alpha1.FileOwnersTarget}
	for _, user := range users {
		if !slices.ContainsFunc(t.Users, func(known filetree.User) bool { return reflect.DeepEqual(known, user) }) {
			t.Users = append(t.Users, user)
		}
	}
	if len(t.Users) == 0 {
		t.Users = []filetree.User{{UID: filetree.UnknownUser}}
	}
	return t
}

// isClaim reports whether a pod's volume is the claim. The template of a StatefulSet does not list those of its claim templates.
func isClaim(pod *corev1.Pod, volume, claim string) bool {
	i := slices.IndexFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == volume })
	switch {
	case i < 0:
		return selection.ClaimStem(claim) == volume+"-"+pod.Name+"-"
	case pod.Spec.Volumes[i].PersistentVolumeClaim != nil:
		return pod.Spec.Volumes[i].PersistentVolumeClaim.ClaimName == claim
	}
	return pod.Spec.Volumes[i].Ephemeral != nil && claim == pod.Name+"-"+volume
}

// runsAs returns the users of the containers that mount a volume. An init container counts only if it keeps
// running, since the others mostly run as root to prepare the volume.
func runsAs(pod *corev1.Pod, isVolume func(name string) bool) (users []filetree.User) {
	shared := cmp.Or(pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
	var groups []uint32
	for _, gid := range shared.SupplementalGroups {
		groups = append(groups, uint32(gid))
	}
	if shared.FSGroup != nil {
		groups = append(groups, uint32(*shared.FSGroup))
	}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c corev1.Container) bool { return c.RestartPolicy == nil })
	for _, c := range slices.Concat(pod.Spec.Containers, sidecars) {
		if !slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return isVolume(m.Name) }) {
			continue
		}
		own := cmp.Or(c.SecurityContext, &corev1.SecurityContext{})
		users = append(users, filetree.User{
			UID:    uint32(*cmp.Or(own.RunAsUser, shared.RunAsUser, new(int64(filetree.UnknownUser)))),
			GID:    uint32(*cmp.Or(own.RunAsGroup, shared.RunAsGroup, new(int64(filetree.UnknownUser)))),
			Groups: groups,
		})
	}
	return users
}
