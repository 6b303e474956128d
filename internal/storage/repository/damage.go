package repository

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"
)

// damageLog remembers what reads found damaged, so that writes do not deduplicate against it. It goes by place
// and not by ID, so a chunk that was written again is sound.
type damageLog struct {
	findings atomic.Int64

	mu     sync.Mutex
	chunks map[chunkPlace]bool
	// ends says where packs end that are cut short. A missing one ends at zero.
	ends map[blob.ID]int64
}

type chunkPlace struct {
	pack   blob.ID
	offset uint32
}

func newDamageLog() *damageLog {
	return &damageLog{chunks: map[chunkPlace]bool{}, ends: map[blob.ID]int64{}}
}

func (d *damageLog) noteChunk(pack blob.ID, offset uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if place := (chunkPlace{pack, offset}); !d.chunks[place] {
		d.chunks[place] = true
		d.findings.Add(1)
	}
}

func (d *damageLog) noteEnd(pack blob.ID, end int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if known, found := d.ends[pack]; !found || end < known {
		d.ends[pack] = end
		d.findings.Add(1)
	}
}

func (d *damageLog) isShort(pack blob.ID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	_, short := d.ends[pack]
	return short
}

func (d *damageLog) isMissing(pack blob.ID) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	end, short := d.ends[pack]
	return short && end == 0
}

func (d *damageLog) covers(info content.Info) bool {
	if d.findings.Load() == 0 {
		return false
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	end, short := d.ends[info.PackBlobID]
	return short && endOf(info) > end || d.chunks[chunkPlace{info.PackBlobID, info.PackOffset}]
}

// DamageFound counts the damaged chunks and packs met since opening. Writers store those chunks anew when they are
// given them, so a backup that failed with ErrCorrupt is worth another try if the count rose meanwhile.
func (r *Repository) DamageFound() int64 { return r.damage.findings.Load() }

// noteUnreadable records why a chunk could not be read.
func (r reader) noteUnreadable(id content.ID, cause error) {
	info, err := r.contents.entry(id)
	switch {
	case err != nil: // Nothing deduplicates against what the index lacks.
	case errors.Is(cause, blob.ErrBlobNotFound):
		r.repo.damage.noteEnd(info.PackBlobID, 0)
	default:
		r.repo.damage.noteChunk(info.PackBlobID, info.PackOffset)
	}
}

func (r reader) isDamaged(id content.ID) bool {
	if r.repo.DamageFound() == 0 {
		return false
	}
	info, err := r.contents.entry(id)
	return err == nil && r.repo.damage.covers(info)
}

// readBack repeats write, which stores a directory or a list of chunks, for as long as reading that finds new damage.
func (w *Writer) readBack(ctx context.Context, write func() (ObjectID, error)) (ObjectID, error) {
	const tries = 8
	for try := 1; ; try++ {
		known := w.repo.DamageFound()
		id, err := write()
		if err == nil {
			_, err = w.readMetadata(ctx, id)
		}
		if !errors.Is(err, ErrCorrupt) || w.repo.DamageFound() == known || try == tries {
			return id, err
		}
	}
}
