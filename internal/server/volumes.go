package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"hash/maphash"
	"log/slog"
	"slices"
	"sync"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// volumes has each open volume by its handle.
type volumes struct{ sync.Map }

// volume serves only what it has itself led its client to. An ID that was learnt elsewhere is of no use.
type volume struct {
	filetree.Source

	user, namespace string
	idle            *time.Timer
	// reading keeps the repository open for the requests that are under way.
	reading sync.RWMutex
	closed  bool

	mu   sync.Mutex
	seed maphash.Seed
	// shown holds hashes, since there may be millions.
	shown map[uint64]struct{}
}

// piece tells a file from a directory, or a file that a tenant wrote could pass for a list of other people's.
type piece struct {
	id     string
	isDir  bool
	length int64
}

func pieceOf(e repository.Entry) piece {
	return piece{id: e.Object.String(), isDir: e.Type == repository.EntryDir, length: -1}
}

func (v *volume) show(p piece) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.shown[maphash.Comparable(v.seed, p)] = struct{}{}
}

// showFile also shows the chunk of a small file, for which a client need not ask.
func (v *volume) showFile(file repository.Entry) {
	if chunk, only := repository.OnlyChunk(file); only {
		v.show(piece{id: chunk.ID(), length: chunk.Length})
	}
	v.show(pieceOf(file))
}

func (v *volume) check(p piece) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, shown := v.shown[maphash.Comparable(v.seed, p)]; !shown {
		return badinput.Errorf("you %w read %q, which is not part of what was opened", shared.ErrForbidden, p.id)
	}
	return nil
}

func openVolume(ctx context.Context, c *call, request wire.VolumeRequest, emit func(wire.Volume) error) (wire.None, error) {
	var extracted *service.Paths
	if request.Extract {
		extracted = new(service.Paths)
		for _, path := range request.Paths {
			*extracted = append(*extracted, sidecar.Unescape(path))
		}
	}
	return wire.None{}, c.read(ctx, request.Ref, func(b service.Opened) error {
		found, err := b.Volume(ctx, request.Name)
		if err != nil {
			return err
		}
		return b.ReadVolume(ctx, found, extracted, c.answer, func(source filetree.Source) error {
			v := &volume{Source: source, user: c.Username, namespace: c.namespace, seed: maphash.MakeSeed(), shown: map[uint64]struct{}{}}
			snapshot, err := source.Snapshot(ctx, repository.SnapshotID(found.Snapshot))
			if v.show(pieceOf(snapshot.Root)); err == nil && extracted != nil {
				err = filetree.Needs(ctx, source, snapshot.ID, *extracted, v.showFile)
			}
			if err != nil {
				return err
			}
			return c.holdOpen(ctx, v, func(handle string) error {
				return cmp.Or(emit(wire.Volume{Handle: handle, Snapshot: snapshot}), c.flush())
			})
		})
	}, slog.String("volume", request.Name), slog.Bool("extract", request.Extract), slog.Any("paths", request.Paths))
}

func (c *call) holdOpen(ctx context.Context, v *volume, announce func(handle string) error) error {
	handle := rand.Text()
	v.idle = time.NewTimer(idleLimit)
	c.volumes.Store(handle, v)
	defer func() {
		c.volumes.Delete(handle)
		v.reading.Lock()
		defer v.reading.Unlock()
		v.closed = true
	}()
	if err := announce(handle); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-v.idle.C:
		return errVolumeClosed
	}
}

var errVolumeClosed = fmt.Errorf("the volume is not open: its request has ended, or it was not read for %s", idleLimit)

func (c *call) withVolume(handle string, batch int, use func(*volume) error) error {
	if batch > wire.MaxBatch {
		return badinput.Errorf("one request may name %d files or chunks", wire.MaxBatch)
	}
	found, _ := c.volumes.Load(handle)
	v, _ := found.(*volume)
	if v == nil || v.user != c.Username || v.namespace != c.namespace {
		return errVolumeClosed
	}
	v.reading.RLock()
	defer v.reading.RUnlock()
	if v.closed {
		return errVolumeClosed
	}
	v.idle.Reset(idleLimit)
	return use(v)
}

