//go:build linux

package filetree

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
)

// disturbance is an opener that changes a tree at the worst moments.
type disturbance struct {
	beforeOpen, afterRead func(path string)
	// missingBytes ends each file that much before its size.
	missingBytes    int64
	firstCheckpoint time.Duration
}

func (f *fixture) backUpWith(options BackupOptions, d disturbance) (Result, error) {
	options.Source, options.Run = testSource, testRun
	return backUp(f.Context(), f.repo, options, d.of(f.source))
}

func (d disturbance) of(t tree) source {
	from := directorySource(t.root, d)
	from.firstCheckpoint = d.firstCheckpoint
	return from
}

func (d disturbance) openDir(in fsat.Dir, path string) (fsat.Dir, error) {
	if d.beforeOpen != nil {
		d.beforeOpen(path)
	}
	return osOpener{}.openDir(in, path)
}

func (d disturbance) openFile(in fsat.Dir, path string) (sourceFile, fsat.Stat, error) {
	if d.beforeOpen != nil {
		d.beforeOpen(path)
	}
	file, stat, err := osOpener{}.openFile(in, path)
	return disturbedFile{file, d, path}, stat, err
}

type disturbedFile struct {
	sourceFile
	disturbance
	path string
}

func (f disturbedFile) ReadAt(p []byte, offset int64) (int, error) {
	if f.missingBytes == 0 {
		return f.sourceFile.ReadAt(p, offset)
	}
	stat, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return io.NewSectionReader(f.sourceFile, 0, stat.Size-f.missingBytes).ReadAt(p, offset)
}

// XattrNames is the first call after each reading of the content.
func (f disturbedFile) XattrNames() ([]string, error) {
	if f.afterRead != nil {
		f.afterRead(f.path)
	}
	return f.sourceFile.XattrNames()
}

// onOpen holds each opening of a file or directory in t, a file system of its own, until seen has returned. That may open nothing there.
func (t tree) onOpen(seen func(path string)) (stop func()) {
	fd, err := unix.FanotifyInit(unix.FAN_CLASS_CONTENT|unix.FAN_CLOEXEC|unix.FAN_NONBLOCK, unix.O_RDONLY)
	t.must(err)
	events := os.NewFile(uintptr(fd), "fanotify")
	t.must(unix.FanotifyMark(fd, unix.FAN_MARK_ADD|unix.FAN_MARK_MOUNT, unix.FAN_OPEN_PERM|unix.FAN_ONDIR, unix.AT_FDCWD, t.root))
	var watching sync.WaitGroup
	watching.Go(func() {
		var event unix.FanotifyEventMetadata
		for binary.Read(events, binary.NativeEndian, &event) == nil {
			path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", event.Fd))
			seen(path)
			_ = binary.Write(events, binary.NativeEndian, unix.FanotifyResponse{Fd: event.Fd, Response: unix.FAN_ALLOW})
			_ = unix.Close(int(event.Fd))
		}
	})
	return func() {
		t.must(events.Close())
		watching.Wait()
	}
}
