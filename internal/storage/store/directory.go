package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/blob/sharded"

	"cofferdam.dev/cofferdam/internal/badinput"
)

// Directory is a Store in kopia's layout for file systems. Unlike kopia's own it syncs
// directories as well as files, and writes nothing when it is only read.
type Directory struct {
	root   string
	layout *sharded.Parameters
	// fresh is set when the layout is not on disk yet.
	fresh      bool
	saveLayout func() error
	// durable holds the subdirectories that are known to survive a crash.
	durable sync.Map
}

// OpenDirectory returns the store at root, which the first Put creates if need be.
func OpenDirectory(root string) (*Directory, error) {
	d := &Directory{root: root, layout: sharded.DefaultParameters([]int{1, 2})}
	d.saveLayout = sync.OnceValue(d.writeLayout)
	text, err := os.ReadFile(filepath.Join(root, sharded.ParametersFile))
	if errors.Is(err, fs.ErrNotExist) {
		d.fresh = true
		return d, nil
	}
	if errors.Is(err, syscall.ENOTDIR) {
		return nil, badinput.Errorf("it is a file, or lies below one: name a directory")
	}
	if err != nil {
		return nil, fileError(err)
	}
	if err := d.layout.Load(bytes.NewReader(text)); err != nil {
		return nil, fmt.Errorf("read %s: %w", sharded.ParametersFile, err)
	}
	return d, nil
}

func (d *Directory) writeLayout() error {
	if !d.fresh {
		return nil
	}
	var text bytes.Buffer
	if err := d.layout.Save(&text); err != nil {
		return err
	}
	if err := makeRoot(d.root); err != nil {
		return err
	}
	return writeDurably(filepath.Join(d.root, sharded.ParametersFile), Bytes(text.Bytes()))
}

func (d *Directory) path(id string) string {
	dir, name := d.layout.GetShardDirectoryAndBlob(d.root, blob.ID(id))
	return filepath.Join(dir, string(name)+sharded.CompleteBlobSuffix)
}

// Get implements Store.
func (d *Directory) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	f, err := os.Open(d.path(id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, fileError(err)
	}
	defer f.Close() //nolint:errcheck // Only read.
	info, err := f.Stat()
	if err != nil {
		return nil, fileError(err)
	}
	size := max(info.Size()-offset, 0)
	if length != Whole {
		size = min(size, length)
	}
	if _, err := f.Seek(offset, 0); err != nil {
		return nil, fileError(err)
	}
	data, err := ReadBody(f, size, buf)
	return data, fileError(err)
}

// Put implements Store.
func (d *Directory) Put(ctx context.Context, id string, data Data, _ ...Recheck) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := d.saveLayout(); err != nil {
		return fileError(err)
	}
	path := d.path(id)
	if err := d.makeShard(filepath.Dir(path)); err != nil {
		return fileError(err)
	}
	return fileError(writeDurably(path, data))
}

// makeShard never makes the root: if that is gone, a disk was unmounted.
func (d *Directory) makeShard(dir string) error {
	if _, known := d.durable.Load(dir); known || dir == filepath.Clean(d.root) {
		return nil
	}
	if err := d.makeShard(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := makeDurably(dir); err != nil {
		return err
	}
	d.durable.Store(dir, true)
	return nil
}

// List implements Store.
func (d *Directory) List(ctx context.Context, prefix string) ([]Blob, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	blobs, err := listShard(nil, d.root, "", prefix)
	if d.fresh && errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return blobs, fileError(err)
}

func listShard(blobs []Blob, dir, shard, prefix string) ([]Blob, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		name := shard + entry.Name()
		if entry.IsDir() {
			if entry.Name() != lostAndFound && (strings.HasPrefix(name, prefix) || strings.HasPrefix(prefix, name)) {
				if blobs, err = listShard(blobs, filepath.Join(dir, entry.Name()), name, prefix); err != nil {
					return nil, err
				}
			}
			continue
		}
		id, complete := strings.CutSuffix(name, sharded.CompleteBlobSuffix)
		if !complete || !strings.HasPrefix(id, prefix) {
			continue
		}
		info, err := entry.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		blobs = append(blobs, Blob{ID: id, Size: info.Size(), Modified: info.ModTime()})
	}
	return blobs, nil
}

// Delete implements Store.
func (d *Directory) Delete(ctx context.Context, id string, _ ...Recheck) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	path := d.path(id)
	err := os.Remove(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return fileError(err)
	}
	return fileError(syncDir(filepath.Dir(path)))
}

const lostAndFound = "lost+found"

// Occupant implements Root.
func (d *Directory) Occupant(context.Context) (string, error) {
	entries, err := os.ReadDir(d.root)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", fileError(err)
	}
	for _, entry := range entries {
		if name := entry.Name(); name != lostAndFound && name != sharded.ParametersFile && occupies(name) && !d.isEmptyShard(name) {
			return strings.TrimSuffix(name, sharded.CompleteBlobSuffix), nil
		}
	}
	return "", nil
}

// isEmptyShard recognises what is left when a repository that could not be finished is removed.
func (d *Directory) isEmptyShard(name string) bool {
	return len(name) == 1 && filepath.WalkDir(filepath.Join(d.root, name), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			return fs.ErrExist
		}
		return err
	}) == nil
}

// Close implements Store.
func (d *Directory) Close() error { return nil }
