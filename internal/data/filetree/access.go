package filetree

import (
	"encoding/binary"
	"fmt"
	"slices"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/option"
)

// User is whom a workload runs as.
type User = fsat.User

// UnknownUser is the UID of a User who is not known, and for whom each file's owner stands in.
const UnknownUser = ^uint32(0)

func withWayOut(lostAccess error) error {
	return fmt.Errorf("%w; %s target accepts what the volume imposes", lostAccess, option.FileOwners)
}

// checkAccess fails if a user cannot read, write, run or search a file, and by its record could.
func (t *Tolerance) checkAccess(node fsat.Node, record *sidecar.Record) error {
	if record.Type == sidecar.Symlink {
		return nil
	}
	stat, err := node.Stat()
	if err != nil {
		return err
	}
	for _, user := range t.Users {
		who := "the workload's user"
		if user.UID == UnknownUser {
			who, user.UID, user.GID = "the pod sets no runAsUser, and its owner", record.UID, record.GID
		}
		if had := accessOf(user, record); had != 0 && !allows(node, stat, user, had) {
			words := [8]string{1: "--x", 2: "-w-", 3: "-wx", 4: "r--", 5: "r-x", 6: "rw-", 7: "rwx"}
			return fmt.Errorf("%s %d loses its access %s: here it is %s", who, user.UID, words[had], contrast(stat, record))
		}
	}
	return nil
}

// allows asks the file system if it can, and otherwise goes by the mode.
func allows(node fsat.Node, stat fsat.Stat, user User, access uint32) bool {
	if open, ok := node.(interface {
		Allows(User, uint32) (allowed, known bool)
	}); ok {
		if allowed, known := open.Allows(user, access); known {
			return allowed
		}
	}
	now := recordOf("", stat)
	now.Xattrs, _ = readXattrs(node) // An ACL that cannot be read grants nothing.
	return accessOf(user, &now)&access == access
}

func aclOf(record *sidecar.Record) string {
	if i := slices.IndexFunc(record.Xattrs, func(x sidecar.Xattr) bool { return x.Name == accessACL }); i >= 0 {
		return record.Xattrs[i].Value
	}
	return ""
}

// accessOf returns the bits rwx that Linux grants a user by a record's mode and ACL, as acl(5) describes it.
func accessOf(user User, record *sidecar.Record) uint32 {
	switch {
	case user.UID == 0 && (record.Type == sidecar.Directory || record.Mode&0o111 != 0):
		return 7
	case user.UID == 0:
		return 6
	case user.UID == record.UID:
		return record.Mode >> 6 & 7
	}
	member := func(gid uint32) bool { return gid == user.GID || slices.Contains(user.Groups, gid) }
	mask, acl := record.Mode>>3&7, []byte(aclOf(record))
	if len(acl) == 0 && member(record.GID) {
		return mask
	}
	const header, entry, namedUser, ownGroup, namedGroup = 4, 8, 0x02, 0x04, 0x08
	granted, inGroup := uint32(0), false
	for at := header; at+entry <= len(acl); at += entry {
		tag, bits, id := binary.LittleEndian.Uint16(acl[at:]), uint32(acl[at+2]), binary.LittleEndian.Uint32(acl[at+4:])
		if tag == namedUser && id == user.UID {
			return bits & mask
		}
		if tag == ownGroup && member(record.GID) || tag == namedGroup && member(id) {
			granted, inGroup = granted|bits, true
		}
	}
	if inGroup {
		return granted & mask
	}
	return record.Mode & 7
}
