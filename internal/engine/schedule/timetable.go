// Package schedule decides when backups are made and how long they are kept. It reads no clock and does no I/O.
package schedule

import (
	"cmp"
	"math"
	"regexp"
	"strings"
	"time"
	_ "time/tzdata" // The image has no zone files.

	"github.com/robfig/cron/v3"

	"cofferdam.dev/cofferdam/internal/badinput"
)

const (
	forms    = `use five cron fields, as in "30 2 * * *", or @hourly, @daily, @weekly, @monthly, @yearly or "@every 6h"`
	allHours = 1<<24 - 1
)

var (
	zonePrefix = regexp.MustCompile(`^(?i:(?:CRON_)?TZ)=(.*)$`)
	// upToSeven matches a day of the week, or a range of days, that ends in 7. The cron library knows Sunday only as 0.
	upToSeven = regexp.MustCompile(`^(?:([0-6])-)?7$`)
)

// Timetable is a parsed cron expression or interval, with its time zone.
type Timetable struct {
	zone *time.Location
	// Either every or fields is set.
	every  time.Duration
	fields cron.SpecSchedule
}

// Parse reads a cron expression. timeZone may be empty. Its errors are marked as bad input.
func Parse(expression, timeZone string) (Timetable, error) {
	words, timeZone := strings.Fields(strings.TrimPrefix(expression, "\ufeff")), strings.TrimSpace(timeZone)
	if len(words) > 0 {
		if prefix := zonePrefix.FindStringSubmatch(words[0]); prefix != nil {
			if timeZone != "" && timeZone != prefix[1] {
				return Timetable{}, badinput.Errorf("the schedule is in time zone %q and also in %q: give one", prefix[1], timeZone)
			}
			timeZone, words = prefix[1], words[1:]
		}
	}
	zone, err := time.LoadLocation(cmp.Or(timeZone, "UTC"))
	if err != nil || zone == time.Local {
		return Timetable{}, badinput.Errorf("unknown time zone %q: use an IANA name, such as Europe/Berlin or UTC", timeZone)
	}
	t, err := parseWords(words)
	if err != nil {
		return Timetable{}, badinput.Errorf("schedule %q: %w; %s", expression, err, forms)
	}
	t.zone = zone
	return t, nil
}

func parseWords(words []string) (Timetable, error) {
	if len(words) == 5 {
		words[4] = sundayAsZero(words[4])
	}
	// The parser panics on some TZ= prefixes, and does not recognise them in lower case.
	text := strings.ToLower(strings.Join(words, " "))
	if interval, isInterval := strings.CutPrefix(text, "@every "); isInterval {
		return parseInterval(interval)
	}
	parsed, err := cron.ParseStandard(text)
	if err != nil {
		return Timetable{}, err
	}
	fields := parsed.(*cron.SpecSchedule) // Only @every gives another type.
	fields.Location = time.UTC
	if fields.Minute == 0 || fields.Next(time.Unix(0, 0)).IsZero() {
		return Timetable{}, badinput.Errorf("that time never comes")
	}
	return Timetable{fields: *fields}, nil
}

func parseInterval(text string) (Timetable, error) {
	every, err := time.ParseDuration(text)
	switch {
	case err != nil:
		return Timetable{}, badinput.Errorf("write the interval in h, m and s, so that two days are 48h")
	case every < time.Second:
		return Timetable{}, badinput.Errorf("the interval is under a second")
	}
	return Timetable{every: every.Truncate(time.Second)}, nil
}

func sundayAsZero(field string) string {
	days := strings.Split(field, ",")
	for i, day := range days {
		if match := upToSeven.FindStringSubmatch(day); match != nil {
			if days[i] = "0"; match[1] != "" {
				days[i] = match[1] + "-6,0"
			}
		}
	}
	return strings.Join(days, ",")
}

// Zone returns the time zone in which the timetable is read.
func (t Timetable) Zone() *time.Location { return t.zone }

// Next returns the first moment later than after. For @every, that is one interval later.
//
// When daylight saving time skips a time of day, it fires at the moment of the change. When it repeats one, it
// fires only the first time. A timetable that covers every hour of the day needs neither rule.
func (t Timetable) Next(after time.Time) time.Time {
	after = after.Truncate(time.Second)
	if t.every > 0 {
		return after.Add(t.every).UTC()
	}
	byTimeOfDay := t.fields.Hour&allHours != allHours
	// The cron library mishandles changes of the UTC offset, so it is asked about one period of fixed offset at a time.
	for from := after; ; {
		s := offsetPeriodAt(from, t.zone)
		if repeatsUntil := s.start.Add(-s.shiftBefore); byTimeOfDay && after.Before(repeatsUntil) {
			after = repeatsUntil.Add(-time.Second)
		}
		fields := t.fields
		fields.Location = time.FixedZone("", s.offset)
		next := fields.Next(after)
		switch {
		case s.end.IsZero() || next.Before(s.end):
			return next.UTC()
		case byTimeOfDay && next.Before(s.end.Add(s.shiftAfter)):
			return s.end.UTC()
		}
		from, after = s.end, s.end.Add(-time.Second)
	}
}

// Latest returns the last moment that is later than after and no later than now, if there is one.
func (t Timetable) Latest(after, now time.Time) (latest time.Time, found bool) {
	if latest = t.Next(after); latest.IsZero() || latest.After(now) {
		return time.Time{}, false
	}
	if t.every > 0 {
		return latest.Add(now.Sub(latest).Truncate(t.every)), true
	}
	// Search backwards from now in doubling steps, to avoid visiting every time missed during a long downtime.
	for back := time.Minute; now.Add(-back).After(latest); back *= 2 {
		if recent := t.Next(now.Add(-back)); !recent.After(now) {
			latest = recent
		}
	}
	for next := t.Next(latest); next.After(latest) && !next.After(now); next = t.Next(next) {
		latest = next
	}
	return latest, true
}

// offsetPeriod is a period in which a zone's UTC offset stays the same. A zero start or end means unbounded.
type offsetPeriod struct {
	start, end time.Time
	offset     int
	// shiftBefore and shiftAfter are how far the clocks go forward at the start and at the end.
	shiftBefore, shiftAfter time.Duration
}

func offsetPeriodAt(at time.Time, zone *time.Location) offsetPeriod {
	offsetAt := func(at time.Time) int {
		_, offset := at.In(zone).Zone()
		return offset
	}
	s := offsetPeriod{offset: offsetAt(at)}
	s.start, s.end = at.In(zone).ZoneBounds()
	if !s.end.IsZero() && !s.end.After(at) {
		s.end = at.Add(time.Hour) // ZoneBounds ends a leap year a day early.
	}
	s.shiftBefore = time.Duration(s.offset-offsetAt(s.start.Add(-time.Second))) * time.Second
	s.shiftAfter = time.Duration(offsetAt(s.end)-s.offset) * time.Second
	return s
}

// ShortestGap returns the least time between two of the next scheduled times. So many cover any day's pattern.
func (t Timetable) ShortestGap(now time.Time) time.Duration {
	const times = 1500
	gap, last := time.Duration(math.MaxInt64), t.Next(now)
	for range times {
		next := t.Next(last)
		_, offset := last.In(t.Zone()).Zone()
		// A day that daylight saving cuts short is still a day.
		if _, nextOffset := next.In(t.Zone()).Zone(); next.After(last) && offset == nextOffset {
			gap = min(gap, next.Sub(last))
		}
		last = next
	}
	return gap
}
