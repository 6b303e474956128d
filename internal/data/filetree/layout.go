package filetree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sort"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Names in a snapshot.
const (
	dataName    = "data"
	sidecarName = "sidecar"
	pendingName = "pending"
	// deviceName is the only file in the snapshot of a block device.
	deviceName = "device.img"
)

// volume is a stored snapshot, ready to be read.
type volume struct {
	repo     Source
	index    sidecar.Index
	segments []repository.Entry
	// plain takes the place of segments in a snapshot that another program made.
	plain *plainTree
	// renumbering applies to every record that is visited.
	renumbering Renumbering
}

func openVolume(ctx context.Context, repo Source, id repository.SnapshotID) (*volume, error) {
	snapshot, err := repo.Snapshot(ctx, id)
	if err != nil {
		return nil, err
	}
	if snapshot.Checkpoint {
		return nil, fmt.Errorf("snapshot %s is the checkpoint of an unfinished backup", id)
	}
	return readVolume(ctx, repo, snapshot)
}

func readVolume(ctx context.Context, repo Source, snapshot repository.Snapshot) (*volume, error) {
	v := &volume{repo: repo}
	load := v.load
	if snapshot.Plain {
		load = v.loadPlain
	}
	if err := load(ctx, snapshot.Root); err != nil {
		if errors.As(err, &sidecar.NewerVersionError{}) {
			err = fmt.Errorf("%w: %w", repository.ErrNewerFormat, err)
		}
		return nil, fmt.Errorf("read snapshot %s: %w", snapshot.ID, err)
	}
	return v, nil
}

func (v *volume) load(ctx context.Context, root repository.Entry) error {
	top, err := v.entriesByName(ctx, root)
	if err != nil {
		return err
	}
	dir, found := top[sidecarName]
	if !found {
		return errors.New("it has no sidecar, so it does not hold a volume")
	}
	files, err := v.entriesByName(ctx, dir)
	if err != nil {
		return err
	}
	index, found := files[sidecar.IndexName]
	if !found {
		return fmt.Errorf("%w: no index", sidecar.ErrMalformed)
	}
	err = v.readWhole(ctx, []repository.Entry{index}, func(data []byte) (err error) {
		v.index, err = sidecar.DecodeIndex(data)
		return err
	})
	if err != nil {
		return err
	}
	for i := range v.index.Segments {
		segment, found := files[sidecar.SegmentName(i)]
		if !found || segment.Size > sidecar.MaxSegmentBytes {
			return fmt.Errorf("%w: segment %d is missing or too large", sidecar.ErrMalformed, i)
		}
		v.segments = append(v.segments, segment)
	}
	return nil
}

func (v *volume) entriesByName(ctx context.Context, dir repository.Entry) (map[string]repository.Entry, error) {
	entries, err := v.repo.ReadDir(ctx, dir)
	byName := make(map[string]repository.Entry, len(entries))
	for _, e := range entries {
		byName[e.Name] = e
	}
	return byName, err
}

func (v *volume) readWhole(ctx context.Context, files []repository.Entry, visit func([]byte) error) error {
	return v.repo.ReadEach(ctx, files, func(_ int, r io.Reader) error {
		data, err := io.ReadAll(r)
		if err != nil {
			return err
		}
		return visit(data)
	})
}

// each visits, in order, the selected records and the directories that lead to them. It fetches only
// the segments that hold those.
func (v *volume) each(ctx context.Context, sel selection, visit func(*sidecar.Record) error) error {
	if visit = v.renumbering.before(visit); v.plain != nil {
		return v.walkPlain(ctx, sel, false, visit)
	}
	return v.readWhole(ctx, v.segmentsFor(sel), segmentVisitor(ctx, sel, visit))
}

// salvage is each that carries on past a damaged segment, whose first path it gives to lose.
func (v *volume) salvage(ctx context.Context, sel selection, visit func(*sidecar.Record) error, lose func(first string, err error)) error {
	if visit = v.renumbering.before(visit); v.plain != nil {
		return v.walkPlain(ctx, sel, true, visit)
	}
	left, decode := v.segmentsFor(sel), segmentVisitor(ctx, sel, visit)
	err := v.readWhole(ctx, left, func(data []byte) error {
		left = left[1:]
		return decode(data)
	})
	if !errors.Is(err, repository.ErrCorrupt) {
		return err
	}
	// Segments are fetched together, so only reading them singly tells which are damaged.
	for _, segment := range left {
		err := v.readWhole(ctx, []repository.Entry{segment}, decode)
		if errors.Is(err, repository.ErrCorrupt) {
			i := slices.IndexFunc(v.segments, func(e repository.Entry) bool { return e.Name == segment.Name })
			lose(v.index.Segments[i], err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func segmentVisitor(ctx context.Context, sel selection, visit func(*sidecar.Record) error) func(segment []byte) error {
	var decoder sidecar.Decoder
	return func(data []byte) error {
		return decoder.Decode(data, func(r *sidecar.Record) error {
			if r.Path != "" && !sel.holds(r.Path) && !sel.leadsThrough(r.Path) {
				return nil
			}
			if err := ctx.Err(); err != nil {
				return err
			}
			return visit(r)
		})
	}
}

func (v *volume) segmentsFor(sel selection) []repository.Entry {
	firsts := v.index.Segments
	holding := func(path string) int {
		return sort.Search(len(firsts), func(i int) bool { return sidecar.Compare(firsts[i], path) > 0 }) - 1
	}
	needed := make([]bool, len(firsts))
	for _, path := range sel {
		for i := holding(path) + 1; i < len(firsts) && sidecar.Within(firsts[i], path); i++ {
			needed[i] = true
		}
		for ; path != ""; path, _ = sidecar.Split(path) {
			needed[holding(path)] = true
		}
	}
	needed[0] = true
	var segments []repository.Entry
	for i, segment := range v.segments {
		if needed[i] {
			segments = append(segments, segment)
		}
	}
	return segments
}

// contentOf returns the stored file behind a regular file's record.
func contentOf(r *sidecar.Record) (repository.Entry, error) {
	object, err := repository.ParseObjectID(r.Object)
	if err != nil {
		return repository.Entry{}, fmt.Errorf("%w: record %q: %w", sidecar.ErrMalformed, r.Path, err)
	}
	return repository.Entry{Name: sidecar.Escape(r.Path), Type: repository.EntryFile, Size: r.Size, Object: object}, nil
}

// timeOf returns r's time, kept within the years 1 to 9999.
func timeOf(r *sidecar.Record) time.Time {
	const earliest, latest = -62135596799, 253402300799
	return time.Unix(max(earliest, min(r.ModTime.Sec, latest)), r.ModTime.Nsec).UTC()
}

// describe copies what a kopia directory entry can hold from r into e.
func describe(e repository.Entry, r *sidecar.Record) repository.Entry {
	e.Name, e.UID, e.GID = sidecar.StoredName(r.Name()), r.UID, r.GID
	e.ModTime = timeOf(r)
	e.Mode = fs.FileMode(r.Mode).Perm()
	for bit, mode := range specialModes {
		if r.Mode&(0o1000<<bit) != 0 {
			e.Mode |= mode
		}
	}
	return e
}
