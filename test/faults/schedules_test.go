package faults

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const stepsInASchedule = 6

func TestSchedulesOfFaults(t *testing.T) {
	t.Parallel()
	// A step may end before the write at which its fault is due, so only the schedules together must meet some.
	var fired atomic.Int64
	t.Cleanup(func() { require.True(t, fired.Load() > 0 || *schedules < 2, "no fault fired in any schedule") })
	newStore := startStore(t, *storeName)
	eachSeed(t, *schedules, func(t *testing.T, seed uint64) {
		w := newWorldIn(t, newStore(t), seed)
		defer func() { fired.Add(w.faultsFired.Load()) }()
		require.NoError(t, w.newClient(conditions{}).backUp(w.plan(w.directories[0])))
		for range stepsInASchedule {
			w.clock.advance(pick(w, 0, 0, time.Hour, 13*time.Hour, 25*time.Hour, 8*day))
			step := pick(w, steps...)
			t.Log(step.name, "at", w.clock.now().Format(time.DateTime))
			tally.add("steps: "+step.name, 1)
			step.take(w)
		}
		if w.random.IntN(2) == 0 {
			w.pruneToTheEnd()
		}
		w.requirePromisesKept()
		if w.random.IntN(4) == 0 {
			w.damageAndRecover(pick(w, flipABit, removeAPack))
		}
		tally.add("schedules", 1)
	})
}

func pick[T any](w *world, choices ...T) T { return choices[w.random.IntN(len(choices))] }

type step struct {
	name string
	take func(*world)
}

var steps = []step{
	{"back up files", func(w *world) { w.backUpFiles(w.troubledClient()) }},
	{"back up objects", func(w *world) {
		c := w.troubledClient()
		c.judge(c.backUp(w.plan(nil)))
	}},
	{"restore", func(w *world) { w.withABackup((*client).restore) }},
	{"delete", func(w *world) { w.withABackup((*client).delete) }},
	{"hold or release", func(w *world) { w.withABackup((*client).toggleHold) }},
	{"store a configuration", func(w *world) {
		c := w.troubledClient()
		c.judge(c.configure())
	}},
	{"prune", func(w *world) { w.troubledClient().judgePrune(repository.PruneOptions{}) }},
	{"prune at once", func(w *world) { w.troubledClient().judgePrune(repository.PruneOptions{Now: true}) }},
	{"rotate the key or move", (*world).moveAmongFaults},
	{"salvage", (*world).loseRecordsAndSalvage},
	{"copy", func(w *world) {
		c := w.troubledClient()
		c.judge(c.copyWith(repository.CopyOptions{Delete: pick(w, false, true)}))
	}},
	{"verify", func(w *world) {
		c := w.troubledClient()
		c.judge(c.findNoDamage())
	}},
	{"delete beside a verify", (*world).deleteBesideVerify},
	{"two back up while a third prunes", (*world).crowd},
	{"two race for one name", (*world).race},
	{"a backup is suspended for days of pruning", (*world).suspendBackup},
	{"a prune is suspended while others work", (*world).suspendPrune},
	{"a backup and a prune at once overtake each other", (*world).overtakePruneNow},
	{"a backup and a move overtake each other", (*world).overtakeMove},
}

func (w *world) troubledClient() *client {
	flaky := trouble{faults: passingFaults, rate: 0.06}
	at := func(event fault) trouble {
		return trouble{atWrite: 1 + w.random.IntN(10), event: event, lasts: time.Second}
	}
	flakyUntilKilled := at(pick(w, killBefore, killAfter))
	flakyUntilKilled.faults, flakyUntilKilled.rate = flaky.faults, flaky.rate
	return w.newClient(pick(w,
		conditions{store: flaky, api: flaky},
		conditions{store: flaky, api: flaky},
		conditions{store: at(killBefore)},
		conditions{store: at(killAfter)},
		conditions{store: flakyUntilKilled, api: flaky},
		conditions{store: at(outage), api: at(outage)},
		conditions{store: at(storeFull)},
		conditions{store: trouble{faults: []fault{flippedBit}, rate: 0.1}},
		conditions{skew: pick(w, -1000*day, -day, -10*time.Minute, 10*time.Minute, day, 1000*day)},
	))
}

// judge fails the test if the client gave up over faults that pass.
func (c *client) judge(err error) {
	t := c.world.t
	t.Helper()
	t.Logf("  under %s: %v", c.conditions, err)
	c.world.faultsFired.Add(int64(c.store.faults() + c.api.faults()))
	if c.conditions.skew != 0 {
		tally.add("clients with a skewed clock", 1)
	}
	if c.conditions.survivable() {
		assert.NoError(t, err, "under %s", c.conditions)
	}
}

