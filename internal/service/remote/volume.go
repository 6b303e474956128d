package remote

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// fetchers is how many requests for data are under way at once.
const fetchers = 4

// volume is the filetree.Source of a volume that the server has open. The server decrypts and checks the data, and this machine writes it.
type volume struct {
	Archive
	opened wire.Volume
	// matching has the cause for which a comparison failed. Nothing is read after that, so no file is replaced for it.
	matching context.Context
	fail     context.CancelCauseFunc
}

func (v *volume) Config() repository.Config { return repository.Config{Transfer: v.Transfer} }

func (v *volume) Snapshot(context.Context, repository.SnapshotID) (repository.Snapshot, error) {
	return v.opened.Snapshot, nil
}

// KnownLost is only a short cut.
func (*volume) KnownLost(repository.ObjectID) bool { return false }

// Matches sends the data, since its hash takes the key.
func (v *volume) Matches(c repository.Chunk, data []byte) bool {
	if int64(len(data)) != c.Length {
		return false
	}
	same, err := call(v.matching, v.Client, wire.MatchChunk, wire.Comparison{Handle: v.opened.Handle, Chunk: wire.FromChunks([]repository.Chunk{c})[0], Data: data}, stream[wire.None]{})
	if err != nil {
		v.fail(fmt.Errorf("compare a file with the backup: %w", err))
	}
	return same
}

func (v *volume) ReadDir(ctx context.Context, dir repository.Entry) ([]repository.Entry, error) {
	found, err := call(ctx, v.Client, wire.ReadDir, wire.DirRequest{Handle: v.opened.Handle, Dir: dir}, stream[wire.None]{})
	return found.Entries, err
}

func (v *volume) ReadPlainDir(ctx context.Context, dir repository.Entry) (sound, refused []repository.Entry, err error) {
	found, err := call(ctx, v.Client, wire.ReadDir, wire.DirRequest{Handle: v.opened.Handle, Dir: dir, Plain: true}, stream[wire.None]{})
	return found.Entries, found.Refused, err
}

// Chunks names each content once, as the server demands.
func (v *volume) Chunks(ctx context.Context, files []repository.Entry) ([][]repository.Chunk, error) {
	const batchSize = 512 // A file's name may be a long path.
	known := map[repository.ObjectID][]repository.Chunk{}
	distinct := slices.DeleteFunc(slices.Clone(files), func(file repository.Entry) bool {
		_, seen := known[file.Object]
		known[file.Object] = nil
		return seen
	})
	for batch := range slices.Chunk(distinct, batchSize) {
		lists, err := call(ctx, v.Client, wire.ListChunks, wire.Files{Handle: v.opened.Handle, Files: batch}, stream[wire.None]{})
		if err == nil && len(lists) != len(batch) {
			err = errOutOfStep
		}
		for i := 0; err == nil && i < len(lists); i++ {
			known[batch[i].Object], err = wire.ToChunks(lists[i])
		}
		if err != nil {
			return nil, err
		}
	}
	all := make([][]repository.Chunk, len(files))
	for i, file := range files {
		all[i] = slices.Clone(known[file.Object])
	}
	return all, nil
}

// ReadEach is asked only for the lists of files, which are small.
func (v *volume) ReadEach(ctx context.Context, files []repository.Entry, visit func(i int, contents io.Reader) error) error {
	lists, err := v.Chunks(ctx, files)
	for i := 0; err == nil && i < len(lists); i++ {
		pieces := make([][]byte, len(lists[i]))
		err = v.SalvageChunks(ctx, lists[i], func(j int, data []byte) error {
			pieces[j] = slices.Clone(data)
			return nil
		}, nil)
		if err == nil {
			err = visit(i, bytes.NewReader(slices.Concat(pieces...)))
		}
	}
	return err
}

func (v *volume) SalvageChunks(ctx context.Context, chunks []repository.Chunk, deliver func(i int, data []byte) error, lose func(i int, err error)) error {
	if err := context.Cause(v.matching); err != nil {
		return err
	}
	group, fetching := errgroup.WithContext(ctx)
	group.SetLimit(fetchers)
	for start := 0; start < len(chunks) && fetching.Err() == nil; {
		first, end, size := start, start+1, chunks[start].Length
		for ; end < len(chunks) && end-start < wire.MaxBatch && size+chunks[end].Length <= wire.MaxBatchBytes; end++ {
			size += chunks[end].Length
		}
		start = end
		group.Go(func() error { return v.fetch(fetching, chunks[:end], first, deliver, lose) })
	}
	return cmp.Or(group.Wait(), context.Cause(ctx))
}

var errOutOfStep = errors.New("the operator's server sent other chunks than were asked for")

// fetch asks for the chunks from next on.
func (v *volume) fetch(ctx context.Context, chunks []repository.Chunk, next int, deliver func(i int, data []byte) error, lose func(i int, err error)) error {
	buffer := buffers.Get().(*[]byte)
	defer buffers.Put(buffer)
	_, err := call(ctx, v.Client, wire.ReadChunks, wire.Chunks{Handle: v.opened.Handle, Chunks: wire.FromChunks(chunks[next:])}, stream[wire.LostChunk]{
		data: func(data io.Reader, size int) error {
			if next++; next > len(chunks) || chunks[next-1].Length != int64(size) {
				return errOutOfStep
			}
			*buffer = slices.Grow((*buffer)[:0], size)[:size]
			if _, err := io.ReadFull(data, *buffer); err != nil {
				return err
			}
			return deliver(next-1, *buffer)
		},
		item: func(lost wire.LostChunk) error {
			if next++; lose == nil || next > len(chunks) {
				return lost.Error.Err()
			}
			lose(next-1, lost.Error.Err())
			return nil
		},
	})
	if err == nil && next != len(chunks) {
		return errOutOfStep
	}
	return err
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}
