package filetree

import (
	"context"
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	settledAfter = 30 * 24 * time.Hour
	// maxUnpaired bounds the memory that finding renames takes. Beyond it, a renamed file counts as gone.
	maxUnpaired = 200_000
	// listReaders is how many lists of chunks are compared at once.
	listReaders = 8
)

// turnover compares a pass with an earlier snapshot, from the records that go by anyway. A nil one does nothing.
type turnover struct {
	writer *repository.Writer
	// settledBefore is the latest modification of a file that counts as settled.
	settledBefore int64
	// idle says that there is nothing to compare with.
	idle bool
	// unsure says that some of the earlier snapshot could not be read.
	unsure   atomic.Bool
	weighing errgroup.Group

	mu  sync.Mutex
	sum v1alpha1.Turnover
	// left and arrived have, by a hash of its ID, the content that may turn out to have moved.
	left, arrived map[uint64][]movedContent
	unpaired      int
}

// movedContent is what one path has lost or gained.
type movedContent struct {
	size               int64
	weight             v1alpha1.Weight
	rewritten, settled bool
	// opaque is shared by the two sides of a path. It has what they add to Opaque, until either turns out to have moved.
	opaque *v1alpha1.Tally
}

func newTurnover(writer *repository.Writer, earlier repository.Snapshot) *turnover {
	t := &turnover{writer: writer, settledBefore: earlier.Start.Add(-settledAfter).Unix(), left: map[uint64][]movedContent{}, arrived: map[uint64][]movedContent{}}
	t.weighing.SetLimit(listReaders)
	return t
}

// withContent returns nil for a record that has no content of its own.
func withContent(r *sidecar.Record) *sidecar.Record {
	if r == nil || r.Type != sidecar.Regular || r.HardLink != "" || r.Size == 0 {
		return nil
	}
	return r
}

func dataSize(r *sidecar.Record) int64 {
	size := r.Size
	for _, hole := range r.Holes {
		size -= hole.Length
	}
	return size
}

// note takes what a path had and has. Either may be nil.
func (t *turnover) note(ctx context.Context, before, after *sidecar.Record) {
	if before, after = withContent(before), withContent(after); t == nil || t.idle || before == nil && after == nil {
		return
	}
	if before != nil {
		t.mu.Lock()
		addFile(&t.sum.Before, 1, dataSize(before))
		t.mu.Unlock()
		if after != nil && after.Object == before.Object {
			return
		}
	}
	var ids [2]repository.ObjectID
	for i, r := range []*sidecar.Record{before, after} {
		if r != nil {
			ids[i], _ = repository.ParseObjectID(r.Object) // One that is malformed weighs nothing.
		}
	}
	weigh := func() error {
		lost, gained, err := t.writer.Difference(ctx, ids[0], ids[1])
		if err != nil {
			t.unsure.Store(true)
		}
		t.change(before, after, lost, gained)
		return nil
	}
	switch {
	case t.unsure.Load():
	case repository.IsOneChunk(ids[0]) && repository.IsOneChunk(ids[1]):
		_ = weigh()
	default:
		t.weighing.Go(weigh)
	}
}

func (t *turnover) change(before, after *sidecar.Record, lost, gained v1alpha1.Weight) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var opaque *v1alpha1.Tally
	if before != nil && after != nil && isOpaque(before.Size, after.Size, gained) {
		opaque = &v1alpha1.Tally{Files: 1, Bytes: dataSize(before)}
		addFile(&t.sum.Opaque, 1, opaque.Bytes)
	}
	if before != nil {
		c := movedContent{size: dataSize(before), weight: lost, rewritten: after != nil, settled: before.ModTime.Sec < t.settledBefore, opaque: opaque}
		if there, moved := t.pair(before.Object, c, t.left, t.arrived); moved {
			addFile(&t.sum.Renamed, 1, c.size)
			addWeight(&t.sum.New, -1, there.weight)
		} else {
			t.countLoss(1, c)
		}
	}
	if after != nil {
		if there, moved := t.pair(after.Object, movedContent{weight: gained, opaque: opaque}, t.arrived, t.left); moved {
			addFile(&t.sum.Renamed, 1, there.size)
			t.countLoss(-1, there)
		} else {
			addWeight(&t.sum.New, 1, gained)
		}
	}
}

// isOpaque leaves out small files, which never compress.
func isOpaque(before, after int64, gained v1alpha1.Weight) bool {
	const leastSize, longestTrailer = 512, 1024
	return before >= leastSize && after >= before && after <= before+longestTrailer && gained.Compressed*20 > gained.Bytes*19
}

// pair takes the same content from the other side, or else leaves c to be found.
func (t *turnover) pair(object string, c movedContent, own, other map[uint64][]movedContent) (movedContent, bool) {
	key := maphash.String(pathSeed, object)
	waiting := other[key]
	if len(waiting) == 0 {
		if t.unpaired < maxUnpaired {
			own[key], t.unpaired = append(own[key], c), t.unpaired+1
		}
		return movedContent{}, false
	}
	if other[key], t.unpaired = waiting[1:], t.unpaired-1; len(waiting) == 1 {
		delete(other, key)
	}
	for _, opaque := range []*v1alpha1.Tally{c.opaque, waiting[0].opaque} {
		if opaque != nil && opaque.Files > 0 {
			addFile(&t.sum.Opaque, -1, opaque.Bytes)
			opaque.Files = 0
		}
	}
	return waiting[0], true
}

func (t *turnover) countLoss(sign int64, c movedContent) {
	if addWeight(&t.sum.Lost, sign, c.weight); c.rewritten {
		addFile(&t.sum.Rewritten, sign, c.size)
	} else {
		addFile(&t.sum.Gone, sign, c.size)
	}
	if c.settled {
		addFile(&t.sum.Settled, sign, c.size)
	}
}

func addFile(t *v1alpha1.Tally, sign, size int64) { t.Files, t.Bytes = t.Files+sign, t.Bytes+sign*size }

func addWeight(sum *v1alpha1.Weight, sign int64, w v1alpha1.Weight) {
	sum.Bytes, sum.Compressed = sum.Bytes+sign*w.Bytes, sum.Compressed+sign*w.Compressed
}

// wait returns once all that was noted is in the sum.
func (t *turnover) wait() {
	if t != nil {
		_ = t.weighing.Wait() // None of them fails.
	}
}

func (t *turnover) result() *v1alpha1.Turnover {
	if t == nil || t.unsure.Load() {
		return nil
	}
	return new(t.sum)
}
