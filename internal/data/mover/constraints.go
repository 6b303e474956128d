package mover

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
)

// takeNodeConstraints limits a holder to the nodes that the workload could run on.
func takeNodeConstraints(holder *corev1.PodSpec, workload *corev1.Pod) {
	workload = workload.DeepCopy()
	holder.NodeSelector = workload.Spec.NodeSelector
	if workload.Spec.Affinity == nil || workload.Spec.Affinity.NodeAffinity == nil {
		return
	}
	affinity := workload.Spec.Affinity.NodeAffinity
	// A DaemonSet pins each pod to a node by name, and makes new pods for other nodes.
	if owner := metav1.GetControllerOf(workload); owner != nil && owner.Kind == "DaemonSet" {
		affinity.RequiredDuringSchedulingIgnoredDuringExecution = nil
	}
	holder.Affinity = &corev1.Affinity{NodeAffinity: affinity}
}

// takePodConstraints makes holders stand to each other as their workload pods would, so that
// new volumes are provisioned where those pods can use them. Labels are renamed, or the
// workload's controller and Services would take a holder for their own.
func takePodConstraints(holder, workload *corev1.Pod) {
	for key, value := range workload.Labels {
		holder.Labels[privateKey(key)] = value
	}
	selector := func(original *metav1.LabelSelector, same, different []string) *metav1.LabelSelector {
		return privateSelector(resolveKeys(original, workload.Labels, same, different), holder.Labels[mark.Runner])
	}
	for _, spread := range workload.Spec.TopologySpreadConstraints {
		spread.LabelSelector, spread.MatchLabelKeys = selector(spread.LabelSelector, spread.MatchLabelKeys, nil), nil
		holder.Spec.TopologySpreadConstraints = append(holder.Spec.TopologySpreadConstraints, spread)
	}
	private := func(weight int32, term corev1.PodAffinityTerm) corev1.WeightedPodAffinityTerm {
		return corev1.WeightedPodAffinityTerm{Weight: weight, PodAffinityTerm: corev1.PodAffinityTerm{
			TopologyKey: term.TopologyKey, LabelSelector: selector(term.LabelSelector, term.MatchLabelKeys, term.MismatchLabelKeys),
		}}
	}
	apart, together := podAffinities(workload)
	var away corev1.PodAntiAffinity
	var near corev1.PodAffinity
	for _, term := range apart.RequiredDuringSchedulingIgnoredDuringExecution {
		// The original term keeps the holder from replicas that are running already.
		away.RequiredDuringSchedulingIgnoredDuringExecution = append(away.RequiredDuringSchedulingIgnoredDuringExecution,
			private(0, term).PodAffinityTerm, amongWorkloads(term, workload))
	}
	for _, term := range apart.PreferredDuringSchedulingIgnoredDuringExecution {
		away.PreferredDuringSchedulingIgnoredDuringExecution = append(away.PreferredDuringSchedulingIgnoredDuringExecution,
			private(term.Weight, term.PodAffinityTerm))
	}
	for _, term := range together.RequiredDuringSchedulingIgnoredDuringExecution {
		// Only preferred: the pod that it wants for a neighbour may have no holder.
		near.PreferredDuringSchedulingIgnoredDuringExecution = append(near.PreferredDuringSchedulingIgnoredDuringExecution,
			private(100, term), corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: amongWorkloads(term, workload)})
	}
	affinity := affinityOf(&holder.Spec)
	affinity.PodAntiAffinity, affinity.PodAffinity = &away, &near
}

// amongWorkloads returns a term that means on a holder what it meant on the workload.
func amongWorkloads(term corev1.PodAffinityTerm, workload *corev1.Pod) corev1.PodAffinityTerm {
	term.LabelSelector = resolveKeys(term.LabelSelector, workload.Labels, term.MatchLabelKeys, term.MismatchLabelKeys)
	term.MatchLabelKeys, term.MismatchLabelKeys = nil, nil
	if term.LabelSelector != nil {
		term.LabelSelector.MatchExpressions = append(term.LabelSelector.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: mark.Runner, Operator: metav1.LabelSelectorOpDoesNotExist})
	}
	return term
}

func podAffinities(pod *corev1.Pod) (apart corev1.PodAntiAffinity, together corev1.PodAffinity) {
	if affinity := pod.Spec.Affinity; affinity != nil {
		if affinity.PodAntiAffinity != nil {
			apart = *affinity.PodAntiAffinity
		}
		if affinity.PodAffinity != nil {
			together = *affinity.PodAffinity
		}
	}
	return apart, together
}

