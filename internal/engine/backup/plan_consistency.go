package backup

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

const defaultMaxPause = 2 * time.Second

// consistencyGroup is volumes that belong to one instant, because one pod writes to them or one snapshot holds them.
type consistencyGroup struct {
	volumes []*volume
	// writers are the pods, all on one node, each with the names of the volumes that it writes to.
	writers  map[*corev1.Pod][]string
	maxPause time.Duration
	// pausable is false if no pause could help, however long.
	pausable bool
	// annotationCounts is false if the backup forbids pauses, whatever a pod says.
	annotationCounts bool
	snapshots        []*takenSnapshot

	// cause says why its volumes did not reach one instant.
	cause string
	pause time.Duration
}

// writers returns the pods on a node that can write to the volume, each with its names for it.
func (v *volume) writers(pods *podindex.Index) map[*corev1.Pod][]string {
	writers := map[*corev1.Pod][]string{}
	for _, pod := range v.users(pods) {
		names := []string{v.result.Volume}
		if v.claim != nil {
			names = mover.VolumeIn(pod, v.claim.Name)
		}
		if pod.Spec.NodeName != "" && len(mover.Writers(pod, names)) > 0 {
			writers[pod] = names
		}
	}
	return writers
}

// whyNotPausable is for a volume that no last round can take.
func (v *volume) whyNotPausable(writers map[*corev1.Pod][]string) string {
	if v.block() && v.plannedSnapshot == nil {
		return "a block device does not tell what changed"
	}
	return whyNotTogether(writers)
}

// whyNotTogether is for writers that no one mover can pause.
func whyNotTogether(writers map[*corev1.Pod][]string) string {
	nodes := map[string]bool{}
	for pod := range writers {
		nodes[pod.Spec.NodeName] = true
	}
	if len(nodes) > 1 {
		return "they run on several nodes"
	}
	return ""
}

// formConsistencyGroups divides a group's volumes.
func (c *objectCapture) formConsistencyGroups(g *group, pods *podindex.Index) {
	own := make([]consistencyGroup, len(g.volumes))
	for i, v := range g.volumes {
		users := v.users(pods)
		v.hooked = slices.ContainsFunc(g.hooks, func(set hook.Set) bool {
			return len(set.Pre) > 0 && len(set.Post) > 0 && slices.ContainsFunc(users, func(pod *corev1.Pod) bool { return pod.UID == set.Pod.UID })
		})
		writers := v.writers(pods)
		if own[i].cause = v.whyNotPausable(writers); own[i].cause == "" {
			own[i].writers = writers
		}
	}
	sets, _ := joinVolumes(g.volumes, func(i int) []*corev1.Pod { return slices.Collect(maps.Keys(own[i].writers)) })
	for i, v := range g.volumes {
		s := &consistencyGroup{writers: map[*corev1.Pod][]string{}}
		if root := sets.root(i); root == i {
			g.consistencyGroups = append(g.consistencyGroups, s)
		} else {
			s = g.volumes[root].consistencyGroup
		}
		v.consistencyGroup, s.volumes = s, append(s.volumes, v)
		if own[i].cause != "" {
			s.cause = own[i].cause
		}
		for pod, names := range own[i].writers {
			s.writers[pod] = append(s.writers[pod], names...)
		}
	}
	for _, s := range g.consistencyGroups {
		if s.cause == "" {
			s.cause = whyNotTogether(s.writers) // a group snapshot may join the pods of several nodes
		}
		s.pausable, s.maxPause = s.cause == "" && len(s.writers) > 0, c.maxPauseOf(s)
	}
}

// maxPauseOf returns the shortest that the writers allow. A backup that allows none overrules them.
func (c *objectCapture) maxPauseOf(s *consistencyGroup) time.Duration {
	ofBackup := defaultMaxPause
	if given := c.backup.Spec.MaxPause; given != nil {
		ofBackup = given.Duration
	}
	if s.annotationCounts = ofBackup != 0; ofBackup == 0 || len(s.writers) == 0 {
		return ofBackup
	}
	var allowed []time.Duration
	for pod := range s.writers {
		text, annotated := pod.Annotations[v1alpha1.MaxPauseAnnotation]
		own, err := time.ParseDuration(strings.TrimSpace(text))
		if err != nil || own < 0 {
			if own = ofBackup; annotated {
				s.volumes[0].warn(fmt.Sprintf("the annotation %s of pod %s was ignored: %q is not a duration such as 5s", v1alpha1.MaxPauseAnnotation, pod.Name, text))
			}
		}
		allowed = append(allowed, own)
	}
	return slices.Min(allowed)
}

// needsLastRound says that its snapshots could only by chance be of one instant.
func (s *consistencyGroup) needsLastRound() bool {
	first := s.volumes[0].plannedSnapshot
	return s.pausable && slices.ContainsFunc(s.volumes, func(v *volume) bool { return !v.hooked }) &&
		slices.ContainsFunc(s.volumes, func(v *volume) bool { return v.plannedSnapshot != first })
}