func readDir(ctx context.Context, c *call, request wire.DirRequest, _ func(wire.None) error) (dir wire.Dir, err error) {
	err = c.withVolume(request.Handle, 1, func(v *volume) error {
		err := v.check(piece{id: request.Dir.Object.String(), isDir: true, length: -1})
		switch {
		case err != nil:
		case request.Plain:
			dir.Entries, dir.Refused, err = v.ReadPlainDir(ctx, request.Dir)
		default:
			dir.Entries, err = v.ReadDir(ctx, request.Dir)
		}
		for _, e := range dir.Entries {
			v.show(pieceOf(e))
		}
		return err
	})
	return dir, err
}

func listChunks(ctx context.Context, c *call, request wire.Files, _ func(wire.None) error) (sent [][]wire.Chunk, err error) {
	err = c.withVolume(request.Handle, len(request.Files), func(v *volume) error {
		named := map[repository.ObjectID]bool{}
		for _, file := range request.Files {
			if err := v.check(pieceOf(file)); err != nil || named[file.Object] { // One large file, named thousands of times, would fill the memory.
				return cmp.Or(err, badinput.Errorf("one request may name each content once"))
			}
			named[file.Object] = true
		}
		lists, err := v.Chunks(ctx, request.Files)
		if err != nil {
			return err
		}
		sent = make([][]wire.Chunk, len(lists))
		for i, chunks := range lists {
			sent[i] = wire.FromChunks(chunks)
			for _, chunk := range sent[i] {
				v.show(piece{id: chunk.ID, length: chunk.Length})
			}
		}
		return nil
	})
	return sent, err
}

func matchChunk(_ context.Context, c *call, request wire.Comparison, _ func(wire.None) error) (same bool, err error) {
	err = c.withVolume(request.Handle, 1, func(v *volume) error {
		chunks, err := wire.ToChunks([]wire.Chunk{request.Chunk})
		if err = cmp.Or(badinput.Mark(err), v.check(piece{id: request.Chunk.ID, length: request.Chunk.Length})); err == nil {
			same = v.Matches(chunks[0], request.Data)
		}
		return err
	})
	return same, err
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

// readChunks gathers them before it sends any, as the repository gives them in any order, and must not wait for a slow client.
func readChunks(ctx context.Context, c *call, request wire.Chunks, emit func(wire.LostChunk) error) (none wire.None, _ error) {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	var ends []int64
	var lost []error
	err := c.withVolume(request.Handle, len(request.Chunks), func(v *volume) error {
		chunks, err := wire.ToChunks(request.Chunks)
		if err != nil {
			return badinput.Mark(err)
		}
		ends, lost = make([]int64, len(request.Chunks)+1), make([]error, len(request.Chunks))
		for i, chunk := range request.Chunks {
			if err := v.check(piece{id: chunk.ID, length: chunk.Length}); err != nil {
				return err
			}
			if ends[i+1] = ends[i] + chunk.Length; i > 0 && ends[i+1] > wire.MaxBatchBytes {
				return badinput.Errorf("several chunks in one request may have %d bytes", wire.MaxBatchBytes)
			}
		}
		size := int(ends[len(chunks)])
		*buffer = slices.Grow((*buffer)[:0], size)[:size]
		return v.SalvageChunks(ctx, chunks, func(i int, data []byte) error {
			if copy((*buffer)[ends[i]:ends[i+1]], data) != len(data) || int64(len(data)) != chunks[i].Length {
				return fmt.Errorf("chunk %s has another length than its file says: %w", chunks[i].ID(), repository.ErrCorrupt)
			}
			return nil
		}, func(i int, err error) { lost[i] = err })
	})
	for i := 0; err == nil && i < len(lost); i++ {
		if lost[i] != nil {
			err = emit(wire.LostChunk{Error: wire.ErrorOf(c.shown(lost[i]))})
		} else {
			_, err = c.Write((*buffer)[ends[i]:ends[i+1]])
		}
	}
	return none, err
}
