package fsat

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// HasModes says whether files on this system have Unix permission bits.
const HasModes = false

// ErrNoXattr means that a file has no extended attribute of that name.
const ErrNoXattr = syscall.ENODATA

// File is an open file or directory.
type File struct {
	noMetadata

	file *os.File
	// root is the directory itself, or the one that holds the file under name.
	root     *os.Root
	name     string
	writable bool
}

// translate gives an error the number that it has on other systems.
func translate(op string, err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = syscall.ENOENT
	case errors.Is(err, windows.ERROR_DIR_NOT_EMPTY):
		err = syscall.ENOTEMPTY
	case errors.Is(err, fs.ErrExist):
		err = syscall.EEXIST
	case errors.Is(err, windows.ERROR_DISK_FULL), errors.Is(err, windows.ERROR_HANDLE_DISK_FULL):
		err = syscall.ENOSPC
	}
	return os.NewSyscallError(op, err)
}

// do is the only way by which a name reaches Windows.
func (n Name) do(op string, call func(*os.Root, string) error) error {
	if err := checkWindowsName(n.name); err != nil {
		return err
	}
	return translate(op, call(n.dir.root, n.name))
}

func dirOf(root *os.Root) (Dir, error) {
	file, err := root.Open(".")
	if err != nil {
		_ = root.Close()
		return Dir{}, translate("open", err)
	}
	return Dir{File: File{file: file, root: root, name: "."}}, nil
}

// OpenRoot opens the top of a tree. The path is trusted, so links in it are followed.
func OpenRoot(path string) (Dir, error) {
	root, err := os.OpenRoot(path)
	if err != nil {
		return Dir{}, translate("open", err)
	}
	return dirOf(root)
}

// OpenDevice fails.
func OpenDevice(string, bool) (File, error) { return File{}, translate("open", errors.ErrUnsupported) }

// lstat fails with mismatch unless the entry is of the format. A link that takes its place afterwards cannot lead out of the directory.
func (n Name) lstat(format uint32, mismatch error) (stat Stat, err error) {
	err = n.do("stat", func(root *os.Root, name string) error {
		info, err := root.Lstat(name)
		if err == nil {
			stat = statOf(info)
		}
		return err
	})
	if err == nil && stat.Format() != format {
		err = mismatch
	}
	return stat, err
}

// OpenDir opens a subdirectory, or d anew if name is ".".
func (d Dir) OpenDir(name string) (Dir, error) {
	if _, err := d.At(name).lstat(syscall.S_IFDIR, syscall.ENOTDIR); err != nil {
		return Dir{}, err
	}
	root, err := d.root.OpenRoot(name)
	if err != nil {
		return Dir{}, translate("open", err)
	}
	return dirOf(root)
}

func (n Name) open(flags int) (File, error) {
	f := File{root: n.dir.root, name: n.name, writable: flags != os.O_RDONLY}
	err := n.do("open", func(root *os.Root, name string) (err error) {
		f.file, err = root.OpenFile(name, flags, 0o666)
		return err
	})
	return f, err
}

// OpenFile opens a regular file that exists.
func (d Dir) OpenFile(name string, write bool) (File, Stat, error) {
	if _, err := d.At(name).lstat(syscall.S_IFREG, ErrNotRegular); err != nil {
		return File{}, Stat{}, err
	}
	flags := os.O_RDONLY
	if write {
		flags = os.O_RDWR
	}
	f, err := d.At(name).open(flags)
	if err != nil {
		return File{}, Stat{}, err
	}
	stat, err := f.Stat()
	if err != nil {
		f.Release()
		return File{}, Stat{}, err
	}
	return f, stat, nil
}

// Create makes a regular file, with the permissions that its directory passes on. Nothing may have the name yet.
func (d Dir) Create(name string, _ uint32) (File, error) {
	return d.At(name).open(os.O_RDWR | os.O_CREATE | os.O_EXCL)
}

// Names lists d, sorted. It works once.
func (d Dir) Names() ([]string, error) {
	names, err := d.file.Readdirnames(0)
	slices.Sort(names)
	return slices.Compact(names), translate("readdir", err)
}

