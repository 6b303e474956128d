// Package fsat reaches files only through the descriptor of their directory, one name at a time, and
// follows no symbolic link. So whoever can write to a tree cannot lead its user out of it.
//
// On Linux, what a file server denies to root is tried again as the file's owner. On every system, errors
// match the numbers of package syscall.
package fsat

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"time"
)

// ErrNotRegular means that a name was expected to be a regular file, and is something else.
var ErrNotRegular = errors.New("not a regular file")

// Time is a struct timespec.
type Time struct{ Sec, Nsec int64 }

// Time converts t.
func (t Time) Time() time.Time { return time.Unix(t.Sec, t.Nsec) }

// Stat is a struct stat, the same on every platform.
type Stat struct {
	Device, Inode, Links uint64
	Mode, UID, GID       uint32
	Major, Minor         uint32
	Size, Allocated      int64
	ModTime, ChangeTime  Time
}

// Format returns the kind of file, such as syscall.S_IFDIR.
func (s Stat) Format() uint32 { return s.Mode & syscall.S_IFMT }

// Permissions returns the permission, setuid, setgid and sticky bits.
func (s Stat) Permissions() uint32 { return s.Mode & 0o7777 }

// User is who a file system takes a process for.
type User struct {
	UID    uint32   `json:"uid"`
	GID    uint32   `json:"gid"`
	Groups []uint32 `json:"groups,omitempty"`
}

// SameUser makes Chown change only the group.
const SameUser = ^uint32(0)

// Node is something with metadata: an open File, or the Name of what cannot be opened safely.
type Node interface {
	Stat() (Stat, error)
	Chown(uid, gid uint32) error
	Chmod(mode uint32) error
	SetModTime(Time) error
	// XattrNames is sorted, and empty on a file system without extended attributes.
	XattrNames() ([]string, error)
	Xattr(name string) (string, error)
	SetXattr(name, value string) error
	RemoveXattr(name string) error
}

// Dir is an open directory. A name given to its methods must not contain a slash or be "..".
type Dir struct {
	File

	creator *User
}

// As returns d, in which new entries are then made by user if that can be done. It is for a file system that refuses Chown.
func (d Dir) As(user User) Dir { return Dir{d.File, &user} }

// Descend opens the directory at a path of plain names below d, or d anew if path is empty.
func (d Dir) Descend(path string) (Dir, error) {
	if path == "" {
		return d.OpenDir(".")
	}
	current := d
	for name := range strings.SplitSeq(path, "/") {
		next, err := current.OpenDir(name)
		if current != d {
			current.Release()
		}
		if err != nil {
			return Dir{}, err
		}
		current = next
	}
	return current, nil
}

// Release closes a file where a failure to do so would lose nothing.
func (f File) Release() { _ = f.Close() }

// Zero makes a range read as zeros, and frees its space where that is possible.
func (f File) Zero(offset, length int64) error {
	if f.deallocate(offset, length) {
		return nil
	}
	zeros := make([]byte, min(length, 1<<20))
	for end := offset + length; offset < end; offset += int64(len(zeros)) {
		if err := f.Put(zeros[:min(int64(len(zeros)), end-offset)], offset); err != nil {
			return err
		}
	}
	return nil
}

// Name is an entry of a directory. If it is a symbolic link, it stands for the link itself.
type Name struct {
	dir  Dir
	name string
}

// At returns the entry of d with that name.
func (d Dir) At(name string) Name { return Name{d, name} }

// IsMountPoint reports whether another file system, or another mount of the same, is at the entry.
func (n Name) IsMountPoint() bool {
	above, aboveErr := n.dir.Stat()
	own, err := n.Stat()
	return aboveErr == nil && err == nil && above.Device != own.Device || n.isMountRoot()
}

// Unlock lets a directory's owner into it, unless root's powers make that needless. If it fails, so will
// the access, with a better message.
func (n Name) Unlock(stat Stat) {
	if stat.Mode&0o700 != 0o700 && (os.Geteuid() != 0 || n.WriteRefusal() == syscall.EACCES) {
		_ = n.Chmod(stat.Permissions() | 0o700)
	}
}
