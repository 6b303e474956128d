package faults

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// withGarbage leaves a backup, and packs of a deleted one that it uses in part.
func withGarbage(w *world) {
	first := w.plan(w.directories[0])
	require.NoError(w.t, w.newClient(conditions{}).backUp(first))
	require.NoError(w.t, w.newClient(conditions{}).backUp(w.plan(w.directories[0])))
	require.NoError(w.t, w.newClient(conditions{}).delete(first))
	w.clock.advance(25 * time.Hour)
}

// operations prepare a world, and return what is to be killed, and then done again.
var operations = map[string]func(*world) func(*client) error{
	"backup": func(w *world) func(*client) error {
		withGarbage(w)
		planned := w.plan(w.directories[0])
		return func(c *client) error {
			if w.lists(planned.name) {
				return nil // Its record was written before the kill.
			}
			return c.backUp(w.again(planned))
		}
	},
	"delete": func(w *world) func(*client) error {
		withGarbage(w)
		doomed := w.plan(w.directories[0])
		require.NoError(w.t, w.newClient(conditions{}).backUp(doomed))
		return func(c *client) error {
			if !w.lists(doomed.name) {
				return nil
			}
			return c.delete(doomed)
		}
	},
	"prune that repacks": func(w *world) func(*client) error {
		withGarbage(w)
		return (*client).prune
	},
	"prune that deletes": func(w *world) func(*client) error {
		withGarbage(w)
		require.NoError(w.t, w.newClient(conditions{}).prune())
		w.clock.advance(25 * time.Hour)
		return (*client).prune
	},
	"prune at once": func(w *world) func(*client) error {
		withGarbage(w)
		return func(c *client) error {
			w.clock.advance(time.Hour) // Until then, the one that was killed counts as being at work.
			return c.pruneNow()
		}
	},
	"rotation": func(w *world) func(*client) error {
		withGarbage(w)
		require.NoError(w.t, w.newClient(conditions{}).toggleHold(w.completed()[0]))
		return func(c *client) error { return c.move(true) }
	},
	"salvage": func(w *world) func(*client) error {
		withGarbage(w)
		require.NoError(w.t, w.newClient(conditions{}).toggleHold(w.completed()[0]))
		w.loseRecords()
		return (*client).salvage
	},
	"configuration": func(w *world) func(*client) error {
		require.NoError(w.t, w.newClient(conditions{}).configure())
		require.NoError(w.t, w.newClient(conditions{}).configure())
		return (*client).configure
	},
	"first copy": func(w *world) func(*client) error {
		require.NoError(w.t, w.newClient(conditions{}).backUp(w.plan(w.directories[0])))
		return (*client).copy
	},
	"copy after a prune": func(w *world) func(*client) error {
		withGarbage(w)
		require.NoError(w.t, w.newClient(conditions{}).copy())
		require.NoError(w.t, w.newClient(conditions{}).prune())
		require.NoError(w.t, w.newClient(conditions{}).backUp(w.plan(w.directories[0])))
		return (*client).copy
	},
}

func TestKillBeforeAndAfterEachWrite(t *testing.T) {
	t.Parallel()
	for name, prepare := range operations {
		for _, event := range []fault{killBefore, killAfter} {
			t.Run(name+"/"+string(event), func(t *testing.T) {
				t.Parallel()
				first := 1
				if event == killAfter {
					first += *stride / 2
				}
				for write, killed := first, true; killed; write += *stride {
					killed = false
					t.Run(fmt.Sprint(write), func(t *testing.T) {
						w := newSweptWorld(t)
						operate := prepare(w)
						victim := w.newClient(conditions{store: trouble{atWrite: write, event: event}})
						err := operate(victim)
						if killed = victim.killed(); !killed {
							require.NoError(t, err)
							require.Greater(t, write, first, "it wrote next to nothing")
							return
						}
						tally.add("kills of a "+name, 1)
						if !w.lostRecords {
							w.requirePromisesKept()
						}
						// Whatever the victim held, the next client needs no help.
						require.NoError(t, operate(w.newClient(conditions{})))
						w.pruneToTheEnd()
						w.requirePromisesKept()
					})
				}
			})
		}
	}
}
