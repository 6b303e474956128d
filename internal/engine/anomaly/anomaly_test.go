package anomaly

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// encrypt turns a share of each of the chosen chunks into noise.
func (m *model) encrypt(share float64, rename bool, chosen func(file, chunk int, of *file) bool) {
	for i := range m.files {
		f := &m.files[i]
		edited := m.edit(f.file, func(j int, c *chunk) *chunk {
			if !chosen(i, j, f.file) {
				return c
			}
			return &chunk{c.size, c.ratio + share*(1-c.ratio)}
		})
		if edited == f.file {
			continue
		}
		if f.file, edited.encrypted = edited, true; rename {
			f.name = m.newName()
		}
	}
}

func all(int, int, *file) bool { return true }

// spread takes a part of the files in each run, or of the one file that there is.
func spread(runs int) (steps []func(*model)) {
	for run := range runs {
		steps = append(steps, func(m *model) {
			m.encrypt(1, false, func(file, chunk int, of *file) bool {
				return len(m.files) > 1 && file%runs == run || len(m.files) == 1 && chunk*runs/len(of.chunks) == run
			})
		})
	}
	return steps
}

// onward is spread for an attacker who knows what is left to do, wherever a rotation has put it.
func onward(runs int) (steps []func(*model)) {
	for run := range runs {
		steps = append(steps, func(m *model) {
			if len(m.files) == 1 {
				spread(runs)[run](m)
				return
			}
			left, taken := 0, map[int]bool{}
			for i, f := range m.files {
				if !f.encrypted {
					taken[i], left = left%(runs-run) == 0, left+1
				}
			}
			m.encrypt(1, false, func(file, _ int, _ *file) bool { return taken[file] })
		})
	}
	return steps
}

// attacks have a step for each run that they take.
var attacks = map[string][]func(*model){
	"encrypt in place":     {func(m *model) { m.encrypt(1, false, all) }},
	"encrypt and rename":   {func(m *model) { m.encrypt(1, true, all) }},
	"encrypt in stripes":   {func(m *model) { m.encrypt(m.between(0.25, 0.5), false, all) }},
	"encrypt in two runs":  spread(2),
	"encrypt in three":     spread(3),
	"encrypt all in three": onward(3),
	"delete all":           {func(m *model) { m.drop(1) }},
	"overwrite with zeros": {func(m *model) {
		for i := range m.files {
			m.files[i].file = m.edit(m.files[i].file, func(_ int, c *chunk) *chunk { return &chunk{c.size, 0} })
		}
	}},
}

// caught reports whether an attack raises an alarm that names a backup from before it.
func caught(m *model, steps []func(*model)) bool {
	lastGood := m.runs
	for _, step := range steps {
		if changes := m.step(func() { step(m) }); len(changes) > 0 {
			held, _ := strconv.Atoi(changes[0].LastBefore.Name)
			return held <= lastGood && held > lastGood-longestStreak
		}
	}
	return false
}

// The figures in docs/internals/reliability.md come from this test, with -v.
func TestSeededHistories(t *testing.T) {
	// The margins were chosen on other seeds, all below these.
	const seeds, runs, firstSeed = 100, 365, 2000
	for _, workload := range slices.Sorted(maps.Keys(workloads)) {
		t.Run(workload, func(t *testing.T) {
			t.Parallel()
			var alarms, sudden, gradual int
			for seed := uint64(firstSeed); seed < firstSeed+seeds; seed++ {
				for m := newModel(workload, seed); m.runs <= runs; alarms += len(m.step(nil)) {
					if m.runs != 3 && m.runs != 10 && m.runs%70 != 0 {
						continue
					}
					for name, steps := range attacks {
						assert.True(t, caught(m.fork(seed), steps), "%s, seed %d, after run %d", name, seed, m.runs)
						if len(steps) == 1 {
							sudden++
						} else {
							gradual++
						}
					}
				}
			}
			t.Logf("%s: %d false alarms in %d runs; %d attacks in one run, and %d over several", workload, alarms, seeds*runs, sudden, gradual)
			assert.Less(t, alarms*1000, seeds*runs)
		})
	}
}

func TestTheSecondBackupCanTellAnAttack(t *testing.T) {
	for workload := range workloads {
		for seed := range uint64(10) {
			require.True(t, caught(newModel(workload, seed), attacks["delete all"]), "%s, seed %d", workload, seed)
		}
	}
	for _, workload := range []string{"database of many files", "database of one file", "media", "cache"} {
		require.True(t, caught(newModel(workload, 1), attacks["encrypt in place"]), workload)
	}
}

func settledModel(workload string) *model {
	m := newModel(workload, 2)
	for m.runs < 20 {
		m.step(nil)
	}
	return m
}

func TestEncryptingOnlyTheHeadsOfMediaIsCaught(t *testing.T) {
	require.True(t, caught(settledModel("media"), []func(*model){func(m *model) {
		m.encrypt(1, false, func(_, chunk int, _ *file) bool { return chunk == 0 })
	}}))
}

func TestAnAttackTeachesNothingAndIsReportedOnce(t *testing.T) {
	m := settledModel("media")
	for range 2 {
		lastGood := m.runs
		var changes []v1alpha1.SharpChange
		for _, step := range spread(3) {
			changes = append(changes, m.step(func() { step(m) })...)
			if len(changes) == 0 {
				require.Equal(t, []string{strconv.Itoa(lastGood)}, m.history.Undecided())
			}
		}
		for range 10 {
			changes = append(changes, m.step(nil)...)
		}
		require.Len(t, changes, 1)
		require.Equal(t, strconv.Itoa(lastGood), changes[0].LastBefore.Name)
		require.Empty(t, m.history.Undecided())
	}
}

