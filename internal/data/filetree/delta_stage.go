package filetree

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"runtime"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

const (
	maxScratchBytes = 8 << 30
	// minCloneBytes is the size from which a reflink, which waits for the disk, is quicker than a copy.
	minCloneBytes = 1 << 20
	// minCloneExtent is the mean size of its extents from which that holds.
	minCloneExtent = 512 << 10
	// A copy is brought up to date in blocks. One goroutine does a stripe.
	stageBlock, stageStripe = 16 << 10, 16 << 20
)

// budget is the bytes that may still be taken of a disk.
type budget struct{ left atomic.Int64 }

func (b *budget) take(bytes int64) bool {
	if b.left.Add(-bytes) < 0 && bytes > 0 {
		b.left.Add(bytes)
		return false
	}
	return true
}

// Scratch is a directory for the copies of files that cannot be cloned. They have no names, so a crash leaves nothing.
type Scratch struct {
	dir   fsat.Dir
	limit int64
	room  budget
}

// OpenScratch keeps clear of the last tenth of the disk, at which a kubelet evicts pods. One with less free evidently does not.
func OpenScratch(path string) (*Scratch, error) {
	dir, err := fsat.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	free, total := dir.Space()
	room := (free - total/10) / 2
	if room < 0 {
		room = free / 4
	}
	s := &Scratch{dir: dir, limit: min(maxScratchBytes, max(room, min(smallChange, free/4)))}
	s.room.left.Store(s.limit)
	return s, nil
}

// Close is for after its Deltas are closed.
func (s *Scratch) Close() { s.dir.Release() }

// stage is where one tree's changed files are copied to: as reflinks on the volume itself, or else to the scratch directory.
type stage struct {
	volume  fsat.Dir
	scratch *Scratch
	// cloneRoom is half of the volume's free space. A clone counts against a quota at once, and takes space as its original is written to.
	cloneRoom   budget
	cannotClone atomic.Bool
	inMemory    bool
}

func newStage(volume fsat.Dir, scratch *Scratch) *stage {
	s := &stage{volume: volume, scratch: scratch, inMemory: volume.InMemory()}
	free, _ := volume.Space()
	s.cloneRoom.left.Store(free / 2)
	return s
}

// stagedFile is a copy of a live file.
type stagedFile struct {
	*stage
	// file is open if room is set, from which it has taken bytes.
	file  fsat.File
	room  *budget
	bytes int64
	// hashes has one for each block of a scratch copy, so that an update writes only those that differ.
	hashes []uint64

	stat   fsat.Stat
	data   []sidecar.Extent
	xattrs []sidecar.Xattr
	// sure says that a later write to the original gives it another stamp.
	sure bool
}

func (f *stagedFile) release() {
	if f.room != nil {
		f.file.Release()
		f.room.left.Add(f.bytes)
	}
	*f = stagedFile{stage: f.stage}
}

func (f *stagedFile) update(ctx context.Context, original fsat.File, stat fsat.Stat, readAt time.Time) (err error) {
	f.sure = false
	original.AwaitWrites()
	if cloned := f.prefersClone(original, stat) && f.clone(original, stat); !cloned {
		if err := f.copy(ctx, original, stat); err != nil {
			f.release() // its hashes may be ahead of its blocks
			return err
		}
	}
	if f.xattrs, err = readXattrs(original); err != nil {
		return err
	}
	f.stat, f.sure = stat, !f.inMemory && settled(stat.ChangeTime, readAt)
	return nil
}

// prefersClone keeps to its first choice, since a change in the pause would copy the whole file.
// A clone costs by the extent, and each write to a cloned file makes more of them.
func (f *stagedFile) prefersClone(original fsat.File, stat fsat.Stat) bool {
	switch {
	case f.room != nil:
		return f.hashes == nil
	case stat.Size < minCloneBytes:
		return false
	}
	return original.Extents() <= max(8, stat.Size/minCloneExtent) || stat.Allocated > f.scratch.room.left.Load()/2
}

