package repository

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/object"
	"golang.org/x/sync/errgroup"
)

// Lengths that a list of chunks claims are allocated, and another program's list can claim any.
const (
	maxChunkSize    = 64 << 20
	maxMetadataSize = 1 << 30
)

// reader reads metadata through one view of the index: the repository's, or a Writer's, which includes what it has not flushed.
type reader struct {
	repo     *Repository
	contents contents
}

// Chunk is a stretch of a file that is stored as a unit.
type Chunk struct {
	Offset, Length int64

	id content.ID
}

// ID names the chunk's data. Only who has the key, or has been told, knows it.
func (c Chunk) ID() string { return c.id.String() }

// NewChunk is for a client that reads through another process.
func NewChunk(id string, offset, length int64) (Chunk, error) {
	parsed, err := content.ParseID(id)
	if err == nil && (length < 0 || length > maxChunkSize) {
		err = fmt.Errorf("chunk %s cannot have %d bytes", id, length)
	}
	return Chunk{Offset: offset, Length: length, id: parsed}, err
}

// ReadDir returns a directory's entries, sorted by name. Neighbouring directories share requests.
func (r *Repository) ReadDir(ctx context.Context, dir Entry) ([]Entry, error) {
	return r.readDir(ctx, dir)
}

// ReadDirs is ReadDir for many directories at once.
func (r *Repository) ReadDirs(ctx context.Context, dirs []Entry) ([][]Entry, error) {
	entries := make([][]Entry, len(dirs))
	return entries, forEach(ctx, r.config.requests(), len(dirs), func(ctx context.Context, i int) (err error) {
		entries[i], err = r.readDir(ctx, dirs[i])
		return err
	})
}

// Chunks returns the chunks of each file, in order. An empty file has none.
func (r *Repository) Chunks(ctx context.Context, files []Entry) ([][]Chunk, error) {
	chunks := make([][]Chunk, len(files))
	return chunks, forEach(ctx, r.config.requests(), len(files), func(ctx context.Context, i int) (err error) {
		file := &files[i]
		if chunks[i], err = r.chunksOf(ctx, file.Object); err != nil {
			return fmt.Errorf("%q: %w", file.Name, err)
		}
		if size := sizeOf(chunks[i]); file.Type == EntryFile && file.Size != 0 && size != file.Size {
			return corruptf("%q should have %d bytes, and has %d", file.Name, file.Size, size)
		}
		return nil
	})
}

// KnownLost reports whether an object is sure to be unreadable, by what is known without a request.
func (r *Repository) KnownLost(id ObjectID) bool {
	if list, indirect := id.IndexObjectID(); indirect {
		return r.KnownLost(list)
	}
	first, _, _ := id.ContentID()
	info, err := r.contents.entry(first)
	return errors.Is(err, content.ErrContentNotFound) || err == nil && r.damage.covers(info)
}

// Matches reports whether data is what the chunk holds, without fetching it.
func (r *Repository) Matches(c Chunk, data []byte) bool {
	return int64(len(data)) == c.Length && bytes.Equal(r.codec.hash(data), c.id.Hash())
}

func sizeOf(chunks []Chunk) int64 {
	if len(chunks) == 0 {
		return 0
	}
	last := chunks[len(chunks)-1]
	return last.Offset + last.Length
}

func (r reader) readDir(ctx context.Context, dir Entry) ([]Entry, error) {
	if dir.Type != EntryDir {
		return nil, fmt.Errorf("%q is not a directory", dir.Name)
	}
	text, err := r.readMetadata(ctx, dir.Object)
	if err != nil {
		return nil, fmt.Errorf("directory %q: %w", dir.Name, err)
	}
	entries, err := parseDirectory(text)
	if err != nil {
		return nil, corruptf("directory %q: %w", dir.Name, err)
	}
	return entries, nil
}

// readMetadata returns the text of a directory or of a list of chunks.
func (r reader) readMetadata(ctx context.Context, id ObjectID) (string, error) {
	chunks, err := r.chunksOf(ctx, id)
	if err != nil {
		return "", err
	}
	if size := sizeOf(chunks); size > maxMetadataSize {
		return "", fmt.Errorf("object %s claims to have %d bytes, and at most %d can be read at once", id, size, maxMetadataSize)
	}
	var text strings.Builder
	for _, c := range chunks {
		data, err := r.readContent(ctx, c.id)
		if err != nil {
			return "", err
		}
		if int64(len(data)) != c.Length {
			return "", corruptf("chunk %s of object %s has %d bytes instead of %d", c.id, id, len(data), c.Length)
		}
		text.Grow(int(sizeOf(chunks)) - text.Len())
		text.Write(data)
	}
	return text.String(), nil
}

