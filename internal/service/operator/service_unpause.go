package operator

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
)

// Unpausing steers UnpauseSchedules.
type Unpausing struct {
	SkipImmediately *bool
	// Force lets recovered Schedules go without a look at the cluster.
	Force bool
}

// UnpauseSchedules returns those that it has dealt with. A recovered one that was paused in the lost cluster stays so unless
// it is named. Letting the last one go adopts the lost cluster's backups. If any of them is not ready, nothing is changed.
func (s *Service) UnpauseSchedules(ctx context.Context, c service.Choice, options Unpausing) (done []*v1alpha1.Schedule, err error) {
	all, err := s.client.Schedules.List(ctx)
	if err != nil {
		return nil, err
	}
	chosen, err := service.Choose(c, s.client.Schedules.Noun, slices.Clone(all))
	if err != nil {
		return nil, err
	}
	staysPaused := func(schedule *v1alpha1.Schedule) bool {
		return len(c.Names) == 0 && schedule.Annotations[catalog.RecoveringAnnotation] == catalog.WasPaused
	}
	locations, err := s.client.Locations.List(ctx)
	if err != nil {
		return nil, err
	}
	locations = slices.DeleteFunc(locations, func(l *v1alpha1.BackupStorageLocation) bool { return !catalog.IsRecovering(l) })
	waiting := slices.DeleteFunc(slices.Clone(all), func(schedule *v1alpha1.Schedule) bool { return !catalog.IsRecovering(schedule) })
	ends := len(locations) > 0 && (len(waiting) > 0 || len(chosen) == len(all)) &&
		!slices.ContainsFunc(waiting, func(schedule *v1alpha1.Schedule) bool { return !slices.Contains(chosen, schedule) })
	// The adoption also exposes old backups to the Schedules that were not recovered, such as those that a GitOps tool has made.
	atStake := slices.DeleteFunc(slices.Clone(all), func(schedule *v1alpha1.Schedule) bool {
		runs := !schedule.Spec.Paused || slices.Contains(chosen, schedule) && !staysPaused(schedule)
		return !runs || !ends && (!catalog.IsRecovering(schedule) || !slices.Contains(chosen, schedule))
	})
	if len(atStake) > 0 && !options.Force {
		if err := s.checkRecovered(ctx, atStake); err != nil {
			return nil, err
		}
	}
	if ends { // The locations go first: a Schedule's own mark keeps its backups meanwhile, and lets the command be run again.
		if err := s.adoptRecovered(ctx, locations); err != nil {
			return nil, err
		}
	}
	for _, schedule := range chosen {
		err := s.client.Schedules.Patch(ctx, schedule, func() {
			schedule.Spec.Paused, schedule.Spec.SkipImmediately = staysPaused(schedule), cmp.Or(options.SkipImmediately, schedule.Spec.SkipImmediately)
			delete(schedule.Annotations, catalog.RecoveringAnnotation)
		})
		if err != nil {
			return done, err
		}
		done = append(done, schedule)
	}
	return done, nil
}

// adoptRecovered ends the recovery of locations.
func (s *Service) adoptRecovered(ctx context.Context, locations []*v1alpha1.BackupStorageLocation) error {
	for _, l := range locations {
		err := s.client.Locations.Patch(ctx, l, func() {
			l.Annotations[catalog.AdoptAnnotation] = catalog.JoinWords(l.Annotations[catalog.AdoptAnnotation], l.Annotations[catalog.RecoveringAnnotation])
			delete(l.Annotations, catalog.RecoveringAnnotation)
		})
		if err != nil {
			return err
		}
	}
	s.noticef("The backups of cluster %s are adopted. Those that no rule keeps go after a day; cofferdam schedule retention shows which.",
		locations[0].Annotations[catalog.PredecessorAnnotation])
	return nil
}

// checkRecovered returns a usage error if any of the Schedules would now make backups that are worse than those it has.
func (s *Service) checkRecovered(ctx context.Context, schedules []*v1alpha1.Schedule) error {
	restores, err := s.ListRestores(ctx, service.Choice{})
	if err != nil {
		return err
	}
	check := readiness{shelves: s.newShelves(), restores: restores, contents: map[string]bool{}}
	reasons := map[string]string{}
	for _, schedule := range schedules {
		if reason, err := check.whyNot(ctx, schedule); err != nil {
			return fmt.Errorf("cannot tell whether the applications of schedule %s are back, and %s does not ask: %w", schedule.Name, option.Force, err)
		} else if reason != "" {
			reasons[schedule.Name] = reason
		}
	}
	if len(reasons) == 0 {
		return nil
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(reasons)) {
		fmt.Fprintf(&text, "\n  %s: %s", name, reasons[name])
	}
	return badinput.Errorf("nothing was unpaused, as new backups could push out the good ones:%s\nRestore with `cofferdam restore create %s`, name only the other schedules, or add %s",
		&text, option.AllSchedules, option.Force)
}

