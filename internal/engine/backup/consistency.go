package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// reachInstant follows the first copies of a consistency group. Unless hooks, one snapshot or stillness have
// put its volumes at one instant, it takes a last round. It leaves each snapshot cut.
func (c *volumeCapture) reachInstant(ctx context.Context, s *consistencyGroup) error {
	volumes := slices.DeleteFunc(slices.Clone(s.volumes), func(v *volume) bool { return !v.hasData() })
	if !slices.ContainsFunc(volumes, func(v *volume) bool { return !v.held }) {
		s.reached = v1alpha1.ConsistencyQuiesced
	} else if first := volumes[0].plannedSnapshot; first != nil && !slices.ContainsFunc(volumes, func(v *volume) bool { return v.plannedSnapshot != first }) {
		s.reached = v1alpha1.ConsistencySnapshot
	} else if stillTogether(volumes) {
		s.reached = v1alpha1.ConsistencyStill
	} else if s.cause = cmp.Or(s.cause, c.whyNoLastRound(s)); s.cause == "" {
		err := c.unlessOverwritten(ctx, volumes, func(ctx context.Context) error { return c.takeLastRound(ctx, s, volumes) })
		if errors.Is(err, errOverwritten) {
			return c.failOrStartAgain(ctx, err, volumes...)
		}
		if err != nil {
			return err
		}
	}
	return tryEach(s.snapshots, func(t *takenSnapshot) error {
		if t.cut || !t.volumes[0].captured() {
			return nil
		}
		return c.cut(ctx, t)
	})
}

func (v *volume) hasData() bool { return v.captured() || v.result.Snapshot != "" }

// stillTogether reports whether there was a moment at which every live copy was its volume.
func stillTogether(volumes []*volume) bool {
	for _, v := range volumes {
		if v.stillness.Consistency != v1alpha1.ConsistencyStill ||
			slices.ContainsFunc(volumes, func(other *volume) bool { return other.stillness.Since.After(v.stillness.Until) }) {
			return false
		}
	}
	return true
}

func (c *volumeCapture) whyNoLastRound(s *consistencyGroup) string {
	switch {
	case len(s.writers) == 0:
		return "no pod was known to write to it"
	case s.maxPause == 0 && len(s.volumes) == 1:
		return "pausing is turned off"
	case c.cannotPause != nil:
		return c.cannotPause.Error()
	}
	return ""
}

// takeLastRound returns only an error that ends the run.
func (c *volumeCapture) takeLastRound(ctx context.Context, s *consistencyGroup, volumes []*volume) error {
	round := mover.LastRound{Writers: s.writers, MaxPause: s.maxPause, Label: "last changes of " + volumes[0].result.String()}
	round.Unwatched = slices.ContainsFunc(volumes, (*volume).block)
	volumes = slices.DeleteFunc(slices.Clone(volumes), (*volume).block)
	for _, v := range volumes {
		order := c.orderFor(v, mover.Volume{Claim: v.claim, Pod: v.pod, PodVolume: v.result.Volume})
		order.Snapshot = repository.SnapshotID(v.result.Snapshot)
		round.Volumes = append(round.Volumes, order)
	}
	if len(s.snapshots) > 0 {
		round.Cut = func(ctx context.Context) error {
			return tryEach(s.snapshots, func(t *takenSnapshot) error {
				if !t.volumes[0].captured() {
					return nil
				}
				return c.take(ctx, t)
			})
		}
	}
	taken, err := c.movers.TakeLastRound(ctx, round)
	moving := func(v *volume) bool {
		return v.plannedSnapshot == nil && v.stillness.Consistency != v1alpha1.ConsistencyStill
	}
	if errors.Is(err, mover.ErrNoWriters) && !slices.ContainsFunc(volumes, moving) {
		s.reached = v1alpha1.ConsistencyStill
	}
	if err != nil {
		if s.cause = err.Error(); ctx.Err() != nil || kube.Fatal(ctx, err) {
			return err
		}
		return nil
	}
	s.reached, s.cause, s.pause = taken.Consistency, taken.Cause, taken.Pause
	c.journal.Info("took the last round", "of", namesOf(s.volumes), "reached", string(s.reached), "pause", s.pause, "cause", s.cause)
	for i, result := range taken.Results {
		v := volumes[i]
		if v.result.Database = cmp.Or(v.result.Database, result.Stillness.Database); result.Snapshot != "" {
			// What the first copy had to say of changing files no longer holds.
			result.MovedBytes += v.result.MovedBytes
			v.result.Outcome, v.result.Reason, v.result.Message = v1alpha1.OutcomeCaptured, "", ""
			v.result.Warnings = v.result.Warnings[:v.plannedWarnings]
			result.Fill(&v.result)
		}
	}
	return nil
}

