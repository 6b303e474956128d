package operator

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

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
	if s.client.IsTenant {
		return s.unpauseAsTenant(ctx, chosen, options)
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
	check := readiness{shelves: s.newShelves(), restores: restores, contents: map[string]bool{}, volumes: map[*v1alpha1.Restore]volumesByClaim{}}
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
	// volumes has the reports that were read.
	volumes map[*v1alpha1.Restore]volumesByClaim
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
	for _, other := range shelf.backups {
		if catalog.Names(l.Annotations[catalog.PredecessorAnnotation], other) && !shelf.cluster().Made(other) && catalog.Started(other).After(schedule.CreationTimestamp.Time) {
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
	return r.whyNotRestored(ctx, shelf, schedule, b)
}
