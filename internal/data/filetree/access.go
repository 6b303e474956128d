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

// UnknownUser is the UID or GID of a User whose pod leaves that to its image.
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
	for _, given := range t.Users {
		for _, user := range likelyUsers(given, record) {
			if had := accessOf(user, record); had != 0 && !allows(node, stat, user, had) {
				who := "the workload's user"
				switch {
				case user.UID == nobody && given.UID == UnknownUser:
					who, user.UID = "the pod's group", record.GID
				case given.UID == UnknownUser:
					who = "the pod sets no runAsUser, and its owner"
				}
				words := [8]string{1: "--x", 2: "-w-", 3: "-wx", 4: "r--", 5: "r-x", 6: "rw-", 7: "rwx"}
				return fmt.Errorf("%s %d loses its access %s: here it is %s", who, user.UID, words[had], contrast(stat, record))
			}
		}
	}
	return nil
}

const nobody = 65534

// likelyUsers fills in from a file what a pod does not say: it runs as the owner, or else gets in through one of its groups.
func likelyUsers(user User, record *sidecar.Record) []User {
	if user.UID == UnknownUser {
		users := []User{{UID: record.UID, GID: record.GID, Groups: user.Groups}}
		if slices.Contains(user.Groups, record.GID) {
			users = append(users, User{UID: nobody, GID: record.GID, Groups: user.Groups})
		}
		return users
	}
	// A runtime takes the group from the image's list of users, and else 0.
	if user.GID == UnknownUser {
		if user.GID = 0; user.UID == record.UID {
			user.GID = record.GID
		}
	}
	return []User{user}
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

// How Linux stores an ACL: the sizes of its parts, and the tags of entries.
const aclHeader, aclEntry, aclNamedUser, aclOwnGroup, aclNamedGroup = 4, 8, 0x02, 0x04, 0x08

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
	granted, inGroup := uint32(0), false
	for at := aclHeader; at+aclEntry <= len(acl); at += aclEntry {
		tag, bits, id := binary.LittleEndian.Uint16(acl[at:]), uint32(acl[at+2]), binary.LittleEndian.Uint32(acl[at+4:])
		if tag == aclNamedUser && id == user.UID {
			return bits & mask
		}
		if tag == aclOwnGroup && member(record.GID) || tag == aclNamedGroup && member(id) {
			granted, inGroup = granted|bits, true
		}
	}
	if inGroup {
		return granted & mask
	}
	return record.Mode & 7
}

// withoutACL returns the record for a file that could not get its ACL. The group's bits were that ACL's mask, and must not open the file to the group.
func withoutACL(record *sidecar.Record) *sidecar.Record {
	narrowed, acl := *record, []byte(aclOf(record))
	for at := aclHeader; at+aclEntry <= len(acl); at += aclEntry {
		if binary.LittleEndian.Uint16(acl[at:]) == aclOwnGroup {
			narrowed.Mode &^= uint32(7&^acl[at+2]) << 3
		}
	}
	return &narrowed
}
