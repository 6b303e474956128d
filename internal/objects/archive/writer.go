package archive

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Writer builds one run's snapshot. It is safe for concurrent use.
type Writer struct {
	// store is set before attached is closed.
	store    *repository.Writer
	attached chan struct{}
	start    time.Time
	// heldBytes counts the objects that were added before that.
	heldBytes atomic.Int64

	mu        sync.Mutex
	resources map[string]*storedResource
	// postponed are the lists that were finished before that.
	postponed []*Streams
}

type storedResource struct {
	// kube.Resource lists only the versions that were stored.
	kube.Resource
	lists []*Streams
}

// These bound what is kept for a repository that is being opened, which itself takes 64 MiB. Large objects
// would fill it at once, while their pages take memory too.
const (
	maxHeldBytes  = 20 << 20
	maxHeldObject = 64 << 10
)

// NewWriter starts a snapshot. Close it when done.
func NewWriter(ctx context.Context, repo *repository.Repository) (*Writer, error) {
	w := NewDetachedWriter()
	if err := w.Attach(ctx, repo); err != nil {
		return nil, err
	}
	return w, nil
}

// NewDetachedWriter starts a snapshot whose repository is still being opened. Until Attach has returned, only
// Streams may be used. They keep their first objects in memory, and then wait.
func NewDetachedWriter() *Writer {
	return &Writer{attached: make(chan struct{}), start: time.Now(), resources: map[string]*storedResource{}}
}

// Attach gives a detached writer its repository, and stores the lists that were finished meanwhile.
func (w *Writer) Attach(ctx context.Context, repo *repository.Repository) (err error) {
	if w.store, err = repo.NewWriter(ctx); err != nil {
		return err
	}
	w.mu.Lock()
	close(w.attached)
	postponed := w.postponed
	w.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(repo.Config().Workers())
	for _, s := range postponed {
		s.ctx = ctx // Its own may have ended with its list.
		group.Go(func() error {
			defer s.Abort()
			return s.flush()
		})
	}
	return group.Wait()
}

func (w *Writer) isAttached() bool {
	select {
	case <-w.attached:
		return true
	default:
		return false
	}
}

// mayHold reports whether an object of some size is to be kept in memory for now.
func (w *Writer) mayHold(size int) bool {
	return !w.isAttached() && size <= maxHeldObject && w.heldBytes.Add(int64(size)) <= maxHeldBytes
}

// postpone leaves a finished list to Attach, unless it is too late for that.
func (w *Writer) postpone(s *Streams) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.isAttached() {
		return false
	}
	w.postponed = append(w.postponed, s)
	w.add(s)
	return true
}

// add makes a list part of the snapshot. The caller holds mu.
func (w *Writer) add(s *Streams) {
	name := s.resource.String()
	if w.resources[name] == nil {
		w.resources[name] = &storedResource{Resource: s.resource}
		w.resources[name].Versions = nil
	}
	stored := w.resources[name]
	stored.Versions, stored.lists = append(stored.Versions, s.version), append(stored.lists, s)
}

// Close drops whatever was not saved.
func (w *Writer) Close(ctx context.Context) {
	if w.isAttached() {
		_ = w.store.Close(ctx) // Save has reported all that matters
	}
}

// files maps each file's name to the function that writes its content.
type files map[string]func(io.Writer) error

// Save stores the snapshot, with the streams finished so far.
func (w *Writer) Save(ctx context.Context, source repository.Source, run repository.Run, report *v1alpha1.Report, log []byte) (repository.SnapshotID, error) {
	return w.save(ctx, repository.Snapshot{Source: source, Run: run}, files{
		reportFile: func(out io.Writer) error { return writeReport(out, *report) },
		logFile:    func(out io.Writer) error { _, err := out.Write(log); return err },
	})
}

// writeReport encodes the objects one at a time, since a restore's report has a line for each.
func writeReport(out io.Writer, report v1alpha1.Report) error {
	objects := report.Objects
	report.Objects = nil
	rest, err := json.Marshal(report)
	if err != nil {
		return err
	}
	text := bufio.NewWriter(out) // It keeps the first failure for Flush.
	if len(objects) > 0 {
		before := `{"objects":[`
		for i := range objects {
			object, err := json.Marshal(&objects[i])
			if err != nil {
				return err
			}
			_, _ = text.WriteString(before)
			_, _ = text.Write(object)
			before = ","
		}
		if rest[0] = ','; len(rest) == len("{}") {
			rest = rest[1:]
		}
		_ = text.WriteByte(']')
	}
	_, _ = text.Write(append(rest, '\n'))
	return text.Flush()
}

// Checkpoint keeps the streams finished so far from being pruned before Save.
func (w *Writer) Checkpoint(ctx context.Context, source repository.Source, run repository.Run) error {
	_, err := w.save(ctx, repository.Snapshot{Source: source, Run: run, Checkpoint: true}, files{})
	return err
}

func (w *Writer) save(ctx context.Context, snapshot repository.Snapshot, files files) (repository.SnapshotID, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var resources []kube.Resource
	var resourceDirs []repository.Entry
	for _, name := range slices.Sorted(maps.Keys(w.resources)) {
		var streams []repository.Entry
		for _, list := range w.resources[name].lists {
			streams = append(streams, list.entries...)
		}
		dir, err := w.dir(ctx, name, streams)
		if err != nil {
			return "", err
		}
		resources, resourceDirs = append(resources, w.resources[name].Resource), append(resourceDirs, dir)
	}
	var entries []repository.Entry
	if len(resources) > 0 {
		files[resourcesFile] = func(out io.Writer) error { return json.NewEncoder(out).Encode(resources) }
		objects, err := w.dir(ctx, objectsDir, resourceDirs)
		if err != nil {
			return "", err
		}
		entries = append(entries, objects)
	}
	for name, write := range files {
		file := w.store.NewStream(ctx)
		if err := write(file); err != nil {
			file.Abort()
			return "", err
		}
		entry, err := finishFile(name, file)
		if err != nil {
			return "", err
		}
		entries = append(entries, entry)
	}
	root, err := w.dir(ctx, snapshot.Source.Name, entries)
	if err != nil {
		return "", err
	}
	snapshot.Root, snapshot.Start, snapshot.End = root, w.start, time.Now()
	return w.store.Save(ctx, snapshot)
}

// Entries all carry one time, so that unchanged directories deduplicate.
var entryTime = time.Unix(0, 0)

func (w *Writer) dir(ctx context.Context, name string, entries []repository.Entry) (repository.Entry, error) {
	dir, err := w.store.WriteDir(ctx, entries)
	dir.Name, dir.Mode, dir.ModTime = name, 0o700, entryTime
	return dir, err
}

func finishFile(name string, file *repository.File) (repository.Entry, error) {
	id, size, err := file.Finish()
	return repository.Entry{Name: name, Type: repository.EntryFile, Mode: 0o600, ModTime: entryTime, Size: size, Object: id}, err
}
