package catalog

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
)

// CalendarAnnotation marks a Backup whose Schedule had calendar rules, and whose TTL is therefore not the whole story.
const CalendarAnnotation = v1alpha1.Group + "/kept-by-calendar"

// Policy is what a Schedule says about how long its backups stay.
type Policy struct {
	Retention v1alpha1.Retention
	// Zone is nil if the Schedule's timetable is invalid.
	Zone *time.Location
	// Created is when the Schedule was made. It has adopted the backups that are older.
	Created time.Time
	// Recovering says that the Schedule IsRecovering.
	Recovering bool
}

// Policies are by the Label of their Schedule.
type Policies map[string]Policy

// Verdict says whether a backup stays.
type Verdict struct {
	Backup *v1alpha1.Backup
	Keep   bool
	// Reason lists the rules that keep it, or says why none does.
	Reason string
	// GraceUntil is set if the backup stays only because it was just adopted. It goes then.
	GraceUntil time.Time
}

// Goes reports whether no rule keeps the backup, so that it is deleted now or after its grace.
func (v Verdict) Goes() bool { return !v.Keep || !v.GraceUntil.IsZero() }

// BeingRead is why a backup stays that has a lease in its repository.
const BeingRead = "a restore is reading it"

// Spared returns the verdict for a backup that stays for a reason which the caller knows.
func (v Verdict) Spared(reason string) Verdict {
	return Verdict{Backup: v.Backup, Keep: true, Reason: reason}
}

// withGrace spares a backup that was adopted at a time.
func (v Verdict) withGrace(adopted, now time.Time) Verdict {
	if until := adopted.Add(AdoptionGrace); v.Goes() && until.After(now) && until.After(v.GraceUntil) && !IsAhead(adopted, now) {
		v.Keep, v.GraceUntil = true, until
	}
	return v
}

// ValidateRetention returns a usage error for a rule that makes no sense.
func ValidateRetention(retention v1alpha1.Retention) error {
	for _, rule := range rulesOf(retention) {
		if rule.count < 0 {
			return badinput.Errorf("%s is %d: it cannot be negative", option.Keep(rule.name), rule.count)
		}
	}
	return nil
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

// Keep judges the backups that one Schedule made in one repository, and returns them newest first.
// Owner.Judge also minds whose they are.
func (p Policy) Keep(backups []*v1alpha1.Backup, now time.Time) []Verdict {
	backups = newestFirst(backups)
	byCalendar := p.Retention != v1alpha1.Retention{}
	if p.Zone == nil && byCalendar {
		return keepAll(backups, "its schedule is invalid")
	}
	reasons := protect(backups, p.Retention, p.Zone, now)
	verdicts := make([]Verdict, len(backups))
	for i, b := range backups {
		if verdicts[i] = judge(b, reasons[b], byCalendar, now); Started(b).Before(p.Created) {
			verdicts[i] = verdicts[i].withGrace(p.Created, now)
		}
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
		case IsGood(b):
			completed, usable = append(completed, b), append(usable, b)
		case IsUsable(b):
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
	if Hold(b) != "" {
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
		return Verdict{Backup: b, Keep: true, Reason: strings.Join(reasons, ", ")}
	case byCalendar:
		return Verdict{Backup: b, Reason: "no rule keeps it"}
	default:
		return Verdict{Backup: b, Reason: "its TTL ended at " + expires.UTC().Format(time.RFC3339)}
	}
}

func keepAll(backups []*v1alpha1.Backup, reason string) []Verdict {
	verdicts := make([]Verdict, len(backups))
	for i, b := range backups {
		verdicts[i] = Verdict{Backup: b, Keep: true, Reason: reason}
	}
	return verdicts
}

// Judge gives a verdict on every backup of one repository, newest first.
func (o Owner) Judge(backups []*v1alpha1.Backup, policies Policies, now time.Time) []Verdict {
	o = o.unlessRehearsing(backups)
	byBackup := map[*v1alpha1.Backup]Verdict{}
	for name, members := range BySchedule(backups) {
		for _, v := range o.judgeSeries(name, members, policies, now) {
			if v.Goes() && o.awaitsRecovery(v.Backup, policies) {
				v = v.Spared("the cluster is being recovered")
			}
			byBackup[v.Backup] = v.withGrace(o.adoptedAt(v.Backup, now), now)
		}
	}
	o.spareAroundChanges(byBackup, backups, now)
	verdicts := make([]Verdict, len(backups))
	for i, b := range newestFirst(backups) {
		verdicts[i] = byBackup[b]
	}
	return verdicts
}

func (o Owner) judgeSeries(name string, members []*v1alpha1.Backup, policies Policies, now time.Time) (verdicts []Verdict) {
	var own []*v1alpha1.Backup
	for _, b := range members {
		switch {
		case !o.Owns(b):
			verdicts = append(verdicts, Verdict{Backup: b, Keep: true, Reason: "not made by this cluster, but by " + maker(b)})
		case name == "":
			verdicts = append(verdicts, judge(b, nil, false, now))
		default:
			own = append(own, b)
		}
	}
	// Rules that were added later also keep the backups from before.
	hadCalendar := slices.ContainsFunc(members, func(b *v1alpha1.Backup) bool { return b.Annotations[CalendarAnnotation] != "" })
	if _, exists := policies[name]; !exists && hadCalendar {
		return append(verdicts, keepAll(own, "its schedule, which had calendar rules, is gone")...)
	}
	return append(verdicts, policies[name].Keep(own, now)...)
}

// Expired returns the backups whose TTL has ended and that no rule keeps, whichever cluster may delete them.
// They may be of several locations.
func Expired(backups []*v1alpha1.Backup, policies Policies, now time.Time) map[*v1alpha1.Backup]bool {
	type origin struct{ location, maker string }
	groups := map[origin][]*v1alpha1.Backup{}
	for _, b := range backups {
		key := origin{b.Labels[v1alpha1.LocationLabel], maker(b)}
		groups[key] = append(groups[key], b)
	}
	expired := map[*v1alpha1.Backup]bool{}
	for _, group := range groups {
		for _, v := range Anyone().Judge(group, policies, now) {
			if v.Goes() && v.Backup.Status.Expiration != nil {
				expired[v.Backup] = true
			}
		}
	}
	return expired
}