// judgePrune is judge for the one command that must refuse a wrong clock.
func (c *client) judgePrune(options repository.PruneOptions) {
	err := c.pruneWith(options)
	if c.conditions.skew != 0 {
		assert.ErrorIs(c.world.t, err, repository.ErrClockSkew)
		err = nil
	}
	if options.Now && errors.Is(err, repository.ErrBusy) { // A client that was killed counts as being at work.
		tally.add("prunes at once that gave way", 1)
		err = nil
	}
	c.judge(err)
}

func (w *world) backUpFiles(c *client) {
	c.judge(c.backUp(w.plan(pick(w, w.directories[:]...))))
}

func (w *world) withABackup(do func(*client, *attempt) error) {
	if backups := w.completed(); len(backups) > 0 {
		c := w.troubledClient()
		c.judge(do(c, pick(w, backups...)))
	}
}

func (w *world) deleteAll() {
	for _, a := range w.completed() {
		assert.NoError(w.t, w.newClient(conditions{}).delete(a))
	}
}

func (w *world) crowd() {
	var all sync.WaitGroup
	for _, d := range w.directories {
		c, a := w.troubledClient(), w.plan(d)
		all.Go(func() { c.judge(c.backUp(a)) })
	}
	w.troubledClient().judgePrune(repository.PruneOptions{})
	all.Wait()
}

// deleteBesideVerify has a verify meet a record of which one copy is gone.
func (w *world) deleteBesideVerify() {
	if backups := w.completed(); len(backups) > 0 {
		c := w.newClient(conditions{store: trouble{atWrite: 1 + w.random.IntN(4), event: delayed, meanwhile: func() {
			assert.NoError(w.t, w.newClient(conditions{}).findNoDamage())
		}}})
		c.judge(c.delete(pick(w, backups...)))
	}
}

func (w *world) race() {
	first, second := w.plan(w.directories[0]), w.plan(w.directories[1])
	second.name = first.name
	flaky := conditions{store: trouble{faults: passingFaults, rate: pick(w, 0, 0.05)}}
	var both sync.WaitGroup
	var errs [2]error
	for i, a := range []*attempt{first, second} {
		c := w.newClient(flaky)
		both.Go(func() { errs[i] = c.backUp(a) })
	}
	both.Wait()
	require.NotEqual(w.t, errs[0] == nil, errs[1] == nil, "exactly one wins: %v", errors.Join(errs[:]...))
	for i, a := range []*attempt{first, second} {
		if errs[i] != nil {
			a.promise = deleted // The loser must not be listed.
		}
	}
}

// suspendBackup has all that a backup may be counting on deleted and pruned under it.
func (w *world) suspendBackup() {
	a := w.plan(w.directories[0])
	c := w.newClient(conditions{store: trouble{atWrite: 1 + w.random.IntN(12), event: suspended, meanwhile: func() {
		w.deleteAll()
		for range 1 + w.random.IntN(4) {
			w.clock.advance(pick(w, 13*time.Hour, 25*time.Hour, 8*day))
			assert.NoError(w.t, w.newClient(conditions{}).prune())
		}
	}}})
	c.judge(c.backUp(a))
}

// suspendPrune has what a prune took for garbage put back to use under it.
func (w *world) suspendPrune() {
	w.deleteAll()
	for range w.random.IntN(2) {
		w.clock.advance(25 * time.Hour)
		require.NoError(w.t, w.newClient(conditions{}).prune())
	}
	w.clock.advance(25 * time.Hour)
	a := w.plan(w.directories[0])
	c := w.newClient(conditions{store: trouble{atWrite: 1 + w.random.IntN(8), event: suspended, meanwhile: func() {
		assert.NoError(w.t, w.newClient(conditions{}).backUp(a))
		w.clock.advance(pick(w, 0, 13*time.Hour, 3*day))
		if w.random.IntN(2) == 0 {
			assert.NoError(w.t, w.newClient(conditions{}).prune())
		}
	}}})
	c.judge(c.prune())
}

// overtakePruneNow has a backup reuse the very data that is being freed. One of the two may have to give way.
func (w *world) overtakePruneNow() {
	w.deleteAll()
	w.clock.advance(time.Hour)
	a := w.plan(w.directories[0])
	backUp := func(c *client) {
		if err := c.backUp(a); err != nil && c.conditions.store.event == "" {
			assert.ErrorContains(w.t, err, "run it again")
		}
	}
	prune := func(c *client) {
		if err := c.pruneNow(); err != nil && c.conditions.store.event == "" {
			assert.ErrorIs(w.t, err, repository.ErrBusy)
		}
	}
	w.overtake(8, backUp, prune, pick(w, 0, time.Hour))
}

// overtake suspends one of two operations at a random write, and runs the other after a while.
func (w *world) overtake(writes int, one, other func(*client), after time.Duration) {
	if pick(w, false, true) {
		one, other = other, one
	}
	c := w.newClient(conditions{store: trouble{atWrite: 1 + w.random.IntN(writes), event: suspended, meanwhile: func() {
		w.clock.advance(after)
		other(w.newClient(conditions{}))
	}}})
	one(c)
	w.faultsFired.Add(int64(c.store.faults()))
}
