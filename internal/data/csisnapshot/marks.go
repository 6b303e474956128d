package csisnapshot

import (
	"maps"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/rand"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

// Runs of different versions read each other's marks, so these never change.
const (
	// namePrefix also gives away the contents and volumes that controllers make for our objects.
	namePrefix = "cofferdam-snapshot-"
	// homeLabel names the namespace that has the Lease of an object's run.
	homeLabel = "cofferdam.dev/home"
	// originalAnnotation holds, on a temporary claim, the location of the volume that was snapshotted.
	originalAnnotation = "cofferdam.dev/original-storage"
	// unrecordedLabel is on a kept content until its backup has a record, and names the repository that is to hold that.
	unrecordedLabel = "cofferdam.dev/unrecorded"
	// repositoryLabel names, on a base, the repository that has its copy, and baseAnnotation holds its baseRecord.
	repositoryLabel = "cofferdam.dev/repository"
	baseAnnotation  = "cofferdam.dev/base"
)

// Values of mark.Component.
const (
	// componentOwner stands for a snapshot in the storage system, which goes with it.
	componentOwner = "snapshot"
	// componentAlias refers to a snapshot that must outlive it.
	componentAlias = "snapshot-alias"
	// componentKept is the content of a snapshot that belongs to a finished backup.
	componentKept = "kept-snapshot"
	// componentBase is the content of a snapshot that the next backup is compared with.
	componentBase = "base-snapshot"
)

// Owner is the run that objects are made for.
type Owner struct {
	// Namespace is Cofferdam's own.
	Namespace string
	// Labels and Annotations are those of the run's temporary objects, mark.Runner among them.
	Labels, Annotations map[string]string
}

func (o Owner) meta(r ref, component string) metav1.ObjectMeta {
	labels := map[string]string{mark.Component: component}
	if o.Namespace != "" {
		labels[homeLabel] = o.Namespace
	}
	maps.Copy(labels, o.Labels)
	return metav1.ObjectMeta{Namespace: r.namespace, Name: r.name, Labels: labels, Annotations: maps.Clone(o.Annotations)}
}

func newName() string { return namePrefix + rand.String(16) }

// Ours recognises what serves our snapshots without having the label mark.Temporary.
func Ours(resource schema.GroupResource, obj kube.Object) bool {
	var servedFor string
	switch {
	case resource == kube.PersistentVolumes:
		servedFor = obj.Get("spec.claimRef.name").Str
	case resource == VolumeSnapshots:
		servedFor = groupOf(obj)
	case resource.Group == singleGroup:
		servedFor = obj.Get("spec.volumeSnapshotRef.name").Str
	case resource.Group == groupGroup:
		servedFor = obj.Get("spec.volumeGroupSnapshotRef.name").Str
	}
	return IsTemporaryName(servedFor)
}

// IsTemporaryName recognises the names of the snapshots and claims that a run makes for itself.
func IsTemporaryName(name string) bool { return strings.HasPrefix(name, namePrefix) }

// groupOf returns the VolumeGroupSnapshot that made a VolumeSnapshot, or "".
func groupOf(snapshot kube.Object) string {
	return snapshot.Meta(`ownerReferences.#(kind=="VolumeGroupSnapshot").name`).Str
}
