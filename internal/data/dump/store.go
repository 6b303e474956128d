package dump

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"time"

	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	recipeFile = "recipe.json"
	// defaultPartSize bounds the files of a dump, and so the list of chunks that is held in memory.
	defaultPartSize = 1 << 30
	// checkpointEvery is well inside the time for which pruning spares data that no snapshot refers to.
	checkpointEvery = 30 * time.Minute
)

// writer stores a dump as FILE, FILE.000001 and so on.
type writer struct {
	ctx      context.Context //nolint:containedctx // io.Writer takes none.
	repo     *repository.Writer
	snapshot repository.Snapshot
	name     string
	partSize int64

	parts []repository.Entry
	file  *repository.File
	size  int64
	saved time.Time
}

func newWriter(ctx context.Context, repo *repository.Repository, o Order) (*writer, error) {
	store, err := repo.NewWriter(ctx)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	return &writer{
		ctx: ctx, repo: store, snapshot: repository.Snapshot{Source: o.Source, Run: o.Run, Start: now},
		name: o.File, partSize: defaultPartSize, saved: now,
	}, nil
}

func (w *writer) close() {
	if w.file != nil {
		w.file.Abort()
	}
	_ = w.repo.Close(w.ctx) // save has reported all that matters
}

func (w *writer) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		if w.file == nil {
			w.file = w.repo.NewStream(w.ctx)
		}
		n, err := w.file.Write(rest[:min(int64(len(rest)), w.partSize-w.size%w.partSize)])
		if rest, w.size = rest[n:], w.size+int64(n); err == nil && w.size%w.partSize == 0 {
			err = w.endPart()
		}
		if err == nil && time.Since(w.saved) > checkpointEvery {
			err = w.checkpoint()
		}
		if err != nil {
			return len(data) - len(rest), fmt.Errorf("store the dump: %w", err)
		}
	}
	return len(data), nil
}

func partName(file string, index int) string {
	if index == 0 {
		return file
	}
	return fmt.Sprintf("%s.%06d", file, index)
}

func (w *writer) entry(name string, id repository.ObjectID, size int64) repository.Entry {
	return repository.Entry{Name: name, Type: repository.EntryFile, Mode: 0o600, ModTime: w.snapshot.Start, Size: size, Object: id}
}

func (w *writer) endPart() error {
	if w.file == nil {
		return nil
	}
	id, size, err := w.file.Finish()
	w.file, w.parts = nil, append(w.parts, w.entry(partName(w.name, len(w.parts)), id, size))
	return err
}

func (w *writer) checkpoint() error {
	entries := slices.Clone(w.parts)
	if w.file != nil {
		id, size, err := w.file.Checkpoint()
		if err != nil {
			return err
		}
		entries = append(entries, w.entry(partName(w.name, len(w.parts)), id, size))
	}
	_, err := w.saveTree(entries, true)
	return err
}

func (w *writer) save(recipe Recipe) (repository.SnapshotID, error) {
	if err := w.endPart(); err != nil {
		return "", err
	}
	text, err := json.Marshal(recipe)
	if err != nil {
		return "", err
	}
	id, err := w.repo.WriteBytes(w.ctx, text)
	if err != nil {
		return "", err
	}
	return w.saveTree(append(slices.Clone(w.parts), w.entry(recipeFile, id, int64(len(text)))), false)
}

func (w *writer) saveTree(entries []repository.Entry, checkpoint bool) (repository.SnapshotID, error) {
	root, err := w.repo.WriteDir(w.ctx, entries)
	if err != nil {
		return "", err
	}
	root.Name, root.Mode, root.ModTime = w.snapshot.Source.Name, 0o700, w.snapshot.Start
	snapshot := w.snapshot
	snapshot.Root, snapshot.Checkpoint, w.saved = root, checkpoint, time.Now()
	return w.repo.Save(w.ctx, snapshot)
}

// Stored is a dump in the repository.
type Stored struct {
	Recipe

	Size  int64
	repo  *repository.Repository
	parts []repository.Entry
}

// Open reads a dump's recipe.
func Open(ctx context.Context, repo *repository.Repository, id repository.SnapshotID) (*Stored, error) {
	snapshot, err := repo.Snapshot(ctx, id)
	if err != nil {
		return nil, err
	}
	entries, err := repo.ReadDir(ctx, snapshot.Root)
	if err != nil {
		return nil, err
	}
	i := slices.IndexFunc(entries, func(e repository.Entry) bool { return e.Name == recipeFile })
	if i < 0 {
		return nil, fmt.Errorf("%w: snapshot %s lacks %s", repository.ErrCorrupt, id, recipeFile)
	}
	s := &Stored{repo: repo, parts: slices.Concat(entries[:i], entries[i+1:])}
	for _, part := range s.parts {
		s.Size += part.Size
	}
	return s, repo.ReadEach(ctx, entries[i:i+1], func(_ int, in io.Reader) error { return json.NewDecoder(in).Decode(&s.Recipe) })
}

// Copy writes the dump. Every byte is authenticated before it is written.
func (s *Stored) Copy(ctx context.Context, out io.Writer) error {
	for i := range s.parts {
		err := s.repo.ReadEach(ctx, s.parts[i:i+1], func(_ int, in io.Reader) error {
			_, err := io.Copy(out, in)
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
