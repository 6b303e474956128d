package filetree

import (
	"cmp"
	"context"
	"errors"
	"syscall"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
)

// watchTimeout ends the look at a tree so large that a short pause does less harm.
const watchTimeout = 3 * time.Second

// Watch tells whether a tree changes, as while its snapshot is cut. It has a Delta's methods, and copies nothing.
type Watch struct {
	root     fsat.Dir
	sum      stamp
	database v1alpha1.Database
}

// OpenWatch watches the directory at path. Close it.
func OpenWatch(path string) (*Watch, error) {
	root, err := fsat.OpenRoot(path)
	return &Watch{root: root}, err
}

// Close ends the Watch.
func (w *Watch) Close() { w.root.Release() }

// Refresh notes how the tree is. sure says that any change since then would show in Unchanged.
func (w *Watch) Refresh(ctx context.Context) (sure bool, err error) {
	bounded, cancel := context.WithTimeout(ctx, watchTimeout)
	defer cancel()
	w.sum, sure = 0, !w.root.InMemory()
	err = exclusions{}.scan(bounded, w.root, func(s *scanned) error {
		if s.excluded {
			return nil
		}
		w.sum, w.database, sure = w.sum+stampOf(s.path, s.stat), cmp.Or(w.database, s.database), sure && s.err == nil
		if sure && s.stat.Format() == syscall.S_IFREG {
			file, _, err := s.in.OpenFile(s.name, false)
			if sure = err == nil && settled(s.stat.ChangeTime, time.Now()); err == nil {
				file.AwaitWrites()
				file.Release()
			}
		}
		return nil
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return false, ctx.Err()
	}
	return sure, err
}

// Unchanged reports whether the tree is as the last Refresh found it.
func (w *Watch) Unchanged(ctx context.Context) (bool, error) {
	sum, err := exclusions{}.sum(ctx, w.root)
	return sum == w.sum, err
}

// Database returns one whose files the tree holds.
func (w *Watch) Database() v1alpha1.Database { return w.database }