// judge gives each volume of a stored group its consistency.
func (s *consistencyGroup) judge() {
	var databases []*volume
	for _, v := range s.volumes {
		if v.result.Method == v1alpha1.VolumeMethodKeptSnapshot && s.reached == "" && v.result.Database == "" && s.runsDatabase() {
			v.result.Database = v1alpha1.DatabaseOther // nobody may have seen its files
		}
		if v.hasData() && (v.result.Database != "" && !v.result.Database.IsSelfContained() || v.block()) {
			databases = append(databases, v)
		}
	}
	for _, v := range s.volumes {
		if !v.hasData() {
			continue
		}
		if s.pause > 0 {
			v.result.Pause = &metav1.Duration{Duration: s.pause.Round(100 * time.Microsecond)}
		}
		found := v.stillness
		switch {
		case s.reached != "":
			found.Consistency = s.reached
		case found.Consistency == v1alpha1.ConsistencyTorn:
		case slices.Contains(databases, v) && (len(databases) > 1 || v.plannedSnapshot != nil) && len(s.volumes) > 1:
			found.Consistency, found.Cause = v1alpha1.ConsistencyTorn, "it holds a database, and was not captured at the same instant as the pod's other volumes"
		case len(s.volumes) > 1:
			found.Consistency = v1alpha1.ConsistencyPerFile
		}
		if v.result.Quiesced && (found.Consistency == v1alpha1.ConsistencyStill || found.Consistency == v1alpha1.ConsistencySnapshot) {
			found.Consistency = v1alpha1.ConsistencyQuiesced
		}
		v.result.Consistency = found.Consistency
		if found.Consistency == v1alpha1.ConsistencyTorn && v.captured() {
			v.result.Message = fmt.Sprintf("%s, and its writers could not be held still (%s). %s", found.Cause, s.cause, s.remedy(v))
		}
	}
}

var databaseImage = regexp.MustCompile(`postgres|timescale|mysql|maria|percona|mongo|redis|valkey|cassandra|scylla|cockroach|clickhouse|elasticsearch|opensearch|etcd|kafka|mssql|oracle`)

func (s *consistencyGroup) runsDatabase() bool {
	for pod := range s.writers {
		for _, container := range pod.Spec.Containers {
			if databaseImage.MatchString(container.Image) {
				return true
			}
		}
	}
	return false
}

// remedy names the one annotation that mends a torn volume.
func (s *consistencyGroup) remedy(v *volume) string {
	switch database := v.result.Database; {
	case database != "" && database != v1alpha1.DatabaseSQLite && database != v1alpha1.DatabaseOther:
		return fmt.Sprintf("Give the pod the annotation %s=%s", v1alpha1.DumpAnnotation, database)
	case s.pausable:
		return fmt.Sprintf("Give the pod the annotation %s=%s", v1alpha1.MaxPauseAnnotation, max(defaultMaxPause, 5*s.maxPause))
	}
	return fmt.Sprintf("Give the pod the annotations %s and %s, with commands that print the data and read it back", v1alpha1.DumpCommandAnnotation, v1alpha1.LoadCommandAnnotation)
}

// failIfTorn comes last, so that the data is kept like any other.
func failIfTorn(result *v1alpha1.VolumeResult) {
	if result.Consistency == v1alpha1.ConsistencyTorn && result.Outcome == v1alpha1.OutcomeCaptured {
		result.Outcome, result.Reason = v1alpha1.OutcomeFailed, v1alpha1.ReasonTorn
	}
}

func namesOf(volumes []*volume) string {
	var names []string
	for _, v := range volumes {
		names = append(names, v.result.String())
	}
	return strings.Join(names, ", ")
}

// noteCopy records what a mover has stored for the volume.
func (v *volume) noteCopy(result filetree.Result) {
	v.stillness, v.plannedWarnings = result.Stillness, len(v.result.Warnings)
	v.result.Database = cmp.Or(result.Stillness.Database, v.result.Database)
	result.Fill(&v.result)
}