func TestANewHabitBecomesUsual(t *testing.T) {
	for period, want := range map[int]int{1: 1, 7: mostAlarms} {
		m, alarms := settledModel("media"), 0
		for run := range 300 {
			alarms += len(m.step(func() {
				if run%period == 0 {
					m.encrypt(1, false, all)
				}
			}))
		}
		require.Equal(t, want, alarms, "every %d runs", period)
	}
}

// The first alarm's hold may have been released by then.
func TestAnAttackRightAfterAnAlarmHasItsOwn(t *testing.T) {
	for _, attack := range []string{"encrypt in place", "delete all", "the claim is deleted"} {
		m := settledModel("database that compacts")
		require.Len(t, m.step(func() { m.drop(1); m.work(m) }), 1, "an upgrade rewrites every file")
		lastGood := strconv.Itoa(m.runs)
		_, changes := m.history.Next(Run{Backup: ref(m.runs+1, m.now)})
		if steps := attacks[attack]; steps != nil {
			changes = m.step(func() { steps[0](m) })
		}
		require.Len(t, changes, 1, attack)
		require.Equal(t, lastGood, changes[0].LastBefore.Name, attack)
	}
}

func TestAFailureInTheMiddleOfAChangeLeavesItUndecided(t *testing.T) {
	m := settledModel("database that compacts")
	lastGood := strconv.Itoa(m.runs)
	require.Empty(t, m.step(func() { m.drop(0.3) }))
	for after, want := range map[time.Duration][]string{day: {lastGood}, 20 * day: nil} {
		history, _ := m.history.Next(Run{Backup: ref(m.runs+1, m.now.Add(after)), Unseen: map[string]bool{theVolume: true}})
		require.Equal(t, want, history.Undecided())
	}
}

// series passes its history through JSON, as records do.
type series struct {
	*testing.T

	history History
	runs    int
}

func (s *series) next(run Run) (found []string) {
	s.runs++
	run.Backup = ref(s.runs, time.Date(2025, 1, s.runs, 0, 0, 0, 0, time.UTC))
	history, changes := s.history.Next(run)
	text, err := json.Marshal(history)
	require.NoError(s, err)
	s.history = History{}
	require.NoError(s, json.Unmarshal(text, &s.history))
	for _, c := range changes {
		found = append(found, fmt.Sprintf("%s after %s: %s", c.Source, c.LastBefore.Name, c.Message))
	}
	return found
}

func objects(counts map[string]int64) Run {
	run := Run{Seen: map[string]Observation{}}
	for name, count := range counts {
		run.Seen[name] = Observation{Size: Size{Objects: count}}
	}
	return run
}

func TestWhatIsAndIsNotAWipe(t *testing.T) {
	full := Run{Seen: map[string]Observation{"v": {Size: Size{Files: 100, Bytes: 100 * mib}}}}
	empty := Run{Seen: map[string]Observation{"v": {}}}
	small := func(had int64) Run {
		lost := v1alpha1.Tally{Files: 1, Bytes: had}
		return Run{Seen: map[string]Observation{"v": {Turnover: &v1alpha1.Turnover{Before: lost, Gone: lost}}}}
	}
	failed := Run{Unseen: map[string]bool{"v": true}}
	for name, c := range map[string]struct {
		runs []Run
		want []string
	}{
		"a volume that fills":        {[]Run{empty, empty, full}, nil},
		"an empty one that goes":     {[]Run{empty, {}}, nil},
		"a small one that is wiped":  {[]Run{empty, small(100 * kib)}, []string{"v after 1: 100% of it is gone"}},
		"a lock file that goes":      {[]Run{empty, small(6)}, nil},
		"a failure":                  {[]Run{full, failed, failed, full}, nil},
		"a wipe behind a failure":    {[]Run{full, failed, empty}, []string{"v after 1: 100% of it is gone"}},
		"a claim that vanishes":      {[]Run{full, full, {}, {}}, []string{"v after 2: it is gone"}},
		"a claim that is left out":   {[]Run{full, {LeftOut: map[string]bool{"v": true}}}, nil},
		"other filters":              {[]Run{full, {Reselected: true}}, nil},
		"objects that are deleted":   {[]Run{objects(map[string]int64{"n": 40}), objects(map[string]int64{"n": 2})}, []string{"n after 1: 95% of it is gone"}},
		"a few objects that go":      {[]Run{objects(map[string]int64{"n": 40}), objects(map[string]int64{"n": 30})}, nil},
		"a namespace that goes":      {[]Run{objects(map[string]int64{"n": 40, "m": 9}), objects(map[string]int64{"m": 9})}, []string{"n after 1: it is gone"}},
		"an unused namespace's exit": {[]Run{objects(map[string]int64{"n": 2, "m": 9}), objects(map[string]int64{"m": 9})}, nil},
	} {
		s := &series{T: t}
		var found []string
		for _, run := range c.runs {
			found = append(found, s.next(run)...)
		}
		assert.Equal(t, c.want, found, name)
	}
}

func TestNamespacesThatComeAndGoRaiseOneAlarm(t *testing.T) {
	s := &series{T: t}
	s.next(objects(map[string]int64{"shop": 40, "blog": 40}))
	var found []string
	for run := range 100 {
		found = append(found, s.next(objects(map[string]int64{"shop": 40, "blog": 40, fmt.Sprint("preview", run/3): 20}))...)
	}
	require.Equal(t, []string{"preview0 after 4: it is gone"}, found)
	require.Equal(t, []string{"shop after 101: it is gone"}, s.next(objects(map[string]int64{"blog": 40})))
}
