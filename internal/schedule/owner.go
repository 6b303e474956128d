package schedule

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// AdoptAnnotation on a BackupStorageLocation lists those whose backups this cluster treats as its own: clusters as UID/NAME,
// or as UID if they had this one's name; "velero" for imported backups; and "unknown" for those that name no cluster.
const AdoptAnnotation = v1alpha1.Group + "/adopt-backups-of"

// Cluster is an installation. A UID does not tell one: a clone of the cluster has the same, as has a second release in it.
type Cluster struct {
	// UID is that of the kube-system namespace.
	UID string
	// Name is the --cluster-name, if one was given.
	Name string
}

func (c Cluster) name() string { return cmp.Or(c.Name, unnamedCluster) }

// Made reports whether the cluster made a backup.
func (c Cluster) Made(b *v1alpha1.Backup) bool {
	other := clusterOf(b)
	return b.Status.ImportedFrom == "" && other.UID == c.UID && other.name() == c.name()
}

func clusterOf(b *v1alpha1.Backup) Cluster { return Cluster{b.Status.ClusterUID, b.Status.ClusterName} }

// Owner tells the backups that a cluster may let expire from the others in a repository.
type Owner struct {
	cluster Cluster
	adopted []string
}

// OwnerAt returns the Owner that a cluster is in one location.
func OwnerAt(location *v1alpha1.BackupStorageLocation, cluster Cluster) Owner {
	adopted := wordsOf(location.Annotations[AdoptAnnotation])
	for _, word := range adopted {
		adopted = append(adopted, makerWord(Cluster{word, cluster.Name}))
	}
	return Owner{cluster, adopted}
}

// Adopts reports whether a location's AdoptAnnotation has a word.
func Adopts(location *v1alpha1.BackupStorageLocation, word string) bool {
	return slices.Contains(wordsOf(location.Annotations[AdoptAnnotation]), word)
}

// Owns reports whether the cluster made or has adopted a backup.
func (o Owner) Owns(b *v1alpha1.Backup) bool {
	return o.cluster.Made(b) || slices.Contains(o.adopted, maker(b))
}

// maker returns the word that adopts a backup.
func maker(b *v1alpha1.Backup) string {
	if b.Status.ImportedFrom != "" || b.Status.ClusterUID == "" {
		return cmp.Or(b.Status.ImportedFrom, "unknown")
	}
	return makerWord(clusterOf(b))
}

// makerWord has a dash where a name has what would part a list.
func makerWord(c Cluster) string { return strings.Join(wordsOf(c.UID+"/"+c.name()), "-") }

func wordsOf(list string) []string {
	return strings.FieldsFunc(strings.ToLower(list), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
