package shared

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
)

const (
	// RecordNameAnnotation is a backup's name in the repository, on an object that had to take another.
	RecordNameAnnotation = v1alpha1.Group + "/record-name"
)

// IsAnnotatedTrue reports whether a user has switched on an annotation.
func IsAnnotatedTrue(object client.Object, annotation string) bool {
	return strings.EqualFold(strings.TrimSpace(object.GetAnnotations()[annotation]), "true")
}

// IsToRun reports whether a Backup or Restore has yet to be run or resumed.
func IsToRun(object client.Object) bool {
	b, isBackup := object.(*v1alpha1.Backup)
	return !RunStatus(object).Phase.Final() && (!isBackup || catalog.RecordOf(b) == "")
}

// Annotate sets an annotation, or removes it if value is empty.
func Annotate(object client.Object, key, value string) {
	annotations := map[string]string{}
	maps.Copy(annotations, object.GetAnnotations())
	if annotations[key] = value; value == "" {
		delete(annotations, key)
	}
	object.SetAnnotations(annotations)
}

// LabelLocation notes on an object which location has it.
func LabelLocation(object client.Object, l *v1alpha1.BackupStorageLocation) {
	labels := map[string]string{}
	maps.Copy(labels, object.GetLabels())
	labels[v1alpha1.LocationLabel] = catalog.Label(l.Name)
	object.SetLabels(labels)
}

// LocationOf returns the location that an object's label names, or nil.
func LocationOf(object client.Object, locations []v1alpha1.BackupStorageLocation) *v1alpha1.BackupStorageLocation {
	for i := range locations {
		if catalog.Label(locations[i].Name) == object.GetLabels()[v1alpha1.LocationLabel] {
			return &locations[i]
		}
	}
	return nil
}

// PortableMeta returns what of an object's metadata means something outside its cluster.
func PortableMeta(object client.Object) metav1.ObjectMeta {
	portable := metav1.ObjectMeta{
		Name: object.GetName(), UID: object.GetUID(), CreationTimestamp: object.GetCreationTimestamp(),
		Labels: maps.Clone(object.GetLabels()), Annotations: maps.Clone(object.GetAnnotations()),
	}
	delete(portable.Labels, v1alpha1.LocationLabel)
	for _, key := range []string{
		corev1.LastAppliedConfigAnnotation, v1alpha1.CancelAnnotation, v1alpha1.DeleteAnnotation, v1alpha1.AuthorAnnotation, v1alpha1.PartAnnotation,
		catalog.RecordAnnotation, RecordNameAnnotation, catalog.RecordedHoldAnnotation, catalog.AutoHeldAnnotation, catalog.AnsweredAnnotation,
	} {
		delete(portable.Annotations, key)
	}
	if hold := catalog.Hold(object); hold != "" {
		portable.Annotations[v1alpha1.HoldAnnotation] = hold
	}
	return portable
}

// Identity is this cluster, as the owner of backups.
func (o *Operator) Identity() catalog.Cluster {
	return catalog.Cluster{UID: o.ClusterUID, Name: o.Env.ClusterName}
}

// Ownership returns a test for the Backup objects that this cluster made or has adopted.
func (o *Operator) Ownership(locations []v1alpha1.BackupStorageLocation) func(*v1alpha1.Backup) bool {
	owners := map[string]catalog.Owner{}
	for i := range locations {
		owners[catalog.Label(locations[i].Name)] = catalog.OwnerAt(&locations[i], o.Identity())
	}
	return func(b *v1alpha1.Backup) bool {
		owner, located := owners[b.Labels[v1alpha1.LocationLabel]]
		return catalog.RecordOf(b) == "" || located && owner.Owns(b)
	}
}
