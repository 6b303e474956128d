package freezer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// ErrOverran means that the pause reached its bound before its work was done.
var ErrOverran = errors.New("the pause reached its limit")

// readyTimeout bounds the waits for the Guard to start, and for another backup's pause of the same containers to end.
const readyTimeout = 30 * time.Second

// Freezer is the one process that may pause containers under a Guard.
type Freezer struct {
	dir  string
	lock *os.File
}

// ErrRestarted means that an earlier Freezer had the directory. Its pause has now been ended.
var ErrRestarted = errors.New("an earlier process was killed")

// Start claims the directory that it shares with a Guard. That ends when the Freezer is closed, or its process dies.
func Start(dir string) (*Freezer, error) {
	if exists(filepath.Join(dir, startedFile)) {
		return nil, errors.Join(ErrRestarted, Check(dir))
	}
	lock, err := awaitLock(context.Background(), filepath.Join(dir, freezerLock), os.O_CREATE)
	if err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, startedFile), nil, 0o600); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &Freezer{dir, lock}, nil
}

// Close lets the Guard go.
func (f *Freezer) Close() error { return f.lock.Close() }

// Pause runs work while the cgroups are frozen, and returns for how long they were. They are thawed within
// bound even if work has not returned; its context then ends, and the error is ErrOverran.
func (f *Freezer) Pause(ctx context.Context, cgroups []Cgroup, bound time.Duration, work func(context.Context) error) (time.Duration, error) {
	release, err := f.prepare(ctx, cgroups)
	if err != nil {
		return 0, err
	}
	defer release()
	// Whoever thaws needs a moment to be scheduled.
	allowed := bound - min(bound/5, 200*time.Millisecond)
	began, p := time.Now(), pause{Cgroups: cgroups, Deadline: uptime() + allowed}
	if err := p.save(f.dir); err != nil {
		return 0, err
	}
	var lasted time.Duration
	thaw := sync.OnceValue(func() error {
		defer func() { lasted = time.Since(began) }()
		return p.thaw()
	})
	ctx, cancel := context.WithDeadlineCause(ctx, began.Add(allowed), ErrOverran)
	defer cancel()
	if err = p.freeze(ctx); err == nil {
		stop := context.AfterFunc(ctx, func() { _ = thaw() }) // the call below reports
		err = work(ctx)
		stop()
	}
	switch held := p.frozen(); {
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case err == nil && uptime() >= p.Deadline:
		err = ErrOverran
	case err == nil && !held:
		err = errors.New("something else ended the pause early")
	}
	if thawErr := thaw(); thawErr != nil {
		return lasted, thawErr // the record stays, so that the Guard keeps trying
	}
	return lasted, errors.Join(err, os.Remove(filepath.Join(f.dir, pauseFile)))
}

// prepare waits until the Guard runs and no other Freezer has the cgroups.
func (f *Freezer) prepare(ctx context.Context, cgroups []Cgroup) (release func(), err error) {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	if poll(ctx, func() bool { return isLocked(filepath.Join(f.dir, guardLock)) }) != nil {
		return nil, errors.New("the guard that ends a pause is not running")
	}
	var locks []*os.File
	release = func() {
		for _, lock := range locks {
			_ = lock.Close()
		}
	}
	for _, cgroup := range cgroups { // Find sorts them, so no two Freezers wait for each other
		lock, err := awaitLock(ctx, cgroup.Dir, 0)
		if err == nil {
			if locks = append(locks, lock); cgroup.frozen() {
				err = errors.New("something else has paused it")
			}
		}
		if err != nil {
			release()
			return nil, fmt.Errorf("pause %s: %w", filepath.Base(cgroup.Dir), err)
		}
	}
	return release, nil
}

func (p pause) freeze(ctx context.Context) error {
	for _, cgroup := range p.Cgroups {
		if err := cgroup.freeze(); err != nil {
			return err
		}
	}
	return poll(ctx, p.frozen)
}

func (p pause) frozen() bool {
	for _, cgroup := range p.Cgroups {
		if !cgroup.frozen() {
			return false
		}
	}
	return true
}

func poll(ctx context.Context, done func() bool) error {
	for !done() {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		time.Sleep(time.Millisecond)
	}
	return nil
}
