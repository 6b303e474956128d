package filetree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

// lostFound belongs to the file system, so a volume that holds nothing else counts as empty.
const lostFound = "lost+found"

var (
	errNotCaptured      = errors.New("the backup could not read it")
	errStorageDirectory = errors.New("was not restored, since the target's storage system keeps its snapshots under this name")
)

// batch is a bounded share of a restore.
type batch struct {
	jobs, links []*job
	// finished holds, deepest first, the directories whose last entries are in this batch.
	finished []*targetDir
	// large counts the files that may stay open between chunks.
	large                int
	content, recordBytes int64
}

func (b *batch) release() {
	for _, jobs := range [][]*job{b.jobs, b.links} {
		for _, j := range jobs {
			j.abandon()
		}
	}
	for _, dir := range b.finished {
		dir.Release()
	}
}

// planner follows the sidecar through the target.
type planner struct {
	*restore
	marker string
	top    *sidecar.Record
	open   []*targetDir
	links  linkTracker
	// gapErr is set once a segment was lost, and gapStart is the first path of the first such segment.
	gapErr   error
	gapStart string

	batch   *batch
	batches chan<- *batch
	// maxJobs and maxOpen bound a batch's memory and descriptors.
	maxJobs, maxOpen int
}

func newPlanner(r *restore, marker string, batches chan<- *batch) *planner {
	p := &planner{restore: r, marker: marker, links: newLinkTracker(r.sel), batch: new(batch), batches: batches}
	p.maxJobs = int(max(512, min(r.repo.Config().Memory()/(8<<10), 64<<10)))
	p.maxOpen = int(max(8, min(fsat.MaxOpenFiles()/8, 2048)))
	return p
}

// run sends every directory that it opens in some batch, even after a failure, so that it is closed.
func (p *planner) run(ctx context.Context, fail func(error)) {
	err := p.salvage(ctx, p.sel, p.visit, p.loseSegment)
	if err == nil && p.top == nil {
		err = cmp.Or(p.gapErr, fmt.Errorf("%w: no root", sidecar.ErrMalformed))
	}
	for len(p.open) > 0 {
		if err == nil {
			err = p.pruneBefore(p.open[len(p.open)-1], "")
		}
		p.pop()
	}
	if err != nil {
		fail(err)
	}
	p.batches <- p.batch
}

// loseSegment spares what the target has in the open directories, since the lost records may have named it.
func (p *planner) loseSegment(first string, err error) {
	if p.gapErr == nil {
		p.gapErr, p.gapStart = err, first
	}
	p.damage.CompareAndSwap(nil, &err)
	p.problems.lose(first, fmt.Errorf("the records of this name and of some that follow it are lost: %w", err))
	for _, dir := range p.open {
		dir.gap = true
	}
}

// survivesGap reports whether a record that follows a lost segment can be restored.
func (p *planner) survivesGap(r *sidecar.Record) bool {
	parent, _ := sidecar.Split(r.Path)
	if !slices.ContainsFunc(p.open, func(dir *targetDir) bool { return dir.record.Path == parent }) {
		p.problems.lose(r.Path, errors.New("the record of its directory is lost"))
		return false
	}
	if r.HardLink != "" && sidecar.Compare(r.HardLink, p.gapStart) >= 0 {
		p.problems.warn(r.Path, errors.New("is a copy and not a hard link, since the record of its other name may be lost"))
		r.HardLink = ""
	}
	return true
}

func (p *planner) pop() {
	dir := p.open[len(p.open)-1]
	if p.open = p.open[:len(p.open)-1]; !dir.failed && !dir.absent {
		p.batch.finished = append(p.batch.finished, dir)
	}
}

func (p *planner) visit(r *sidecar.Record) error {
	if r.Path == "" {
		return p.enterRoot(r)
	}
	if p.gapErr != nil && !p.survivesGap(r) {
		return nil
	}
	parent, err := p.parentOf(r)
	if err != nil {
		return err
	}
	if parent.failed {
		if r.Type == sidecar.Directory {
			p.open = append(p.open, &targetDir{record: r, failed: true})
		}
		return nil
	}
	name := r.Name()
	if err := p.pruneBefore(parent, name); err != nil {
		return err
	}
	exists := parent.unlisted
	if len(parent.unvisited) > 0 && parent.unvisited[0] == name {
		exists, parent.unvisited = true, parent.unvisited[1:]
	}
	switch {
	case !parent.absent && isStorageDirectory(parent.Dir, r.Path):
		p.problems.warn(r.Path, errStorageDirectory)
		p.open = append(p.open, &targetDir{record: r, failed: true})
	case r.Type == sidecar.Directory:
		err = p.enter(parent, r, exists)
	case r.Type == sidecar.Unreadable:
		p.problems.lose(r.Path, errNotCaptured)
	default:
		p.add(&job{record: r, dir: parent, exists: exists, original: p.links.original(r)})
	}
	if p.full() {
		p.batches <- p.batch
		p.batch = new(batch)
	}
	return err
}

// parentOf leaves the directories that r is not in.
func (p *planner) parentOf(r *sidecar.Record) (*targetDir, error) {
	path, _ := sidecar.Split(r.Path)
	for len(p.open) > 0 {
		dir := p.open[len(p.open)-1]
		if dir.record.Path == path {
			return dir, nil
		}
		if sidecar.Within(path, dir.record.Path) {
			break
		}
		if err := p.pruneBefore(dir, ""); err != nil {
			return nil, err
		}
		p.pop()
	}
	return nil, fmt.Errorf("%w: %q is not in a directory", sidecar.ErrMalformed, r.Path)
}

func (p *planner) add(j *job) {
	b, r := p.batch, j.record
	b.recordBytes += r.Weight()
	if j.original != "" {
		b.links = append(b.links, j)
		return
	}
	b.jobs = append(b.jobs, j)
	b.content += r.Size
	if r.Size > readSize || len(r.Holes) > 0 {
		b.large++
	}
}

func (p *planner) full() bool {
	const maxContent, bytesPerJob = 64 << 30, 512
	b := p.batch
	return len(b.jobs)+len(b.links) >= p.maxJobs || len(b.finished)+b.large >= p.maxOpen ||
		b.content >= maxContent || b.recordBytes >= int64(p.maxJobs)*bytesPerJob
}

// pruneBefore deals with the names in dir that the snapshot lacks, up to next, or all if next is empty.
func (p *planner) pruneBefore(dir *targetDir, next string) error {
	for ; len(dir.unvisited) > 0 && (next == "" || dir.unvisited[0] < next); dir.unvisited = dir.unvisited[1:] {
		path := sidecar.Join(dir.record.Path, dir.unvisited[0])
		switch {
		case p.spares(dir.Dir, path) || path == p.marker || dir.record.Incomplete || dir.gap:
		case !p.Overwrite:
			p.problems.warn(path, errors.New("is not in the backup, and was left"))
		default:
			if _, err := p.prune(dir.Dir, path); err != nil {
				if err := p.trouble(path, fmt.Errorf("is not in the backup, and could not be removed: %w", err)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
