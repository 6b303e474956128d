package filetree

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/internal/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/repository"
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
	for _, dir := range b.finished {
		if err := r.finishDirectory(dir); err != nil {
			return err
		}
	}
	return nil
}

// wanted pairs chunks with the files that wait for them.
type wanted struct {
	chunks []repository.Chunk
	jobs   []*job
}

// locate finds the chunks of the regular files among jobs, narrowing down damage by halves.
func (r *restore) locate(ctx context.Context, jobs []*job) error {
	jobs = slices.DeleteFunc(slices.Clone(jobs), func(j *job) bool { return j.record.Size == 0 || j.record.Type != sidecar.Regular })
	files := make([]repository.Entry, len(jobs))
	for i, j := range jobs {
		var err error
		if files[i], err = contentOf(j.record); err != nil {
			return err
		}
	}
	lists, err := r.repo.Chunks(ctx, files)
	switch {
	case err == nil:
		for i, j := range jobs {
			j.chunks = withoutHoles(lists[i], j.record.Holes)
		}
		return nil
	case !damaged(err):
		return err
	case len(jobs) == 1:
		r.giveUp(jobs[0], err)
		return nil
	}
	if err := r.locate(ctx, jobs[:len(jobs)/2]); err != nil {
		return err
	}
	return r.locate(ctx, jobs[len(jobs)/2:])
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
	if err := r.prepareAll(ctx, jobs); err != nil {
		return err
	}
	all := wanted{make([]repository.Chunk, 0, len(jobs)), make([]*job, 0, len(jobs))}
	for _, j := range jobs {
		for _, chunk := range j.chunks {
			all.chunks, all.jobs = append(all.chunks, chunk), append(all.jobs, j)
		}
		j.chunks = nil
	}
	return r.fetch(ctx, all)
}

// damaged reports whether err concerns particular content, rather than the way to the repository.
func damaged(err error) bool {
	return errors.Is(err, repository.ErrCorrupt) || errors.Is(err, repository.ErrNotFound)
}

// fetch writes chunks. If some are damaged it narrows them down by halves, so that the rest is saved.
func (r *restore) fetch(ctx context.Context, w wanted) error {
	if len(w.chunks) == 0 {
		return nil
	}
	delivered := make([]bool, len(w.chunks))
	err := r.repo.ScatterChunks(ctx, w.chunks, func(i int, data []byte) error {
		delivered[i] = true
		return r.deliver(ctx, w.jobs[i], w.chunks[i].Offset, data)
	})
	if !damaged(err) {
		return err
	}
	if len(w.chunks) == 1 {
		r.giveUp(w.jobs[0], err)
		return nil
	}
	var rest wanted
	for i, j := range w.jobs {
		if !delivered[i] && !j.failed {
			rest.chunks, rest.jobs = append(rest.chunks, w.chunks[i]), append(rest.jobs, j)
		}
	}
	half := len(rest.chunks) / 2
	if err := r.fetch(ctx, wanted{rest.chunks[:half], rest.jobs[:half]}); err != nil {
		return err
	}
	return r.fetch(ctx, wanted{rest.chunks[half:], rest.jobs[half:]})
}

// giveUp reports a file whose content the repository has lost.
func (r *restore) giveUp(j *job, err error) {
	if j.failed {
		return
	}
	j.failed = true
	r.problems.lose(j.record.Path, err)
	if r.damage == nil {
		r.damage = fmt.Errorf("%q and perhaps other files could not be read from the repository; the rest was restored: %w", shown(j.record.Path), err)
	}
}

// link makes a hard link. Where that is refused the name gets a copy, and is reported.
func (r *restore) link(ctx context.Context, j *job) error {
	if err := ctx.Err(); err != nil {
		return err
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
	if r.beforeWrite != nil {
		r.beforeWrite(j.record.Path)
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
		return unix.ENOENT
	}
	if j.exists {
		if have, err := j.dir.At(name).Stat(); err == nil && inodeOf(have) == inodeOf(want) {
			return nil
		}
		if err := r.remove(j.dir.Dir, name); err != nil {
			return err
		}
	}
	return j.dir.Link(name, original)
}

// restoreSpecial makes a symbolic link, FIFO, socket or device.
func (r *restore) restoreSpecial(j *job) error {
	record, name := j.record, j.record.Name()
	if r.beforeWrite != nil {
		r.beforeWrite(record.Path)
	}
	if j.exists {
		stat, err := j.dir.At(name).Stat()
		if err == nil && sameSpecial(j.dir.Dir, stat, record) && r.sameMetadata(j.dir.At(name), stat, record) && r.keep(stat) {
			return nil
		}
		if err := r.remove(j.dir.Dir, name); err != nil {
			return err
		}
	}
	if record.Type == sidecar.Symlink {
		if err := j.dir.Symlink(name, record.Target); err != nil {
			return err
		}
	} else if err := j.dir.Mknod(name, formats[record.Type], record.Major, record.Minor); err != nil {
		if r.SkipOwners && (errors.Is(err, unix.EPERM) || errors.Is(err, errors.ErrUnsupported)) {
			r.problems.warn(record.Path, fmt.Errorf("was left out: %w", err))
			return nil
		}
		return err
	}
	r.applyMetadata(j.dir.At(name), record, j.dir.inherits)
	return nil
}
