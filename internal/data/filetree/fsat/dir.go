//go:build unix

package fsat

import (
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// retry repeats a call that a signal interrupted, as happens on network file systems.
func retry(op string, call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError(op, err)
		}
	}
}

func openAt(dir int, name string, flags int, mode uint32) (f File, err error) {
	f.fd, err = unix.Openat(dir, name, flags|unix.O_CLOEXEC|unix.O_NOCTTY, mode)
	return f, err
}

// OpenRoot opens the top of a tree. The path is trusted, so links in it are followed.
func OpenRoot(path string) (Dir, error) {
	f, err := openPath(path, unix.O_RDONLY|unix.O_DIRECTORY)
	return Dir{File: f}, err
}

// OpenDevice opens a block device. The path is trusted. One that is mounted cannot be opened to write.
func OpenDevice(path string, write bool) (File, error) {
	if write {
		return openPath(path, unix.O_RDWR|unix.O_EXCL)
	}
	return openPath(path, unix.O_RDONLY)
}

// open neither follows a link nor waits for the other end of a FIFO.
func (d Dir) open(name string, flags int) (f File, err error) {
	err = d.At(name).do("open", func(t target) (err error) {
		flags := flags | unix.O_NONBLOCK | t.flag(unix.O_NOFOLLOW, 0)
		if f, err = openAt(t.dir, t.name, flags|noAccessTime, 0); errors.Is(err, unix.EPERM) { // Only a file's owner may keep its access time.
			f, err = openAt(t.dir, t.name, flags, 0)
		}
		return err
	})
	return f, err
}

// OpenDir opens a subdirectory, or d anew if name is ".".
func (d Dir) OpenDir(name string) (Dir, error) {
	f, err := d.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	return Dir{File: f}, err
}

// OpenFile opens a regular file that exists.
func (d Dir) OpenFile(name string, write bool) (File, Stat, error) {
	flags := unix.O_RDONLY
	if write {
		flags = unix.O_RDWR
	}
	f, err := d.open(name, flags)
	if err != nil {
		return File{}, Stat{}, err
	}
	stat, err := f.Stat()
	if err == nil && stat.Format() != unix.S_IFREG {
		err = ErrNotRegular
	}
	if err != nil {
		f.Release()
		return File{}, Stat{}, err
	}
	return f, stat, nil
}

// Create makes a regular file. Nothing may have the name yet.
func (d Dir) Create(name string, mode uint32) (f File, err error) {
	err = d.add("open", func() (err error) {
		f, err = openAt(d.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_NOFOLLOW, mode)
		return err
	})
	return f, err
}

// Names lists d, sorted. It reads from the descriptor's position, so it works once.
func (d Dir) Names() ([]string, error) {
	var names []string
	buf := make([]byte, 8<<10)
	for {
		var n int
		err := d.do("readdir", func() (err error) {
			n, err = unix.ReadDirent(d.fd, buf)
			return err
		})
		if err != nil || n == 0 {
			slices.Sort(names)
			// A directory that changes while it is listed may yield a name twice.
			return slices.Compact(names), err
		}
		if names, err = appendNames(names, buf[:n]); err != nil {
			return nil, err
		}
	}
}

// appendNames differs from unix.ParseDirent in keeping entries with inode 0, which FUSE and old XFS give to real files.
func appendNames(names []string, entries []byte) ([]string, error) {
	const lengthAt, nameAt = int(unsafe.Offsetof(unix.Dirent{}.Reclen)), int(unsafe.Offsetof(unix.Dirent{}.Name))
	for len(entries) > 0 {
		length := 0
		if len(entries) > nameAt {
			length = int(binary.NativeEndian.Uint16(entries[lengthAt:]))
		}
		if length <= nameAt || length > len(entries) {
			return nil, os.NewSyscallError("readdir", unix.EBADMSG)
		}
		if name := unix.ByteSliceToString(entries[nameAt:length]); name != "" && name != "." && name != ".." {
			names = append(names, name)
		}
		entries = entries[length:]
	}
	return names, nil
}

// Mkdir makes a directory.
func (d Dir) Mkdir(name string, mode uint32) error {
	return d.add("mkdir", func() error { return unix.Mkdirat(d.fd, name, mode) })
}

// Symlink makes a symbolic link.
func (d Dir) Symlink(name, target string) error {
	return d.add("symlink", func() error { return unix.Symlinkat(target, d.fd, name) })
}

// Link gives the file at old one more name.
func (d Dir) Link(name string, old Name) error {
	return old.do("link", func(t target) error {
		return errors.Unwrap(d.add("link", func() error { return unix.Linkat(t.dir, t.name, d.fd, name, t.flag(0, unix.AT_SYMLINK_FOLLOW)) }))
	})
}

// Readlink returns the target of a symbolic link.
func (d Dir) Readlink(name string) (string, error) {
	for size := 256; ; size *= 4 {
		buf := make([]byte, size)
		var n int
		err := d.do("readlink", func() (err error) {
			n, err = unix.Readlinkat(d.fd, name, buf)
			return err
		})
		if err != nil {
			return "", err
		}
		if n < size {
			return string(buf[:n]), nil
		}
	}
}

// Unlink removes a name that is not a directory.
func (d Dir) Unlink(name string) error {
	return d.remove("unlink", name, func() error { return unix.Unlinkat(d.fd, name, 0) })
}

// Rmdir removes an empty directory.
func (d Dir) Rmdir(name string) error {
	return d.remove("rmdir", name, func() error { return unix.Unlinkat(d.fd, name, unix.AT_REMOVEDIR) })
}

// MaxOpenFiles returns how many files this process may have open.
func MaxOpenFiles() uint64 {
	limit := unix.Rlimit{Cur: 1024}
	_ = unix.Getrlimit(unix.RLIMIT_NOFILE, &limit) // fails only for an unknown resource
	return limit.Cur
}
