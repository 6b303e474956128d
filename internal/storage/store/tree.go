package store

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/minio/minio-go/v7"
	"google.golang.org/api/storage/v1"
)

// Below returns the location of a folder in l.
func (l Location) Below(names ...string) (Location, error) {
	for _, name := range names {
		if name == "." || !filepath.IsLocal(name) || strings.ContainsAny(name, `/\`) {
			return Location{}, fmt.Errorf("%q cannot be the name of a folder", name)
		}
		if l.IsDirectory() {
			l.dir = filepath.Join(l.dir, name)
		} else {
			l.prefix += name + "/"
		}
	}
	return l, nil
}

// Holds reports whether other is l, or lies in it.
func (l Location) Holds(other Location) bool {
	if l.IsDirectory() {
		path, err := filepath.Rel(l.dir, other.dir)
		return other.IsDirectory() && err == nil && filepath.IsLocal(path)
	}
	return l.scheme == other.scheme && l.bucket == other.bucket && l.endpoint == other.endpoint &&
		l.account == other.account && strings.HasPrefix(other.prefix, l.prefix)
}

// folderStore is a store whose IDs are paths. parent is a path that ends in a slash.
type folderStore interface {
	Root
	folders(ctx context.Context, parent string) ([]string, error)
}

// Tree reads the folders and files that another program keeps in a bucket, or in a copy of one. It cannot write.
type Tree struct {
	bare     folderStore
	retrying *retrying
}

// OpenTree returns the tree at a location. It does not check that the store can be reached.
func OpenTree(ctx context.Context, l Location, a Access) (*Tree, error) {
	root := OpenFlat(l.dir)
	if !l.IsDirectory() {
		var err error
		if root, err = openBare(ctx, l, a); err != nil {
			return nil, err
		}
	}
	bare, ok := root.(folderStore)
	if !ok {
		return nil, fmt.Errorf("the folders of %s cannot be listed", l)
	}
	return &Tree{bare: bare, retrying: &retrying{Root: bare, policy: defaultRetryPolicy}}, nil
}

// Folders returns the sorted names of the folders in parent, or none if there is no parent.
func (t *Tree) Folders(ctx context.Context, parent string) ([]string, error) {
	names, err := retry(ctx, t.retrying, func(ctx context.Context) ([]string, error) { return t.bare.folders(ctx, parent+"/") })
	slices.Sort(names)
	return slices.Compact(names), err
}

// Open returns a reader that fetches a file in pieces. For a file that is missing its error is ErrNotFound.
func (t *Tree) Open(ctx context.Context, path string) io.Reader {
	return &treeFile{get: func(offset, length int64, buf []byte) ([]byte, error) {
		return t.retrying.Get(ctx, path, offset, length, buf)
	}}
}

// Close releases the store.
func (t *Tree) Close() error { return t.bare.Close() }

type treeFile struct {
	get         func(offset, length int64, buf []byte) ([]byte, error)
	offset      int64
	buf, unread []byte
	err         error
}

func (f *treeFile) Read(p []byte) (int, error) {
	const piece = 8 << 20
	for len(f.unread) == 0 {
		if f.err != nil {
			return 0, f.err
		}
		if f.buf, f.err = f.get(f.offset, piece, f.buf); f.err != nil {
			return 0, f.err
		}
		if f.unread, f.offset = f.buf, f.offset+int64(len(f.buf)); len(f.buf) < piece {
			f.err = io.EOF
		}
	}
	n := copy(p, f.unread)
	f.unread = f.unread[n:]
	return n, nil
}

// appendFolder takes the full key of something that a listing of parent gave.
func appendFolder(names []string, parent, key string) []string {
	if name, _, isFolder := strings.Cut(strings.TrimPrefix(key, parent), "/"); isFolder && name != "" {
		return append(names, name)
	}
	return names
}

func (s *s3Store) folders(ctx context.Context, parent string) (names []string, err error) {
	parent = s.prefix + parent
	err = s.list(ctx, minio.ListObjectsOptions{Prefix: parent}, func(object minio.ObjectInfo) bool {
		names = appendFolder(names, parent, object.Key)
		return true
	})
	return names, err
}

func (s *gcsStore) folders(ctx context.Context, parent string) (names []string, err error) {
	parent = s.prefix + parent
	err = s.objects.List(s.bucket).Prefix(parent).Delimiter("/").Fields("nextPageToken", "prefixes").
		Pages(ctx, func(page *storage.Objects) error {
			for _, prefix := range page.Prefixes {
				names = appendFolder(names, parent, prefix)
			}
			return nil
		})
	return names, explainGCS(err, noBucket(s.bucket))
}

func (s *azureStore) folders(ctx context.Context, parent string) (names []string, err error) {
	parent = s.prefix + parent
	err = s.eachPage(ctx, parent, func(page *container.BlobHierarchyListSegment) error {
		for _, prefix := range page.BlobPrefixes {
			if prefix.Name != nil {
				names = appendFolder(names, parent, *prefix.Name)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return names, nil
}