// readiness tells whether recovered Schedules may go.
type readiness struct {
	shelves

	// restores are newest first.
	restores []*v1alpha1.Restore
	// contents says of the namespaces that were looked at whether they hold an application.
	contents map[string]bool
}

// whyNot returns "" if a Schedule may go.
func (r readiness) whyNot(ctx context.Context, schedule *v1alpha1.Schedule) (string, error) {
	shelf, err := r.of(ctx, schedule)
	if err != nil {
		return "", err
	}
	l, b := shelf.location, shelf.newest(schedule, catalog.IsUsable)
	switch {
	case l.Spec.AccessMode == v1alpha1.AccessReadOnly:
		return fmt.Sprintf("its location %s is ReadOnly", l.Name), nil
	case !shelf.isKnown():
		return fmt.Sprintf("its location %s is %s", l.Name, phaseOfLocation(l)), nil
	}
	own := catalog.Cluster{UID: l.Status.ClusterUID, Name: l.Status.ClusterName}
	for _, other := range shelf.backups {
		if catalog.Names(l.Annotations[catalog.PredecessorAnnotation], other) && !own.Made(other) && catalog.Started(other).After(schedule.CreationTimestamp.Time) {
			return fmt.Sprintf("the old cluster is alive: it made backup %s after this recovery began", other.Name), nil
		}
	}
	if b == nil {
		return "", nil // It has no backup to lose.
	}
	b = cmp.Or(shelf.newest(schedule, catalog.IsGood), b)
	if reason, err := r.whatIsMissing(ctx, shelf, b); reason != "" || err != nil {
		return reason, err
	}
	return r.whyNotRestored(ctx, b)
}

// whyNotRestored catches applications that are there without their data, as when a GitOps tool has made them anew.
func (r readiness) whyNotRestored(ctx context.Context, b *v1alpha1.Backup) (string, error) {
	since := slices.DeleteFunc(slices.Clone(r.restores), func(restore *v1alpha1.Restore) bool {
		return cmp.Or(restore.Status.StartTimestamp, &restore.CreationTimestamp).Before(&metav1.Time{Time: catalog.Started(b)})
	})
	at := slices.IndexFunc(since, func(restore *v1alpha1.Restore) bool { return isRestoreOf(restore, b) })
	switch {
	case at >= 0 && since[at].Status.Phase != v1alpha1.PhaseCompleted:
		return fmt.Sprintf("restore %s is %s", since[at].Name, service.PhaseOf(since[at].Status.RunStatus)), nil
	case hasVolumeData(b) && !slices.ContainsFunc(since, func(restore *v1alpha1.Restore) bool { return restore.Status.Volumes[v1alpha1.OutcomeFilled] > 0 }):
		return fmt.Sprintf("backup %s has volume data, and no restore has filled a volume since", b.Name), nil
	}
	return r.whatWasLeft(ctx, b, since)
}

func isRestoreOf(r *v1alpha1.Restore, b *v1alpha1.Backup) bool {
	return cmp.Or(r.Status.BackupName, r.Spec.BackupName) == b.Name
}

// whatWasLeft names the claims that the restores of a backup found in their way, and that no restore has filled.
func (r readiness) whatWasLeft(ctx context.Context, b *v1alpha1.Backup, all []*v1alpha1.Restore) (string, error) {
	leftSome := func(each *v1alpha1.Restore) bool {
		return isRestoreOf(each, b) && each.Status.Volumes[v1alpha1.OutcomeLeft] > 0
	}
	if !slices.ContainsFunc(all, leftSome) {
		return "", nil
	}
	var left []string
	filled := map[string]bool{}
	for _, each := range all {
		if !leftSome(each) && each.Status.Volumes[v1alpha1.OutcomeFilled] == 0 {
			continue
		}
		report, err := r.reportOfRestore(ctx, each.Name)
		if err != nil {
			return "", err
		}
		for _, volume := range report.Volumes {
			switch claim := volume.Namespace + "/" + volume.Claim; {
			case volume.Outcome == v1alpha1.OutcomeFilled:
				filled[claim] = true
			case isRestoreOf(each, b) && volume.Outcome == v1alpha1.OutcomeLeft && volume.Reason == v1alpha1.ReasonClaimExists:
				left = append(left, claim)
			}
		}
	}
	if left = slices.DeleteFunc(left, func(claim string) bool { return filled[claim] }); len(left) == 0 {
		return "", nil
	}
	return fmt.Sprintf("no restore has filled %s, which existed already; %s does", badinput.Enumerate(left), option.InPlace), nil
}
