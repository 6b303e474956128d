package faults

import (
	"context"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// move has the world go on in the new repository, and after a rotation with a new copy.
func (c *client) move(rotate bool) error {
	w := c.world
	target, err := c.config(w.nextPrefix())
	if err != nil {
		return err
	}
	err = c.run(w.prefix(), func(ctx context.Context, env run.Env) error {
		_, err := env.Repo.Maintenance().MoveTo(ctx, target, repository.MoveOptions{RotateKey: rotate})
		return err
	})
	if err != nil {
		return err
	}
	if w.moves++; rotate {
		w.rotations, w.hasCopy = w.rotations+1, false
		for _, a := range w.attempts {
			a.copied = false
		}
	}
	return nil
}

// backUpUnlessMoved may fail under trouble, and otherwise only because the repository is closed.
func (c *client) backUpUnlessMoved(a *attempt) {
	if err := c.backUp(a); err != nil && c.conditions.store.event == "" {
		assert.ErrorIs(c.world.t, err, repository.ErrMoved)
		tally.add("backups that a closed repository refused", 1)
	}
}

// moveAmongFaults has backups go on between a move that failed and the next try.
func (w *world) moveAmongFaults() {
	rotate, c := pick(w, false, true), w.troubledClient()
	if c.conditions.store.event != "" {
		c.store.trouble.atWrite *= 1 + w.random.IntN(5) // A move writes more than the other steps.
	}
	err := c.move(rotate)
	if c.judge(err); err != nil {
		w.newClient(conditions{}).backUpUnlessMoved(w.plan(w.directories[0]))
		require.NoError(w.t, w.newClient(conditions{}).move(rotate))
	}
}

// overtakeMove requires that a backup which is reported complete in the old repository is in the new one.
func (w *world) overtakeMove() {
	a, before := w.plan(w.directories[0]), w.moves
	move := func(c *client) {
		if err := c.move(true); c.conditions.store.event == "" {
			assert.NoError(w.t, err)
		}
	}
	if w.overtake(pick(w, 10, 40), func(c *client) { c.backUpUnlessMoved(a) }, move, 0); w.moves == before {
		move(w.newClient(conditions{}))
	}
}