func (f *stagedFile) clone(original fsat.File, stat fsat.Stat) bool {
	if f.release(); f.cannotClone.Load() || !f.cloneRoom.take(stat.Allocated) {
		return false
	}
	clone, err := f.volume.Clone(original)
	if err != nil {
		f.cloneRoom.left.Add(stat.Allocated)
		f.cannotClone.Store(true)
		return false
	}
	f.file, f.room, f.bytes = clone, &f.cloneRoom, stat.Allocated
	return true
}

func (f *stagedFile) copy(ctx context.Context, original fsat.File, stat fsat.Stat) (err error) {
	if f.hashes == nil {
		f.release()
		if f.file, err = f.scratch.dir.CreateUnnamed(); err != nil {
			return err
		}
		f.room, f.hashes = &f.scratch.room, []uint64{}
	}
	f.data = f.data[:0]
	var bytes int64
	for offset := int64(0); offset < stat.Size; {
		start, end := original.NextData(offset, stat.Size)
		if offset = end; start < end {
			f.data, bytes = append(f.data, sidecar.Extent{Offset: start, Length: end - start}), bytes+end-start
		}
	}
	if more := max(0, bytes-f.bytes); f.room.take(more) {
		f.bytes += more
	} else {
		return fmt.Errorf("the changed files are more than the %d MiB that may be copied to the node's disk", f.scratch.limit>>20)
	}
	blocks := int((stat.Size + stageBlock - 1) / stageBlock)
	f.hashes = append(f.hashes, make([]uint64, max(0, blocks-len(f.hashes)))...)
	stripes, ctx := errgroup.WithContext(ctx)
	stripes.SetLimit(runtime.GOMAXPROCS(0))
	var done int64
	for _, extent := range f.data {
		end := (extent.End() + stageBlock - 1) / stageBlock * stageBlock
		for start := max(done, extent.Offset/stageBlock*stageBlock); start < end; start += stageStripe {
			stripes.Go(func() error { return f.copyBlocks(ctx, original, start, min(start+stageStripe, end)) })
		}
		done = end
	}
	return stripes.Wait()
}

// blockBuffers are small enough to stay in a processor's cache.
var blockBuffers = sync.Pool{New: func() any { return new([8 * stageBlock]byte) }}

func (f *stagedFile) copyBlocks(ctx context.Context, original fsat.File, start, end int64) error {
	buffer := blockBuffers.Get().(*[8 * stageBlock]byte)
	defer blockBuffers.Put(buffer)
	for start < end && ctx.Err() == nil {
		data := buffer[:min(int64(len(buffer)), end-start)]
		n, err := original.ReadAt(data, start)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		clear(data[n:])
		from, to := len(data), 0
		for i, block := range slices.Collect(slices.Chunk(data, stageBlock)) {
			if hash, known := maphash.Bytes(pathSeed, block), &f.hashes[start/stageBlock+int64(i)]; hash != *known {
				*known, from, to = hash, min(from, i*stageBlock), (i+1)*stageBlock
			}
		}
		if from < to {
			if err := f.file.Put(data[from:to], start+int64(from)); err != nil {
				return err
			}
		}
		start += int64(len(data))
	}
	return ctx.Err()
}

// ReadAt and NextData make the copy a source for storeContent.
func (f *stagedFile) ReadAt(p []byte, offset int64) (int, error) { return f.file.ReadAt(p, offset) }

// NextData tells the original's holes. A scratch copy may have stale bytes there.
func (f *stagedFile) NextData(offset, size int64) (start, end int64) {
	if f.hashes == nil {
		return f.file.NextData(offset, size)
	}
	i := sort.Search(len(f.data), func(i int) bool { return f.data[i].End() > offset })
	if i == len(f.data) {
		return size, size
	}
	return max(offset, f.data[i].Offset), f.data[i].End()
}

func (f *stagedFile) store(ctx context.Context, r *reader, it *item) error {
	if err := r.stream(ctx, it, func(out *sparseWriter) error { return copyExtents(ctx, f, f.stat.Size, out) }); err != nil {
		return err
	}
	if it.record.Size != f.stat.Size {
		return fmt.Errorf("its copy has %d of its %d bytes", it.record.Size, f.stat.Size)
	}
	if it.record.Xattrs = f.xattrs; f.sure {
		it.record.ChangeTime, it.record.Inode = sidecar.Time(f.stat.ChangeTime), f.stat.Inode
	}
	return nil
}
