package filetree

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// imposed reports whether the target's system gives every file such an attribute of its own accord.
// Those are never removed, and one that is refused is only a warning.
func imposed(xattr string) bool {
	return xattr == "security.selinux" || xattr == "system.nfs4_acl" || xattr == "com.apple.provenance"
}

// applyMetadata changes only what differs, and checks the outcome, because some file systems accept a
// change and ignore it. strayXattrs says that the node may have attributes already.
func (r *restore) applyMetadata(node fsat.Node, record *sidecar.Record, strayXattrs bool) {
	stat, err := node.Stat()
	if err != nil {
		r.problems.lose(record.Path, err)
		return
	}
	// The order matters: chown clears setuid bits and capabilities, and an ACL changes the mode.
	ownerErr := r.applyOwner(node, &stat, record)
	timeErr := r.applyModTime(node, stat, record)
	var xattrErr error
	if strayXattrs || len(record.Xattrs) > 0 {
		xattrErr = r.applyXattrs(node, &stat, record)
	}
	modeErr := applyMode(node, stat, record)

	var all error
	for _, err := range [...]error{ownerErr, timeErr, xattrErr, modeErr} {
		if all == nil {
			all = err
		} else if err != nil {
			all = fmt.Errorf("%w; %w", all, err)
		}
	}
	switch {
	case all == nil:
	case r.SkipOwners:
		r.problems.warn(record.Path, all)
	default:
		r.problems.lose(record.Path, all)
	}
}

func (r *restore) sameOwner(stat fsat.Stat, record *sidecar.Record) bool {
	return r.SkipOwners || stat.UID == record.UID && stat.GID == record.GID
}

func refresh(node fsat.Node, stat *fsat.Stat) error {
	now, err := node.Stat()
	if err == nil {
		*stat = now
	}
	return err
}

func (r *restore) applyOwner(node fsat.Node, stat *fsat.Stat, record *sidecar.Record) error {
	if r.sameOwner(*stat, record) {
		return nil
	}
	if err := node.Chown(record.UID, record.GID); err != nil {
		return fmt.Errorf("its owner %d:%d was refused: %w", record.UID, record.GID, err)
	}
	if err := refresh(node, stat); err != nil || r.sameOwner(*stat, record) {
		return err
	}
	return fmt.Errorf("the file system ignored its owner %d:%d, and gave it %d:%d", record.UID, record.GID, stat.UID, stat.GID)
}

func (r *restore) applyModTime(node fsat.Node, stat fsat.Stat, record *sidecar.Record) error {
	want := fsat.Time(record.ModTime)
	if stat.ModTime == want {
		return nil
	}
	if err := node.SetModTime(want); err != nil {
		return fmt.Errorf("its time was refused: %w", err)
	}
	if want.Sec >= 0 && want.Sec <= math.MaxInt32 {
		return nil
	}
	err := refresh(node, &stat)
	if err == nil && stat.ModTime.Sec != want.Sec {
		r.problems.warn(record.Path, errors.New("its time is outside the range of this file system"))
	}
	return err
}

// modeFor never lets a program run as someone other than it did.
func modeFor(stat fsat.Stat, record *sidecar.Record) uint32 {
	mode := record.Mode
	if record.Type == sidecar.Symlink {
		return stat.Permissions()
	}
	if record.Type == sidecar.Regular && stat.UID != record.UID {
		mode &^= unix.S_ISUID
	}
	if record.Type == sidecar.Regular && stat.GID != record.GID {
		mode &^= unix.S_ISGID
	}
	return mode
}

func applyMode(node fsat.Node, stat fsat.Stat, record *sidecar.Record) error {
	want := modeFor(stat, record)
	if stat.Permissions() == want {
		return nil
	}
	if err := node.Chmod(want); err != nil {
		return fmt.Errorf("its mode %04o was refused: %w", want, err)
	}
	if err := refresh(node, &stat); err != nil || stat.Permissions() == want {
		return err
	}
	return fmt.Errorf("the file system ignored its mode %04o, and gave it %04o", want, stat.Permissions())
}

// xattrChanges returns what must be set and removed on a node, with the access ACL last because it can
// take away the permission to set others.
func xattrChanges(node fsat.Node, record *sidecar.Record) (set []sidecar.Xattr, remove []string, err error) {
	have, err := readXattrs(node)
	for _, x := range have {
		if !imposed(x.Name) && !slices.ContainsFunc(record.Xattrs, func(want sidecar.Xattr) bool { return want.Name == x.Name }) {
			remove = append(remove, x.Name)
		}
	}
	var last []sidecar.Xattr
	for _, x := range record.Xattrs {
		switch {
		case slices.Contains(have, x):
		case x.Name == accessACL:
			last = append(last, x)
		default:
			set = append(set, x)
		}
	}
	return append(set, last...), remove, err
}

func (r *restore) applyXattrs(node fsat.Node, stat *fsat.Stat, record *sidecar.Record) error {
	set, remove, first := xattrChanges(node, record)
	note := func(name string, err error) {
		if err == nil {
			return
		}
		if err = fmt.Errorf("extended attribute %q: %w", name, err); imposed(name) {
			r.problems.warn(record.Path, err)
		} else if first == nil {
			first = err
		}
	}
	for _, name := range remove {
		note(name, node.RemoveXattr(name))
	}
	for _, x := range set {
		note(x.Name, node.SetXattr(x.Name, x.Value))
	}
	if len(set) > 0 {
		if err := refresh(node, stat); first == nil {
			first = err
		}
	}
	return first
}

// sameMetadata reports whether applyMetadata would have nothing to do that matters.
func (r *restore) sameMetadata(node fsat.Node, stat fsat.Stat, record *sidecar.Record) bool {
	if !r.sameOwner(stat, record) || stat.Permissions() != modeFor(stat, record) || !sameTime(stat.ModTime, record.ModTime) {
		return false
	}
	set, remove, err := xattrChanges(node, record)
	set = slices.DeleteFunc(set, func(x sidecar.Xattr) bool { return imposed(x.Name) })
	return err == nil && len(set)+len(remove) == 0
}

// sameTime allows for file systems that count in seconds, microseconds or tenths of those.
func sameTime(have fsat.Time, want sidecar.Time) bool {
	return have.Sec == want.Sec && slices.ContainsFunc([]int64{1, 100, 1e3, 1e9}, func(unit int64) bool {
		return have.Nsec == want.Nsec-want.Nsec%unit
	})
}

// sameSpecial reports whether a name is the record's symbolic link, FIFO, socket or device.
func sameSpecial(dir fsat.Dir, stat fsat.Stat, record *sidecar.Record) bool {
	have := recordOf(record.Path, stat)
	if have.Type != record.Type || have.Major != record.Major || have.Minor != record.Minor {
		return false
	}
	if record.Type != sidecar.Symlink {
		return true
	}
	target, err := dir.Readlink(record.Name())
	return err == nil && target == record.Target
}
