package backup

import (
	"cmp"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/objects/selection"
)

// unranked is the rank of what the ordered resources do not name.
const unranked = math.MaxInt

// group is volumes and pods that belong together, because pods share claims or claims share a snapshot.
type group struct {
	// volumes are those to capture, in the order of their ranks.
	volumes []*volume
	// consistencyGroups divide the volumes.
	consistencyGroups []*consistencyGroup
	hooks             []hook.Set
	// hookedClaims lists the claims of the pods that have hooks.
	hookedClaims []selection.Key
	rank         int
	// turn is set before its hooks, if it has live copies.
	turn mover.Turn
}

// plannedSnapshots returns each of the group's snapshots once.
func (g *group) plannedSnapshots() (plannedSnapshots []*plannedSnapshot) {
	for _, v := range g.volumes {
		if v.plannedSnapshot != nil && v.plannedSnapshot.volumes[0] == v {
			plannedSnapshots = append(plannedSnapshots, v.plannedSnapshot)
		}
	}
	return plannedSnapshots
}

func (g *group) live() []*volume {
	return slices.DeleteFunc(slices.Clone(g.volumes), func(v *volume) bool { return v.plannedSnapshot != nil })
}

func (g *group) failByHook(err error) {
	for _, v := range g.volumes {
		v.fail(v1alpha1.ReasonHookFailed, "it was not captured: "+err.Error())
	}
}

// unionFind is a union-find over the numbers from 0.
type unionFind []int

func (f *unionFind) add() int {
	*f = append(*f, len(*f))
	return len(*f) - 1
}

func (f unionFind) root(i int) int {
	for f[i] != i {
		f[i] = f[f[i]]
		i = f[i]
	}
	return i
}

func (f unionFind) join(i, j int) {
	i, j = f.root(i), f.root(j)
	f[max(i, j)] = min(i, j)
}

// joinVolumes puts in one set the volumes that share a pod or a snapshot. A volume's number is its index, and ofPod has those of the pods.
func joinVolumes(volumes []*volume, podsOf func(i int) []*corev1.Pod) (sets unionFind, ofPod map[*corev1.Pod]int) {
	ofPod, ofSnapshot := map[*corev1.Pod]int{}, map[*plannedSnapshot]int{}
	for range volumes {
		sets.add()
	}
	for i, v := range volumes {
		for _, pod := range podsOf(i) {
			sets.join(i, memberOf(&sets, ofPod, pod))
		}
		if v.plannedSnapshot != nil {
			sets.join(i, memberOf(&sets, ofSnapshot, v.plannedSnapshot))
		}
	}
	return sets, ofPod
}

// formGroups returns the groups, those that the ordered resources name first. A claim that is not
// captured joins no pods, which would otherwise be frozen together for nothing.
func (c *objectCapture) formGroups(all []*volume, pods knownPods) []*group {
	volumes := slices.DeleteFunc(slices.Clone(all), func(v *volume) bool { return !v.captured() })
	sets, ofPod := joinVolumes(volumes, func(i int) []*corev1.Pod { return volumes[i].users(pods.index) })
	for _, pod := range pods.asking {
		memberOf(&sets, ofPod, pod)
	}

	var groups []*group
	byRoot := map[int]*group{}
	groupOf := func(node, rank int) *group {
		root := sets.root(node)
		if byRoot[root] == nil {
			byRoot[root] = &group{rank: unranked}
			groups = append(groups, byRoot[root])
		}
		byRoot[root].rank = min(byRoot[root].rank, rank)
		return byRoot[root]
	}
	for i, v := range volumes {
		v.rank = c.rankOf(v, pods.index)
		g := groupOf(i, v.rank)
		g.volumes = append(g.volumes, v)
	}
	for _, pod := range pods.all {
		node, involved := ofPod[pod]
		if !involved || pod.DeletionTimestamp != nil || strings.EqualFold(pod.Labels[policy.ExcludeLabel], "true") {
			continue
		}
		if set := hook.ForBackup(policy.NewHookScope, c.backup.Spec.Hooks, pod); !set.Empty() {
			rank := c.rank(kube.Pods, pod.Namespace, pod.Name)
			set.Ordered = rank != unranked
			g := groupOf(node, rank)
			g.hooks = append(g.hooks, set)
			for _, name := range podindex.Claims(pod) {
				g.hookedClaims = append(g.hookedClaims, selection.Key{Namespace: pod.Namespace, Name: name})
			}
		}
	}
	c.sortByRank(groups)
	return groups
}

// memberOf returns the number that stands for key, which is new the first time.
func memberOf[K comparable](sets *unionFind, nodes map[K]int, key K) int {
	if _, known := nodes[key]; !known {
		nodes[key] = sets.add()
	}
	return nodes[key]
}

func (s *scope) sortByRank(groups []*group) {
	slices.SortStableFunc(groups, func(a, b *group) int { return cmp.Compare(a.rank, b.rank) })
	for _, g := range groups {
		slices.SortStableFunc(g.volumes, func(a, b *volume) int { return cmp.Compare(a.rank, b.rank) })
		slices.SortStableFunc(g.hooks, func(a, b hook.Set) int {
			return cmp.Compare(s.rank(kube.Pods, a.Pod.Namespace, a.Pod.Name), s.rank(kube.Pods, b.Pod.Namespace, b.Pod.Name))
		})
	}
}

// rankOf returns a volume's place in the ordered resources: by its claim, its PersistentVolume or a pod.
func (s *scope) rankOf(v *volume, pods *podindex.Index) int {
	rank := unranked
	if v.claim != nil {
		if rank = s.rank(kube.Claims, v.claim.Namespace, v.claim.Name); rank == unranked {
			rank = s.rank(kube.PersistentVolumes, "", v.claim.Spec.VolumeName)
		}
	}
	if rank != unranked {
		return rank
	}
	for _, pod := range v.users(pods) {
		rank = min(rank, s.rank(kube.Pods, pod.Namespace, pod.Name))
	}
	return rank
}

func (s *scope) rank(name schema.GroupResource, namespace, object string) int {
	if rank, ok := s.order.Rank(kube.Resource{Group: name.Group, Plural: name.Resource}, namespace, object); ok {
		return rank
	}
	return unranked
}

func idleHooks(spec v1alpha1.BackupHooks, sets []hook.Set) []string {
	var names []string
	for _, rule := range spec.Resources {
		names = append(names, rule.Name)
	}
	var given []hook.Hook
	for _, set := range sets {
		given = append(append(given, set.Pre...), set.Post...)
	}
	return hook.IdleRules(names, given)
}

// hooks returns those of every group.
func (p *plan) hooks() (sets []hook.Set) {
	for _, g := range p.groups {
		sets = append(sets, g.hooks...)
	}
	return sets
}
