package schedule

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine"
)

// calendarAnnotation marks a Backup whose Schedule had calendar rules, and whose TTL is therefore not the whole story.
const calendarAnnotation = v1alpha1.Group + "/kept-by-calendar"

// Verdict says whether a backup stays.
type Verdict struct {
	Backup *v1alpha1.Backup `json:"-"`
	Keep   bool             `json:"keep"`
	// Reason lists the rules that keep it, or says why none does.
	Reason string `json:"reason"`
}

// rule keeps the newest backup of each of count periods.
type rule struct {
	name   string
	count  int
	period func(time.Time) string
}

func rulesOf(r v1alpha1.Retention) []rule {
	by := func(layout string) func(time.Time) string {
		return func(t time.Time) string { return t.Format(layout) }
	}
	return []rule{
		{"last", r.KeepLast, nil},
		{"hourly", r.KeepHourly, by("2006-01-02 15 -0700")},
		{"daily", r.KeepDaily, by(time.DateOnly)},
		{"weekly", r.KeepWeekly, func(t time.Time) string { return fmt.Sprint(t.ISOWeek()) }},
		{"monthly", r.KeepMonthly, by("2006-01")},
		{"yearly", r.KeepYearly, by("2006")},
	}
}

// pick takes backups that are newest first.
func (r rule) pick(backups []*v1alpha1.Backup, zone *time.Location) (picked []*v1alpha1.Backup) {
	seen := map[string]bool{}
	for _, b := range backups {
		if len(picked) >= r.count {
			break
		}
		if r.period != nil {
			period := r.period(Started(b).In(zone))
			if seen[period] {
				continue
			}
			seen[period] = true
		}
		picked = append(picked, b)
	}
	return picked
}

// Started returns when a backup started, or else when it was asked for.
func Started(b *v1alpha1.Backup) time.Time {
	return cmp.Or(b.Status.StartTimestamp, &b.CreationTimestamp).Time
}

func newestFirst(a, b *v1alpha1.Backup) int {
	return cmp.Or(Started(b).Compare(Started(a)), cmp.Compare(b.Name, a.Name))
}

// Keep judges the backups that one Schedule made in one repository, and returns them newest first.
// Owner.Judge also minds whose they are.
func Keep(backups []*v1alpha1.Backup, spec v1alpha1.ScheduleSpec, now time.Time) []Verdict {
	backups = slices.SortedFunc(slices.Values(backups), newestFirst)
	byCalendar := spec.Retention != v1alpha1.Retention{}
	timetable, err := Parse(spec.Schedule, spec.TimeZone)
	if err != nil && byCalendar {
		return keepAll(backups, "its schedule is invalid")
	}
	reasons := protect(backups, spec.Retention, timetable.Zone(), now)
	verdicts := make([]Verdict, len(backups))
	for i, b := range backups {
		verdicts[i] = judge(b, reasons[b], byCalendar, now)
	}
	return verdicts
}

// protect applies each rule twice, so that a PartiallyFailed backup can stay, but never in a Completed one's place.
func protect(backups []*v1alpha1.Backup, retention v1alpha1.Retention, zone *time.Location, now time.Time) map[*v1alpha1.Backup][]string {
	reasons := map[*v1alpha1.Backup][]string{}
	var completed, usable []*v1alpha1.Backup
	for _, b := range backups {
		switch {
		case Started(b).After(now):
			reasons[b] = []string{"dated in the future"} // A wrong clock must not push the others out.
		case b.Status.Phase == v1alpha1.PhaseCompleted:
			completed, usable = append(completed, b), append(usable, b)
		case b.Status.Phase == v1alpha1.PhasePartiallyFailed:
			usable = append(usable, b)
		}
	}
	if len(completed) > 0 {
		reasons[completed[0]] = []string{"newest Completed"}
	}
	if len(usable) > 0 && reasons[usable[0]] == nil {
		reasons[usable[0]] = []string{"newest"}
	}
	for _, rule := range rulesOf(retention) {
		for _, b := range append(rule.pick(completed, zone), rule.pick(usable, zone)...) {
			reasons[b] = slices.Compact(append(reasons[b], rule.name))
		}
	}
	return reasons
}

func judge(b *v1alpha1.Backup, reasons []string, byCalendar bool, now time.Time) Verdict {
	if b.Annotations[v1alpha1.HoldAnnotation] != "" {
		reasons = append([]string{"held"}, reasons...)
	}
	expires := b.Status.Expiration
	switch {
	case !b.Status.Phase.Final():
		reasons = append(reasons, "not finished")
	case expires != nil && expires.After(now):
		reasons = append(reasons, "TTL until "+expires.UTC().Format(time.RFC3339))
	case expires == nil && !byCalendar:
		reasons = append(reasons, "no TTL")
	}
	switch {
	case len(reasons) > 0:
		return Verdict{b, true, strings.Join(reasons, ", ")}
	case byCalendar:
		return Verdict{b, false, "no rule keeps it"}
	default:
		return Verdict{b, false, "its TTL ended at " + expires.UTC().Format(time.RFC3339)}
	}
}

func keepAll(backups []*v1alpha1.Backup, reason string) []Verdict {
	verdicts := make([]Verdict, len(backups))
	for i, b := range backups {
		verdicts[i] = Verdict{b, true, reason}
	}
	return verdicts
}

// Judge gives a verdict on every backup of one repository, newest first.
func (o Owner) Judge(backups []*v1alpha1.Backup, schedules []v1alpha1.Schedule, now time.Time) []Verdict {
	specs := map[string]v1alpha1.ScheduleSpec{}
	for _, s := range schedules {
		specs[engine.Label(s.Name)] = s.Spec
	}
	// Rules that were added later also keep the backups from before.
	hadCalendar := map[string]bool{}
	for _, b := range backups {
		if b.Annotations[calendarAnnotation] != "" {
			hadCalendar[engine.ScheduleOf(b)] = true
		}
	}
	var verdicts []Verdict
	series := map[string][]*v1alpha1.Backup{}
	for _, b := range backups {
		name := engine.ScheduleOf(b)
		_, scheduleExists := specs[name]
		switch {
		case !o.Owns(b):
			verdicts = append(verdicts, Verdict{b, true, "not made by this cluster, but by " + maker(b)})
		case name == "":
			verdicts = append(verdicts, judge(b, nil, false, now))
		case !scheduleExists && hadCalendar[name]:
			verdicts = append(verdicts, Verdict{b, true, "its schedule, which had calendar rules, is gone"})
		default:
			series[name] = append(series[name], b)
		}
	}
	for name, members := range series {
		verdicts = append(verdicts, Keep(members, specs[name], now)...)
	}
	slices.SortFunc(verdicts, func(a, b Verdict) int { return newestFirst(a.Backup, b.Backup) })
	return verdicts
}
