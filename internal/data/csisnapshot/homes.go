package csisnapshot

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"cofferdam.dev/cofferdam/internal/kube"
)

// Homes finds the node of a node-local volume, which is where its snapshots can be read.
type Homes struct {
	// byLabel maps key=value to the one node that has that label, and to "" if several have.
	byLabel map[string]string
	nodes   []kube.Object
}

// FindHomes lists the nodes.
func FindHomes(ctx context.Context, cluster *kube.Cluster) (Homes, error) {
	all, err := cluster.ListAll(ctx, nodes.collection(""))
	if err != nil {
		return Homes{}, fmt.Errorf("list the nodes: %w", err)
	}
	return newHomes(all), nil
}

func newHomes(all []kube.Object) Homes {
	h := Homes{byLabel: map[string]string{}, nodes: all}
	for _, node := range all {
		for key, value := range node.Labels() {
			if _, shared := h.byLabel[key+"="+value]; shared {
				h.byLabel[key+"="+value] = ""
			} else {
				h.byLabel[key+"="+value] = node.Name
			}
		}
	}
	return h
}

// Of returns the node that a volume is tied to, or "".
func (h Homes) Of(pv *corev1.PersistentVolume) string {
	affinity := pv.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil || len(affinity.Required.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, need := range affinity.Required.NodeSelectorTerms[0].MatchExpressions {
		// A zone may have one node today, but its snapshots do not live on that node.
		zonal := strings.HasSuffix(need.Key, "zone") || strings.HasSuffix(need.Key, "region")
		if need.Operator == corev1.NodeSelectorOpIn && len(need.Values) == 1 && !zonal {
			if node := h.byLabel[need.Key+"="+need.Values[0]]; node != "" {
				return node
			}
		}
	}
	return ""
}

// anyFor returns a working Linux node from which a volume can be reached, or "". It prefers one without taints.
func (h Homes) anyFor(pv *corev1.PersistentVolume) (name string) {
	for _, node := range h.nodes {
		_, ready := node.Condition("Ready", "True")
		if !ready || node.Label(corev1.LabelOSStable) == "windows" || storagehelpers.CheckNodeAffinity(pv, node.Labels()) != nil {
			continue
		}
		if name = node.Name; !node.Get("spec.taints.0").Exists() {
			break
		}
	}
	return name
}
