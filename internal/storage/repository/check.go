package repository

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/kopia/kopia/repo/content"
)

// checkTree makes sure that the index has every chunk below root. It goes level by level, so that requests overlap.
func (w *Writer) checkTree(ctx context.Context, root Entry) error {
	files := &fileCheck{w: w}
	for level := []Entry{root}; len(level) > 0; {
		var mu sync.Mutex
		var next []Entry
		err := forEach(ctx, w.repo.config.requests(), len(level), func(ctx context.Context, i int) error {
			subdirs, err := w.checkDir(ctx, level[i], files)
			mu.Lock()
			defer mu.Unlock()
			next = append(next, subdirs...)
			return err
		})
		if err != nil {
			return err
		}
		level = next
	}
	return files.check(ctx, files.waiting)
}

// fileCheck looks up files of one chunk in batches, in the indexes' own order, which is several times as fast.
type fileCheck struct {
	w       *Writer
	mu      sync.Mutex
	waiting []namedChunk
}

type namedChunk struct {
	name string
	id   content.ID
}

func (f *fileCheck) add(ctx context.Context, file namedChunk) error {
	const batchSize = 16 << 10
	var full []namedChunk
	f.mu.Lock()
	if f.waiting = append(f.waiting, file); len(f.waiting) == batchSize {
		full, f.waiting = f.waiting, nil
	}
	f.mu.Unlock()
	return f.check(ctx, full)
}

func (f *fileCheck) check(ctx context.Context, files []namedChunk) error {
	slices.SortFunc(files, func(a, b namedChunk) int { return bytes.Compare(a.id.Hash(), b.id.Hash()) })
	for _, file := range files {
		if err := f.w.checkChunk(ctx, Chunk{id: file.id}); err != nil {
			return fmt.Errorf("%q: %w", file.name, err)
		}
	}
	return nil
}

func (w *Writer) checkDir(ctx context.Context, dir Entry, files *fileCheck) (subdirs []Entry, err error) {
	if err := w.checkObject(ctx, dir.Object); err != nil {
		return nil, fmt.Errorf("%q: %w", dir.Name, err)
	}
	err = w.eachEntry(ctx, dir, func(e Entry) error {
		if e.Type == EntryDir {
			subdirs = append(subdirs, e)
		} else if chunk, only := OnlyChunk(e); only {
			return files.add(ctx, namedChunk{e.Name, chunk.id})
		} else if err := w.checkObject(ctx, e.Object); err != nil {
			return fmt.Errorf("%q: %w", e.Name, err)
		}
		return nil
	})
	return subdirs, err
}

func (w *Writer) checkObject(ctx context.Context, id ObjectID) error {
	list, indirect := id.IndexObjectID()
	if !indirect {
		contentID, _, _ := id.ContentID()
		return w.checkChunk(ctx, Chunk{id: contentID})
	}
	if err := w.checkObject(ctx, list); err != nil {
		return err
	}
	chunks, err := w.readChunkList(ctx, list)
	for i := 0; err == nil && i < len(chunks); i++ {
		err = w.checkChunk(ctx, chunks[i])
	}
	return err
}

// checkChunk also writes again a chunk that pruning has marked for removal since its parent was read.
func (w *Writer) checkChunk(ctx context.Context, c Chunk) error {
	info, err := w.lookUp(ctx, c.id)
	if err != nil {
		return err
	}
	switch lost, err := w.repo.isLost(ctx, info); {
	case lost:
		return corruptf("chunk %s in pack %s cannot be read", c.id, info.PackBlobID)
	case err != nil, !info.Deleted:
		return err
	}
	data, err := w.readContent(ctx, c.id)
	if err != nil {
		return err
	}
	if err := w.acquire(ctx); err != nil {
		return err
	}
	defer w.release()
	_, err = w.store(ctx, data, c.id.Prefix())
	return err
}

// Exists reports whether every chunk of an object is stored, and none is marked or known to be damaged, so that
// it can be used again without being written. It reads nothing of an object of one chunk.
func (r *Repository) Exists(ctx context.Context, id ObjectID) (bool, error) {
	list, indirect := id.IndexObjectID()
	if !indirect {
		contentID, _, _ := id.ContentID()
		return r.canReuse(ctx, contentID)
	}
	if exists, err := r.Exists(ctx, list); !exists {
		return false, err
	}
	chunks, err := r.readChunkList(ctx, list)
	if errors.Is(err, ErrCorrupt) {
		return false, nil
	}
	exists := err == nil
	for i := 0; exists && i < len(chunks); i++ {
		exists, err = r.canReuse(ctx, chunks[i].id)
	}
	return exists, err
}

func (r *Repository) canReuse(ctx context.Context, id content.ID) (bool, error) {
	_, reusable, err := r.reusable(ctx, id)
	return reusable, err
}

// reusable also returns the chunk's entry, which has only the ID if the index has none.
func (r reader) reusable(ctx context.Context, id content.ID) (content.Info, bool, error) {
	info, err := r.contents.entry(id)
	if errors.Is(err, content.ErrContentNotFound) {
		return content.Info{ContentID: id}, false, nil
	}
	if err != nil || info.Deleted {
		return info, false, err
	}
	lost, err := r.repo.isLost(ctx, info)
	return info, !lost && err == nil, err
}
