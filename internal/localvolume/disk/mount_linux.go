package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Requests of ioctl(2) that x/sys lacks, in the encoding of amd64, arm64, riscv64 and s390x.
const (
	ioctlFreeze      = 0xc0045877 // FIFREEZE
	ioctlThaw        = 0xc0045878 // FITHAW
	ioctlMapExtents  = 0xc020660b // FS_IOC_FIEMAP
	ioctlXFSGeometry = 0x8070587c // XFS_IOC_FSGEOMETRY_V4
	ioctlXFSGrow     = 0x4010586e // XFS_IOC_FSGROWFSDATA
)

// mountFlags are the options that mount(2) takes as bits. The rest are for XFS to judge.
var mountFlags = map[string]uintptr{
	"ro": unix.MS_RDONLY, "nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC,
	"sync": unix.MS_SYNCHRONOUS, "dirsync": unix.MS_DIRSYNC, "noatime": unix.MS_NOATIME,
	"nodiratime": unix.MS_NODIRATIME, "relatime": unix.MS_RELATIME, "strictatime": unix.MS_STRICTATIME,
	"lazytime": unix.MS_LAZYTIME,
	"defaults": 0, "rw": 0, "suid": 0, "dev": 0, "exec": 0, "async": 0, "atime": 0, "diratime": 0, "": 0,
}

func mountXFS(device loop, dir string, options []string) error {
	var flags uintptr
	data := []string{"nouuid"} // a clone has the UUID of its source
	for option := range strings.SplitSeq(strings.Join(options, ","), ",") {
		option = strings.TrimSpace(option)
		if flag, found := mountFlags[option]; found {
			flags |= flag
		} else {
			data = append(data, option)
		}
	}
	err := unix.Mount(device.path, dir, "xfs", flags, strings.Join(data, ","))
	switch {
	case errors.Is(err, unix.ENODEV):
		return errors.New("the node's kernel has no XFS: load its xfs module")
	case err != nil:
		return fmt.Errorf("mount %s with options %q: %w; the node's kernel log has the reason", device.path, options, err)
	}
	return nil
}

// bind makes source appear at target. A read-only mount is made so before it is attached,
// as a later change would not reach the copies of it in other mount namespaces.
func bind(source, target string, readOnly bool) error {
	if !readOnly {
		return pathError("mount at", target, unix.Mount(source, target, "", unix.MS_BIND, ""))
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return pathError("clone the mount at", source, err)
	}
	defer release(os.NewFile(uintptr(tree), source))
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}); err != nil {
		return fmt.Errorf("make a read-only mount of %s, which needs Linux 5.12: %w", source, err)
	}
	return pathError("mount at", target, unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

func unmount(path string) error {
	return pathError("unmount", path, unix.Unmount(path, unix.UMOUNT_NOFOLLOW))
}

// mountAt returns the topmost mount at path, or nil.
func mountAt(path string) (*mount, error) {
	// The path itself is not touched, since a file system that has failed answers only with errors.
	parent, err := filepath.EvalSymlinks(filepath.Dir(filepath.Clean(path)))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	path = filepath.Join(parent, filepath.Base(path))
	found, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	if err != nil || len(found) == 0 {
		return nil, err
	}
	top := found[len(found)-1]
	return &mount{device: deviceOf(top), readOnly: isReadOnly(top.Options)}, nil
}

func isReadOnly(options string) bool { return slices.Contains(strings.Split(options, ","), "ro") }

// deviceOf returns the loop device that a mount shows as a file, or else the device of its file system.
func deviceOf(m *mountinfo.Info) uint64 {
	var node unix.Stat_t
	if strings.HasPrefix(filepath.Base(m.Root), "loop") && unix.Stat(m.Mountpoint, &node) == nil && node.Mode&unix.S_IFMT == unix.S_IFBLK {
		return node.Rdev
	}
	return unix.Mkdev(uint32(m.Major), uint32(m.Minor))
}

func (l loop) mounts() ([]*mountinfo.Info, error) {
	return mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return deviceOf(m) != l.number, false })
}

func (l loop) mountPoints() (paths []string, err error) {
	mounts, err := l.mounts()
	for _, m := range mounts {
		paths = append(paths, m.Mountpoint)
	}
	return paths, err
}

// openRoot opens a mount of the device's file system, a writable one if there is any.
// It returns nil if there is none, or if the file system has failed and so takes no writes.
func (l loop) openRoot() (*os.File, error) {
	mounts, err := l.mounts()
	if err != nil {
		return nil, err
	}
	for _, readOnly := range []bool{false, true} {
		for _, m := range mounts {
			if isReadOnly(m.Options) != readOnly {
				continue
			}
			root, err := os.OpenFile(m.Mountpoint, os.O_RDONLY|unix.O_DIRECTORY, 0)
			if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.EIO) {
				continue
			}
			if err != nil {
				return nil, err
			}
			// If the mount is gone or covered, this is another file system, perhaps the node's own.
			var stat unix.Stat_t
			if unix.Fstat(int(root.Fd()), &stat) == nil && stat.Dev == l.number {
				return root, nil
			}
			release(root)
		}
	}
	return nil, nil
}

// freezeFS reports whether this call froze the file system. It may be frozen already.
func freezeFS(root *os.File) (bool, error) {
	err := unix.IoctlSetInt(int(root.Fd()), ioctlFreeze, 0)
	if errors.Is(err, unix.EBUSY) {
		return false, nil
	}
	return err == nil, pathError("freeze", root.Name(), err)
}

func thawFS(root *os.File) error {
	if err := unix.IoctlSetInt(int(root.Fd()), ioctlThaw, 0); !errors.Is(err, unix.EINVAL) { // not frozen
		return pathError("thaw", root.Name(), err)
	}
	return nil
}

func syncFS(root *os.File) error { return pathError("sync", root.Name(), unix.Syncfs(int(root.Fd()))) }

// growXFS grows the device's file system to size, if it is smaller and is mounted for writing.
func (l loop) growXFS(size int64) error {
	root, err := l.openRoot()
	if root == nil {
		return err
	}
	defer release(root)
	var geometry struct {
		blockSize       uint32
		_               [6]uint32
		maxInodePercent uint32
		blocks          uint64
		_               [72]byte
	}
	if err := ioctl(root, ioctlXFSGeometry, unsafe.Pointer(&geometry)); err != nil {
		return err
	}
	request := struct {
		blocks          uint64
		maxInodePercent uint32
		_               uint32
	}{blocks: uint64(size) / uint64(geometry.blockSize), maxInodePercent: geometry.maxInodePercent}
	if request.blocks <= geometry.blocks {
		return nil
	}
	if err := ioctl(root, ioctlXFSGrow, unsafe.Pointer(&request)); !errors.Is(err, unix.EROFS) {
		return err
	}
	return nil
}

func ioctl(file *os.File, request uintptr, argument unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(argument)); errno != 0 {
		return pathError("ioctl", file.Name(), errno)
	}
	return nil
}
