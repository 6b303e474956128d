package metrics

import (
	"cmp"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

const veleroHelp = "Velero's name, for existing dashboards."

// veleroBuckets are those of Velero's histograms, in seconds.
var veleroBuckets = []float64{60, 300, 600, 900, 1800, 3600, 7200, 10800, 14400}

// tally is a set of Velero's counters that tell attempts by how they ended.
type tally struct{ attempt, success, failure *prometheus.CounterVec }

func newTally(with factory, prefix, failed string, labels ...string) tally {
	return tally{
		with.counter(prefix+"_attempt_total", veleroHelp, labels...),
		with.counter(prefix+"_success_total", veleroHelp, labels...),
		with.counter(prefix+"_"+failed+"_total", veleroHelp, labels...),
	}
}

func (t tally) count(succeeded bool, labels ...string) {
	t.attempt.WithLabelValues(labels...).Inc()
	t.success.WithLabelValues(labels...).Add(oneIf(succeeded))
	t.failure.WithLabelValues(labels...).Add(oneIf(!succeeded))
}

func (t tally) all() []*prometheus.CounterVec {
	return []*prometheus.CounterVec{t.attempt, t.success, t.failure}
}

// runTally adds the other ways in which a run can end.
type runTally struct {
	tally

	partial, invalid *prometheus.CounterVec
}

func newRunTally(with factory, prefix, failed string) runTally {
	return runTally{
		tally:   newTally(with, prefix, failed, "schedule"),
		partial: with.counter(prefix+"_partial_failure_total", veleroHelp, "schedule"),
		invalid: with.counter(prefix+"_validation_"+failed+"_total", veleroHelp, "schedule"),
	}
}

func (t runTally) ended(run Run) {
	t.attempt.WithLabelValues(run.Schedule).Inc()
	switch phase := run.Status.Phase; {
	case len(run.Status.ValidationErrors) > 0:
		t.invalid.WithLabelValues(run.Schedule).Inc()
	case phase == v1alpha1.PhaseCompleted:
		t.success.WithLabelValues(run.Schedule).Inc()
	case phase == v1alpha1.PhasePartiallyFailed:
		t.partial.WithLabelValues(run.Schedule).Inc()
	case phase == v1alpha1.PhaseFailed:
		t.failure.WithLabelValues(run.Schedule).Inc()
	}
}

// velero has the counters of Velero's server.
type velero struct {
	backups, restores                 runTally
	deletions, snapshots, cloudDisks  tally
	warnings, pruneGood, pruneBad     *prometheus.CounterVec
	backupSeconds, maintenanceSeconds *prometheus.HistogramVec
}

func newVelero(with factory) *velero {
	return &velero{
		backups:            newRunTally(with, "velero_backup", "failure"),
		restores:           newRunTally(with, "velero_restore", "failed"),
		deletions:          newTally(with, "velero_backup_deletion", "failure", "schedule"),
		snapshots:          newTally(with, "velero_csi_snapshot", "failure", "schedule", "backupName"),
		cloudDisks:         newTally(with, "velero_volume_snapshot", "failure", "schedule"),
		warnings:           with.counter("velero_backup_warning_total", veleroHelp, "schedule"),
		pruneGood:          with.counter("velero_repo_maintenance_success_total", veleroHelp, "repository_name"),
		pruneBad:           with.counter("velero_repo_maintenance_failure_total", veleroHelp, "repository_name"),
		backupSeconds:      with.histogram("velero_backup_duration_seconds", veleroHelp, veleroBuckets, "schedule"),
		maintenanceSeconds: with.histogram("velero_repo_maintenance_duration_seconds", veleroHelp, veleroBuckets, "repository_name"),
	}
}

func (v *velero) expect(schedule string) {
	counters := []*prometheus.CounterVec{v.backups.partial, v.backups.invalid, v.restores.partial, v.restores.invalid, v.warnings}
	for _, t := range []tally{v.backups.tally, v.restores.tally, v.deletions, v.cloudDisks} {
		counters = append(counters, t.all()...)
	}
	for _, c := range counters {
		c.WithLabelValues(schedule)
	}
	for _, c := range v.snapshots.all() {
		c.WithLabelValues(schedule, "")
	}
}

func (v *velero) finished(run Run) {
	if run.Kind == v1alpha1.RestoreKind {
		v.restores.ended(run)
		return
	}
	v.backups.ended(run)
	v.warnings.WithLabelValues(run.Schedule).Add(oneIf(run.Status.Warnings > 0))
	if seconds, known := run.seconds(); known {
		v.backupSeconds.WithLabelValues(run.Schedule).Observe(seconds)
	}
	for _, volume := range cmp.Or(run.Report, &v1alpha1.Report{}).Volumes {
		if volume.Method == v1alpha1.VolumeMethodSnapshotCopy || volume.Method == v1alpha1.VolumeMethodKeptSnapshot {
			// With the backup's name there would be new series for ever.
			v.snapshots.count(volume.Outcome != v1alpha1.OutcomeFailed, run.Schedule, "")
		}
	}
}

func (v *velero) deleted(schedule string, err error) { v.deletions.count(err == nil, schedule) }

func (v *velero) pruned(location string, took time.Duration, err error) {
	v.pruneGood.WithLabelValues(location).Add(oneIf(err == nil))
	v.pruneBad.WithLabelValues(location).Add(oneIf(err != nil))
	v.maintenanceSeconds.WithLabelValues(location).Observe(took.Seconds())
}

func (s scrape) veleroGauges(latest map[string]newest) {
	s.gauge("velero_backup_total", veleroHelp)(float64(len(s.Backups)))
	s.gauge("velero_restore_total", veleroHelp)(float64(len(s.Restores)))
	available := s.gauge("velero_backup_location_status_gauge", veleroHelp, "backup_location_name")
	for i := range s.Locations {
		available(oneIf(s.Locations[i].Status.Phase == v1alpha1.LocationAvailable), s.Locations[i].Name)
	}
	of := func(name string) gauge { return s.gauge("velero_backup_"+name, veleroHelp, "schedule") }
	timestamp, status, items, errors := of("last_successful_timestamp"), of("last_status"), of("items_total"), of("items_errors")
	for name, n := range latest {
		last := n.ended.Status
		status(oneIf(last.Phase == v1alpha1.PhaseCompleted), name)
		items(float64(last.Objects[v1alpha1.OutcomeCaptured]), name)
		errors(float64(last.Errors), name)
		if n.completed != nil && n.completed.Status.CompletionTimestamp != nil {
			timestamp(float64(n.completed.Status.CompletionTimestamp.Unix()), name)
		}
	}
}
