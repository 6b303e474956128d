// Package metrics is what the operator tells Prometheus. Counters start anew with the process.
// Gauges are read from the custom resources at each scrape, and so are right after a restart.
package metrics

import (
	"context"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// The values of the label result.
const (
	success = "success"
	failure = "failure"
)

var (
	finalPhases = []v1alpha1.Phase{v1alpha1.PhaseCompleted, v1alpha1.PhasePartiallyFailed, v1alpha1.PhaseFailed, v1alpha1.PhaseCancelled}
	runKinds    = []string{v1alpha1.BackupKind, v1alpha1.RestoreKind}
	// durations go from a second to three days.
	durations = prometheus.ExponentialBuckets(1, 4, 10)
)

// Metrics is safe for concurrent use.
type Metrics struct {
	registry *prometheus.Registry
	velero   *velero
	vectors  []vector
	families []Family

	mu sync.Mutex
	// schedules are those that are expected, and not forgotten.
	schedules map[string]bool

	finished, retries, moved *prometheus.CounterVec
	runSeconds               *prometheus.HistogramVec
	deletions                *prometheus.CounterVec
	tasks                    *prometheus.CounterVec
	taskSeconds              *prometheus.HistogramVec
	cacheHeld                prometheus.Gauge
	cacheRead                *prometheus.CounterVec
}

// New returns metrics whose gauges come from read, which returns nil while this operator does not lead.
func New(read func(context.Context) (*State, error), veleroNames bool) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry(), schedules: map[string]bool{}}
	with := factory{m.registry, m}
	m.finished = with.counter("cofferdam_runs_finished_total", "Backups and restores that have ended.", "kind", "schedule", "phase")
	m.retries = with.counter("cofferdam_run_retries_total", "Times that a run was tried again after a fault.", "kind")
	m.moved = with.counter("cofferdam_moved_bytes_total", "Volume data that backups uploaded and restores wrote, counted when a run ends.", "kind", "schedule")
	m.runSeconds = with.histogram("cofferdam_run_duration_seconds", "Time from the start of a run to its end.", durations, "kind", "schedule")
	m.deletions = with.counter("cofferdam_backup_deletions_total", "Backups deleted from a repository, on request or by retention.", "schedule", "result")
	m.tasks = with.counter("cofferdam_maintenance_runs_total", "Maintenance tasks that have ended.", "location", "task", "result")
	m.taskSeconds = with.histogram("cofferdam_maintenance_duration_seconds", "Time that a maintenance task took.", durations, "location", "task")
	m.cacheHeld = with.gauge("cofferdam_cache_bytes", "Bytes in the disk caches of running movers.")
	m.cacheRead = with.counter("cofferdam_cache_read_bytes_total", "Bytes that movers found in their disk caches, or had to fetch.", "result")
	// Velero's counters are kept either way, and shown only on request.
	if !veleroNames {
		with.registry = prometheus.NewRegistry()
	}
	m.velero = newVelero(with)
	m.registry.MustRegister(&gauges{read: read, veleroNames: veleroNames})
	m.Expect("")
	m.CacheChanged(progress.CacheUse{}, progress.CacheUse{})
	return m
}

// Gatherer returns what is to be served.
func (m *Metrics) Gatherer() prometheus.Gatherer { return m.registry }

// Expect starts a schedule's counters at zero, as Prometheus cannot see the rise of one that is born at 1.
func (m *Metrics) Expect(schedule string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.schedules[schedule] = true
	for _, kind := range runKinds {
		m.retries.WithLabelValues(kind)
		m.moved.WithLabelValues(kind, schedule)
		for _, phase := range finalPhases {
			m.finished.WithLabelValues(kind, schedule, string(phase))
		}
	}
	m.deletions.WithLabelValues(schedule, success)
	m.deletions.WithLabelValues(schedule, failure)
	m.velero.expect(schedule)
}

// Run is a backup or restore that has ended.
type Run struct {
	Kind string
	// Schedule is empty for a run that has none.
	Schedule string
	Status   v1alpha1.RunStatus
	// Report may be nil.
	Report *v1alpha1.Report
}

func (r Run) seconds() (seconds float64, known bool) {
	start, end := r.Status.StartTimestamp, r.Status.CompletionTimestamp
	if start == nil || end == nil {
		return 0, false
	}
	return max(0, end.Sub(start.Time).Seconds()), true
}

// Finished counts a run.
func (m *Metrics) Finished(run Run) {
	m.mu.Lock()
	defer m.mu.Unlock()
	run.Schedule = m.labelOf(run.Schedule)
	m.finished.WithLabelValues(run.Kind, run.Schedule, string(run.Status.Phase)).Inc()
	m.moved.WithLabelValues(run.Kind, run.Schedule).Add(float64(max(0, run.Status.MovedBytes)))
	if seconds, known := run.seconds(); known {
		m.runSeconds.WithLabelValues(run.Kind, run.Schedule).Observe(seconds)
	}
	m.velero.finished(run)
}

// Retried counts another try of a run.
func (m *Metrics) Retried(kind string) { m.retries.WithLabelValues(kind).Inc() }

// Deleted counts the deletion of a backup, which failed if err is not nil.
func (m *Metrics) Deleted(schedule string, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	schedule = m.labelOf(schedule)
	m.deletions.WithLabelValues(schedule, resultOf(err)).Inc()
	m.velero.deleted(schedule, err)
}

// Maintained counts a maintenance task, which failed if err is not nil.
func (m *Metrics) Maintained(name string, task location.Task, took time.Duration, err error) {
	m.tasks.WithLabelValues(name, string(task), resultOf(err)).Inc()
	m.taskSeconds.WithLabelValues(name, string(task)).Observe(took.Seconds())
	if task == location.Prune {
		m.velero.pruned(name, took, err)
	}
}

// CacheChanged takes two successive readings of one mover's cache.
func (m *Metrics) CacheChanged(before, now progress.CacheUse) {
	m.cacheHeld.Add(float64(now.Held - before.Held))
	m.cacheRead.WithLabelValues("hit").Add(float64(max(0, now.Hit-before.Hit)))
	m.cacheRead.WithLabelValues("miss").Add(float64(max(0, now.Missed-before.Missed)))
}

func resultOf(err error) string {
	if err != nil {
		return failure
	}
	return success
}

// Tenants is the schedule under which the counters have all the runs of tenants, who would otherwise add 30 series each.
const Tenants = "(tenants)"

// ScheduleLabel returns the schedule under which a run is counted. owner is nil for an administrator's.
func ScheduleLabel(owner *v1alpha1.TenantRun, schedule string) string {
	if owner != nil {
		return Tenants
	}
	return schedule
}
