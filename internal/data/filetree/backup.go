package filetree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// BackupOptions says whose data a backup is, and who follows it.
type BackupOptions struct {
	// Source finds the earlier snapshots that spare reading unchanged files.
	Source   repository.Source
	Run      repository.Run
	Progress Progress
	// Exclude holds globs over paths from the root. What they match is left out.
	Exclude []string
	// Earlier, if set, is a snapshot of the same source to measure the Turnover against.
	Earlier repository.SnapshotID
	// CutAt is set if the source is a storage system's snapshot, which nothing writes to.
	CutAt time.Time
	// BeforeSave, if set, runs when all has been read. If it fails, no complete snapshot is saved.
	BeforeSave func() error
}

func (o BackupOptions) live() bool { return o.CutAt.IsZero() }

// backup is one pass over a source. A walker lists the tree in order, workers store what changed, and a
// collector takes the results in the walker's order and builds the snapshot from them.
type backup struct {
	BackupOptions
	source
	repo       *repository.Repository
	writer     *repository.Writer
	exclusions exclusions
	// start is that of the first pass.
	start    time.Time
	meter    *meter
	problems problems
	excluded pathList
	pending  pendingSet
	// visited is nil for a source that cannot change.
	visited *visited
	// vanished says that a name went between its listing and its reading.
	vanished atomic.Bool
	// inMemory says that a file's times may not show a write to it.
	inMemory bool
	// torn is the path of a file that was rewritten while it was read.
	torn      atomic.Pointer[string]
	stability Stability
	// turnover is set before the first item is queued.
	turnover *turnover
}

// Backup stores the directory or block device at path as a snapshot. Trouble with single files is
// in the Result; an error means that there is no complete snapshot.
func Backup(ctx context.Context, repo *repository.Repository, path string, options BackupOptions) (Result, error) {
	block, err := isBlockDevice(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Result{}, badinput.Errorf("cannot back up %q: it does not exist", path)
	}
	if err != nil {
		return Result{}, err
	}
	if block {
		return BackupDevice(ctx, repo, path, options, Tracking{})
	}
	return backUp(ctx, repo, options, directorySource(path, osOpener{}))
}

func backUp(ctx context.Context, repo *repository.Repository, options BackupOptions, from source) (Result, error) {
	// Damage may come to light only after the snapshot has come to rely on it. The next try stores those chunks anew.
	const tries = 8
	var damage error
	for try := 1; ; try++ {
		known := repo.DamageFound()
		result, err := backUpOnce(ctx, repo, options, from, damage)
		if !errors.Is(err, repository.ErrCorrupt) || repo.DamageFound() == known || try == tries {
			return result, err
		}
		damage = err
	}
}

var errTrustedHidden = errors.New("extended attributes named trusted.*, if there are any, were not read: that takes CAP_SYS_ADMIN")

// backUpOnce warns of the damage that ended the try before, if there was one.
func backUpOnce(ctx context.Context, repo *repository.Repository, options BackupOptions, from source, damage error) (result Result, err error) {
	start := time.Now()
	exclusions, err := parseExclusions(options.Exclude)
	if err != nil {
		return Result{}, err
	}
	writer, err := repo.NewWriter(ctx)
	if err != nil {
		return Result{}, err
	}
	defer func() {
		if closeErr := writer.Close(ctx); err == nil {
			err = closeErr
		}
	}()
	progress := new(meter)
	stop := progress.start(options.Progress)
	defer func() { stop(err == nil) }()
	b, tree, err := takePasses(ctx, from, func() *backup {
		return &backup{BackupOptions: options, source: from, repo: repo, writer: writer, exclusions: exclusions, start: start, meter: progress}
	})
	if err != nil {
		return Result{}, err
	}
	if damage != nil {
		b.problems.warn("", fmt.Errorf("some data was stored again: %w", damage))
	}
	if tree.index.TrustedHidden {
		b.problems.warn("", errTrustedHidden)
	}
	b.meter.total.Store(tree.index.Bytes)
	if options.BeforeSave != nil {
		if err := options.BeforeSave(); err != nil {
			return Result{}, err
		}
	}
	id, err := b.save(ctx, tree, false)
	if errors.Is(err, repository.ErrCorrupt) {
		err = errors.Join(err, writer.Flush(ctx)) // The next try need not upload it all again.
	}
	if err != nil {
		return Result{}, err
	}
	result = Result{Snapshot: id, Block: from.block, Files: tree.index.Files, Bytes: tree.index.Bytes, MovedBytes: writer.UploadedBytes()}
	result.Excluded, result.Stability, result.Turnover = b.excluded.result(), b.stability, b.turnover.result()
	b.problems.fill(&result)
	return result, nil
}

