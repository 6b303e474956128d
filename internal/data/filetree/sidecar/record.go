// Package sidecar encodes the index of a volume's snapshot: one record for each name, with
// everything that a kopia directory entry cannot hold. docs/internals/format-volumes.md defines the format.
package sidecar

import (
	"errors"
	"fmt"
	"strings"
)

// Type is the kind of thing that a record describes.
type Type uint8

// The values are stored.
const (
	Directory   Type = 1
	Regular     Type = 2
	Symlink     Type = 3
	FIFO        Type = 4
	Socket      Type = 5
	CharDevice  Type = 6
	BlockDevice Type = 7
	// Unreadable stands for a name that was there and could not be read.
	Unreadable Type = 8
)

var typeNames = [...]string{"unknown", "dir", "file", "symlink", "fifo", "socket", "char", "block", "unreadable"}

func (t Type) String() string {
	if int(t) >= len(typeNames) {
		return typeNames[0]
	}
	return typeNames[t]
}

// Limits of the format.
const (
	// MaxDepth is the most names in a path.
	MaxDepth = 4096
	// MaxHoles is the most holes listed for one file.
	MaxHoles = 1 << 16
	// MaxXattrBytes bounds the names and values of one file's extended attributes together.
	MaxXattrBytes = 16 << 20
	// maxXattrs is more than fit in the 64 KiB in which Linux lists their names.
	maxXattrs = 1 << 16
)

// ErrMalformed means that a sidecar breaks the rules of its format.
var ErrMalformed = errors.New("malformed sidecar")

// Time counts from 1970, like a struct timespec.
type Time struct{ Sec, Nsec int64 }

// Xattr is an extended attribute. ACLs and file capabilities are among them.
type Xattr struct{ Name, Value string }

// Extent is a range of bytes in a file.
type Extent struct{ Offset, Length int64 }

// End returns the offset just past e.
func (e Extent) End() int64 { return e.Offset + e.Length }

// Record describes one name in a volume. Its strings are bytes, and need not be UTF-8.
type Record struct {
	// Path is relative to the volume's root, whose own path is empty.
	Path string
	Type Type
	// Mode holds the low twelve bits of st_mode.
	Mode     uint32
	UID, GID uint32
	ModTime  Time
	Xattrs   []Xattr

	// Size and Object, a kopia object ID, give a regular file's content.
	Size   int64
	Object string
	Holes  []Extent
	// MoreHoles means that the file has more holes than Holes can list.
	MoreHoles bool
	// Target is where a symbolic link points.
	Target       string
	Major, Minor uint32
	// HardLink is the earlier path that this one shares an inode with.
	HardLink string
	// Incomplete marks a directory whose entries could not be listed.
	Incomplete bool

	// ChangeTime and Inode let the next backup skip the file. They are zero if it must not.
	ChangeTime Time
	Inode      uint64
}

// Name returns the last name of the path.
func (r *Record) Name() string {
	_, name := Split(r.Path)
	return name
}

// Weight is about how much memory the parts of varying length take.
func (r *Record) Weight() int64 {
	n := len(r.Path) + len(r.Object) + len(r.Target) + len(r.HardLink) + 16*len(r.Holes)
	for _, x := range r.Xattrs {
		n += len(x.Name) + len(x.Value)
	}
	return int64(n)
}

func (r *Record) validate() error {
	switch {
	case r.Type < Directory || r.Type > Unreadable:
		return fmt.Errorf("unknown type %d", r.Type)
	case r.Path == "" && r.Type != Directory:
		return errors.New("the root is not a directory")
	case r.Path != "" && !ValidPath(r.Path):
		return errors.New("not a plain relative path")
	case r.HardLink != "" && (r.Type == Directory || !ValidPath(r.HardLink) || Compare(r.HardLink, r.Path) >= 0):
		return fmt.Errorf("hard link to %q", r.HardLink)
	case r.Mode > 0o7777 || r.Size < 0 || r.ModTime.Nsec < 0 || r.ModTime.Nsec > 999_999_999:
		return errors.New("mode, size or time out of range")
	case r.Type == Regular && r.Object == "":
		return errors.New("no content")
	case r.Type == Symlink && (r.Target == "" || strings.Contains(r.Target, "\x00")):
		return errors.New("invalid link target")
	}
	size := 0
	for _, x := range r.Xattrs {
		size += len(x.Name) + len(x.Value)
	}
	if size > MaxXattrBytes {
		return errors.New("too many bytes of extended attributes")
	}
	end := int64(0)
	for _, hole := range r.Holes {
		if hole.Offset < end || hole.Length <= 0 || hole.Length > r.Size-hole.Offset {
			return errors.New("holes overlap or lie outside the file")
		}
		end = hole.End()
	}
	return nil
}
