package filetree

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	// importBatch is how many names are fetched by one plan.
	importBatch = 8192
	// maxHeldBytes is the largest file that waits in memory for a worker. A larger one is stored as it is read.
	maxHeldBytes = 64 << 10
)

// Import stores a Plain snapshot of one repository as a volume's snapshot in another, with no disk in between.
// It does not fetch the files that the Source's last snapshot or checkpoint has already.
func Import(ctx context.Context, from *repository.Repository, id repository.SnapshotID, to *repository.Repository, options BackupOptions) (Result, error) {
	v, err := openVolume(ctx, from, id)
	if err != nil {
		return Result{}, err
	}
	if v.plain == nil {
		return Result{}, fmt.Errorf("snapshot %s is Cofferdam's own already", id)
	}
	return backUp(ctx, to, options, source{block: v.index.Block, imported: true, produce: func(ctx context.Context, b *backup, q queue) error {
		i := &importer{backup: b, from: v, origin: from.ID(), queue: q, parents: b.openParents(ctx)}
		defer i.parents.close()
		b.meter.total.Store(v.index.Bytes)
		if err := v.each(ctx, everything, func(r *sidecar.Record) error { return i.add(ctx, r) }); err != nil {
			return err
		}
		return i.flush(ctx)
	}})
}

// importer takes the place of a backup's walker.
type importer struct {
	*backup
	from *volume
	// origin is the ID of the repository that has it.
	origin  string
	queue   queue
	parents *parents

	// items wait until the content of the files among them is fetched.
	items []*item
	files []repository.Entry
	// wanting holds the index in items of each of files.
	wanting []int
}

func (i *importer) add(ctx context.Context, r *sidecar.Record) error {
	it := &item{record: *r}
	switch {
	case r.Type == sidecar.Unreadable || r.Incomplete:
		i.problems.lose(r.Path, errNotCaptured)
	case r.Type == sidecar.Symlink:
		it.store = func(ctx context.Context, w *reader, it *item) (err error) {
			it.object, err = w.writer.WriteBytes(ctx, []byte(it.record.Target))
			return err
		}
	case r.Type == sidecar.Regular:
		content, err := contentOf(r)
		if err != nil {
			return err
		}
		if i.identify(it); i.parents.reuse(ctx, it) {
			i.meter.done.Add(r.Size)
		} else {
			i.files, i.wanting = append(i.files, content), append(i.wanting, len(i.items))
		}
	}
	if i.items = append(i.items, it); len(i.items) < importBatch {
		return nil
	}
	return i.flush(ctx)
}

// identify puts a hash of a file's first object ID where a backup keeps its ctime and inode, to the same end.
func (i *importer) identify(it *item) {
	r := &it.record
	sum := sha256.Sum256([]byte(i.origin + r.Object))
	r.ChangeTime, r.Inode = sidecar.Time{Sec: int64(binary.BigEndian.Uint64(sum[:])>>1 | 1)}, binary.BigEndian.Uint64(sum[8:])
	r.Object, r.MoreHoles = "", false
	it.stat = fsat.Stat{Size: r.Size, ModTime: fsat.Time(r.ModTime), ChangeTime: fsat.Time(r.ChangeTime), Inode: r.Inode}
}

func (i *importer) flush(ctx context.Context) error {
	queued := 0
	queueUpTo := func(end int) {
		for ; queued < end; queued++ {
			i.queue.add(i.items[queued])
		}
	}
	err := i.from.repo.ReadEach(ctx, i.files, func(n int, content io.Reader) error {
		it := i.items[i.wanting[n]]
		if it.record.Size > maxHeldBytes || i.from.index.Block {
			it.store = func(ctx context.Context, w *reader, it *item) error {
				return w.stream(ctx, it, func(out *sparseWriter) error { return w.copyContent(out, content, i.from.index.Block) })
			}
			queueUpTo(i.wanting[n] + 1)
			<-it.done
			return context.Cause(ctx)
		}
		data := make([]byte, it.record.Size)
		if _, err := io.ReadFull(content, data); err != nil {
			return err
		}
		it.store = func(ctx context.Context, w *reader, it *item) error {
			defer func() { data = nil }() // The batch keeps its items to its end.
			return w.storeBytes(ctx, it, data)
		}
		queueUpTo(i.wanting[n] + 1)
		return nil
	})
	if err != nil {
		return err
	}
	queueUpTo(len(i.items))
	i.items, i.files, i.wanting = nil, nil, nil
	return nil
}

// copyContent stores a stream. In a sparse one, it takes each readSize of zeros for a hole.
func (r *reader) copyContent(out *sparseWriter, content io.Reader, sparse bool) error {
	for size := out.record.Size; out.offset < size; {
		data := r.buffer()[:min(readSize, size-out.offset)]
		if _, err := io.ReadFull(content, data); err != nil {
			return err
		}
		if sparse && allZero(data) {
			out.skip(int64(len(data)))
		} else if err := out.write(data); err != nil {
			return err
		}
	}
	return nil
}
