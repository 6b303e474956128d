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
func (c *volumeCapture) reachInstant(ctx context.Context, g *group, s *consistencyGroup) error {
	volumes := slices.DeleteFunc(slices.Clone(s.volumes), func(v *volume) bool { return !v.hasData() })
	switch {
	case every(volumes, func(v *volume) bool {
		return v.plannedSnapshot != nil && v.plannedSnapshot == volumes[0].plannedSnapshot
	}):
		reach(volumes, v1alpha1.ConsistencySnapshot)
	case stillTogether(volumes):
		reach(volumes, v1alpha1.ConsistencyStill)
	// A database that changed under its hooks was not held by them.
	case every(volumes, func(v *volume) bool { return v.hooked && v.found.Consistency != v1alpha1.ConsistencyTorn }):
		reach(volumes, v1alpha1.ConsistencyQuiesced)
		s.cause = "its hooks did not hold for the whole capture"
	default:
		if s.cause = cmp.Or(s.cause, c.whyNoLastRound(s)); s.cause != "" {
			break
		}
		err := c.unlessOverwritten(ctx, volumes, func(ctx context.Context) error { return c.takeLastRounds(ctx, g, s, volumes) })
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
		if v.found.Consistency != v1alpha1.ConsistencyStill ||
			slices.ContainsFunc(volumes, func(other *volume) bool { return other.found.Since.After(v.found.Until) }) {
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

func every(volumes []*volume, is func(*volume) bool) bool {
	return !slices.ContainsFunc(volumes, func(v *volume) bool { return !is(v) })
}

func reach(volumes []*volume, consistency v1alpha1.Consistency) {
	for _, v := range volumes {
		v.reached = consistency
	}
}

// takeLastRounds tries the databases' volumes alone if all together are too much to even begin a pause.
func (c *volumeCapture) takeLastRounds(ctx context.Context, g *group, s *consistencyGroup, volumes []*volume) error {
	err := c.takeLastRound(ctx, g, s, volumes)
	databases := slices.DeleteFunc(slices.Clone(volumes), func(v *volume) bool { return v.result.Database == "" })
	if err != nil || volumes[0].reached != "" || s.pause > 0 || s.maxPause == 0 || len(s.snapshots) > 0 || len(databases) == 0 || len(databases) == len(volumes) {
		return err
	}
	if stillTogether(databases) {
		reach(databases, v1alpha1.ConsistencyStill)
		return nil
	}
	return c.takeLastRound(ctx, g, s, databases)
}

// takeLastRound returns only an error that ends the run.
func (c *volumeCapture) takeLastRound(ctx context.Context, g *group, s *consistencyGroup, all []*volume) error {
	round := mover.LastRound{Writers: s.writers, MaxPause: s.maxPause, Turn: g.turn, Label: "last changes of " + all[0].result.String()}
	round.Unwatched = slices.ContainsFunc(all, (*volume).block)
	volumes := slices.DeleteFunc(slices.Clone(all), (*volume).block)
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
	if errors.Is(err, mover.ErrNotMounted) && every(all, func(v *volume) bool { return v.plannedSnapshot != nil }) {
		reach(all, v1alpha1.ConsistencyStill)
	}
	if err != nil {
		if s.cause, s.pausable = err.Error(), false; ctx.Err() != nil || kube.Fatal(ctx, err) {
			return err
		}
		return nil
	}
	reach(all, taken.Consistency)
	s.cause, s.pause = taken.Cause, taken.Pause
	c.journal.Info("took the last round", "of", namesOf(all), "reached", string(taken.Consistency), "pause", s.pause, "cause", s.cause)
	for i, result := range taken.Results {
		v := volumes[i]
		if v.result.Database = cmp.Or(v.result.Database, result.Stability.Database); result.Snapshot != "" {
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
	unseen := every(s.volumes, func(v *volume) bool { return v.result.Database == "" && v.reached == "" })
	var databases []*volume
	for _, v := range s.volumes {
		if unseen && v.result.Method == v1alpha1.VolumeMethodKeptSnapshot && s.runsDatabase() {
			v.result.Database = v1alpha1.DatabaseOther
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
		found := v.found
		switch {
		case v.reached != "" && (v.reached != v1alpha1.ConsistencyQuiesced || v.result.Quiesced):
			found.Consistency = v.reached
		case found.Consistency == v1alpha1.ConsistencyTorn:
		case slices.Contains(databases, v) && len(databases) > 1:
			found.Consistency, found.Cause = v1alpha1.ConsistencyTorn, "it holds a part of a database, and was not captured at the same instant as the rest"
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
	case slices.Contains([]v1alpha1.Database{v1alpha1.DatabasePostgres, v1alpha1.DatabaseMariaDB, v1alpha1.DatabaseMySQL, v1alpha1.DatabaseRedis}, database):
		return fmt.Sprintf("Give the pod the annotation %s=%s", v1alpha1.DumpAnnotation, database)
	case s.pausable && s.annotationCounts:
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
	v.found, v.plannedWarnings = result.Stability, len(v.result.Warnings)
	v.result.Database = cmp.Or(result.Stability.Database, v.result.Database)
	result.Fill(&v.result)
}
