//go:build unix

package fsat

import (
	"errors"
	"io"

	"golang.org/x/sys/unix"
)

// File is an open descriptor. Unlike an os.File it costs no further system calls and no finalizer.
type File struct{ fd int }

// Close closes a file that was written. Some file systems report failed writes only here.
func (f File) Close() error { return unix.Close(f.fd) }

// ReadAt implements io.ReaderAt.
func (f File) ReadAt(p []byte, offset int64) (int, error) {
	done := 0
	for done < len(p) {
		var n int
		err := f.do("read", func() (err error) {
			n, err = unix.Pread(f.fd, p[done:], offset+int64(done))
			return err
		})
		if err != nil {
			return done, err
		}
		if n == 0 {
			return done, io.EOF
		}
		done += n
	}
	return done, nil
}

// Put writes all of p at offset.
func (f File) Put(p []byte, offset int64) error {
	for len(p) > 0 {
		var n int
		err := f.do("write", func() (err error) {
			n, err = unix.Pwrite(f.fd, p, offset)
			return err
		})
		if err != nil {
			return err
		}
		if n == 0 {
			return io.ErrShortWrite
		}
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

// Truncate sets the size.
func (f File) Truncate(size int64) error {
	return f.do("truncate", func() error { return unix.Ftruncate(f.fd, size) })
}

// Sync waits until the file is on stable storage.
func (f File) Sync() error { return f.do("fsync", func() error { return unix.Fsync(f.fd) }) }

// DeviceSize returns the size of a block device.
func (f File) DeviceSize() (int64, error) { return unix.Seek(f.fd, 0, io.SeekEnd) }

// NextData returns the first range of data at or after offset. It is empty, and at size, if only a
// hole is left. Where the file system cannot tell, everything is data.
func (f File) NextData(offset, size int64) (start, end int64) {
	start, err := unix.Seek(f.fd, offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) || err == nil && start >= size {
		return size, size
	}
	if err != nil || start < offset {
		return offset, size
	}
	end, err = unix.Seek(f.fd, start, unix.SEEK_HOLE)
	if err != nil || end <= start {
		return start, size
	}
	return start, min(end, size)
}
