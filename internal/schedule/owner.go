package schedule

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// AdoptAnnotation on a BackupStorageLocation lists those whose backups this cluster treats as its own:
// the UIDs of clusters, "velero" for imported backups, and "unknown" for those that name no cluster.
const AdoptAnnotation = v1alpha1.Group + "/adopt-backups-of"

// Owner tells the backups that a cluster may let expire from the others in a repository.
type Owner struct{ makers []string }

// OwnerAt returns the Owner that a cluster is in one location. clusterUID is that of its kube-system namespace.
func OwnerAt(location *v1alpha1.BackupStorageLocation, clusterUID string) Owner {
	adopted := strings.FieldsFunc(strings.ToLower(location.Annotations[AdoptAnnotation]), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
	return Owner{append(adopted, clusterUID)}
}

// Owns reports whether the cluster made or has adopted a backup.
func (o Owner) Owns(b *v1alpha1.Backup) bool { return slices.Contains(o.makers, maker(b)) }

func maker(b *v1alpha1.Backup) string {
	return cmp.Or(b.Status.ImportedFrom, b.Status.ClusterUID, "unknown")
}
