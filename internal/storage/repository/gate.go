package repository

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// The gate tells a client that is about to write a record whether an immediate prune may have deleted data that the
// record needs. The prune closes the gate by deleting its blobs, which also works in a full store.
// docs/internals/pruning.md has the argument.
const (
	gatePrefix = "cofferdam_g_"
	// gateNew is open, and has never been closed.
	gateNew = gatePrefix + "new"
	// gatePruned was opened by a prune that had finished.
	gatePruned = gatePrefix + "pruned"
	// gateHalted was opened before that, so the index may still lead to packs that are gone.
	gateHalted = gatePrefix + "halted"

	// quietTime is how long after its last write a client counts as being at work.
	quietTime = 5 * time.Minute
)

// drainTime lets the deletions end that a halted prune has on their way. Tests shorten it.
var drainTime = 10 * time.Second

func gateBlob(id string) namedBlob { return namedBlob{id, []byte("open")} }

// mayLackUnneededPacks reports whether an immediate prune may have deleted packs without marking their chunks.
func mayLackUnneededPacks(gate []store.Blob) bool { return len(gate) == 0 || idsOf(gate)[gateHalted] }

// gatePass takes one record through the gate.
type gatePass struct {
	catalog   *catalog
	witness   namedBlob
	snapshots []Snapshot
	passed    time.Time
}

// pass writes the witness before it looks at the gate, and a prune closes the gate before it looks at the witnesses.
// So either this sees that prune and checks its snapshots again, or the prune sees this and stops.
func (g *gatePass) pass(ctx context.Context) error {
	c := g.catalog
	if !g.passed.IsZero() && c.now.within(quietTime/2, g.passed) {
		return nil
	}
	g.passed = c.now()
	if err := c.blobs.putAll(ctx, g.witness); err != nil || len(g.snapshots) == 0 {
		return err
	}
	if disturbed, err := g.awaitOpen(ctx); err != nil || !disturbed {
		return err
	}
	err := c.repo.checkSnapshots(ctx, g.snapshots...)
	if errors.Is(err, ErrCorrupt) {
		// Not ErrCorrupt, as no listed backup is damaged and another try can succeed.
		return errors.New(fmt.Sprintf("`repo prune %s` may have deleted data that this run had reused, so run it again: ", option.Now) +
			strings.TrimPrefix(err.Error(), ErrCorrupt.Error()+": "))
	}
	return err
}

// awaitOpen halts a prune that is at work, and reports whether there has been one since the snapshots were begun.
func (g *gatePass) awaitOpen(ctx context.Context) (disturbed bool, err error) {
	c := g.catalog
	gate, err := c.blobs.list(ctx, gatePrefix)
	switch {
	case err != nil, len(gate) == 1 && gate[0].ID == gateNew:
		return false, err
	case len(gate) == 0:
		if err := c.blobs.putAll(ctx, gateBlob(gateHalted)); err != nil {
			return false, err
		}
		return true, sleep(ctx, drainTime)
	}
	// Ages go by the store's clock, which has just dated the witness.
	own, err := c.blobs.list(ctx, g.witness.id)
	if err != nil || len(own) == 0 {
		return false, errors.Join(err, fmt.Errorf("the witness %s of its record cannot be found", g.witness.id))
	}
	began := slices.MinFunc(g.snapshots, func(a, b Snapshot) int { return a.Start.Compare(b.Start) }).Start
	for _, b := range gate {
		age := own[0].Modified.Sub(b.Modified)
		if b.ID == gateHalted && age < drainTime {
			return true, sleep(ctx, drainTime)
		}
		disturbed = disturbed || age < c.now().Sub(began).Abs()+quietTime
	}
	return disturbed, nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
