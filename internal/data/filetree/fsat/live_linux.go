package fsat

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// FreshStat is Stat, but asks a network file system's server instead of its cache.
func (n Name) FreshStat() (Stat, error) {
	var s unix.Statx_t
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_FORCE_SYNC
	err := n.dir.do("stat", func() error { return unix.Statx(n.dir.fd, n.name, flags, unix.STATX_BASIC_STATS, &s) })
	if errors.Is(err, unix.ENOSYS) {
		return n.Stat()
	}
	return Stat{
		Device: unix.Mkdev(s.Dev_major, s.Dev_minor), Inode: s.Ino, Links: uint64(s.Nlink),
		Mode: uint32(s.Mode), UID: s.Uid, GID: s.Gid, Major: s.Rdev_major, Minor: s.Rdev_minor,
		Size: int64(s.Size), Allocated: int64(s.Blocks) * 512,
		ModTime: Time{s.Mtime.Sec, int64(s.Mtime.Nsec)}, ChangeTime: Time{s.Ctime.Sec, int64(s.Ctime.Nsec)},
	}, err
}

// AwaitWrites makes sure that whatever is written to the file from now on moves its ctime, unless it is InMemory.
//
// Through a mapping only the first write to a clean page does that, so the dirty pages are sent to the disk. And a
// write sets the time before it copies its data, so the seek waits for one that is under way.
//
// It waits for the disk by way of FIEMAP. fsync, or sync_file_range with a WAIT flag, would take the news of a failed
// write from a database that opens the file later to flush it.
func (f File) AwaitWrites() {
	_ = unix.SyncFileRange(f.fd, 0, 0, unix.SYNC_FILE_RANGE_WRITE) // passes over pages that are on their way already
	var cached unix.Cachestat_t
	if unix.Cachestat(uint(f.fd), &unix.CachestatRange{}, &cached, 0) != nil || cached.Dirty > 0 { //nolint:gosec // a descriptor is not negative
		const sync = 1
		f.fiemap(sync, 1)
	}
	_, _ = unix.Seek(f.fd, 0, unix.SEEK_DATA)
}

func (d Dir) fileSystem() (fs unix.Statfs_t) {
	_ = unix.Fstatfs(d.fd, &fs) // one that will not say is of no known type, and has no room
	return fs
}

// InMemory reports whether d is on a file system whose pages are never clean, so that no time shows a write through a mapping.
func (d Dir) InMemory() bool {
	kind := uint32(d.fileSystem().Type)
	return kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC || kind == unix.HUGETLBFS_MAGIC
}

// StampedByThisKernel reports whether the times in d come from this machine's clock, and show every write.
func (d Dir) StampedByThisKernel() bool {
	kind := uint32(d.fileSystem().Type)
	return kind == unix.EXT4_SUPER_MAGIC || kind == unix.XFS_SUPER_MAGIC || kind == unix.BTRFS_SUPER_MAGIC || d.OnZFS()
}

// Space returns the free and the total bytes of d's file system, or of its project quota.
func (d Dir) Space() (free, total int64) {
	fs := d.fileSystem()
	return int64(fs.Bavail * uint64(fs.Bsize)), int64(fs.Blocks * uint64(fs.Bsize))
}

// CreateUnnamed makes a file that no one else can see, and that goes when it is closed.
func (d Dir) CreateUnnamed() (f File, err error) {
	err = d.do("open", func() (err error) {
		f, err = openAt(d.fd, ".", unix.O_RDWR|unix.O_TMPFILE|unix.O_EXCL, 0o600)
		return err
	})
	return f, err
}

// Clone returns an unnamed reflink of a file of the same file system.
func (d Dir) Clone(original File) (File, error) {
	clone, err := d.CreateUnnamed()
	if err != nil {
		return File{}, err
	}
	if err := retry("clone", func() error { return unix.IoctlFileClone(clone.fd, original.fd) }); err != nil {
		clone.Release()
		return File{}, err
	}
	return clone, nil
}

// Extents counts the pieces in which the file lies on its disk. It is 0 if the file system does not say.
func (f File) Extents() int64 { return f.fiemap(0, math.MaxUint64) }

// fiemap counts the extents in the first length bytes.
func (f File) fiemap(flags uint32, length uint64) int64 {
	const ioctlFiemap = 0xC020660B
	fiemap := struct {
		_, length            uint64
		flags, extents, _, _ uint32
	}{length: length, flags: flags}
	_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(f.fd), ioctlFiemap, uintptr(unsafe.Pointer(&fiemap)))
	return int64(fiemap.extents)
}

// DeviceWrites flushes a block device, and returns the kernel's counts of the sectors written to it and discarded.
func (f File) DeviceWrites() (string, error) {
	stat, err := f.Stat()
	if err != nil {
		return "", err
	}
	_ = unix.SyncFileRange(f.fd, 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE|unix.SYNC_FILE_RANGE_WAIT_AFTER)
	text, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/stat", stat.Major, stat.Minor))
	// The kernel's Documentation/block/stat.rst lists the fields.
	const written, discarded = 6, 13
	fields := append(strings.Fields(string(text)), make([]string, discarded+1)...)
	return fields[written] + " " + fields[discarded], err
}
