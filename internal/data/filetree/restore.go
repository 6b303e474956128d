package filetree

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"syscall"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// RestoreOptions says what a restore writes, and what it may destroy.
type RestoreOptions struct {
	// Paths limits the restore to these files and directories. They keep their place below the target.
	Paths []string
	// Overwrite makes the target, or those paths, equal to the snapshot: it writes what differs and
	// removes what the snapshot lacks. Without it they must be empty, or equal already, or left by an
	// interrupted run of the same restore.
	Overwrite bool
	// SkipOwners is for users who are not root. Files belong to whoever restores them, and so lose
	// setuid and setgid bits meant for others. Metadata and special files that are refused are warnings.
	SkipOwners bool
	// Tolerance is nil if all metadata that the target does not keep is a loss.
	Tolerance *Tolerance
	Renumber  Renumbering
	Progress  Progress

	// dryRun is set by Preview.
	dryRun bool
}

// restore is one run. A planner reads the sidecar, makes directories and cuts the rest into batches;
// meanwhile the batch before is fetched and written.
type restore struct {
	RestoreOptions
	*volume
	target
	sel  selection
	root fsat.Dir
	// replace allows changing what exists: under Overwrite, and when resuming.
	replace  bool
	sync     syncer
	uid, gid uint32

	problems problems
	meter    meter
	written  atomic.Int64
	changes  *changes
	// unlinked holds, in a dry run, the paths that would no longer share their inode with other names.
	unlinked sync.Map
	// kept holds the inodeID of each file with several names that was found as it should be.
	kept sync.Map
	// failed holds the paths that no hard link may be made to.
	failed map[string]bool
	// damage is a sign that content is missing from the repository.
	damage atomic.Pointer[error]
}

// Restore writes a snapshot to the directory at path, which it makes if need be, or to a block device,
// which it always overwrites. It returns once the data is on stable storage. Trouble with single files is
// in the Result. From a damaged repository it restores the files whose content, record and directories'
// records are sound, and returns an error as well.
func Restore(ctx context.Context, repo Source, id repository.SnapshotID, path string, options RestoreOptions) (result Result, err error) {
	v, err := openVolume(ctx, repo, id)
	if err != nil {
		return Result{}, err
	}
	v.renumbering = options.Renumber
	sel, size, err := v.choose(ctx, options.Paths)
	if err != nil {
		return Result{}, err
	}
	block, err := isBlockDevice(path)
	if errors.Is(err, fs.ErrNotExist) && !options.dryRun {
		err = os.MkdirAll(path, 0o777)
	}
	if err != nil {
		return Result{}, err
	}
	if v.index.Block {
		sel = selection{deviceName}
	}
	r := &restore{RestoreOptions: options, volume: v, sel: sel, failed: map[string]bool{}, uid: uint32(os.Geteuid()), gid: uint32(os.Getegid())}
	r.meter.total.Store(size.bytes)
	stop := r.meter.start(options.Progress)
	defer func() { stop(err == nil) }()

	if !block {
		err = r.toDirectory(ctx, id, path, size.files)
	} else if !r.dryRun {
		err = r.toDevice(ctx, path)
	}
	result = Result{Snapshot: id, Block: v.index.Block, Files: size.files, Bytes: size.bytes, MovedBytes: r.written.Load(), Changes: r.changes.result()}
	r.problems.fill(&result)
	if err != nil {
		return result, fmt.Errorf("restore to %q: %w", path, err)
	}
	return result, nil
}

// markerName is the file that marks a target as being restored. No snapshot can hold a file of that
// name, which depends on the snapshot's own ID.
func markerName(id repository.SnapshotID, sel selection) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q", id, []string(sel)))
	return fmt.Sprintf(".cofferdam-restore-%x", sum[:8])
}

func (r *restore) toDirectory(ctx context.Context, id repository.SnapshotID, path string, files int64) (err error) {
	if err := r.openTarget(path); err != nil {
		return err
	}
	defer r.root.Release()
	if r.sync = newSyncer(r.root, files); r.Overwrite {
		r.changes = new(changes)
	}

	whole, marker := r.sel.whole(), markerName(id, r.sel)
	_, err = r.root.At(marker).Stat()
	resuming := err == nil
	r.replace = r.Overwrite || resuming
	if err := r.examine(ctx, marker+"-probe"); err != nil {
		return err
	}
	marked := resuming || !r.Overwrite && len(r.sel) > 0
	if marked && !resuming {
		if err := r.mark(marker); err != nil {
			return err
		}
	}
	top, err := r.fill(ctx, marker)
	if err != nil || r.dryRun {
		return err
	}
	if err := r.sync.finish(r.root); err != nil {
		return err
	}
	// Also after damage: a marker that stayed would let a later run overwrite what the user has changed since.
	if marked {
		if err := r.root.Unlink(marker); err != nil && !errors.Is(err, syscall.ENOENT) {
			return err
		}
	}
	if whole {
		r.finishRoot(top)
	}
	if err := syncDirectory(r.root); err != nil {
		return err
	}
	if damage := r.damage.Load(); damage != nil {
		return *damage
	}
	return nil
}

// examine fails if the restore must not begin. It leaves the target as it was.
func (r *restore) examine(ctx context.Context, probeName string) (err error) {
	probing := r.mayImpose && !r.dryRun
	if probing {
		r.removeProbe(probeName) // of a run that was killed
	}
	if !r.replace {
		if r.sel, err = r.withoutEqual(ctx); err != nil {
			return err
		}
	}
	if !probing {
		return nil
	}
	return r.probe(ctx, probeName)
}

func (r *restore) mark(marker string) error {
	f, err := r.root.Create(marker, 0o600)
	if err != nil {
		return err
	}
	if err := f.Close(); err != nil {
		return err
	}
	return syncDirectory(r.root)
}

// fill restores all but the root's own metadata, and returns the root's record.
func (r *restore) fill(ctx context.Context, marker string) (*sidecar.Record, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	batches := make(chan *batch)
	p := newPlanner(r, marker, batches)
	go func() {
		defer close(batches)
		p.run(ctx, fail)
	}()
	written := false
	for b := range batches {
		if written && ctx.Err() == nil {
			if err := r.sync.begin(r.root); err != nil {
				fail(err)
			}
		}
		if ctx.Err() == nil {
			if err := r.apply(ctx, b); err != nil {
				fail(err)
			}
		}
		b.release()
		written = !r.dryRun && r.written.Load() > 0
	}
	if err := r.sync.awaitEarly(); err != nil {
		fail(err)
	}
	return p.top, context.Cause(ctx)
}

// trouble reports a failure with one name. It returns an error if the rest would fail the same way.
func (r *restore) trouble(path string, err error) error {
	if err == nil {
		return nil
	}
	for _, fatal := range []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EROFS, syscall.EIO, syscall.EMFILE, syscall.ENOTCONN} {
		if errors.Is(err, fatal) {
			return fmt.Errorf("%q: %w", shown(path), err)
		}
	}
	r.problems.lose(path, err)
	return nil
}
