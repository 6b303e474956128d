package mover

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"
)

// anyNoSchedule is for a pod that has no choice of node. It also lets a pod onto a node that is
// down, from which it could not be removed, so the node is checked first.
var anyNoSchedule = corev1.Toleration{Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}

// checkNode spares a mover the wait for a node that cannot start it.
func (r *Runner) checkNode(ctx context.Context, name string) error {
	node, err := r.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return transientf("read the volume's node: %w", err)
	}
	if system := node.Labels[corev1.LabelOSStable]; system != "" && system != "linux" {
		return fmt.Errorf("the volume is on node %s, which runs %s; movers need Linux", name, system)
	}
	if !isReady(node) {
		return transientf("the volume is on node %s, which is not ready", name)
	}
	return nil
}

func (r *Runner) linuxNodes(ctx context.Context, limit int64) (*corev1.NodeList, error) {
	nodes, err := r.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: corev1.LabelOSStable + "=linux", Limit: limit})
	if err != nil {
		return nil, unlessRefused(fmt.Errorf("list nodes: %w", err))
	}
	return nodes, nil
}

// placeNear leaves the node to the scheduler, among those that can reach a volume, which may be nil. A zone may have only tainted ones.
func (r *Runner) placeNear(ctx context.Context, at *place, volume *corev1.PersistentVolume) error {
	const sample = 100
	nodes, err := r.linuxNodes(ctx, sample)
	if err != nil {
		return err
	}
	if volume != nil && volume.Spec.NodeAffinity != nil {
		at.within = volume.Spec.NodeAffinity.Required
	}
	usable := slices.DeleteFunc(nodes.Items, func(node corev1.Node) bool {
		return !isReady(&node) || at.within != nil && storagehelpers.CheckNodeAffinity(volume, node.Labels) != nil
	})
	if at.choices = max(1, min(len(usable), MaxHolders)); !slices.ContainsFunc(usable, at.tolerates) {
		at.tolerations = slices.Concat(at.tolerations, probeTolerations(usable))
	}
	return nil
}

func (p place) tolerates(node corev1.Node) bool {
	return !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !corev1helpers.TolerationsTolerateTaint(klog.Logger{}, p.tolerations, &taint, false)
	})
}

func isReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// onlyNode returns the node that a volume's affinity ties it to, or "" if that is not plain.
func (r *Runner) onlyNode(ctx context.Context, volume *corev1.PersistentVolume) string {
	affinity := volume.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil || len(affinity.Required.NodeSelectorTerms) != 1 {
		return ""
	}
	var selector metav1.LabelSelector
	for _, e := range affinity.Required.NodeSelectorTerms[0].MatchExpressions {
		selector.MatchExpressions = append(selector.MatchExpressions,
			metav1.LabelSelectorRequirement{Key: e.Key, Operator: metav1.LabelSelectorOperator(e.Operator), Values: e.Values})
	}
	parsed, err := metav1.LabelSelectorAsSelector(&selector)
	if err != nil || parsed.Empty() {
		return ""
	}
	nodes, err := r.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: parsed.String(), ResourceVersion: "0"})
	if err != nil || len(nodes.Items) != 1 {
		return ""
	}
	return nodes.Items[0].Name
}

// probeTolerations lets a probe run in a cluster whose working nodes are all tainted.
func probeTolerations(nodes []corev1.Node) (tolerations []corev1.Toleration) {
	for i := range nodes {
		if !isReady(&nodes[i]) {
			continue
		}
		var own []corev1.Toleration
		for _, taint := range nodes[i].Spec.Taints {
			if taint.Effect != corev1.TaintEffectPreferNoSchedule {
				own = append(own, corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect})
			}
		}
		if len(own) == 0 {
			return nil
		}
		tolerations = own
	}
	return tolerations
}