// resolveKeys returns a copy of a selector with matchLabelKeys and mismatchLabelKeys merged in.
func resolveKeys(selector *metav1.LabelSelector, labels map[string]string, same, different []string) *metav1.LabelSelector {
	if selector == nil {
		return nil
	}
	selector = selector.DeepCopy()
	for _, key := range slices.Concat(same, different) {
		operator := metav1.LabelSelectorOpIn
		if slices.Contains(different, key) {
			operator = metav1.LabelSelectorOpNotIn
		}
		if value, ok := labels[key]; ok {
			selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
		}
	}
	return selector
}

// privateSelector matches the holders of one runner whose workloads the selector matches.
func privateSelector(selector *metav1.LabelSelector, runner string) *metav1.LabelSelector {
	if selector == nil {
		return nil
	}
	private := &metav1.LabelSelector{MatchLabels: map[string]string{mark.Runner: runner}}
	for key, value := range selector.MatchLabels {
		private.MatchLabels[privateKey(key)] = value
	}
	for _, requirement := range selector.MatchExpressions {
		requirement.Key = privateKey(requirement.Key)
		private.MatchExpressions = append(private.MatchExpressions, requirement)
	}
	return private
}

func privateKey(key string) string {
	sum := sha256.Sum256([]byte(key))
	return fmt.Sprintf("holder.cofferdam.dev/%x", sum[:10])
}

// spreadKey is the same for pods that are kept apart from each other, and "" for a pod that
// is kept apart from none.
func spreadKey(pod *corev1.Pod) string {
	if pod == nil {
		return ""
	}
	var selectors []string
	apart, _ := podAffinities(pod)
	for _, term := range apart.RequiredDuringSchedulingIgnoredDuringExecution {
		selectors = append(selectors, metav1.FormatLabelSelector(term.LabelSelector))
	}
	for _, term := range apart.PreferredDuringSchedulingIgnoredDuringExecution {
		selectors = append(selectors, metav1.FormatLabelSelector(term.PodAffinityTerm.LabelSelector))
	}
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		selectors = append(selectors, metav1.FormatLabelSelector(spread.LabelSelector))
	}
	return strings.Join(selectors, ";")
}

// requireNode pins a pod, but leaves it to the scheduler, which alone binds waiting claims.
func requireNode(spec *corev1.PodSpec, node string) {
	spec.Tolerations = append(spec.Tolerations, anyNoSchedule)
	nodeAffinityOf(spec).RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{nodeNamed(node)},
	}
}

// isPinned reports whether a pod asks for one node by name, so that no new node could help it.
func isPinned(pod *corev1.Pod) bool {
	required := nodeAffinityOf(pod.Spec.DeepCopy()).RequiredDuringSchedulingIgnoredDuringExecution
	return required != nil && slices.ContainsFunc(required.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool { return len(term.MatchFields) > 0 })
}

// spreadOverNodes is for a mover that may run on any node, or on any that within selects.
func spreadOverNodes(spec *corev1.PodSpec, within *corev1.NodeSelector) {
	if within != nil {
		nodeAffinityOf(spec).RequiredDuringSchedulingIgnoredDuringExecution = within
	}
	spec.NodeSelector = map[string]string{corev1.LabelOSStable: "linux"}
	spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		MaxSkew: 1, TopologyKey: corev1.LabelHostname, WhenUnsatisfiable: corev1.ScheduleAnyway,
		LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{mark.Component: mark.Mover}},
	}}
}

func preferNode(spec *corev1.PodSpec, node string) {
	preferred := &nodeAffinityOf(spec).PreferredDuringSchedulingIgnoredDuringExecution
	*preferred = append(*preferred, corev1.PreferredSchedulingTerm{Weight: 100, Preference: nodeNamed(node)})
}

func nodeNamed(name string) corev1.NodeSelectorTerm {
	return corev1.NodeSelectorTerm{MatchFields: []corev1.NodeSelectorRequirement{
		{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{name}},
	}}
}

func affinityOf(spec *corev1.PodSpec) *corev1.Affinity {
	if spec.Affinity == nil {
		spec.Affinity = &corev1.Affinity{}
	}
	return spec.Affinity
}

func nodeAffinityOf(spec *corev1.PodSpec) *corev1.NodeAffinity {
	affinity := affinityOf(spec)
	if affinity.NodeAffinity == nil {
		affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	return affinity.NodeAffinity
}
