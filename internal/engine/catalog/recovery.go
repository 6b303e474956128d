package catalog

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// The annotations that a recovered installation has.
const (
	// RecoveringAnnotation is on the Schedules and locations that were recovered, until the user lets them go. Such a Schedule
	// makes no backups, and none of its backups expires. Its value is WasPaused or WasActive. On a location, it keeps every
	// backup that is older than the location, and its value is what AdoptAnnotation is to have afterwards.
	RecoveringAnnotation = v1alpha1.Group + "/recovering"
	// PredecessorAnnotation, on a location, names the cluster that this one was recovered from, as AdoptAnnotation would.
	// If that cluster backs up again it was never lost, and so this one adopts nothing.
	PredecessorAnnotation = v1alpha1.Group + "/recovered-from"
)

// What a recovered Schedule was in the lost cluster.
const (
	WasPaused = "paused"
	WasActive = "active"
)

// IsRecovering reports whether a Schedule or location has RecoveringAnnotation.
func IsRecovering(object metav1.Object) bool {
	_, marked := object.GetAnnotations()[RecoveringAnnotation]
	return marked
}

// Word is what AdoptAnnotation calls the cluster.
func (c Cluster) Word() string { return makerWord(c) }

// Names reports whether a list in the form of AdoptAnnotation names the maker of a backup.
func Names(list string, b *v1alpha1.Backup) bool {
	return slices.Contains(wordsOf(list), maker(b)) || b.Status.ClusterUID != "" && slices.Contains(wordsOf(list), b.Status.ClusterUID)
}

// JoinWords merges lists in the form of AdoptAnnotation.
func JoinWords(lists ...string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(wordsOf(strings.Join(lists, ","))))), ",")
}

// unlessRehearsing returns an Owner that has adopted nothing if its predecessor has made a backup since it was adopted.
func (o Owner) unlessRehearsing(backups []*v1alpha1.Backup) Owner {
	since := o.adopted[o.predecessor]
	if !since.IsZero() && slices.ContainsFunc(backups, func(b *v1alpha1.Backup) bool {
		return maker(b) == o.predecessor && !o.made(b) && Started(b).After(since)
	}) {
		o.adopted = nil
	}
	return o
}

// awaitsRecovery reports whether a backup stays because a recovery has not ended.
func (o Owner) awaitsRecovery(b *v1alpha1.Backup, policies Policies) bool {
	return policies[ScheduleOf(b)].Recovering || Started(b).Before(o.recoveringSince)
}
