package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/usage"
)

// choice is how get and delete are told which records to take. The zero value takes all.
type choice struct {
	names    []string
	selector *metav1.LabelSelector
}

func (c choice) check() error {
	if len(c.names) > 0 && c.selector != nil {
		return usage.Errorf("give names or --selector, not both")
	}
	return nil
}

// backups returns the chosen backups, newest first.
func (c choice) backups(ctx context.Context, repo *repository.Repository) ([]*v1alpha1.Backup, error) {
	records, err := repo.Backups(ctx)
	if err != nil {
		return nil, err
	}
	all := make([]*v1alpha1.Backup, len(records))
	for i := range records {
		all[i] = &records[i].Backup
		all[i].TypeMeta = typeMeta(v1alpha1.BackupKind)
		markUnreadable(&all[i].Status.RunStatus, records[i].Err)
	}
	sortNewestFirst(all, func(b *v1alpha1.Backup) *metav1.Time { return b.Status.StartTimestamp })
	return choose(c, "backup", all)
}

// restores returns the chosen restores, newest first.
func (c choice) restores(ctx context.Context, repo *repository.Repository) ([]*v1alpha1.Restore, error) {
	records, err := repo.Restores(ctx)
	if err != nil {
		return nil, err
	}
	all := make([]*v1alpha1.Restore, len(records))
	for i := range records {
		all[i] = &records[i].Restore
		all[i].TypeMeta = typeMeta(v1alpha1.RestoreKind)
		markUnreadable(&all[i].Status.RunStatus, records[i].Err)
	}
	sortNewestFirst(all, func(r *v1alpha1.Restore) *metav1.Time { return r.Status.StartTimestamp })
	return choose(c, "restore", all)
}

// phaseUnreadable is shown, never stored, for a record that is damaged or newer than this program.
const phaseUnreadable v1alpha1.Phase = "Unreadable"

func markUnreadable(status *v1alpha1.RunStatus, err error) {
	if err != nil {
		status.Phase, status.FailureReason = phaseUnreadable, err.Error()
	}
}

func sortNewestFirst[T metav1.Object](list []T, start func(T) *metav1.Time) {
	started := func(item T) time.Time { return cmp.Or(start(item), &metav1.Time{}).Time }
	slices.SortFunc(list, func(a, b T) int {
		return cmp.Or(started(b).Compare(started(a)), strings.Compare(a.GetName(), b.GetName()))
	})
}

func choose[T metav1.Object](c choice, noun string, all []T) ([]T, error) {
	if len(c.names) == 0 {
		selector, err := metav1.LabelSelectorAsSelector(cmp.Or(c.selector, &metav1.LabelSelector{}))
		if err != nil {
			return nil, usage.Errorf("--selector: %w", err)
		}
		return slices.DeleteFunc(all, func(item T) bool { return !selector.Matches(labels.Set(item.GetLabels())) }), nil
	}
	var chosen []T
	taken := map[string]bool{}
	for _, name := range c.names {
		item, err := named(noun, name, all)
		if err != nil {
			return nil, err
		}
		if uid := string(item.GetUID()); !taken[uid] {
			chosen, taken[uid] = append(chosen, item), true
		}
	}
	return chosen, nil
}

// named finds a record by name or UID. Two clients that raced can have stored one name twice.
func named[T metav1.Object](noun, name string, all []T) (found T, err error) {
	var names, uids []string
	for _, item := range all {
		names = append(names, item.GetName())
		if item.GetName() == name || string(item.GetUID()) == name {
			found, uids = item, append(uids, string(item.GetUID()))
		}
	}
	switch len(uids) {
	case 0:
		return found, usage.Errorf("no %s is named %q%s", noun, name, usage.Nearest(name, names))
	case 1:
		return found, nil
	default:
		return found, usage.Errorf("%d %ss are named %q; use a UID: %s", len(uids), noun, name, strings.Join(uids, ", "))
	}
}
