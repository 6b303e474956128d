package fsat

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

const noAccessTime = 0

// ErrNoXattr means that a file has no extended attribute of that name.
const ErrNoXattr = unix.ENOATTR

func bothTimes(t Time) []unix.Timespec {
	return []unix.Timespec{{Sec: t.Sec, Nsec: t.Nsec}, {Sec: t.Sec, Nsec: t.Nsec}}
}

// SetModTime implements Node, to the microsecond.
func (f File) SetModTime(t Time) error {
	value := unix.Timeval{Sec: t.Sec, Usec: int32(t.Nsec / 1000)}
	return retry("futimes", func() error { return unix.Futimes(f.fd, []unix.Timeval{value, value}) })
}

// SetModTime implements Node.
func (n Name) SetModTime(t Time) error {
	return retry("utimens", func() error {
		return unix.UtimesNanoAt(n.dir.fd, n.name, bothTimes(t), unix.AT_SYMLINK_NOFOLLOW)
	})
}

// Chmod implements Node.
func (n Name) Chmod(mode uint32) error {
	return retry("chmod", func() error { return unix.Fchmodat(n.dir.fd, n.name, mode, unix.AT_SYMLINK_NOFOLLOW) })
}

// Mknod fails: macOS cannot make special files relative to a directory.
func (Dir) Mknod(string, uint32, uint32, uint32) error {
	return fmt.Errorf("mknod: %w", errors.ErrUnsupported)
}

// SyncAll flushes what has been synced from the drive's own cache, where the file system can.
func (d Dir) SyncAll() error {
	if _, err := unix.FcntlInt(uintptr(d.fd), unix.F_FULLFSYNC, 0); err != nil {
		return d.Sync()
	}
	return nil
}

// BirthTime returns when the entry was created, if its file system knows.
func (n Name) BirthTime() (born time.Time, known bool) {
	var stat unix.Stat_t
	err := unix.Fstatat(n.dir.fd, n.name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	return time.Unix(stat.Btim.Unix()), err == nil && stat.Btim.Sec > 0
}

// Only Linux lets a thread act as a file's owner, so here each call is made once.

func (File) do(op string, call func() error) error { return retry(op, call) }

func (n Name) do(op string, call func(target) error) error {
	return retry(op, func() error { return call(target{dir: n.dir.fd, name: n.name}) })
}

func (Dir) add(op string, call func() error) error { return retry(op, call) }

func (Dir) remove(op, _ string, call func() error) error { return retry(op, call) }

func chgrp(_ Node, err error, _, _ uint32, _ func() error) error { return err }

func openPath(path string, flags int) (f File, err error) {
	err = retry("open", func() (err error) {
		f, err = openAt(unix.AT_FDCWD, path, flags, 0)
		return err
	})
	return f, err
}
