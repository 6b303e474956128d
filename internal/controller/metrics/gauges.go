package metrics

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/api/meta"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/schedule"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

const scrapeTimeout = 10 * time.Second

// State is what the operator knows at one moment.
type State struct {
	Now       time.Time
	Backups   []v1alpha1.Backup
	Restores  []v1alpha1.Restore
	Schedules []v1alpha1.Schedule
	Locations []v1alpha1.BackupStorageLocation
	// Own reports whether this cluster made or has adopted a backup.
	Own func(*v1alpha1.Backup) bool
	// UncoveredClaims has every namespace with a claim.
	UncoveredClaims map[string]int
	// UnreadableRecords is by location.
	UnreadableRecords map[string]int
}

// gauge is a family of samples, any of which is written by a call.
type gauge func(value float64, labels ...string)

// scrape is one reading of the gauges.
type scrape struct {
	*State

	// declared is told of each family, and out of each sample.
	declared func(Family)
	out      func(prometheus.Metric)
}

func (s scrape) gauge(name, help string, labels ...string) gauge {
	s.declared(Family{name, "gauge", help, labels})
	desc := prometheus.NewDesc(name, help, labels, nil)
	return func(value float64, labels ...string) {
		s.out(prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...))
	}
}

type gauges struct {
	read        func(context.Context) (*State, error)
	veleroNames bool
}

// Describe promises nothing, since an operator that does not lead has no gauges.
func (*gauges) Describe(chan<- *prometheus.Desc) {}

func (g *gauges) Collect(out chan<- prometheus.Metric) {
	ctx, cancel := context.WithTimeout(context.Background(), scrapeTimeout)
	defer cancel()
	state, err := g.read(ctx)
	if err != nil {
		out <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(err), err)
		return
	}
	scrape{State: state, declared: func(Family) {}, out: func(m prometheus.Metric) { out <- m }}.all(g.veleroNames)
}

func (s scrape) all(veleroNames bool) {
	s.gauge("cofferdam_operator_leading", "1 for the operator that leads, which alone has the gauges of runs, schedules and locations.")(oneIf(s.State != nil))
	if s.State == nil {
		return
	}
	latest := s.latestBackups()
	s.runs()
	s.schedules(latest)
	s.locations()
	s.maintenance()
	uncovered := s.gauge("cofferdam_uncovered_claims", "Claims whose data no running schedule backs up.", "namespace")
	for namespace, count := range s.UncoveredClaims {
		uncovered(float64(count), namespace)
	}
	if veleroNames {
		s.veleroGauges(latest)
	}
}

// newest has one schedule's newest backup that has ended, and its newest Completed one, if there is one.
type newest struct{ ended, completed *v1alpha1.Backup }

func (s scrape) ownBackups() []*v1alpha1.Backup {
	return slices.DeleteFunc(catalog.Of(s.Backups), func(b *v1alpha1.Backup) bool { return !s.Own(b) })
}

// latestBackups is keyed by the schedule's label, which is empty for other backups.
func (s scrape) latestBackups() map[string]newest {
	latest := map[string]newest{}
	for name, series := range catalog.BySchedule(s.ownBackups()) {
		if ended := catalog.Newest(series, s.Now, catalog.HasResult); ended != nil {
			latest[name] = newest{ended, catalog.Newest(series, s.Now, catalog.IsGood)}
		}
	}
	return latest
}

func (s scrape) runs() {
	counts := map[string]map[v1alpha1.Phase]int{v1alpha1.BackupKind: {}, v1alpha1.RestoreKind: {}}
	for i := range s.Backups {
		counts[v1alpha1.BackupKind][cmp.Or(s.Backups[i].Status.Phase, v1alpha1.PhaseNew)]++
	}
	for i := range s.Restores {
		counts[v1alpha1.RestoreKind][cmp.Or(s.Restores[i].Status.Phase, v1alpha1.PhaseNew)]++
	}
	runs := s.gauge("cofferdam_runs", "Backup and Restore objects.", "kind", "phase")
	for kind, byPhase := range counts {
		for _, phase := range append([]v1alpha1.Phase{v1alpha1.PhaseNew, v1alpha1.PhaseInProgress}, finalPhases...) {
			runs(float64(byPhase[phase]), kind, string(phase))
		}
	}
}