// Mkdir makes a directory, with the permissions that d passes on.
func (d Dir) Mkdir(name string, _ uint32) error {
	return d.At(name).do("mkdir", func(root *os.Root, name string) error { return root.Mkdir(name, 0o777) })
}

// Symlink fails. Windows would read a target by its own rules, under which it can name another machine.
func (Dir) Symlink(string, string) error { return translate("symlink", errors.ErrUnsupported) }

// Mknod fails.
func (Dir) Mknod(string, uint32, uint32, uint32) error {
	return translate("mknod", errors.ErrUnsupported)
}

// Link gives the file at old one more name. It goes by paths, since an os.Root links only within itself.
func (d Dir) Link(name string, old Name) error {
	if err := errors.Join(checkWindowsName(name), checkWindowsName(old.name)); err != nil {
		return err
	}
	from, fromErr := old.dir.path()
	to, toErr := d.path()
	if err := errors.Join(fromErr, toErr); err != nil {
		return translate("link", err)
	}
	return translate("link", os.Link(from+`\`+old.name, to+`\`+name))
}

// path returns where the open directory is now, in the form that Windows does not rewrite.
func (d Dir) path() (string, error) {
	buf := make([]uint16, windows.MAX_LONG_PATH)
	_, err := windows.GetFinalPathNameByHandle(d.handle(), &buf[0], uint32(len(buf)), 0)
	path := windows.UTF16ToString(buf)
	if path != "" && os.IsPathSeparator(path[len(path)-1]) { // the top of a drive
		path = path[:len(path)-1]
	}
	return path, err
}

// Readlink returns the target of a symbolic link.
func (d Dir) Readlink(name string) (target string, err error) {
	err = d.At(name).do("readlink", func(root *os.Root, name string) (err error) {
		target, err = root.Readlink(name)
		return err
	})
	return target, err
}

// Unlink removes a name that is not a directory.
func (d Dir) Unlink(name string) error { return d.At(name).do("unlink", (*os.Root).Remove) }

// Rmdir removes an empty directory.
func (d Dir) Rmdir(name string) error { return d.At(name).do("rmdir", (*os.Root).Remove) }

func (f File) handle() windows.Handle { return windows.Handle(f.file.Fd()) }

// Close closes a file that was written.
func (f File) Close() error {
	if f.name == "." {
		_ = f.root.Close() // Nothing was written through it.
	}
	return translate("close", f.file.Close())
}

// ReadAt implements io.ReaderAt.
func (f File) ReadAt(p []byte, offset int64) (int, error) { return f.file.ReadAt(p, offset) }

// Put writes all of p at offset.
func (f File) Put(p []byte, offset int64) error {
	_, err := f.file.WriteAt(p, offset)
	return translate("write", err)
}

// Truncate sets the size. It is called for files with holes, which NTFS keeps only if it is asked to.
func (f File) Truncate(size int64) error {
	var returned uint32
	_ = windows.DeviceIoControl(f.handle(), windows.FSCTL_SET_SPARSE, nil, 0, nil, 0, &returned, nil)
	return translate("truncate", f.file.Truncate(size))
}

// Sync waits until the file is on stable storage. Windows flushes only what is open for writing.
func (f File) Sync() error {
	if !f.writable {
		return nil
	}
	return translate("fsync", f.file.Sync())
}

func timeOf(t time.Time) Time { return Time{t.Unix(), int64(t.Nanosecond())} }

// statOf gives modes that suit a Linux volume. A junction counts as a symbolic link.
func statOf(info fs.FileInfo) Stat {
	stat := Stat{Mode: syscall.S_IFREG | 0o644, Links: 1, Size: info.Size(), Allocated: info.Size(), ModTime: timeOf(info.ModTime())}
	stat.ChangeTime = stat.ModTime
	data, _ := info.Sys().(*syscall.Win32FileAttributeData)
	switch {
	case info.IsDir():
		stat.Mode = syscall.S_IFDIR | 0o755
	case info.Mode()&fs.ModeSymlink != 0, data != nil && data.FileAttributes&syscall.FILE_ATTRIBUTE_DIRECTORY != 0:
		stat.Mode = syscall.S_IFLNK | 0o777
	}
	return stat
}

// Stat implements Node.
func (f File) Stat() (Stat, error) {
	info, err := f.file.Stat()
	var id windows.ByHandleFileInformation
	if err == nil {
		err = windows.GetFileInformationByHandle(f.handle(), &id)
	}
	if err != nil {
		return Stat{}, translate("stat", err)
	}
	stat := statOf(info)
	stat.Device, stat.Links = uint64(id.VolumeSerialNumber), uint64(id.NumberOfLinks)
	stat.Inode = uint64(id.FileIndexHigh)<<32 | uint64(id.FileIndexLow)
	var basic struct { // FILE_BASIC_INFO
		_          [0]int64
		_          [3]windows.Filetime
		changeTime windows.Filetime
		_          [2]uint32
	}
	err = windows.GetFileInformationByHandleEx(f.handle(), windows.FileBasicInfo, (*byte)(unsafe.Pointer(&basic)), uint32(unsafe.Sizeof(basic)))
	if err == nil && basic.changeTime != (windows.Filetime{}) {
		stat.ChangeTime = timeOf(time.Unix(0, basic.changeTime.Nanoseconds()))
	}
	return stat, nil
}

// Stat implements Node. Only an open file tells its number, so one that cannot be opened has none.
func (n Name) Stat() (Stat, error) {
	stat, err := n.lstat(0, nil)
	if err != nil || stat.Format() == syscall.S_IFLNK {
		return stat, err
	}
	if f, err := n.open(os.O_RDONLY); err == nil {
		defer f.file.Close() //nolint:errcheck // Only read.
		return f.Stat()
	}
	return stat, nil
}

// SetModTime implements Node, to a tenth of a microsecond.
func (f File) SetModTime(t Time) error {
	if !f.writable {
		return translate("utimens", f.root.Chtimes(f.name, time.Time{}, t.Time()))
	}
	// A time that is set through another handle would be lost when this one is closed.
	return translate("utimens", windows.SetFileTime(f.handle(), nil, nil, new(windows.NsecToFiletime(t.Time().UnixNano()))))
}

// SetModTime implements Node. Only links and special files would need it.
func (Name) SetModTime(Time) error { return translate("utimens", errors.ErrUnsupported) }

// noMetadata is the part of Node that Windows lacks.
type noMetadata struct{}

func (noMetadata) Chown(uint32, uint32) error    { return translate("chown", errors.ErrUnsupported) }
func (noMetadata) Chmod(uint32) error            { return translate("chmod", errors.ErrUnsupported) }
func (noMetadata) XattrNames() ([]string, error) { return nil, nil }
func (noMetadata) Xattr(string) (string, error)  { return "", ErrNoXattr }
func (noMetadata) SetXattr(string, string) error { return translate("setxattr", errors.ErrUnsupported) }
func (noMetadata) RemoveXattr(string) error      { return ErrNoXattr }

// Chown fails.
func (n Name) Chown(uid, gid uint32) error { return n.dir.Chown(uid, gid) }

// Chmod fails.
func (n Name) Chmod(mode uint32) error { return n.dir.Chmod(mode) }

// WriteRefusal is not known on Windows.
func (Name) WriteRefusal() syscall.Errno { return 0 }

// BirthTime is needed only by movers.
func (Name) BirthTime() (born time.Time, known bool) { return time.Time{}, false }

// DeviceSize fails.
func (File) DeviceSize() (int64, error) { return 0, errors.ErrUnsupported }

// NextData takes everything for data.
func (File) NextData(offset, size int64) (start, end int64) { return min(offset, size), size }

// SyncAll has nothing to add to each file's Sync.
func (Dir) SyncAll() error { return nil }

// MaxOpenFiles is no limit on Windows.
func MaxOpenFiles() uint64 { return 1 << 24 }
