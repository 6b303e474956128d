// Package nodelocal has what the rest of Cofferdam needs to know about node-local volumes: their labels and their node.
package nodelocal

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/option"
)

const (
	// NodeLabel is the topology key. It is on every node, and on every volume from its creation.
	NodeLabel = "cofferdam.dev/node"
	// ClaimLabel is on a claim while a node has to provision or grow it, and holds that node's NodeLabel.
	ClaimLabel = "cofferdam.dev/served-by"
	// NodeAttribute holds the node's whole name on a PersistentVolume, since a label may be too short for it.
	NodeAttribute = "cofferdam.dev/node-name"
	// DriverLabel holds the driver's name on whatever belongs to one installation.
	DriverLabel = "cofferdam.dev/driver"
	// MissingAnnotation is on a bound PersistentVolume for as long as its node does not find it on its disk.
	MissingAnnotation = "cofferdam.dev/missing"
)

// Home is the node that holds a volume or a snapshot.
type Home struct {
	Node string
	// Label is the node's value of NodeLabel.
	Label string
}

// LabelValue returns a node's value of NodeLabel: its name, shortened with a hash if a label cannot hold it.
func LabelValue(node string) string {
	if len(node) <= validation.LabelValueMaxLength {
		return node
	}
	sum := sha256.Sum256([]byte(node))
	suffix := fmt.Sprintf("-%x", sum[:8])
	return node[:validation.LabelValueMaxLength-len(suffix)] + suffix
}

// HomeOn returns the Home for a node's name.
func HomeOn(node string) Home { return Home{Node: node, Label: LabelValue(node)} }

// HomeOf returns the node of a node-local volume, going by its node affinity, which unlike
// its label cannot be removed. It returns false for any other kind of volume.
func HomeOf(pv *corev1.PersistentVolume) (Home, bool) {
	affinity := pv.Spec.NodeAffinity
	if pv.Spec.CSI == nil || affinity == nil || affinity.Required == nil || len(affinity.Required.NodeSelectorTerms) != 1 {
		return Home{}, false
	}
	for _, need := range affinity.Required.NodeSelectorTerms[0].MatchExpressions {
		if need.Key != NodeLabel || need.Operator != corev1.NodeSelectorOpIn || len(need.Values) != 1 {
			continue
		}
		label := need.Values[0]
		if named := HomeOn(pv.Spec.CSI.VolumeAttributes[NodeAttribute]); named.Label == label {
			return named, true
		}
		return Home{Node: label, Label: label}, true
	}
	return Home{}, false
}

// Gone asks the API server whether the node has been deleted. Only its word that this very
// node does not exist counts: a proxy's 404, like any other error, proves nothing.
func (h Home) Gone(ctx context.Context, client kubernetes.Interface) (bool, error) {
	nodes := client.CoreV1().Nodes()
	_, err := nodes.Get(ctx, h.Node, metav1.GetOptions{})
	if err == nil {
		return false, nil
	}
	var answer *apierrors.StatusError
	if !errors.As(err, &answer) || answer.ErrStatus.Reason != metav1.StatusReasonNotFound || apierrors.IsUnexpectedServerError(err) ||
		answer.ErrStatus.Details == nil || answer.ErrStatus.Details.Name != h.Node {
		return false, fmt.Errorf("find out whether node %s exists: %w", h.Node, err)
	}
	// A volume that was written by hand may know its node only by a shortened label.
	labelled, err := nodes.List(ctx, metav1.ListOptions{LabelSelector: NodeLabel + "=" + h.Label})
	if err != nil {
		return false, fmt.Errorf("find out whether node %s exists: %w", h.Node, err)
	}
	return len(labelled.Items) == 0, nil
}

// Affinity returns the node affinity that HomeOf reads.
func (h Home) Affinity() *corev1.VolumeNodeAffinity {
	here := corev1.NodeSelectorRequirement{Key: NodeLabel, Operator: corev1.NodeSelectorOpIn, Values: []string{h.Label}}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{
		NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{here}}},
	}}
}

// RestoreCommand returns the command that refills a claim whose node is gone.
func RestoreCommand(namespace, claim string) string {
	return fmt.Sprintf("cofferdam restore create %s %s %s/%s", option.ReplaceLost, option.Volume, namespace, claim)
}
