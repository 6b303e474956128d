package objects

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

// stage is an object's place in the order of a restore. Within one, objects go in parallel.
type stage uint8

// The stages, in order.
const (
	stageDefinitions stage = iota
	// Classes, accounts and roles: what configuration refers to.
	stageFoundations
	// Secrets and ConfigMaps come before all that could have a controller look for one, and make it anew.
	stageContent
	// Services with a port of their own, before the cluster can hand it to another.
	stageAddresses
	stageConfiguration
	stageVolumes
	StageClaims
	// Existing pods go in before a LimitRange could refuse them, and new ones after it, for its defaults.
	stagePods
	stageLimits
	StageWorkloads
	// Owner references are linked here. What follows could have refused any of the above. Those
	// that concern pods are in place before the workloads, in a form that sees only pods.
	stageQuotas
	stageAdmission
	// The objects of an aggregated API can only follow its APIService.
	stageAggregated
)

var stages = map[schema.GroupResource]stage{
	kube.CRDs: stageDefinitions, kube.Namespaces: stageDefinitions,

	kube.StorageClasses: stageFoundations, kube.PriorityClasses: stageFoundations, kube.RuntimeClasses: stageFoundations,
	kube.IngressClasses: stageFoundations, kube.VolumeAttributesClasses: stageFoundations, kube.VolumeSnapshotClasses: stageFoundations,
	kube.ServiceAccounts: stageFoundations, kube.Roles: stageFoundations, kube.ClusterRoles: stageFoundations,

	kube.Secrets: stageContent, kube.ConfigMaps: stageContent,

	kube.PersistentVolumes: stageVolumes,
	kube.Claims:            StageClaims,
	kube.Pods:              stagePods,
	kube.LimitRanges:       stageLimits,

	kube.ControllerRevisions: StageWorkloads,
	// An Ingress sets controllers off as a custom resource does, and may own some, such as Certificates.
	kube.Ingresses: StageWorkloads,

	kube.ResourceQuotas: stageQuotas,
	kube.APIServices:    stageAdmission,
}

func stageOf(k *kind, obj kube.Object, edits transform.Options) stage {
	if stage, listed := stages[k.Name]; listed {
		return stage
	}
	_, isWorkload := kube.PodTemplatePath(k.Name)
	switch {
	case k.Name.Group == kube.ValidatingWebhooks.Group:
		return stageAdmission
	case isWorkload || k.Captured.Custom():
		return StageWorkloads
	case k.Name == kube.Services && edits.PinsAddress(obj):
		return stageAddresses
	}
	return stageConfiguration
}

// waves splits a stage so that dependents come before their owners: a controller that
// found its dependents missing would make new ones. Resources also follow those that the operator rules put first.
func (r *Restorer) waves(items []*Item) [][]*Item {
	height := make(map[*Item]int)
	inStage := make(map[*Item]bool, len(items))
	// Ownership can form cycles, so the climb is bounded.
	const maxHeight = 32
	for _, it := range items {
		inStage[it], height[it] = true, min(r.Operators.Rank(it.Kind.Name), maxHeight)
	}
	var raise func(it *Item, to int)
	raise = func(it *Item, to int) {
		for _, owner := range it.Owners {
			if inStage[owner] && height[owner] < to && to <= maxHeight {
				height[owner] = to
				raise(owner, to+1)
			}
		}
	}
	for _, it := range items {
		raise(it, height[it]+1)
	}
	split := make([][]*Item, maxHeight+1)
	for _, it := range items {
		split[height[it]] = append(split[height[it]], it)
	}
	return slices.DeleteFunc(split, func(wave []*Item) bool { return len(wave) == 0 })
}

// apiServiceGroup returns the group that an APIService named VERSION.GROUP serves.
func apiServiceGroup(name string) string {
	_, group, _ := strings.Cut(name, ".")
	return group
}

func (s stage) String() string {
	return [...]string{
		"definitions", "foundations", "content", "addresses", "configuration", "volumes", "claims", "pods", "limits", "workloads", "quotas", "admission", "aggregated",
	}[s]
}
