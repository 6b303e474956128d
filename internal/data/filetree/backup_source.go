package filetree

import (
	"context"
	"io"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

// source is what a backup reads.
type source struct {
	block bool
	// imported says that it is another snapshot, and no file system.
	imported bool
	// root and opener are set for a directory, which may change while it is read.
	root   string
	opener opener
	// produce queues every name, in the sidecar's order.
	produce func(context.Context, *backup, queue) error
	// firstCheckpoint is the wait for the first checkpoint, if not the default.
	firstCheckpoint time.Duration
}

func directorySource(path string, opener opener) source {
	return source{root: path, opener: opener, produce: func(ctx context.Context, b *backup, q queue) error { return b.walkDirectory(ctx, q, path) }}
}

// opener opens the entries that a walk has listed. in is the directory that holds the last name of path.
type opener interface {
	openDir(in fsat.Dir, path string) (fsat.Dir, error)
	openFile(in fsat.Dir, path string) (sourceFile, fsat.Stat, error)
}

// sourceFile is a file that is open for reading.
type sourceFile interface {
	fsat.Node
	sparseFile
	AwaitWrites()
	Release()
}

// sparseFile is content that may have holes.
type sparseFile interface {
	io.ReaderAt
	NextData(offset, size int64) (start, end int64)
}

type osOpener struct{}

func (osOpener) openDir(in fsat.Dir, path string) (fsat.Dir, error) {
	_, name := sidecar.Split(path)
	return in.OpenDir(name)
}

func (osOpener) openFile(in fsat.Dir, path string) (sourceFile, fsat.Stat, error) {
	_, name := sidecar.Split(path)
	return in.OpenFile(name, false)
}