// takePasses reads a source until it is still, or another pass would not help, and returns the last with what that missed.
func takePasses(ctx context.Context, from source, newPass func() *backup) (*backup, *treeBuilder, error) {
	if from.root == "" {
		b := newPass()
		tree := b.newTree(ctx)
		return b, tree, b.run(ctx, tree, from)
	}
	root, err := fsat.OpenRoot(from.root)
	if err != nil {
		return nil, nil, fmt.Errorf("back up %q: %w", from.root, err)
	}
	defer root.Release()
	var earlier stamps
	for pass := 1; ; pass++ {
		b := newPass()
		tree := b.newTree(ctx)
		b.visited, b.inMemory = newVisited(), b.live() && root.InMemory()
		if err := b.run(ctx, tree, from); err != nil || !b.live() {
			return b, tree, err
		}
		missed, err := b.review(ctx, root, pass, earlier)
		again := errors.Is(err, errPassAgain)
		if !again && (err != nil || len(missed) == 0) {
			return b, tree, err
		}
		// The next pass builds on this one as it would on a killed backup.
		checkpoint, err := b.save(ctx, tree, true)
		if err != nil {
			return nil, nil, fmt.Errorf("save a checkpoint: %w", err)
		}
		if !again {
			tree, err = b.merge(ctx, checkpoint, missed)
			return b, tree, err
		}
		earlier = stamps{unsure: b.visited.stamps.unsure}
		b.meter.done.Store(0)
	}
}

// review returns errPassAgain, or else judges the pass as the last and returns what it lacks.
func (b *backup) review(ctx context.Context, root fsat.Dir, pass int, earlier stamps) (missed map[string]*item, err error) {
	seen, err := b.look(ctx, root, earlier)
	if err == nil && !seen.still() {
		var again bool
		if pass < maxPasses {
			again, err = b.worthAnotherPass(ctx, root, seen, pass == 1)
		}
		if again {
			return nil, errPassAgain
		}
		if err == nil {
			missed, err = b.readMissed(ctx, root, pass == 1)
		}
	}
	b.conclude(root, seen)
	return missed, err
}

func (b *backup) newTree(ctx context.Context) *treeBuilder {
	return &treeBuilder{
		writer: b.writer, newDir: func() *repository.Dir { return b.writer.NewDir(ctx) },
		index: sidecar.Index{Block: b.block, Exclusions: b.exclusions, TrustedHidden: !b.block && !b.imported && fsat.HidesTrustedXattrs()},
	}
}

// isBlockDevice tells a block device from a directory, and refuses anything else.
func isBlockDevice(path string) (bool, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return false, err
	case info.IsDir():
		return false, nil
	case info.Mode().Type() == fs.ModeDevice:
		return true, nil
	}
	return false, badinput.Errorf("%q is neither a directory nor a block device", path)
}

// item is one step of the walk.
type item struct {
	record sidecar.Record
	// before is the file that the path had in the Earlier snapshot.
	before *sidecar.Record
	// object is the content of a regular file or symbolic link.
	object repository.ObjectID
	// dir holds the name. For leave, it is the directory that is left, which the collector closes.
	dir   fsat.Dir
	leave bool
	stat  fsat.Stat
	// links is set if the inode has several names.
	links *linkGroup
	// gone means that the name vanished.
	gone bool

	// store, if set, is run by a worker, which then closes done.
	store func(context.Context, *reader, *item) error
	done  chan struct{}
}

// queue carries items from the walker to the workers and the collector.
type queue struct{ ordered, work chan *item }

// add never gives up, since the other side drains both channels even after a failure.
func (q queue) add(it *item) {
	if it.store != nil {
		it.done = make(chan struct{})
		q.work <- it
	}
	q.ordered <- it
}

// window is how far the walker may run ahead. Each directory in it is open.
const window = 512

func (b *backup) run(ctx context.Context, tree *treeBuilder, from source) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	q := queue{make(chan *item, window), make(chan *item, window)}
	var running sync.WaitGroup
	running.Go(func() {
		defer close(q.ordered)
		defer close(q.work)
		if err := from.produce(ctx, b, q); err != nil {
			fail(err)
		}
	})
	for range b.writer.Concurrency() {
		running.Go(func() { b.work(ctx, q.work, fail) })
	}
	b.collect(ctx, tree, q.ordered, fail)
	running.Wait()
	b.turnover.wait()
	return context.Cause(ctx)
}

func (b *backup) work(ctx context.Context, items <-chan *item, fail func(error)) {
	r := &reader{backup: b}
	for it := range items {
		if ctx.Err() == nil {
			if err := it.store(ctx, r, it); err != nil {
				fail(fmt.Errorf("back up %q: %w", shown(it.record.Path), err))
			}
		}
		close(it.done)
	}
}

func (b *backup) save(ctx context.Context, tree *treeBuilder, checkpoint bool) (repository.SnapshotID, error) {
	var pending []repository.Entry
	if checkpoint {
		var err error
		if pending, err = b.pending.entries(); err != nil {
			return "", err
		}
	}
	root, err := tree.root(ctx, pending)
	if err != nil {
		return "", err
	}
	return b.writer.Save(ctx, repository.Snapshot{
		Source: b.Source, Run: b.Run, Root: root, Checkpoint: checkpoint, Start: b.start, End: time.Now(),
	})
}
