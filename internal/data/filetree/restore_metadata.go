package filetree

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"syscall"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

const (
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// isLabel reports whether an attribute is the mark of a security system, which gives it to every file by its own
// rules. One from another machine, or another pod, would lock the workload out. So it is never written or removed.
func isLabel(xattr string) bool {
	return xattr == "security.selinux" || strings.HasPrefix(xattr, "security.SMACK64") || xattr == "com.apple.provenance"
}

func isTrusted(xattr string) bool { return strings.HasPrefix(xattr, "trusted.") }

// nfs4ACL is on every file of an NFSv4 volume. It is never removed, and one that is refused is only a warning.
const nfs4ACL = "system.nfs4_acl"

// applyMetadata gives a node its record's metadata, and reports what it could not.
func (r *restore) applyMetadata(node fsat.Node, record *sidecar.Record, strayXattrs bool) {
	r.report(node, record, r.setMetadata(node, record, strayXattrs))
}

// setMetadata changes only what differs, and checks the outcome, because some file systems accept a
// change and ignore it. strayXattrs says that the node may have attributes already.
func (r *restore) setMetadata(node fsat.Node, record *sidecar.Record, strayXattrs bool) (found faults) {
	stat, err := node.Stat()
	if err != nil {
		return faults{owners: errors.New(err.Error())} // whatever it is, it is no refusal
	}
	// The order matters: chown clears setuid bits and capabilities, and an ACL changes the mode.
	found[owners] = r.applyOwner(node, &stat, record)
	found[times] = r.applyModTime(node, stat, record)
	if strayXattrs || len(record.Xattrs) > 0 {
		found[xattrs] = r.applyXattrs(node, &stat, record)
	}
	if found[xattrs] != nil && aclOf(record) != "" {
		if _, err := node.Xattr(accessACL); err != nil {
			record = withoutACL(record)
		}
	}
	found[modes] = applyMode(node, stat, record)
	return found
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
		// The group alone may be allowed.
		if stat.GID != record.GID && stat.UID != record.UID && node.Chown(fsat.SameUser, record.GID) == nil {
			_ = refresh(node, stat) // The refusal is what matters.
		}
		return fmt.Errorf("its owner %d:%d was refused, and it has %d:%d: %w", record.UID, record.GID, stat.UID, stat.GID, err)
	}
	if err := refresh(node, stat); err != nil || r.sameOwner(*stat, record) {
		return err
	}
	return fmt.Errorf("%w its owner %d:%d, and gave it %d:%d", errIgnored, record.UID, record.GID, stat.UID, stat.GID)
}

func (r *restore) applyModTime(node fsat.Node, stat fsat.Stat, record *sidecar.Record) error {
	want := fsat.Time(record.ModTime)
	if stat.ModTime == want {
		return nil
	}
	if err := node.SetModTime(want); err != nil {
		return fmt.Errorf("its time was refused: %w", err)
	}
	inRange := want.Sec >= 0 && want.Sec <= math.MaxInt32
	if inRange && !r.mayImpose {
		return nil
	}
	switch err := refresh(node, &stat); {
	case err != nil:
		return err
	case !inRange && stat.ModTime.Sec != want.Sec:
		r.problems.warn(record.Path, errors.New("its time is outside the range of this file system"))
	case max(stat.ModTime.Sec-want.Sec, want.Sec-stat.ModTime.Sec) > 1: // FAT counts in steps of two seconds
		return fmt.Errorf("%w its time", errIgnored)
	}
	return nil
}

// modeFor never lets a program run as someone other than it did.
func modeFor(stat fsat.Stat, record *sidecar.Record) uint32 {
	mode := record.Mode
	if record.Type == sidecar.Symlink || !fsat.HasModes {
		return stat.Permissions()
	}
	if record.Type == sidecar.Regular && stat.UID != record.UID {
		mode &^= syscall.S_ISUID
	}
	if record.Type == sidecar.Regular && stat.GID != record.GID {
		mode &^= syscall.S_ISGID
	}
	return mode
}

func applyMode(node fsat.Node, stat fsat.Stat, record *sidecar.Record) error {
	want := modeFor(stat, record)
	if stat.Permissions() == want {
		return nil
	}
	if err := node.Chmod(want); err != nil {
		return fmt.Errorf("its mode %04o was refused, and it has %04o: %w", want, stat.Permissions(), err)
	}
	if err := refresh(node, &stat); err != nil || stat.Permissions() == want {
		return err
	}
	return fmt.Errorf("%w its mode %04o, and gave it %04o", errIgnored, want, stat.Permissions())
}

// xattrChanges returns what must be set and removed on a node, with the access ACL last because it can
// take away the permission to set others.
func (r *restore) xattrChanges(node fsat.Node, record *sidecar.Record) (set []sidecar.Xattr, remove []string, err error) {
	have, err := readXattrs(node)
	for _, x := range have {
		spared := isLabel(x.Name) || x.Name == nfs4ACL || r.index.TrustedHidden && isTrusted(x.Name)
		if !spared && !slices.ContainsFunc(record.Xattrs, func(want sidecar.Xattr) bool { return want.Name == x.Name }) {
			remove = append(remove, x.Name)
		}
	}
	var last []sidecar.Xattr
	for _, x := range record.Xattrs {
		switch {
		case isLabel(x.Name) || slices.Contains(have, x):
		case x.Name == accessACL:
			last = append(last, x)
		default:
			set = append(set, x)
		}
	}
	return append(set, last...), remove, err
}

func (r *restore) applyXattrs(node fsat.Node, stat *fsat.Stat, record *sidecar.Record) error {
	set, remove, first := r.xattrChanges(node, record)
	note := func(name string, err error) {
		if err == nil {
			return
		}
		if err = fmt.Errorf("extended attribute %q: %w", name, err); name == nfs4ACL {
			r.problems.warn(record.Path, err)
		} else if first == nil || isRefusal(first) && !isRefusal(err) {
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
	set, remove, err := r.xattrChanges(node, record)
	set = slices.DeleteFunc(set, func(x sidecar.Xattr) bool {
		return x.Name == nfs4ACL || isTrusted(x.Name) && fsat.HidesTrustedXattrs()
	})
	return err == nil && len(set)+len(remove) == 0
}

// sameTime allows for file systems that count in seconds, microseconds or tenths of those.
func sameTime(have fsat.Time, want sidecar.Time) bool {
	return have.Sec == want.Sec && slices.ContainsFunc([]int64{1, 100, 1e3, 1e9}, func(unit int64) bool {
		return have.Nsec == want.Nsec-want.Nsec%unit
	})
}

// isSpecial reports whether a record is of a FIFO, socket or device, which holds no data.
func isSpecial(record *sidecar.Record) bool {
	return record.Type >= sidecar.FIFO && record.Type <= sidecar.BlockDevice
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
