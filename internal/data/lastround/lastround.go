// Package lastround brings the volumes of some running containers to one instant, as a virtual machine's live migration
// does: it takes what changed, again and again, and pauses the writers only if that never ends, for one last small round.
package lastround

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/freezer"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	maxRounds = 5
	// maxPauses allows for one that a slow flush has spoiled.
	maxPauses = 2
	// quietTime is how long the trees must be still before snapshots are cut on the chance that they stay so.
	quietTime = 200 * time.Millisecond
)

// Tree is a filetree.Delta or a filetree.Watch.
type Tree interface {
	Refresh(context.Context) (sure bool, err error)
	Unchanged(context.Context) (bool, error)
}

// Round is the volumes to bring to one instant, and the means.
type Round struct {
	// Copied are the volumes that are copied live, and Watched those that Cut takes snapshots of.
	Copied, Watched []Tree
	// Unwatched says that Cut also takes volumes whose changes cannot be seen.
	Unwatched bool
	// Cut, if set, cuts new snapshots, and returns once writes can no longer reach them.
	Cut func(context.Context) error
	// Pause runs work while the writers stand still, for MaxPause at most.
	Pause    func(ctx context.Context, work func(context.Context) error) (time.Duration, error)
	MaxPause time.Duration
}

// Outcome is what a Round reached.
type Outcome struct {
	// Consistency is Still or Paused. If it is empty, Cause says why.
	Consistency v1alpha1.Consistency `json:"consistency,omitempty"`
	Cause       string               `json:"cause,omitempty"`
	// Pause is the longest, even if it was in vain.
	Pause time.Duration `json:"pause,omitempty"`
}

// Take leaves the Copied trees and the last snapshots at one instant, if it can.
func (r Round) Take(ctx context.Context) (outcome Outcome) {
	var err error
	for try := 1; outcome.Consistency == "" && err == nil; try++ {
		var still bool
		var took time.Duration
		switch still, took, err = r.catchUp(ctx); {
		case err != nil:
		case still:
			outcome.Consistency = v1alpha1.ConsistencyStill
		case r.MaxPause == 0:
			err = errors.New("pausing is turned off")
		case took > 2*r.MaxPause: // it is quicker without the writers, but not by that much
			err = fmt.Errorf("the last changes take %s to copy, and a pause may last %s", took.Round(time.Millisecond), r.MaxPause)
		default:
			var lasted time.Duration
			lasted, err = r.Pause(ctx, r.whilePaused)
			if outcome.Pause = max(outcome.Pause, lasted); err == nil {
				outcome.Consistency = v1alpha1.ConsistencyPaused
			} else if errors.Is(err, freezer.ErrOverran) && try < maxPauses {
				err = kube.Sleep(ctx, r.MaxPause) // the writers work off what has queued
			} else if errors.Is(err, freezer.ErrOverran) {
				err = fmt.Errorf("a pause of %s was too short", r.MaxPause)
			}
		}
	}
	if err != nil {
		outcome.Cause = err.Error()
	}
	return outcome
}

// catchUp takes what changed while the writers run, until the trees are still or the rounds get no shorter.
// took is what the last round spent on the Copied trees.
func (r Round) catchUp(ctx context.Context) (still bool, took time.Duration, err error) {
	mayBeStill := !r.Unwatched
	for round := 1; round <= maxRounds; round++ {
		began, before := time.Now(), took
		sure, err := all(ctx, r.Copied, Tree.Refresh)
		if took = time.Since(began); err != nil {
			return false, 0, err
		}
		if sure && mayBeStill {
			if still, mayBeStill, err = r.confirmStill(ctx); still || err != nil {
				return still, took, err
			}
		}
		if round > 1 && (len(r.Copied) == 0 || took > before*3/4) {
			break
		}
	}
	return false, took, nil
}

// confirmStill cuts the snapshots, if there are any, between two looks. After a cut in vain, it is not worth another try.
func (r Round) confirmStill(ctx context.Context) (still, worthAnotherTry bool, err error) {
	trees := slices.Concat(r.Copied, r.Watched)
	if r.Cut == nil {
		still, err = all(ctx, trees, Tree.Unchanged)
		return still, true, err
	}
	sure, err := all(ctx, r.Watched, Tree.Refresh)
	if err = cmp.Or(err, kube.Sleep(ctx, quietTime)); err != nil || !sure {
		return false, true, err
	}
	if still, err = all(ctx, trees, Tree.Unchanged); err != nil || !still {
		return false, true, err
	}
	if err := r.Cut(ctx); err != nil {
		return false, false, err
	}
	still, err = all(ctx, trees, Tree.Unchanged)
	return still, false, err
}

func (r Round) whilePaused(ctx context.Context) error {
	var both errgroup.Group
	if r.Cut != nil {
		both.Go(func() error { return r.Cut(ctx) })
	}
	both.Go(func() error {
		if _, err := all(ctx, r.Copied, Tree.Refresh); err != nil {
			return err
		}
		unchanged, err := all(ctx, r.Copied, Tree.Unchanged)
		if err == nil && !unchanged {
			return errors.New("something besides the paused containers writes to it")
		}
		return err
	})
	return both.Wait()
}

// all asks every tree at once, and reports whether all said yes.
func all(ctx context.Context, trees []Tree, ask func(Tree, context.Context) (bool, error)) (bool, error) {
	answers := make([]bool, len(trees))
	group, ctx := errgroup.WithContext(ctx)
	for i, tree := range trees {
		group.Go(func() (err error) {
			answers[i], err = ask(tree, ctx)
			return err
		})
	}
	err := group.Wait()
	return err == nil && !slices.Contains(answers, false), err
}
