package fsat

import (
	"errors"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const noAccessTime = unix.O_NOATIME

// ErrNoXattr means that a file has no extended attribute of that name.
const ErrNoXattr = unix.ENODATA

// bothTimes does not omit the access time, since libfuse 2 then silently drops the request.
func bothTimes(t Time) ([]unix.Timespec, error) {
	spec, err := unix.TimeToTimespec(time.Unix(t.Sec, t.Nsec))
	return []unix.Timespec{{Nsec: unix.UTIME_NOW}, spec}, err
}

// SetModTime implements Node.
func (f File) SetModTime(t Time) error {
	times, err := bothTimes(t)
	if err != nil {
		return err
	}
	return f.do("utimens", func() error {
		// This is futimens, which package unix lacks.
		_, _, errno := unix.Syscall6(unix.SYS_UTIMENSAT, uintptr(f.fd), 0, uintptr(unsafe.Pointer(&times[0])), 0, 0, 0)
		if errno != 0 {
			return errno
		}
		return nil
	})
}

// SetModTime implements Node.
func (n Name) SetModTime(t Time) error {
	times, err := bothTimes(t)
	if err != nil {
		return err
	}
	return n.do("utimens", func(t target) error {
		return unix.UtimesNanoAt(t.dir, t.name, times, t.flag(unix.AT_SYMLINK_NOFOLLOW, 0))
	})
}

// procPath leads to the open file itself, wherever it has been moved.
func (f File) procPath() string { return "/proc/self/fd/" + strconv.Itoa(f.fd) }

// withPath calls whichever of two system calls, which take only a path, reaches the target itself.
func withPath[Call any](t target, noFollow, follow Call) (Call, string) {
	if t.pinned {
		return follow, t.name
	}
	return noFollow, File{t.dir}.procPath() + "/" + t.name
}

// Chmod implements Node. Before Linux 6.6, chmod by name always follows links.
func (n Name) Chmod(mode uint32) error {
	f, err := n.pin()
	if err != nil {
		return err
	}
	defer f.Release()
	stat, err := f.Stat()
	if err != nil {
		return err
	}
	if stat.Format() == unix.S_IFLNK {
		return errors.New("chmod: is a symbolic link")
	}
	return f.do("chmod", func() error { return unix.Chmod(f.procPath(), mode) })
}

// XattrNames implements Node.
func (n Name) XattrNames() ([]string, error) {
	var packed string
	err := n.do("listxattr", func(t target) error {
		list, path := withPath(t, unix.Llistxattr, unix.Listxattr)
		return sized(&packed, func(buf []byte) (int, error) { return list(path, buf) })
	})
	return xattrNames(packed, err)
}

// Xattr implements Node.
func (n Name) Xattr(name string) (value string, err error) {
	err = n.do("getxattr", func(t target) error {
		get, path := withPath(t, unix.Lgetxattr, unix.Getxattr)
		return sized(&value, func(buf []byte) (int, error) { return get(path, name, buf) })
	})
	return value, err
}

// SetXattr implements Node.
func (n Name) SetXattr(name, value string) error {
	return n.do("setxattr", func(t target) error {
		set, path := withPath(t, unix.Lsetxattr, unix.Setxattr)
		return set(path, name, []byte(value), 0)
	})
}

// RemoveXattr implements Node.
func (n Name) RemoveXattr(name string) error {
	return n.do("removexattr", func(t target) error {
		remove, path := withPath(t, unix.Lremovexattr, unix.Removexattr)
		return remove(path, name)
	})
}

// Mknod makes a FIFO, socket or device that only its owner can use.
func (d Dir) Mknod(name string, format, major, minor uint32) error {
	return d.add("mknod", func() error { return unix.Mknodat(d.fd, name, format|0o600, int(unix.Mkdev(major, minor))) })
}

// deallocate reports whether it made the range read as zeros. On a block device too, both modes
// either guarantee that or fail.
func (f File) deallocate(offset, length int64) bool {
	return unix.Fallocate(f.fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, offset, length) == nil ||
		unix.Fallocate(f.fd, unix.FALLOC_FL_ZERO_RANGE|unix.FALLOC_FL_KEEP_SIZE, offset, length) == nil
}

// StartWriteback asks for a range to be written out, without waiting. It is only a hint.
func (f File) StartWriteback(offset, length int64) {
	_ = unix.SyncFileRange(f.fd, offset, length, unix.SYNC_FILE_RANGE_WRITE)
}

// ReadAhead asks for the first bytes to be fetched, without waiting. It reports whether they were known to be in memory.
func (f File) ReadAhead(length int64) (cached bool) {
	var pages unix.Cachestat_t
	if unix.Cachestat(uint(f.fd), &unix.CachestatRange{Len: 1}, &pages, 0) == nil && pages.Cache > 0 { //nolint:gosec // a descriptor is not negative
		return true
	}
	_ = unix.Fadvise(f.fd, 0, length, unix.FADV_WILLNEED)
	return false
}

// DropCache frees the file's pages that are on the disk already. It is only a hint.
func (f File) DropCache() { _ = unix.Fadvise(f.fd, 0, 0, unix.FADV_DONTNEED) }

// SyncAll waits until d's whole file system is on stable storage.
func (d Dir) SyncAll() error { return retry("syncfs", func() error { return unix.Syncfs(d.fd) }) }

// NeedsFileSync reports whether SyncAll may miss files here, so that each needs its own Sync.
func (d Dir) NeedsFileSync() bool {
	var fs unix.Statfs_t
	return unix.Fstatfs(d.fd, &fs) != nil || fs.Type == unix.FUSE_SUPER_MAGIC
}

func (n Name) statx(mask int) (stat unix.Statx_t, ok bool) {
	err := n.dir.do("stat", func() error {
		return unix.Statx(n.dir.fd, n.name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, mask, &stat)
	})
	return stat, err == nil
}

// BirthTime returns when the entry was created, if its file system knows.
func (n Name) BirthTime() (born time.Time, known bool) {
	stat, ok := n.statx(unix.STATX_BTIME)
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec)), ok && stat.Mask&unix.STATX_BTIME != 0 && stat.Btime.Sec > 0
}

// isMountRoot also holds for a directory that is mounted once it is entered, as an NFS server's snapshots are.
func (n Name) isMountRoot() bool {
	stat, ok := n.statx(0)
	return ok && stat.Attributes&(unix.STATX_ATTR_MOUNT_ROOT|unix.STATX_ATTR_AUTOMOUNT) != 0
}

// OnZFS reports whether d is on ZFS.
func (d Dir) OnZFS() bool {
	const zfsMagic = 0x2fc12fc1
	var fs unix.Statfs_t
	return unix.Fstatfs(d.fd, &fs) == nil && fs.Type == zfsMagic
}
