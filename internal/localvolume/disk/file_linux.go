package disk

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

func pathError(operation, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: operation, Path: path, Err: err}
}

// SameFilesystem reports whether two existing paths draw on the same free space.
func SameFilesystem(a, b string) bool {
	var first, second unix.Statfs_t
	if unix.Statfs(a, &first) != nil || unix.Statfs(b, &second) != nil {
		return false
	}
	// The subvolumes of one btrfs have different IDs.
	return first.Fsid == second.Fsid ||
		uint32(first.Type) == unix.BTRFS_SUPER_MAGIC && first.Type == second.Type && first.Blocks == second.Blocks
}

func statFS(path string) (fsStats, error) {
	const zfsMagic = 0x2fc12fc1
	var s unix.Statfs_t
	if err := unix.Statfs(path, &s); err != nil {
		return fsStats{}, pathError("statfs", path, err)
	}
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(s.Frsize)) }
	return fsStats{
		Usage: Usage{
			Bytes: bytes(s.Blocks), UsedBytes: bytes(s.Blocks - s.Bfree), FreeBytes: bytes(s.Bavail),
			Inodes: int64(s.Files), UsedInodes: int64(s.Files - s.Ffree), FreeInodes: int64(s.Ffree),
		},
		copyOnWrite: uint32(s.Type) == unix.BTRFS_SUPER_MAGIC || s.Type == zfsMagic,
	}, nil
}

func reflink(target, source *os.File) error {
	return pathError("reflink", source.Name(), unix.IoctlFileClone(int(target.Fd()), int(source.Fd())))
}

// allocate gives a file blocks up to size, and leaves its length alone.
func allocate(file *os.File, size int64) error {
	for {
		err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, size)
		if errors.Is(err, unix.EFBIG) {
			return fmt.Errorf("%w: the disk's file system has no files of %d bytes", ErrSize, size)
		}
		if !errors.Is(err, unix.EINTR) {
			return pathError("allocate", file.Name(), err)
		}
	}
}

func allocatedBytes(file *os.File) (int64, error) {
	var stat unix.Stat_t
	err := unix.Fstat(int(file.Fd()), &stat)
	return stat.Blocks * 512, pathError("stat", file.Name(), err)
}

// dropCache empties the file's page cache and turns off reading ahead, which would fill it again.
func dropCache(file *os.File) error {
	return pathError("advise on", file.Name(), errors.Join(
		unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED),
		unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_RANDOM)))
}

// nextData returns the first stretch of data at or after offset, or io.EOF.
func nextData(file *os.File, offset int64) (start, end int64, err error) {
	start, err = file.Seek(offset, unix.SEEK_DATA)
	if errors.Is(err, unix.ENXIO) {
		return 0, 0, io.EOF
	}
	if err != nil {
		return 0, 0, err
	}
	end, err = file.Seek(start, unix.SEEK_HOLE)
	return start, end, err
}

// extentMap is the kernel's struct fiemap.
type extentMap struct {
	start, length              uint64
	flags, mapped, capacity, _ uint32
	extents                    [512]struct {
		logical, physical, length uint64
		_                         [2]uint64
		flags                     uint32
		_                         [3]uint32
	}
}

// eachExtent visits a file's extents in order. flush first gives the file's cached writes their blocks.
func eachExtent(file *os.File, flush bool, visit func(mapping)) error {
	const flagSync = 0x1
	m := new(extentMap)
	if flush {
		m.flags = flagSync
	}
	for {
		m.length, m.capacity = math.MaxInt64-m.start, uint32(len(m.extents))
		if err := ioctl(file, ioctlMapExtents, unsafe.Pointer(m)); err != nil || m.mapped == 0 {
			return err
		}
		for _, extent := range m.extents[:m.mapped] {
			visit(mapping{Extent{int64(extent.logical), int64(extent.length)}, extent.physical, extent.flags})
			if extent.flags&extentLast != 0 {
				return nil
			}
			m.start = extent.logical + extent.length
		}
	}
}
