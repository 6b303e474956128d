package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// flat reads a directory that was copied from a bucket: each file has its blob's bare ID as its name.
type flat struct{ root string }

var errFlatIsReadOnly = fmt.Errorf("%w: a copy of a bucket is only read", ErrRefused)

// OpenFlat returns the read-only store of a directory that was copied from a bucket.
func OpenFlat(dir string) Root { return flat{dir} }

func absent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) }

func (f flat) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if !filepath.IsLocal(id) {
		return nil, ErrNotFound
	}
	path := filepath.Join(f.root, id)
	info, err := os.Stat(path)
	if absent(err) || err == nil && !info.Mode().IsRegular() { // Opening a FIFO would wait for ever.
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, fileError(err)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, fileError(err)
	}
	defer file.Close() //nolint:errcheck // Only read.
	size := max(info.Size()-offset, 0)
	if length != Whole {
		size = min(size, length)
	}
	data, err := ReadBody(io.NewSectionReader(file, offset, size), size, buf)
	return data, fileError(err)
}

// entries follows symbolic links, and passes over those that lead nowhere.
func (f flat) entries(ctx context.Context, folder, prefix string) ([]fs.FileInfo, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	dir := filepath.Join(f.root, folder)
	entries, err := os.ReadDir(dir)
	if err != nil && !absent(err) {
		return nil, fileError(err)
	}
	var infos []fs.FileInfo
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), prefix) {
			continue
		}
		if info, err := os.Stat(filepath.Join(dir, entry.Name())); err == nil {
			infos = append(infos, info)
		} else if !absent(err) {
			return nil, fileError(err)
		}
	}
	return infos, nil
}

func (f flat) List(ctx context.Context, prefix string) (blobs []Blob, err error) {
	infos, err := f.entries(ctx, "", prefix)
	for _, info := range infos {
		if info.Mode().IsRegular() {
			blobs = append(blobs, Blob{ID: info.Name(), Size: info.Size(), Modified: info.ModTime()})
		}
	}
	return blobs, err
}

func (f flat) folders(ctx context.Context, parent string) (names []string, err error) {
	infos, err := f.entries(ctx, parent, "")
	for _, info := range infos {
		if info.IsDir() {
			names = append(names, info.Name())
		}
	}
	return names, err
}

func (f flat) Occupant(ctx context.Context) (string, error) {
	infos, err := f.entries(ctx, "", "")
	if len(infos) == 0 {
		return "", err
	}
	return infos[0].Name(), nil
}

func (flat) Put(context.Context, string, Data, ...Recheck) error { return errFlatIsReadOnly }

func (flat) Delete(context.Context, string, ...Recheck) error { return errFlatIsReadOnly }

func (flat) Close() error { return nil }

// OpenIfFlat returns OpenFlat's store if l is a directory that has a blob under its bare ID.
func OpenIfFlat(l Location, id string) (Root, bool) {
	if !l.IsDirectory() {
		return nil, false
	}
	info, err := os.Stat(filepath.Join(l.dir, id))
	return OpenFlat(l.dir), err == nil && info.Mode().IsRegular()
}
