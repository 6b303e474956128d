package filetree

import (
	"cmp"
	"context"
	"hash/maphash"
	"sync"
	"syscall"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

// scanned is a name that a scan has met.
type scanned struct {
	// in holds name, and is open only during the visit. The root's name is ".".
	in         fsat.Dir
	name, path string
	stat       fsat.Stat
	// database is that whose directory this is, or lies in.
	database v1alpha1.Database
	// excluded names have no stat. err is why the name could not be examined, or the directory listed.
	excluded bool
	err      error
}

// scan visits a tree in the sidecar's order, and reads no file. It passes over the names that vanish.
func (e exclusions) scan(ctx context.Context, root fsat.Dir, visit func(*scanned) error) error {
	return (&scanner{exclusions: e, visit: visit}).name(ctx, &scanned{in: root, name: "."}, 0)
}

// scanHelpers wait for a disk or a file server as much as they compute.
const scanHelpers = 4

// scanUnordered is scan with several directories at once. The visits still come one at a time.
func (e exclusions) scanUnordered(ctx context.Context, root fsat.Dir, visit func(*scanned) error) error {
	helpers, ctx := errgroup.WithContext(ctx)
	helpers.SetLimit(scanHelpers)
	var mu sync.Mutex
	c := &scanner{exclusions: e, helpers: helpers, visit: func(s *scanned) error {
		mu.Lock()
		defer mu.Unlock()
		return visit(s)
	}}
	helpers.Go(func() error { return c.name(ctx, &scanned{in: root, name: "."}, 0) })
	return helpers.Wait()
}

type scanner struct {
	exclusions
	visit func(*scanned) error
	// helpers, if set, take over directories.
	helpers *errgroup.Group
}

func (c *scanner) name(ctx context.Context, s *scanned, depth int) error {
	if s.excluded = depth > 0 && c.covers(s.in, s.path); s.excluded {
		return c.visit(s)
	}
	var dir fsat.Dir
	var names []string
	handedOver := false
	if s.stat, s.err = s.in.At(s.name).FreshStat(); s.err == nil && s.stat.Format() == syscall.S_IFDIR {
		if dir, s.err = s.in.OpenDir(s.name); s.err == nil {
			defer func() {
				if !handedOver {
					dir.Release()
				}
			}()
			names, s.err = dir.Names()
		}
		if depth == sidecar.MaxDepth && len(names) > 0 {
			names, s.err = nil, errTooDeep
		}
		s.database = cmp.Or(s.database, databaseIn(names))
	}
	if s.err != nil && vanished(s.err) {
		return nil
	}
	if err := cmp.Or(ctx.Err(), c.visit(s)); err != nil || len(names) == 0 {
		return err
	}
	handedOver = c.handOver(ctx, dir, *s, names, depth)
	if handedOver {
		return nil
	}
	return c.children(ctx, dir, *s, names, depth)
}

// handOver reports whether a helper was free to scan dir, and then to release it.
func (c *scanner) handOver(ctx context.Context, dir fsat.Dir, s scanned, names []string, depth int) bool {
	return c.helpers != nil && c.helpers.TryGo(func() error {
		defer dir.Release()
		return c.children(ctx, dir, s, names, depth)
	})
}

func (c *scanner) children(ctx context.Context, dir fsat.Dir, s scanned, names []string, depth int) error {
	child := new(scanned)
	for _, name := range names {
		*child = scanned{in: dir, name: name, path: sidecar.Join(s.path, name), database: s.database}
		if err := c.name(ctx, child, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// stamp is a hash of a name and of what any change to its file alters. The sum of a tree's stamps stands for the tree.
type stamp uint64

func stampOf(path string, stat fsat.Stat) stamp {
	type key struct {
		path              string
		size              int64
		modified, changed fsat.Time
	}
	if format := stat.Format(); format != syscall.S_IFREG && format != syscall.S_IFDIR && format != syscall.S_IFLNK {
		return stamp(maphash.String(pathSeed, path)) // the use of a FIFO or a device moves its times
	}
	return stamp(maphash.Comparable(pathSeed, key{path, stat.Size, stat.ModTime, stat.ChangeTime}))
}

// sum returns the sum of a tree's stamps.
func (e exclusions) sum(ctx context.Context, root fsat.Dir) (sum stamp, err error) {
	err = e.scanUnordered(ctx, root, func(s *scanned) error {
		if !s.excluded {
			sum += stampOf(s.path, s.stat)
		}
		return nil
	})
	return sum, err
}
