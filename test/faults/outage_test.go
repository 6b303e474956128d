package faults

import (
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAMinuteOfOutageOrSilence(t *testing.T) {
	t.Parallel()
	away := trouble{atWrite: 2, event: outage, lasts: time.Minute}
	// Parallel subtests would queue behind all the others, and then wait out their minute alone.
	var running sync.WaitGroup
	defer running.Wait()
	for name, under := range map[string]conditions{
		"the store is away":      {store: away},
		"the store stalls":       {store: trouble{atWrite: 2, event: stall, lasts: time.Hour}},
		"the API server is away": {api: away},
	} {
		test := func(t *testing.T) {
			w := newWorld(t, *firstSeed)
			a, c := w.plan(nil), w.newClient(under)
			if under.api.event == "" {
				require.NoError(t, c.backUp(a))
			} else {
				require.NoError(t, w.newClient(conditions{}).backUp(a))
				require.NoError(t, c.restore(a))
			}
			require.Positive(t, c.store.count(under.store.event)+c.api.count(under.api.event))
			w.requirePromisesKept()
		}
		running.Go(func() { t.Run(name, test) })
	}
}
