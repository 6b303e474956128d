package transform

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/helm"
)

// MapManagers applies the namespace mappings to what deployment tools record: which tool owns
// an object, and which objects a tool owns. Without it, the tools of a clone would change the
// original. Call it before MapNamespaces, with the object's status in place.
func (o Options) MapManagers(resource schema.GroupResource, obj *unstructured.Unstructured) (warnings []string) {
	if len(o.Namespaces) == 0 {
		return nil
	}
	root := node(obj.Object)
	metadata := root.at("metadata")
	moves := o.Moves(resource, obj)

	metadata.at("annotations").rewrite(helm.NamespaceAnnotation, o.Namespace)
	for _, label := range fluxOwnerLabels {
		metadata.at("labels").rewrite(label, o.Namespace)
	}
	o.mapArgoTracking(metadata, moves)
	metadata.removeEmpty("annotations", "labels")

	target := root.at("spec").text("targetNamespace")
	followed := cmp.Or(o.Operators, operators.Builtin()).MapNamespaces(resource, obj.Object, o.Namespace)
	switch resource.String() {
	case "kustomizations.kustomize.toolkit.fluxcd.io":
		return o.mapKustomization(root, moves, o.maps(target))
	case "helmreleases.helm.toolkit.fluxcd.io":
		o.mapHelmRelease(root, moves, target)
	case "applications.argoproj.io":
		return stopApplication(root, moves, followed)
	case "applicationsets.argoproj.io":
		return stopApplication(root.at("spec", "template"), moves, followed)
	case kube.ConfigMaps.String():
		if metadata.at("labels").text("cli-utils.sigs.k8s.io/inventory-id") != "" && root.at("data") != nil {
			root["data"] = o.mapInventoryKeys(root.at("data"), moves)
		}
	}
	return nil
}

// Moves reports whether the namespace mappings put an object somewhere else.
func (o Options) Moves(resource schema.GroupResource, obj *unstructured.Unstructured) bool {
	return o.maps(obj.GetNamespace()) || resource == kube.Namespaces && o.maps(obj.GetName())
}

func (o Options) maps(namespace string) bool { return o.Namespace(namespace) != namespace }

// mapObjectID maps NAMESPACE_NAME_GROUP_KIND, by which Flux and kpt list what they own.
func (o Options) mapObjectID(id string) string {
	if name, isNamespace := strings.CutSuffix(id, "__Namespace"); isNamespace {
		return "_" + o.Namespace(strings.TrimPrefix(name, "_")) + "__Namespace"
	}
	return o.mapBefore("_")(id)
}

// mapBefore maps the namespace in names of the form NAMESPACE SEPARATOR REST.
func (o Options) mapBefore(separator string) func(string) string {
	return func(name string) string {
		if namespace, rest, qualified := strings.Cut(name, separator); qualified {
			return o.Namespace(namespace) + separator + rest
		}
		return name
	}
}

// mapInventoryKeys maps the object IDs in kpt's inventory. If the inventory itself moves,
// it drops the objects that stay behind, as they belong to the original.
func (o Options) mapInventoryKeys(ids node, moves bool) map[string]any {
	mapped := map[string]any{}
	for id, value := range ids {
		if to := o.mapObjectID(id); to != id || !moves {
			mapped[to] = value
		}
	}
	return mapped
}

// MapValue applies the mappings to a chart's value whose key says what it holds, such as namespaceOverride.
func (o Options) MapValue(key, value string) string {
	switch key = strings.ToLower(key); {
	case strings.Contains(key, "namespace"):
		return o.Namespace(value)
	case strings.Contains(key, "storageclass"):
		return o.storageClass(value)
	case strings.HasSuffix(key, "image") || strings.HasSuffix(key, "registry") || key == "repository":
		return o.image(value)
	}
	return value
}
