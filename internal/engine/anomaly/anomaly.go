// Package anomaly notices a sharp break with a source's own history, such as ransomware or a wipe makes.
// It does no I/O and has no clock. Each backup hands a History to the next, so retention takes nothing from it.
package anomaly

import (
	"cmp"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

const (
	day = 24 * time.Hour
	// What is usual is the most that was seen in this period and the last, so that a monthly job stays known.
	periodLength, periodRuns = 35 * day, 30
	// leastHistory is how many comparisons it takes to know what is usual.
	leastHistory = 2
	// A run is unusual if a signal has used up this much of its margin.
	unusual = whole / 4
	// A change becomes usual when it has gone on for longestStreak runs, or has raised mostAlarms.
	longestStreak, mostAlarms = 5, 3
	// youngFor is how long a source may be one of those that come and go.
	youngFor = 14 * day
	// awaitedFor is how long a change stays undecided while its source is not seen.
	awaitedFor = 14 * day
)

// Size is how much a source holds. A volume has files and bytes, a dump bytes, and a namespace objects.
type Size struct {
	Files   int64 `json:"files,omitempty"`
	Bytes   int64 `json:"bytes,omitempty"`
	Objects int64 `json:"objects,omitempty"`
}

// Observation is what one backup saw of a source.
type Observation struct {
	Size

	// Snapshot is for the next backup to compare with.
	Snapshot string `json:"snapshot,omitempty"`
	// Turnover is nil if there was no snapshot to compare with.
	Turnover *v1alpha1.Turnover `json:"turnover,omitempty"`
	// Unlisted are the resources whose objects could not be counted.
	Unlisted []string `json:"unlisted,omitempty"`
}

// Run is one backup. A source that is in none of its lists has vanished.
type Run struct {
	Backup v1alpha1.BackupRef
	Seen   map[string]Observation
	// Unseen are there, but failed or were skipped. LeftOut are no longer wanted.
	Unseen, LeftOut map[string]bool
	// Reselected says that the filters have changed, so that less may be in the backup on purpose.
	Reselected bool
}

// History is what a series of backups knows of its sources. The zero value is that of a new series.
type History struct {
	// Backup is the latest.
	Backup  v1alpha1.BackupRef `json:"backup"`
	Sources map[string]Source  `json:"sources,omitempty"`
	// Period is when the present period began, and Runs counts its backups.
	Period metav1.Time `json:"period"`
	Runs   int         `json:"runs,omitempty"`
	// Vanished is when a source last did.
	Vanished metav1.Time `json:"vanished,omitzero"`
}

// Source is the history of a volume, of a dump, or of a namespace's objects.
type Source struct {
	Observation

	// In is the backup that made the Observation, if that is not the latest.
	In    *v1alpha1.BackupRef `json:"in,omitempty"`
	First metav1.Time         `json:"first"`
	// Learned counts the comparisons behind Usual, up to leastHistory. Earlier is the Usual of the last period.
	Learned int     `json:"learned,omitempty"`
	Usual   shares  `json:"usual,omitzero"`
	Earlier shares  `json:"earlier,omitzero"`
	Streak  *streak `json:"streak,omitempty"`
	// Alarms counts them, until a whole period has had none.
	Alarms      int  `json:"alarms,omitempty"`
	AlarmedHere bool `json:"alarmedHere,omitempty"`
}

// streak is unusual runs in a row. They add up, and teach nothing while it lasts.
type streak struct {
	LastBefore v1alpha1.BackupRef `json:"lastBefore"`
	Runs       int                `json:"runs"`
	Excess     shares             `json:"excess"`
	Sum        shares             `json:"sum"`
	Peak       shares             `json:"peak"`
	Reported   bool               `json:"reported,omitempty"`
}

// Next returns the history with a run added, and the run's sharp changes, by source.
func (h History) Next(run Run) (History, []v1alpha1.SharpChange) {
	now := run.Backup.Started
	next := History{Backup: run.Backup, Sources: map[string]Source{}, Period: h.Period, Runs: h.Runs + 1, Vanished: h.Vanished}
	newPeriod := h.Period.IsZero() || h.Runs >= periodRuns && now.Sub(h.Period.Time).Abs() >= periodLength
	if newPeriod {
		next.Period, next.Runs = now, 1
	}
	for name, seen := range run.Seen {
		next.Sources[name] = Source{Observation: seen, First: now}
	}
	var changes []v1alpha1.SharpChange
	var vanished []string
	for name, s := range h.Sources {
		if newPeriod {
			s.beginPeriod()
		}
		seen, isSeen := run.Seen[name]
		switch last := cmp.Or(s.In, &h.Backup); {
		case isSeen:
			if run.Reselected {
				s.Size = Size{}
			}
			if message := s.observe(seen, *last); message != "" {
				changes = append(changes, v1alpha1.SharpChange{Source: name, Message: message, LastBefore: s.Streak.LastBefore})
			}
			next.Sources[name] = s
		case run.Unseen[name]:
			s.In, s.Turnover = last, nil
			next.Sources[name] = s
		case !run.LeftOut[name] && !run.Reselected && s.isWorthMissing():
			vanished, next.Vanished = append(vanished, name), now
		}
	}
	changes = append(changes, h.judgeVanished(vanished, now.Time)...)
	slices.SortFunc(changes, func(a, b v1alpha1.SharpChange) int { return cmp.Compare(a.Source, b.Source) })
	return next, changes
}

// isWorthMissing leaves out a namespace that has only what Kubernetes puts in each.
func (s *Source) isWorthMissing() bool { return s.Bytes > 0 || s.Objects > 2 }

// judgeVanished lets young sources go where others have gone before, as those of previews and jobs do, unless nearly all go at once.
func (h History) judgeVanished(names []string, now time.Time) (changes []v1alpha1.SharpChange) {
	routine := !h.Vanished.IsZero() && now.Sub(h.Vanished.Time) < 2*periodLength && 5*len(names) < 4*len(h.Sources)
	first := now
	for _, s := range h.Sources {
		if s.First.Time.Before(first) {
			first = s.First.Time
		}
	}
	for _, name := range names {
		if s := h.Sources[name]; !routine || now.Sub(s.First.Time) > youngFor || s.First.Time.Equal(first) {
			change := v1alpha1.SharpChange{Source: name, Message: "it is gone", LastBefore: *cmp.Or(s.In, &h.Backup)}
			if s.Streak != nil && !s.Streak.Reported {
				change.LastBefore = s.Streak.LastBefore
			}
			changes = append(changes, change)
		}
	}
	return changes
}

func (s *Source) beginPeriod() {
	if !s.AlarmedHere {
		s.Alarms = 0
	}
	s.Usual, s.Earlier, s.AlarmedHere = shares{}, s.Usual, false
}

// goesBeyond reports whether a run is sharp even beside the change that was reported, whose hold may be released by now.
func (r *streak) goesBeyond(values, usual shares, littleHistory, compresses bool) bool {
	usual.raise(r.Peak)
	excess := values.excess(usual, littleHistory, compresses)
	return slices.Max(excess[:]) >= whole
}

// observe returns what is wrong, once for each streak.
func (s *Source) observe(seen Observation, last v1alpha1.BackupRef) (message string) {
	values, comparable := measure(s.Size, seen)
	s.Observation, s.In = seen, nil
	usual := s.Usual
	usual.raise(s.Earlier)
	littleHistory, compresses := s.Learned < leastHistory, newDataCompresses(seen.Turnover)
	excess := values.excess(usual, littleHistory, compresses)
	if slices.Max(excess[:]) < unusual {
		if s.endStreak(); comparable {
			s.learn(values)
		}
		return ""
	}
	if s.Streak != nil && s.Streak.Reported && s.Streak.goesBeyond(values, usual, littleHistory, compresses) {
		s.endStreak()
	}
	run := *cmp.Or(s.Streak, &streak{LastBefore: last}) // The History that this came from stays as it is.
	s.Streak = &run
	run.add(values, excess)
	if i := slices.IndexFunc(run.Excess[:], func(e int16) bool { return e >= whole }); i >= 0 && !run.Reported {
		run.Reported, s.Alarms, s.AlarmedHere = true, s.Alarms+1, true
		if s.Alarms >= mostAlarms {
			s.learn(run.Peak)
		}
		return signal(i).describe(int(run.Sum[i]))
	}
	if s.Learned < leastHistory && !run.Reported {
		s.learn(values.notJudgedEarly())
	}
	if run.Runs >= longestStreak {
		s.endStreak()
		s.learn(values)
	}
	return ""
}

func (r *streak) add(values, excess shares) {
	r.Runs++
	r.Peak.raise(values)
	for i := range excess {
		if excess[i] >= unusual {
			r.Excess[i], r.Sum[i] = r.Excess[i]+excess[i], r.Sum[i]+values[i]
		}
	}
}

func (s *Source) endStreak() {
	if s.Streak != nil && !s.Streak.Reported {
		s.learn(s.Streak.Peak)
	}
	s.Streak = nil
}

func (s *Source) learn(values shares) {
	s.Usual.raise(values)
	s.Learned = min(s.Learned+1, leastHistory)
}

// Undecided returns the UIDs of the backups that are the last before a change which may yet add up to a sharp one.
func (h History) Undecided() []string {
	uids := map[string]bool{}
	for _, s := range h.Sources {
		if s.Streak != nil && !s.Streak.Reported && (s.In == nil || h.Backup.Started.Sub(s.In.Started.Time) < awaitedFor) {
			uids[s.Streak.LastBefore.UID] = true
		}
	}
	return slices.Sorted(maps.Keys(uids))
}