func (r reader) readContent(ctx context.Context, id content.ID) ([]byte, error) {
	return r.readContentBy(ctx, id, blockReads)
}

func (r reader) readContentBy(ctx context.Context, id content.ID, mode readMode) ([]byte, error) {
	data, err := r.getContent(ctx, id, mode)
	if isMissing(err) {
		// Pruning may have moved it to another pack.
		if err := r.repo.refreshAfterMiss(ctx); err != nil {
			return nil, err
		}
		data, err = r.getContent(ctx, id, mode)
	}
	failure := contentError(ctx, id, err)
	if errors.Is(failure, ErrCorrupt) {
		r.noteUnreadable(id, err)
	}
	return data, failure
}

// getContent reads again what looks damaged, as that may have happened on the way.
func (r reader) getContent(ctx context.Context, id content.ID, mode readMode) ([]byte, error) {
	data, err := r.contents.read(ctx, id, mode)
	if !isMissing(err) && errors.Is(contentError(ctx, id, err), ErrCorrupt) {
		return r.contents.read(ctx, id, steadyReads)
	}
	return data, err
}

func isMissing(err error) bool {
	return errors.Is(err, blob.ErrBlobNotFound) || errors.Is(err, content.ErrContentNotFound)
}

// contentError takes every failure that is not the store's or the caller's for damage.
func contentError(ctx context.Context, id content.ID, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case isAccessError(err):
		return err
	default:
		return corruptf("chunk %s: %w", id, err)
	}
}

// lookUp finds a chunk in the index, which it refreshes if another client may have added it.
func (r reader) lookUp(ctx context.Context, id content.ID) (content.Info, error) {
	info, err := r.contents.entry(id)
	if errors.Is(err, content.ErrContentNotFound) {
		if err := r.repo.refreshAfterMiss(ctx); err != nil {
			return content.Info{}, err
		}
		info, err = r.contents.entry(id)
	}
	return info, contentError(ctx, id, err)
}

func (r reader) chunksOf(ctx context.Context, id ObjectID) ([]Chunk, error) {
	if list, indirect := id.IndexObjectID(); indirect {
		return r.readChunkList(ctx, list)
	}
	contentID, compressed, _ := id.ContentID()
	if compressed || id == (ObjectID{}) {
		return nil, fmt.Errorf("cannot read object %q: it is empty or in kopia's first format", id)
	}
	info, err := r.lookUp(ctx, contentID)
	if err != nil || info.OriginalLength == 0 {
		return nil, err
	}
	return []Chunk{{Length: int64(info.OriginalLength), id: contentID}}, nil
}

func (r reader) readListEntries(ctx context.Context, id ObjectID) ([]object.IndirectObjectEntry, error) {
	text, err := r.readMetadata(ctx, id)
	if err != nil {
		return nil, err
	}
	var list chunkList
	if err := json.Unmarshal([]byte(text), &list); err != nil || list.Stream != chunkListStream {
		return nil, corruptf("object %s is not a list of chunks", id)
	}
	// Nothing writes lists of lists, and a forged one could lead in a circle.
	for _, entry := range list.Entries {
		if _, nested := entry.Object.IndexObjectID(); nested {
			return nil, corruptf("the list of chunks %s holds another list", id)
		}
	}
	return list.Entries, nil
}

func (r reader) readChunkList(ctx context.Context, id ObjectID) ([]Chunk, error) {
	entries, err := r.readListEntries(ctx, id)
	if err != nil {
		return nil, err
	}
	chunks := make([]Chunk, 0, len(entries))
	for _, entry := range entries {
		contentID, compressed, _ := entry.Object.ContentID()
		parts := []Chunk{{Length: entry.Length, id: contentID}}
		if compressed || entry.Length == 0 {
			if parts, err = r.chunksOf(ctx, entry.Object); err != nil {
				return nil, err
			}
		}
		if entry.Start != sizeOf(chunks) || entry.Length != sizeOf(parts) || entry.Length < 0 || entry.Length > maxChunkSize {
			return nil, corruptf("the chunks of object %s do not join up at byte %d", id, entry.Start)
		}
		for _, part := range parts {
			part.Offset += entry.Start
			chunks = append(chunks, part)
		}
	}
	return chunks, nil
}

// forEach calls do for 0 to n-1, starting them in order on up to workers goroutines, until one fails.
func forEach(ctx context.Context, workers, n int, do func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	var next atomic.Int64
	for range min(workers, n) {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				if err := do(ctx, i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}
