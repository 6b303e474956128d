package filetree

import (
	"context"
	"io"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Source is what listing and restoring need of a repository. Each method is as the repository's own.
type Source interface {
	Config() repository.Config
	Snapshot(ctx context.Context, id repository.SnapshotID) (repository.Snapshot, error)
	ReadDir(ctx context.Context, dir repository.Entry) ([]repository.Entry, error)
	ReadPlainDir(ctx context.Context, dir repository.Entry) (sound, refused []repository.Entry, err error)
	ReadEach(ctx context.Context, files []repository.Entry, visit func(i int, contents io.Reader) error) error
	Chunks(ctx context.Context, files []repository.Entry) ([][]repository.Chunk, error)
	SalvageChunks(ctx context.Context, chunks []repository.Chunk, deliver func(i int, data []byte) error, lose func(i int, err error)) error
	KnownLost(id repository.ObjectID) bool
	Matches(c repository.Chunk, data []byte) bool
}

// Needs visits the content of each file that restoring some paths of a snapshot can ask its Source for.
// All else that it reads it has from listing directories.
func Needs(ctx context.Context, repo Source, id repository.SnapshotID, paths []string, visit func(repository.Entry)) error {
	v, err := openVolume(ctx, repo, id)
	if err != nil {
		return err
	}
	wanted, err := parsePaths(paths)
	if err != nil {
		return err
	}
	var sel selection
	for _, p := range wanted {
		if !sel.holds(p) {
			sel = append(sel, p)
		}
	}
	if v.index.Block {
		sel = everything
	}
	return v.salvage(ctx, sel, func(r *sidecar.Record) error {
		if file, err := contentOf(r); r.Object != "" && err == nil { // Its reader reports one that is malformed.
			visit(file)
		}
		return nil
	}, func(string, error) {})
}
