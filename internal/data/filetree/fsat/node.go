//go:build unix

package fsat

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// HasModes says whether files on this system have Unix permission bits.
const HasModes = true

// target is how a system call names a file: as an entry of a directory, or else by a link in /proc that must be followed.
type target struct {
	dir    int
	name   string
	pinned bool
}

func (t target) flag(ifEntry, ifPinned int) int {
	if t.pinned {
		return ifPinned
	}
	return ifEntry
}

//nolint:unconvert // The widths differ between platforms.
func statOf(s *unix.Stat_t) Stat {
	return Stat{
		Device: uint64(s.Dev), Inode: s.Ino, Links: uint64(s.Nlink),
		Mode: uint32(s.Mode), UID: s.Uid, GID: s.Gid,
		Major: unix.Major(uint64(s.Rdev)), Minor: unix.Minor(uint64(s.Rdev)),
		Size: s.Size, Allocated: s.Blocks * 512,
		ModTime:    Time{int64(s.Mtim.Sec), int64(s.Mtim.Nsec)},
		ChangeTime: Time{int64(s.Ctim.Sec), int64(s.Ctim.Nsec)},
	}
}

// Stat implements Node.
func (f File) Stat() (Stat, error) {
	var s unix.Stat_t
	err := retry("stat", func() error { return unix.Fstat(f.fd, &s) })
	return statOf(&s), err
}

// Chown implements Node.
func (f File) Chown(uid, gid uint32) error {
	call := func() error { return unix.Fchown(f.fd, int(uid), int(gid)) }
	return chgrp(f, retry("chown", call), uid, gid, call)
}

// Chmod implements Node.
func (f File) Chmod(mode uint32) error {
	return f.do("chmod", func() error { return unix.Fchmod(f.fd, mode) })
}

// XattrNames implements Node.
func (f File) XattrNames() ([]string, error) {
	var packed string
	err := f.do("listxattr", func() error {
		return sized(&packed, func(buf []byte) (int, error) { return unix.Flistxattr(f.fd, buf) })
	})
	return xattrNames(packed, err)
}

// Xattr implements Node.
func (f File) Xattr(name string) (value string, err error) {
	err = f.do("getxattr", func() error {
		return sized(&value, func(buf []byte) (int, error) { return unix.Fgetxattr(f.fd, name, buf) })
	})
	return value, err
}

// SetXattr implements Node.
func (f File) SetXattr(name, value string) error {
	return f.do("setxattr", func() error { return unix.Fsetxattr(f.fd, name, []byte(value), 0) })
}

// RemoveXattr implements Node.
func (f File) RemoveXattr(name string) error {
	return f.do("removexattr", func() error { return unix.Fremovexattr(f.fd, name) })
}

// Stat implements Node.
func (n Name) Stat() (Stat, error) {
	var s unix.Stat_t
	err := n.dir.do("stat", func() error { return unix.Fstatat(n.dir.fd, n.name, &s, unix.AT_SYMLINK_NOFOLLOW) })
	return statOf(&s), err
}

// Chown implements Node.
func (n Name) Chown(uid, gid uint32) error {
	return n.do("chown", func(t target) error {
		call := func() error {
			return unix.Fchownat(t.dir, t.name, int(uid), int(gid), t.flag(unix.AT_SYMLINK_NOFOLLOW, 0))
		}
		return errors.Unwrap(chgrp(n, retry("chown", call), uid, gid, call))
	})
}

// WriteRefusal returns why this process could not write to the entry, or 0 if it could.
func (n Name) WriteRefusal() unix.Errno {
	errno, _ := errors.AsType[unix.Errno](unix.Faccessat(n.dir.fd, n.name, unix.W_OK, 0))
	return errno
}

// sized calls something that fills a buffer, or says how large one must be when given none.
func sized(result *string, call func([]byte) (int, error)) error {
	var buf []byte
	for {
		n, err := call(buf)
		switch {
		case errors.Is(err, unix.ERANGE) && buf != nil:
			buf = nil
		case err != nil:
			return err
		case n <= len(buf):
			*result = string(buf[:n])
			return nil
		default:
			buf = make([]byte, n)
		}
	}
}

func xattrNames(packed string, err error) ([]string, error) {
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	}
	if err != nil || packed == "" {
		return nil, err
	}
	names := strings.Split(strings.TrimSuffix(packed, "\x00"), "\x00")
	slices.Sort(names)
	return names, nil
}
