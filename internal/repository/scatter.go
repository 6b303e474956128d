package repository

import (
	"context"
	"errors"
	"slices"

	"github.com/kopia/kopia/repo/blob"

	"cofferdam.dev/cofferdam/internal/repository/store"
)

// Scatter delivers the contents of files, in pieces, in any order and from several goroutines. An empty file gets no
// call. deliver must not change or keep data, nor read file contents from the repository.
func (r *Repository) Scatter(ctx context.Context, files []Entry, deliver func(i int, offset int64, data []byte) error) error {
	lists, err := r.Chunks(ctx, files)
	if err != nil {
		return err
	}
	chunks := slices.Concat(lists...)
	owners := make([]int, 0, len(chunks))
	for i, list := range lists {
		for range list {
			owners = append(owners, i)
		}
	}
	return r.ScatterChunks(ctx, chunks, func(i int, data []byte) error { return deliver(owners[i], chunks[i].Offset, data) })
}

// ScatterChunks is Scatter for chosen chunks. It groups them by pack, and fetches and decodes each once.
func (r *Repository) ScatterChunks(ctx context.Context, chunks []Chunk, deliver func(i int, data []byte) error) error {
	for start, step := 0, r.config.chunksPerPlan(); start < len(chunks); start += step {
		batch := make([]placement, min(step, len(chunks)-start))
		for i := range batch {
			c := &chunks[start+i]
			batch[i] = placement{id: c.id, size: uint32(c.Length), wanted: start + i}
		}
		ranges, err := r.plan(ctx, batch)
		if err != nil {
			return err
		}
		err = forEach(ctx, cap(r.fetching), len(ranges), func(ctx context.Context, i int) error {
			err := r.fetch(ctx, ranges[i], deliver)
			if errors.Is(err, errPackGone) {
				return r.fetchMoved(ctx, ranges[i], deliver)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// plan fills in where chunks are, and groups them.
func (r *Repository) plan(ctx context.Context, chunks []placement) ([]packRange, error) {
	for i := range chunks {
		p := &chunks[i]
		info, err := r.lookUp(ctx, p.id)
		if err != nil {
			return nil, err
		}
		p.pack, p.offset, p.length, p.compression = info.PackBlobID, info.PackOffset, info.PackedLength, info.CompressionHeaderID
	}
	return planRanges(chunks, r.config.rangeSize(), maxGap), nil
}

var errPackGone = errors.New("is missing")

// fetchMoved looks again for the chunks of a pack that is gone, as pruning may have moved them.
func (r *Repository) fetchMoved(ctx context.Context, gone packRange, deliver func(int, []byte) error) error {
	if err := r.Refresh(ctx); err != nil {
		return err
	}
	ranges, err := r.plan(ctx, gone.chunks)
	for i := 0; err == nil && i < len(ranges); i++ {
		err = r.fetch(ctx, ranges[i], deliver)
	}
	return err
}

// rangeBuffers hold a range as fetched, and one chunk of it as decoded.
type rangeBuffers struct{ fetched, decoded []byte }

func (r *Repository) fetch(ctx context.Context, span packRange, deliver func(int, []byte) error) error {
	if err := acquire(ctx, r.fetching); err != nil {
		return err
	}
	defer func() { <-r.fetching }()
	buffers, ok := r.ranges.Get().(*rangeBuffers)
	if !ok {
		buffers = &rangeBuffers{}
	}
	defer r.ranges.Put(buffers)
	if span.length > max(int64(cap(buffers.fetched)), maxGap) {
		buffers.fetched = make([]byte, max(span.length, r.config.rangeSize()))
	}
	fetched, err := r.getRange(ctx, span.pack, span.offset, span.length, buffers.fetched)
	if err != nil {
		return err
	}
	buffers.fetched = fetched
	var data []byte
	for i := range span.chunks {
		p := &span.chunks[i]
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if i == 0 || p.id != span.chunks[i-1].id {
			sealed := fetched[int64(p.offset)-span.offset : p.end()-span.offset]
			if data, err = r.codec.decode(p, sealed, &buffers.decoded); err != nil {
				return err
			}
		}
		if err := deliver(p.wanted, data); err != nil {
			return err
		}
	}
	return nil
}

func (r *Repository) getRange(ctx context.Context, pack blob.ID, offset, length int64, buf []byte) ([]byte, error) {
	data, err := r.store.Get(ctx, string(pack), offset, length, buf)
	switch {
	case errors.Is(err, store.ErrNotFound):
		return nil, corruptf("pack %s %w", pack, errPackGone)
	case err != nil:
		return nil, blobError("read", pack, err)
	case int64(len(data)) != length:
		return nil, corruptf("pack %s is cut short: it should have at least %d bytes", pack, offset+length)
	}
	return data, nil
}
