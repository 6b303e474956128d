package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/kube"
)

// maxNodesSearched bounds the search for a hostPath volume that names no node.
const maxNodesSearched = 16

// namesNoNode reports whether a volume is a different directory on each node, with nothing
// to tell the scheduler which one has the data.
func namesNoNode(volume *corev1.PersistentVolume) bool {
	return volume != nil && volume.Spec.HostPath != nil && volume.Spec.NodeAffinity == nil
}

// findHostPath returns the node that has the data of such a volume, or "" if none has any.
// A holder on any other node would show an empty directory.
func (r *Runner) findHostPath(ctx context.Context, v Volume, volume *corev1.PersistentVolume) (string, error) {
	if node := v.Claim.Annotations[kube.SelectedNodeAnnotation]; node != "" {
		return node, nil
	}
	nodes, err := r.linuxNodes(ctx, maxNodesSearched)
	if err != nil {
		return "", err
	}
	unknown := func(why string) error {
		return fmt.Errorf("cannot tell which node holds hostPath volume %s, which names none and is not in use (%s): "+
			"annotate the claim with %s=NODE", volume.Name, why, kube.SelectedNodeAnnotation)
	}
	if nodes.Continue != "" {
		return "", unknown(fmt.Sprintf("there are over %d nodes", maxNodesSearched))
	}
	if len(nodes.Items) == 1 { // there is no wrong one
		return nodes.Items[0].Name, nil
	}
	for i := range nodes.Items {
		if !isReady(&nodes.Items[i]) {
			return "", unknown("node " + nodes.Items[i].Name + " is not ready")
		}
	}
	found, err := r.nodesWithData(ctx, nodes.Items, v, volume)
	if err == nil && len(found) > 1 {
		return "", unknown(strings.Join(found, " and ") + " each have files there")
	}
	return strings.Join(found, ""), err
}

func (r *Runner) nodesWithData(ctx context.Context, nodes []corev1.Node, v Volume, volume *corev1.PersistentVolume) ([]string, error) {
	found := make([]string, len(nodes))
	group, ctx := errgroup.WithContext(ctx)
	for i := range nodes {
		group.Go(func() error {
			seen, err := r.move(ctx, order{
				task: agent.Task{Operation: agent.Look}, work: work{Label: v.label()}, turn: v.Turn.id,
				place: place{node: nodes[i].Name, path: volume.Spec.HostPath.Path, volume: volume},
			})
			if errors.Is(err, errNoHostPath) {
				return nil
			}
			if err == nil && !seen.Empty {
				found[i] = nodes[i].Name
			}
			return err
		})
	}
	err := group.Wait()
	return slices.DeleteFunc(found, func(node string) bool { return node == "" }), err
}
