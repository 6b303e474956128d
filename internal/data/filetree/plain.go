package filetree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	// plainWindow is how many records wait for the targets of their symbolic links, which are fetched together.
	plainWindow = 8192
	// maxTarget is the longest target that Linux lets a symbolic link have.
	maxTarget = 4095
)

// plainTree is a snapshot that kopia or Velero made. It has no sidecar, so its records are made from its directories.
type plainTree struct {
	root repository.Entry
	// device is the content, if the snapshot is of a block device.
	device *repository.Entry
}

func (v *volume) loadPlain(ctx context.Context, root repository.Entry) error {
	if root.Type != repository.EntryDir {
		return errors.New("it is of a single file, not of a volume")
	}
	sound, refused, err := v.repo.ReadPlainDir(ctx, root)
	if err != nil {
		return err
	}
	v.plain, v.index = &plainTree{root: root}, sidecar.Index{Files: root.Files() + root.Symlinks(), Bytes: root.Size}
	// Velero names a block volume's only file after the device's whole path, which no real file can be named.
	if len(sound) == 0 && len(refused) == 1 && refused[0].Type == repository.EntryFile && refused[0].Size >= 0 && strings.HasPrefix(refused[0].Name, "/") {
		v.plain.device, v.index = &refused[0], sidecar.Index{Block: true, Files: 1, Bytes: refused[0].Size}
	}
	return nil
}

// plainWalk is one pass over a plainTree, in a sidecar's order.
type plainWalk struct {
	repo  Source
	sel   selection
	visit func(*sidecar.Record) error
	// salvage marks what is damaged as lost, instead of failing.
	salvage bool

	waiting []*sidecar.Record
	// links are the waiting records that lack their targets, which lie in chunks.
	links  []*sidecar.Record
	chunks []repository.Chunk
}

func (v *volume) walkPlain(ctx context.Context, sel selection, salvage bool, visit func(*sidecar.Record) error) error {
	w := &plainWalk{repo: v.repo, sel: sel, visit: visit, salvage: salvage}
	if v.plain.device != nil {
		w.device(*v.plain.device)
	} else if err := w.directory(ctx, "", v.plain.root, 0); err != nil {
		return err
	}
	return w.flush(ctx)
}

func (w *plainWalk) device(content repository.Entry) {
	image := plainRecord(deviceName, content)
	image.Mode, image.MoreHoles = 0o600, true
	w.waiting = append(w.waiting, &sidecar.Record{Type: sidecar.Directory, Mode: 0o700, ModTime: image.ModTime})
	if w.sel.holds(deviceName) {
		w.waiting = append(w.waiting, image)
	}
}

func (w *plainWalk) directory(ctx context.Context, path string, dir repository.Entry, depth int) error {
	record := plainRecord(path, dir)
	entries, err := w.list(ctx, dir)
	if err != nil && (!w.salvage || !errors.Is(err, repository.ErrCorrupt)) {
		return err
	}
	if err != nil || depth == sidecar.MaxDepth && len(entries) > 0 {
		record.Incomplete, entries = true, nil
	}
	err = w.add(ctx, record)
	for i := 0; err == nil && i < len(entries); i++ {
		switch e, path := entries[i], sidecar.Join(path, entries[i].Name); {
		case !w.sel.holds(path) && !w.sel.leadsThrough(path):
		case e.Type == repository.EntryDir:
			err = w.directory(ctx, path, e, depth+1)
		default:
			err = w.add(ctx, w.leaf(path, e))
		}
	}
	return err
}

// list gives each entry that cannot be restored a harmless name and no type, so that it is reported as lost.
func (w *plainWalk) list(ctx context.Context, dir repository.Entry) ([]repository.Entry, error) {
	entries, refused, err := w.repo.ReadPlainDir(ctx, dir)
	if len(refused) == 0 {
		return entries, err
	}
	taken := map[string]bool{}
	for _, e := range entries {
		taken[e.Name] = true
	}
	harmless := strings.NewReplacer("/", "%2F", "\x00", "%00")
	for i, e := range refused {
		name := fmt.Sprintf("%s~%d", harmless.Replace(e.Name), i+1)
		for taken[name] {
			name += "~"
		}
		entries = append(entries, repository.Entry{Name: name})
	}
	slices.SortFunc(entries, func(a, b repository.Entry) int { return strings.Compare(a.Name, b.Name) })
	return entries, nil
}

func (w *plainWalk) leaf(path string, e repository.Entry) *sidecar.Record {
	r := plainRecord(path, e)
	if r.Type != sidecar.Symlink {
		return r
	}
	chunk, only := repository.OnlyChunk(e)
	if !only || chunk.Length > maxTarget {
		return &sidecar.Record{Path: path, Type: sidecar.Unreadable}
	}
	w.links, w.chunks = append(w.links, r), append(w.chunks, chunk)
	return r
}

func (w *plainWalk) add(ctx context.Context, r *sidecar.Record) error {
	if w.waiting = append(w.waiting, r); len(w.links) > 0 && len(w.waiting) < plainWindow {
		return nil
	}
	return w.flush(ctx)
}

func (w *plainWalk) flush(ctx context.Context) error {
	var lose func(int, error)
	if w.salvage {
		lose = func(int, error) {} // The link stays without a target.
	}
	err := w.repo.SalvageChunks(ctx, w.chunks, func(i int, target []byte) error {
		w.links[i].Target = string(target)
		return nil
	}, lose)
	if err != nil {
		return err
	}
	for _, r := range w.waiting {
		if r.Type == sidecar.Symlink && (r.Target == "" || strings.Contains(r.Target, "\x00")) {
			*r = sidecar.Record{Path: r.Path, Type: sidecar.Unreadable}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := w.visit(r); err != nil {
			return err
		}
	}
	w.waiting, w.links, w.chunks = w.waiting[:0], w.links[:0], w.chunks[:0]
	return nil
}

// plainRecord takes a directory's own time, where kopia's restore takes the newest of all that it holds.
func plainRecord(path string, e repository.Entry) *sidecar.Record {
	r := &sidecar.Record{
		Path: path, Mode: uint32(e.Mode.Perm()), UID: e.UID, GID: e.GID,
		ModTime: sidecar.Time{Sec: e.ModTime.Unix(), Nsec: int64(e.ModTime.Nanosecond())},
	}
	for bit, mode := range specialModes {
		if e.Mode&mode != 0 {
			r.Mode |= 0o1000 << bit
		}
	}
	switch e.Type {
	case repository.EntryDir:
		r.Type = sidecar.Directory
	case repository.EntryFile:
		r.Type, r.Size, r.Object = sidecar.Regular, e.Size, e.Object.String()
	case repository.EntrySymlink:
		r.Type = sidecar.Symlink
	default:
		return &sidecar.Record{Path: path, Type: sidecar.Unreadable}
	}
	return r
}

// specialModes are the bits above 0777, from the lowest.
var specialModes = [...]fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid}

// Measure returns the size of a snapshot, or of some paths in it, and whether it is of a block device.
func Measure(ctx context.Context, repo *repository.Repository, id repository.SnapshotID, paths ...string) (Result, error) {
	v, err := openVolume(ctx, repo, id)
	if err != nil {
		return Result{}, err
	}
	_, size, err := v.choose(ctx, paths)
	return Result{Snapshot: id, Block: v.index.Block, Files: size.files, Bytes: size.bytes}, err
}
