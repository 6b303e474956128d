package catalog

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// AdoptAnnotation on a BackupStorageLocation lists those whose backups this cluster treats as its own: clusters as UID/NAME,
// or as UID if they had this one's name; "velero" for imported backups; and "unknown" for those that name no cluster.
const AdoptAnnotation = v1alpha1.Group + "/adopt-backups-of"

// UnnamedCluster is the name of a cluster that was given none.
const UnnamedCluster = "default"

// AdoptionGrace is how long backups stay after a cluster or a new Schedule has taken them over, whatever its rules say.
const AdoptionGrace = 24 * time.Hour

// Cluster is an installation. A UID does not tell one: a clone of the cluster has the same, as has a second release in it.
type Cluster struct {
	// UID is that of the kube-system namespace.
	UID string
	// Name is the --cluster-name, if one was given.
	Name string
}

func (c Cluster) name() string { return cmp.Or(c.Name, UnnamedCluster) }

// Made reports whether the cluster made a backup.
func (c Cluster) Made(b *v1alpha1.Backup) bool {
	other := clusterOf(b)
	return b.Status.ImportedFrom == "" && other.UID == c.UID && other.name() == c.name()
}

func clusterOf(b *v1alpha1.Backup) Cluster { return Cluster{b.Status.ClusterUID, b.Status.ClusterName} }

// Owner tells the backups that a cluster may let expire from the others in a repository.
type Owner struct {
	cluster Cluster
	// adopted says since when each maker's backups count as the cluster's. The time is zero until the operator has noted it.
	adopted map[string]time.Time
	// direct also owns what `files backup` made under the cluster's name, and all owns everything.
	direct, all bool
	// predecessor is from PredecessorAnnotation. recoveringSince is zero unless the location IsRecovering.
	predecessor     string
	recoveringSince time.Time
}

// OwnerAt returns the Owner that a cluster is in one location.
func OwnerAt(location *v1alpha1.BackupStorageLocation, cluster Cluster) Owner {
	o := Owner{cluster: cluster, adopted: map[string]time.Time{}, predecessor: location.Annotations[PredecessorAnnotation]}
	if IsRecovering(location) {
		o.recoveringSince = location.CreationTimestamp.Time
	}
	for _, word := range wordsOf(location.Annotations[AdoptAnnotation]) {
		since := location.Status.Adopted[word].Time
		o.adopted[word], o.adopted[makerWord(Cluster{word, cluster.Name})] = since, since
	}
	return o
}

// DirectOwner is a command that works on a repository itself. The cluster's UID is empty if it has no cluster.
func DirectOwner(cluster Cluster) Owner { return Owner{cluster: cluster, direct: true} }

// Anyone owns every backup, and so tells what each backup's own cluster would decide.
func Anyone() Owner { return Owner{all: true} }

// Adoptions returns what a location's status is to say of its AdoptAnnotation.
func Adoptions(location *v1alpha1.BackupStorageLocation, now time.Time) map[string]metav1.Time {
	var times map[string]metav1.Time
	for _, word := range wordsOf(location.Annotations[AdoptAnnotation]) {
		since, noted := location.Status.Adopted[word]
		if !noted || IsAhead(since.Time, now) {
			since = metav1.NewTime(now)
		}
		if times == nil {
			times = map[string]metav1.Time{}
		}
		times[word] = since
	}
	return times
}

// Adopts reports whether a location's AdoptAnnotation has a word.
func Adopts(location *v1alpha1.BackupStorageLocation, word string) bool {
	return slices.Contains(wordsOf(location.Annotations[AdoptAnnotation]), word)
}

// Owns reports whether the cluster made or has adopted a backup.
func (o Owner) Owns(b *v1alpha1.Backup) bool {
	_, adopted := o.adopted[maker(b)]
	return adopted || o.made(b)
}

func (o Owner) made(b *v1alpha1.Backup) bool {
	if b.Status.ClusterUID == "" {
		return o.all || o.direct && b.Status.Directory != "" && clusterOf(b).name() == o.cluster.name()
	}
	return o.all || o.cluster.Made(b)
}

// adoptedAt is zero for a backup that the cluster made.
func (o Owner) adoptedAt(b *v1alpha1.Backup, now time.Time) time.Time {
	if o.made(b) {
		return time.Time{}
	}
	if since := o.adopted[maker(b)]; !since.IsZero() {
		return since
	}
	return now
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
