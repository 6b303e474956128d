package operator

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
)

// shelf is the backups of one location.
type shelf struct {
	location *v1alpha1.BackupStorageLocation
	// repo is nil if it cannot be read from here. backups are then the operator's objects.
	repo    service.Archive
	backups []*v1alpha1.Backup
}

// shelves reads each location once.
type shelves struct {
	*Service

	read map[string]*shelf
}

func (s *Service) newShelves() shelves { return shelves{s, map[string]*shelf{}} }

func (s shelves) of(ctx context.Context, schedule *v1alpha1.Schedule) (*shelf, error) {
	name := cmp.Or(s.options.Location, schedule.Spec.Template.StorageLocation)
	if s.read[name] != nil {
		return s.read[name], nil
	}
	l, err := s.client.Location(ctx, name)
	if err != nil {
		return nil, err
	}
	found := &shelf{location: l, repo: s.openIfAble(ctx, l)}
	if found.repo != nil {
		found.backups, err = found.repo.Backups(ctx)
		found.backups = service.OldestFirst(found.backups)
	} else {
		found.backups, err = s.client.Backups.List(ctx)
		found.backups = slices.DeleteFunc(found.backups, func(b *v1alpha1.Backup) bool { return !In(b, l.Name) || b.Status.RecordUID == "" })
	}
	s.read[name] = found
	return found, err
}

// isKnown reports whether the list of backups can be trusted to be whole.
func (s *shelf) isKnown() bool {
	return s.repo != nil || s.location.Status.Phase == v1alpha1.LocationAvailable && s.location.Status.LastSyncedTime != nil
}

func (s *shelf) cluster() catalog.Cluster {
	return catalog.Cluster{UID: s.location.Status.ClusterUID, Name: s.location.Status.ClusterName}
}

// newest returns nil if there is none. Other clusters may have a Schedule of this name. During a recovery
// only the lost cluster's backups count: what the new cluster has backed up so far may be empty.
func (s *shelf) newest(schedule *v1alpha1.Schedule, good func(*v1alpha1.Backup) bool) *v1alpha1.Backup {
	l := s.location
	ours := catalog.OwnerAt(l, s.cluster()).Owns
	if catalog.IsRecovering(l) {
		makers := catalog.JoinWords(l.Annotations[catalog.RecoveringAnnotation], l.Annotations[catalog.AdoptAnnotation])
		ours = func(b *v1alpha1.Backup) bool { // A cluster that recovers itself is among the makers.
			return catalog.Names(makers, b) && (!s.cluster().Made(b) || catalog.Started(b).Before(l.CreationTimestamp.Time))
		}
	}
	found := catalog.Candidates(catalog.BySchedule(s.backups)[catalog.Label(schedule.Name)], time.Now(), func(b *v1alpha1.Backup) bool { return good(b) && ours(b) })
	if len(found) == 0 {
		return nil
	}
	return found[0]
}

func hasVolumeData(b *v1alpha1.Backup) bool { return b.Status.Volumes[v1alpha1.OutcomeCaptured] > 0 }

// RestoresOfSchedules returns a restore like given for the newest good backup of each Schedule, in the order in which
// to submit them. lacking says which Schedules have backups, or may have, and get none.
func (s *Service) RestoresOfSchedules(ctx context.Context, given *v1alpha1.Restore) (restores []*v1alpha1.Restore, lacking []string, err error) {
	schedules, err := s.client.Schedules.List(ctx)
	if err != nil {
		return nil, nil, err
	}
	good, shelves := catalog.IsGood, s.newShelves()
	if given.Spec.AllowPartiallyFailed {
		good = catalog.IsUsable
	}
	var chosen []*v1alpha1.Backup
	locations := map[*v1alpha1.Backup]string{}
	for _, schedule := range schedules {
		shelf, err := shelves.of(ctx, schedule)
		if err != nil {
			lacking = append(lacking, fmt.Sprintf("schedule %s: %v", schedule.Name, err))
			continue
		}
		switch b := shelf.newest(schedule, good); {
		case b != nil:
			chosen, locations[b] = append(chosen, b), shelf.location.Name
		case !shelf.isKnown():
			lacking = append(lacking, fmt.Sprintf("schedule %s: its location %s is %s", schedule.Name, shelf.location.Name, phaseOfLocation(shelf.location)))
		case shelf.newest(schedule, catalog.IsUsable) != nil:
			lacking = append(lacking, fmt.Sprintf("schedule %s has no Completed backup; %s takes one that lacks something", schedule.Name, option.AllowPartiallyFailed))
		default:
			s.noticef("Schedule %s has no backup, so there is nothing of it to restore.", schedule.Name)
		}
	}
	if len(chosen) == 0 {
		return nil, nil, badinput.Errorf("%s", strings.Join(append([]string{"no schedule has a backup to restore"}, lacking...), "\n  "))
	}
	// Where Schedules overlap, the first restore wins. One without volume data would leave empty claims in the way of the others.
	slices.SortStableFunc(chosen, func(a, b *v1alpha1.Backup) int { return catalog.Started(b).Compare(catalog.Started(a)) })
	withData := slices.DeleteFunc(slices.Clone(chosen), func(b *v1alpha1.Backup) bool { return !hasVolumeData(b) })
	prefix := cmp.Or(given.Name, restore.NameAt("all", time.Now()))
	for i, b := range append(withData, slices.DeleteFunc(chosen, hasVolumeData)...) {
		r := given.DeepCopy()
		r.Name = fmt.Sprintf("%s-%02d-%s", prefix, i+1, catalog.ScheduleOf(b)) // The operator takes those of one second by name.
		r.Spec.BackupName, r.Spec.StorageLocation, r.Spec.ScheduleName, r.Spec.AllowPartiallyFailed = b.Name, locations[b], "", false
		restores = append(restores, r)
	}
	return restores, lacking, nil
}

// FollowRestore waits for a restore that CreateRestore has handed over.
func (s *Service) FollowRestore(ctx context.Context, r *v1alpha1.Restore) (service.Result, error) {
	l, err := s.client.Location(ctx, r.Spec.StorageLocation)
	if err == nil {
		r, err = s.client.Restores.Get(ctx, r.Name)
	}
	if err != nil {
		return service.Result{}, err
	}
	return s.concludeRestore(ctx, r, false, l, true)
}
