package filetree

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// apply carries out a batch: files, then the links to them, then the directories that hold them.
func (r *restore) apply(ctx context.Context, b *batch) error {
	if err := r.restoreJobs(ctx, b.jobs); err != nil {
		return err
	}
	for _, j := range b.links {
		if err := r.link(ctx, j); err != nil {
			return err
		}
	}
	if r.dryRun {
		return nil
	}
	for _, dir := range b.finished {
		if err := r.finishDirectory(dir); err != nil {
			return err
		}
	}
	return nil
}

// locate finds the chunks of the regular files among jobs.
func (r *restore) locate(ctx context.Context, all []*job) error {
	var jobs []*job
	var files []repository.Entry
	for _, j := range all {
		if j.record.Size == 0 || j.record.Type != sidecar.Regular {
			continue
		}
		file, err := contentOf(j.record)
		if err != nil {
			return err
		}
		if chunk, only := repository.OnlyChunk(file); only {
			j.chunks = withoutHoles([]repository.Chunk{chunk}, j.record.Holes)
		} else {
			jobs, files = append(jobs, j), append(files, file)
		}
	}
	lists, err := r.repo.Chunks(ctx, files)
	for i := 0; err == nil && i < len(jobs); i++ {
		jobs[i].chunks = withoutHoles(lists[i], jobs[i].record.Holes)
	}
	if !errors.Is(err, repository.ErrCorrupt) {
		return err
	}
	for i, j := range jobs {
		if err := r.locateAlone(ctx, j, files[i].Object); err != nil {
			return err
		}
	}
	return nil
}

// locateAlone is the slow way, which tells damaged files from sound ones.
func (r *restore) locateAlone(ctx context.Context, j *job, object repository.ObjectID) (err error) {
	// Asking first spares reading the index anew for each missing file.
	if r.repo.KnownLost(object) {
		err = fmt.Errorf("%w: object %s is missing", repository.ErrCorrupt, object)
	} else {
		j.chunks, err = r.chunksOf(ctx, j.record)
	}
	if errors.Is(err, repository.ErrCorrupt) {
		r.giveUp(j, err)
		return nil
	}
	return err
}

func (r *restore) prepareAll(ctx context.Context, jobs []*job) error {
	group, groupCtx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(r.repo.Config().Workers(), len(jobs)) {
		group.Go(func() error {
			for groupCtx.Err() == nil {
				i := int(next.Add(1)) - 1
				if i >= len(jobs) {
					return nil
				}
				if err := r.prepare(groupCtx, jobs[i]); err != nil {
					return err
				}
			}
			return groupCtx.Err()
		})
	}
	return group.Wait()
}

func (r *restore) restoreJobs(ctx context.Context, jobs []*job) error {
	if err := r.locate(ctx, jobs); err != nil {
		return err
	}
	if err := r.prepareAll(ctx, jobs); err != nil || r.dryRun {
		return err
	}
	chunks, owners := make([]repository.Chunk, 0, len(jobs)), make([]*job, 0, len(jobs))
	for _, j := range jobs {
		for _, chunk := range j.chunks {
			chunks, owners = append(chunks, chunk), append(owners, j)
		}
		j.chunks = nil
	}
	err := r.repo.SalvageChunks(ctx, chunks,
		func(i int, data []byte) error { return r.deliver(ctx, owners[i], chunks[i].Offset, data) },
		func(i int, err error) { r.giveUp(owners[i], err) })
	for _, j := range jobs {
		if j.abandon(); j.failed {
			r.failed[j.record.Path] = true
		}
	}
	return err
}

// giveUp reports a file whose content the repository has lost.
func (r *restore) giveUp(j *job, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.failed {
		return
	}
	j.failed = true
	r.problems.lose(j.record.Path, err)
	if r.damage.Load() == nil {
		r.damage.Store(new(fmt.Errorf("%q and perhaps other files could not be read; the rest was restored: %w", shown(j.record.Path), err)))
	}
}

// link makes a hard link. Where that is refused the name gets a copy, and is reported.
func (r *restore) link(ctx context.Context, j *job) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if r.dryRun {
		if _, parted := r.unlinked.Load(j.original); !parted && j.exists && r.isLinked(j) {
			return nil
		}
		return r.trouble(j.record.Path, r.makeWay(j))
	}
	err := r.makeLink(j)
	if err == nil {
		return nil
	}
	if err := r.trouble(j.record.Path, fmt.Errorf("could not be made a hard link to %q: %w", j.original, err)); err != nil {
		return err
	}
	return r.restoreJobs(ctx, []*job{j})
}

func (r *restore) makeLink(j *job) error {
	if r.failed[j.original] {
		return errors.New("that file was not restored")
	}
	dirPath, originalName := sidecar.Split(j.original)
	dir, err := r.root.Descend(dirPath)
	if err != nil {
		return err
	}
	defer dir.Release()
	original, name := dir.At(originalName), j.record.Name()
	want, err := original.Stat()
	if err != nil {
		return err
	}
	if want.Format() != formats[j.record.Type] {
		return syscall.ENOENT
	}
	if j.exists && r.isLinked(j) {
		return nil
	}
	if err := r.makeWay(j); err != nil {
		return err
	}
	return r.creatorIn(j.dir.Dir, j.record).Link(name, original)
}

// isLinked reports whether a job's name and its original are one file.
func (r *restore) isLinked(j *job) bool {
	stat, err := j.dir.At(j.record.Name()).Stat()
	if err != nil {
		return false
	}
	same, err := r.sameInode(j.original, stat)
	return same && err == nil
}

// restoreSpecial makes a symbolic link, FIFO, socket or device.
func (r *restore) restoreSpecial(j *job) error {
	record, name := j.record, j.record.Name()
	if j.exists {
		stat, err := j.dir.At(name).Stat()
		if err == nil && sameSpecial(j.dir.Dir, stat, record) && r.sameMetadata(j.dir.At(name), stat, record) && r.keep(stat) {
			return nil
		}
	}
	if err := r.makeWay(j); err != nil || r.dryRun {
		return err
	}
	var err error
	if dir := r.creatorIn(j.dir.Dir, record); record.Type == sidecar.Symlink {
		err = dir.Symlink(name, record.Target)
	} else {
		err = dir.Mknod(name, formats[record.Type], record.Major, record.Minor)
	}
	impossible := errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EPERM)
	switch {
	case err == nil:
		r.applyMetadata(j.dir.At(name), record, j.dir.inherits)
	case impossible && r.SkipOwners:
		r.problems.warn(record.Path, fmt.Errorf("was left out: %w", err))
	case impossible && r.Tolerance != nil && isSpecial(record):
		r.problems.tally(specialFiles, record.Path, err)
	default:
		return err
	}
	return nil
}
