package service

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/option"
)

// Choice says which backups, restores, schedules or locations a request is about. The zero value takes all.
type Choice struct {
	// Names may be UIDs too. If there are any, Selector does not count.
	Names    []string
	Selector *metav1.LabelSelector
}

// Choose returns the chosen ones among all, which it may reorder. noun is what messages call one.
func Choose[T metav1.Object](c Choice, noun string, all []T) ([]T, error) {
	if len(c.Names) == 0 {
		selector, err := metav1.LabelSelectorAsSelector(cmp.Or(c.Selector, &metav1.LabelSelector{}))
		if err != nil {
			return nil, badinput.Errorf("%s: %w", option.Selector, err)
		}
		return slices.DeleteFunc(all, func(item T) bool { return !selector.Matches(WithVeleroLabels(item.GetLabels())) }), nil
	}
	var chosen []T
	taken := map[string]bool{}
	for _, name := range c.Names {
		item, err := Named(noun, name, all)
		if err != nil {
			return nil, err
		}
		if uid := string(item.GetUID()); !taken[uid] {
			chosen, taken[uid] = append(chosen, item), true
		}
	}
	return chosen, nil
}

// Named finds a record by name or UID. Two clients that raced can have stored one name twice.
func Named[T metav1.Object](noun, name string, all []T) (found T, err error) {
	var names, uids []string
	var backups []*v1alpha1.Backup
	for _, item := range all {
		names = append(names, item.GetName())
		if b, isBackup := metav1.Object(item).(*v1alpha1.Backup); isBackup {
			backups = append(backups, b)
		}
		if item.GetName() == name || string(item.GetUID()) == name {
			found, uids = item, append(uids, string(item.GetUID()))
		}
	}
	switch len(uids) {
	case 0:
		if len(backups) > 0 {
			return found, badinput.Errorf("no %s is named %q%s", noun, name, catalog.Suggest(name, OldestFirst(backups), time.Now()))
		}
		return found, badinput.Errorf("no %s is named %q%s", noun, name, badinput.Nearest(name, names))
	case 1:
		return found, nil
	default:
		return found, badinput.Errorf("%d %ss are named %q; use a UID: %s", len(uids), noun, name, strings.Join(uids, ", "))
	}
}

// SortNewestFirst goes by start, or by creation for a run that has not started.
func SortNewestFirst[T metav1.Object](list []T, start func(T) *metav1.Time) {
	started := func(item T) time.Time { return cmp.Or(start(item), new(item.GetCreationTimestamp())).Time }
	slices.Reverse(list) // As in the catalog, of two that began in one second the later in the list is the newer.
	slices.SortStableFunc(list, func(a, b T) int { return started(b).Compare(started(a)) })
}

// OldestFirst returns a list of backups that is newest first in the order that the catalog takes.
func OldestFirst(backups []*v1alpha1.Backup) []*v1alpha1.Backup {
	backups = slices.Clone(backups)
	slices.Reverse(backups)
	return backups
}

// WithVeleroLabels adds Velero's spellings of our labels, which scripts select by.
func WithVeleroLabels(own map[string]string) labels.Set {
	set := labels.Set{}
	for theirs, ours := range map[string]string{catalog.VeleroScheduleLabel: v1alpha1.ScheduleLabel, "velero.io/storage-location": v1alpha1.LocationLabel} {
		if value := own[ours]; value != "" {
			set[theirs] = value
		}
	}
	maps.Copy(set, own)
	return set
}

// Names returns the objects' names.
func Names[T metav1.Object](objects []T) []string {
	names := make([]string, len(objects))
	for i, object := range objects {
		names[i] = object.GetName()
	}
	return names
}
