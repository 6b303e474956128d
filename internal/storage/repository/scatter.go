package repository

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/kopia/kopia/repo/blob"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// OnlyChunk returns the chunk of a file that has just one, without consulting the index as Chunks does.
// If it is missing or has another size, fetching it says so.
func OnlyChunk(file Entry) (Chunk, bool) {
	id, compressed, direct := file.Object.ContentID()
	return Chunk{Length: file.Size, id: id}, direct && !compressed && file.Size > 0 && file.Size <= math.MaxInt32
}

// fetcher reads the contents of files, in planned ranges of packs.
type fetcher struct {
	index  reader
	config *Config
	blobs  *blobs
	codec  *codec
	damage *damageLog

	// fetching is shared by all calls, so that concurrent ones do not multiply the requests.
	fetching chan struct{}
	ranges   sync.Pool
}

// ScatterChunks delivers chunks in any order and from several goroutines. It groups them by pack, and fetches and
// decodes each once. deliver must not change or keep data, nor read file contents from the repository.
func (f *fetcher) ScatterChunks(ctx context.Context, chunks []Chunk, deliver func(i int, data []byte) error) error {
	return f.SalvageChunks(ctx, chunks, deliver, nil)
}

// SalvageChunks is ScatterChunks that carries on past damage. For a chunk that is missing or corrupt it calls lose
// instead of deliver, also from several goroutines.
func (f *fetcher) SalvageChunks(ctx context.Context, chunks []Chunk, deliver func(i int, data []byte) error, lose func(i int, err error)) error {
	to := receiver{deliver, lose}
	for start, step := 0, f.config.chunksPerPlan(); start < len(chunks); start += step {
		batch := make([]placement, min(step, len(chunks)-start))
		for i := range batch {
			c := &chunks[start+i]
			batch[i] = placement{id: c.id, size: uint32(c.Length), wanted: start + i}
		}
		ranges, err := f.plan(ctx, batch, to)
		if err != nil {
			return err
		}
		err = forEach(ctx, cap(f.fetching), len(ranges), func(ctx context.Context, i int) error {
			err := f.fetch(ctx, &ranges[i], to)
			if errors.Is(err, errPackGone) {
				return f.fetchMoved(ctx, ranges[i], to)
			}
			return to.excuse(err, ranges[i].chunks...)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// receiver is where chunks go.
type receiver struct {
	deliver func(int, []byte) error
	lose    func(int, error)
}

// excuse reports chunks as lost, if err is damage and the receiver carries on past it. Otherwise it returns err.
func (to receiver) excuse(err error, chunks ...placement) error {
	if to.lose == nil || !errors.Is(err, ErrCorrupt) {
		return err
	}
	for i := range chunks {
		to.lose(chunks[i].wanted, err)
	}
	return nil
}

// plan fills in where chunks are, and groups them.
func (f *fetcher) plan(ctx context.Context, chunks []placement, to receiver) ([]packRange, error) {
	// Each lookup searches every index. In the indexes' own order, the searches stay in the processor's cache.
	slices.SortFunc(chunks, func(a, b placement) int { return bytes.Compare(a.id.Hash(), b.id.Hash()) })
	found, refreshed := chunks[:0], false
	for _, p := range chunks {
		info, err := f.index.contents.entry(p.id)
		if err = contentError(ctx, p.id, err); err != nil && !refreshed {
			info, err = f.index.lookUp(ctx, p.id)
			refreshed = true
		}
		if err == nil {
			p.pack, p.offset, p.length, p.compression = info.PackBlobID, info.PackOffset, info.PackedLength, info.CompressionHeaderID
			found = append(found, p)
		} else if err := to.excuse(err, p); err != nil {
			return nil, err
		}
	}
	return planRanges(found, f.config.rangeSize(), maxGap), nil
}

var errPackGone = errors.New("is missing")

// fetchMoved looks again for the chunks of a pack that is gone, as pruning may have moved them.
func (f *fetcher) fetchMoved(ctx context.Context, gone packRange, to receiver) error {
	if err := f.index.repo.refreshAfterMiss(ctx); err != nil {
		return err
	}
	ranges, err := f.plan(ctx, gone.chunks, to)
	for i := 0; err == nil && i < len(ranges); i++ {
		err = f.fetch(ctx, &ranges[i], to)
		err = to.excuse(err, ranges[i].chunks...)
	}
	return err
}

// rangeBuffers hold a range as fetched, and one chunk of it as decoded.
type rangeBuffers struct{ fetched, decoded []byte }

// fetch takes the chunks that it has dealt with off span.
func (f *fetcher) fetch(ctx context.Context, span *packRange, to receiver) error {
	if err := acquire(ctx, f.fetching); err != nil {
		return err
	}
	defer func() { <-f.fetching }()
	buffers, ok := f.ranges.Get().(*rangeBuffers)
	if !ok {
		buffers = &rangeBuffers{}
	}
	defer f.ranges.Put(buffers)
	if span.length > max(int64(cap(buffers.fetched)), maxGap) {
		// A power of two will also do for the next ranges of about this length.
		buffers.fetched = make([]byte, max(span.length, min(1<<bits.Len64(uint64(span.length-1)), f.config.rangeSize())))
	}
	fetched, err := f.get(ctx, span, buffers.fetched)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return blobError("read", span.pack, err)
	}
	if err == nil && int64(len(fetched)) == span.length {
		buffers.fetched = fetched
		err := f.unpack(ctx, span, buffers, to.deliver, func(placement, error) error { return errLooksDamaged })
		if !errors.Is(err, errLooksDamaged) {
			return err
		}
	}
	// Whatever is amiss may have happened on the way.
	if buffers.fetched, err = f.getSteadily(ctx, span.pack, span.offset, span.length, buffers.fetched); err != nil {
		return err
	}
	return f.unpack(ctx, span, buffers, to.deliver, func(p placement, damage error) error {
		f.damage.noteChunk(p.pack, p.offset)
		return to.excuse(damage, p)
	})
}

// get keeps the start of a pack of which no more is wanted. A small backup's objects lie there, and are asked for one file at a time.
func (f *fetcher) get(ctx context.Context, span *packRange, buf []byte) ([]byte, error) {
	if !f.config.Brief || span.offset+span.length > packHeadSize {
		return f.blobs.store.Get(ctx, string(span.pack), span.offset, span.length, buf)
	}
	out := bytes.NewBuffer(buf[:0])
	err := f.blobs.heads.copyRange(ctx, out, string(span.pack), span.offset, span.length)
	return out.Bytes(), err
}

var errLooksDamaged = errors.New("a chunk looks damaged")

func (f *fetcher) unpack(ctx context.Context, span *packRange, buffers *rangeBuffers,
	deliver func(int, []byte) error, damaged func(placement, error) error,
) (err error) {
	var previous *placement
	var data []byte
	var damage error
	for ; len(span.chunks) > 0; span.chunks = span.chunks[1:] {
		p := &span.chunks[0]
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if previous == nil || p.id != previous.id {
			sealed := buffers.fetched[int64(p.offset)-span.offset : p.end()-span.offset]
			data, damage = f.codec.decode(p, sealed, &buffers.decoded)
		}
		if previous = p; damage != nil {
			err = damaged(*p, damage)
		} else {
			err = deliver(p.wanted, data)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// getSteadily notes as damage a pack that is missing or cut short.
func (f *fetcher) getSteadily(ctx context.Context, pack blob.ID, offset, length int64, buf []byte) ([]byte, error) {
	data, err := f.blobs.steady.Get(ctx, string(pack), offset, length, buf)
	switch {
	case errors.Is(err, store.ErrNotFound):
		f.damage.noteEnd(pack, 0)
		return nil, corruptf("pack %s %w", pack, errPackGone)
	case err != nil:
		return nil, blobError("read", pack, err)
	case int64(len(data)) != length:
		f.damage.noteEnd(pack, offset+int64(len(data)))
		return nil, corruptf("pack %s is cut short: it should have at least %d bytes", pack, offset+length)
	}
	return data, nil
}