func (s scrape) schedules(latest map[string]newest) {
	of := func(name, help string) gauge { return s.gauge("cofferdam_schedule_"+name, help, "schedule") }
	var (
		valid     = of("valid", "1 if the schedule can run.")
		paused    = of("paused", "1 if the schedule is paused.")
		timestamp = of("last_success_timestamp_seconds", "When the newest Completed backup started.")
		age       = of("last_success_age_seconds", "Time since the newest Completed backup started, or else since the schedule was made.")
		overdue   = of("overdue_seconds", "Time since the backup after the newest Completed one was due. One threshold fits hourly and weekly schedules.")
		completed = of("last_run_completed", "1 if the newest backup that has ended, and was not cancelled, is Completed.")
		size      = of("last_success_bytes", "Volume data in the newest Completed backup, before deduplication.")
		changed   = of("sharp_change", "1 from a sharp change in what the schedule backs up, such as ransomware makes, until the hold that followed has ended.")
	)
	alarms := catalog.Alarms(s.ownBackups(), s.Now)
	for i := range s.Schedules {
		sched := &s.Schedules[i]
		name, since := catalog.Label(sched.Name), schedule.Created(sched, s.Now)
		if last := schedule.UnlessFuture(sched.Status.LastSuccessfulBackup, s.Now); last != nil {
			since = last.Time
			timestamp(float64(since.Unix()), name)
		}
		valid(oneIf(sched.Status.Phase != v1alpha1.SchedulePhaseFailedValidation), name)
		changed(oneIf(alarms[name] != ""), name)
		paused(oneIf(sched.Spec.Paused), name)
		age(max(0, s.Now.Sub(since).Seconds()), name)
		if timetable, err := schedule.Parse(sched.Spec.Schedule, sched.Spec.TimeZone); err == nil {
			overdue(max(0, s.Now.Sub(timetable.Next(since)).Seconds()), name)
		}
		if b := latest[name].ended; b != nil {
			completed(oneIf(catalog.IsGood(b)), name)
		}
		if b := latest[name].completed; b != nil {
			size(float64(b.Status.Bytes), name)
		}
	}
}

func (s scrape) locations() {
	var (
		available  = s.gauge("cofferdam_location_available", "1 if the repository could be opened at the last try.", "location")
		backups    = s.gauge("cofferdam_location_backups", "Backups in the repository.", "location")
		unreadable = s.gauge("cofferdam_location_unreadable_records", "Backups whose record is damaged, or of a newer format.", "location")
	)
	for i := range s.Locations {
		l := &s.Locations[i]
		available(oneIf(l.Status.Phase == v1alpha1.LocationAvailable), l.Name)
		backups(float64(l.Status.Backups), l.Name)
		unreadable(float64(s.UnreadableRecords[l.Name]), l.Name)
	}
}

func (s scrape) maintenance() {
	var (
		timestamp = s.gauge("cofferdam_maintenance_last_success_timestamp_seconds", "When the task last succeeded.", "location", "task")
		failing   = s.gauge("cofferdam_maintenance_failing", "1 if the task failed or was killed when it last ran, or its schedule is invalid.", "location", "task")
	)
	for i := range s.Locations {
		l := &s.Locations[i]
		for _, task := range location.Tasks {
			record, condition := task.Record(&l.Status)
			if last := schedule.UnlessFuture(record.LastSuccess, s.Now); last != nil {
				timestamp(float64(last.Unix()), l.Name, string(task))
			}
			if meta.FindStatusCondition(l.Status.Conditions, condition) != nil {
				failing(oneIf(meta.IsStatusConditionFalse(l.Status.Conditions, condition)), l.Name, string(task))
			}
		}
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
