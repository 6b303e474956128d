package transform

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/internal/kube"
)

// UnfilledAnnotation is on a restored claim until it holds its data. Its value is the backup's name.
const UnfilledAnnotation = "cofferdam.dev/unfilled"

// AwaitsDumpAnnotation is on a restored claim until its database has taken the dump. Its value is the backup's name.
const AwaitsDumpAnnotation = "cofferdam.dev/awaits-dump"

// DumpLoadAnnotation is on a pod and its claims. It tells a resumed restore how far it had got with their dump.
const DumpLoadAnnotation = "cofferdam.dev/dump-load"

const (
	boundByControllerAnnotation = "pv.kubernetes.io/bound-by-controller"
	// snapshotSourceFinalizer is on a claim while a snapshot of it is cut. Nothing would take it off a restored one.
	snapshotSourceFinalizer = "snapshot.storage.kubernetes.io/pvc-as-source-protection"
	// cloneSourceFinalizer is the same, while the claim is cloned.
	cloneSourceFinalizer = "provisioner.storage.kubernetes.io/cloning-protection"
)

// sourceFields tell the cluster where a new claim's volume comes from. They can never change.
var sourceFields = []string{"dataSource", "dataSourceRef", "selector"}

var bindingAnnotations = []string{
	boundByControllerAnnotation,
	"pv.kubernetes.io/bind-completed",
	"pv.kubernetes.io/migrated-to",
	kube.SelectedNodeAnnotation,
	"volume.kubernetes.io/storage-provisioner",
	"volume.kubernetes.io/storage-resizer",
	"volume.beta.kubernetes.io/storage-provisioner",
	UnfilledAnnotation, AwaitsDumpAnnotation, DumpLoadAnnotation,
}

// neutralizeClaim unbinds a claim. The restore decides which volume it gets.
func neutralizeClaim(claim node) {
	claim.at("metadata", "annotations").remove(bindingAnnotations...)
	claim.at("metadata").removeValue("finalizers", snapshotSourceFinalizer)
	claim.at("metadata").removeValue("finalizers", cloneSourceFinalizer)
	claim.at("spec").remove("volumeName")
}

// WithoutSource removes a claim's data source and selector, as an interim form, so that it
// gets an empty volume. The source may be gone, and provisioners refuse a selector. These
// fields are immutable, so the claim must be re-created to get them back.
func WithoutSource(claim *unstructured.Unstructured, keepSelector bool) {
	var changes interim
	for _, field := range sourceFields {
		if field != "selector" || !keepSelector {
			changes.set(node(claim.Object).at("spec"), "/spec", field, nil)
		}
	}
	changes.mark(claim)
}

// KeepImmutable copies into saved what no update could change in the live claim:
// its source fields, and its size if that is larger.
func KeepImmutable(saved, live *unstructured.Unstructured) {
	to, from := node(saved.Object).at("spec"), node(live.Object).at("spec")
	for _, field := range sourceFields {
		if to.remove(field); to != nil && from[field] != nil {
			to[field] = from[field]
		}
	}
	size := func(spec node) resource.Quantity {
		quantity, _ := resource.ParseQuantity(spec.at("resources", "requests").text("storage"))
		return quantity
	}
	if grown := size(from); grown.Cmp(size(to)) > 0 {
		to.at("resources", "requests").rewrite("storage", func(string) string { return grown.String() })
	}
}

// neutralizeVolume keeps a volume reserved for a claim of the same name, whatever its UID.
func neutralizeVolume(volume node) {
	volume.at("metadata", "annotations").remove(boundByControllerAnnotation)
	volume.at("spec", "claimRef").remove("uid", "resourceVersion")
}

func (o Options) storageClass(class string) string {
	if mapped, ok := o.StorageClasses[class]; ok {
		return mapped
	}
	return class
}

func (r rewriter) storage(claimOrVolume node) {
	claimOrVolume.at("spec").rewrite("storageClassName", r.class)
	claimOrVolume.at("metadata", "annotations").rewrite(corev1.BetaStorageClassAnnotation, r.class)
}
