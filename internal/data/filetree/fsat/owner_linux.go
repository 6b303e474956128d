package fsat

import (
	"errors"
	"io/fs"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// An NFS server that squashes root takes it for nobody, but believes any other ID that a client names. So a call
// that is denied is repeated under the IDs of the file's owner. A call that succeeds costs nothing more.

func denied(err error) bool {
	return err != nil && errors.Is(err, fs.ErrPermission) && os.Geteuid() == 0
}

// as runs call with the file-system IDs of one thread changed, which takes CAP_SETUID and CAP_SETGID. Without
// those it fails with EPERM. Root's powers over files are off meanwhile, unless uid is 0.
func as(uid, gid uint32, call func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// These calls never fail. Each returns the ID that was in force before it.
	oldGID, _ := unix.SetfsgidRetGid(int(gid))
	oldUID, _ := unix.SetfsuidRetUid(int(uid))
	defer func() {
		_ = unix.Setfsuid(oldUID)
		_ = unix.Setfsgid(oldGID)
	}()
	nowGID, _ := unix.SetfsgidRetGid(-1)
	nowUID, _ := unix.SetfsuidRetUid(-1)
	if uint32(nowUID) != uid || uint32(nowGID) != gid {
		return unix.EPERM
	}
	return call()
}

// again is the second try of a call that ended with err. Another denial says nothing new, so err stands.
func again(err error, op string, uid, gid uint32, call func() error) error {
	if second := retry(op, func() error { return as(uid, gid, call) }); !denied(second) {
		return second
	}
	return err
}

// do makes a system call on f, or on a directory's list of names.
func (f File) do(op string, call func() error) error {
	err := retry(op, call)
	if !denied(err) {
		return err
	}
	stat, statErr := f.Stat()
	if statErr != nil {
		return err
	}
	return again(err, op, stat.UID, stat.GID, call)
}

// do makes a system call on the entry's file. Finding the file may take one user's rights, and using it another's.
func (n Name) do(op string, call func(target) error) error {
	err := retry(op, func() error { return call(target{dir: n.dir.fd, name: n.name}) })
	if !denied(err) {
		return err
	}
	pinned, pinErr := n.pin()
	if pinErr != nil {
		return pinErr
	}
	defer pinned.Release()
	return pinned.do(op, func() error { return call(pinned.target()) })
}

// pin holds on to the entry's file, without opening it.
func (n Name) pin() (f File, err error) {
	err = n.dir.do("open", func() (err error) {
		f, err = openAt(n.dir.fd, n.name, unix.O_PATH|unix.O_NOFOLLOW, 0)
		return err
	})
	return f, err
}

func (f File) target() target { return target{dir: unix.AT_FDCWD, name: f.procPath(), pinned: true} }

// openPath is for a trusted path.
func openPath(path string, flags int) (f File, err error) {
	open := func(path string, flags int) func() error {
		return func() (err error) {
			f, err = openAt(unix.AT_FDCWD, path, flags, 0)
			return err
		}
	}
	if err = retry("open", open(path, flags)); !denied(err) || open(path, unix.O_PATH)() != nil {
		return f, err
	}
	pinned := f
	defer pinned.Release()
	err = pinned.do("open", open(pinned.procPath(), flags))
	return f, err
}

// chgrp is call, made by the file's owner as a member of the new group, which is what chgrp asks of anyone but root.
func chgrp(node Node, err error, uid, gid uint32, call func() error) error {
	if !denied(err) {
		return err
	}
	stat, statErr := node.Stat()
	if statErr != nil || uid != SameUser && uid != stat.UID {
		return err
	}
	return again(err, "chown", stat.UID, gid, call)
}

// remove makes a system call that removes an entry. In a sticky directory of root's, only the entry's owner can.
func (d Dir) remove(op, name string, call func() error) error {
	err := d.do(op, call)
	if !denied(err) {
		return err
	}
	above, aboveErr := d.Stat()
	own, ownErr := d.At(name).Stat()
	if aboveErr != nil || ownErr != nil {
		return err
	}
	return again(err, op, own.UID, above.GID, call)
}

// lending is held while a directory's mode is not its own.
var lending sync.Mutex

// add makes a system call that adds an entry. A directory that is closed to the creator is opened for that moment.
func (d Dir) add(op string, call func() error) error {
	if d.creator == nil {
		return d.do(op, call)
	}
	byCreator := func() error { return as(d.creator.UID, d.creator.GID, call) }
	err := retry(op, byCreator)
	if !denied(err) {
		return err
	}
	lending.Lock()
	defer lending.Unlock()
	stat, statErr := d.Stat()
	if statErr != nil {
		return statErr
	}
	if err = again(err, op, d.creator.UID, stat.GID, call); !denied(err) {
		return err
	}
	if d.Chmod(stat.Permissions()|0o333) == nil {
		err = retry(op, byCreator)
		_ = d.Chmod(stat.Permissions()) // It worked a moment ago.
	}
	if !denied(err) {
		return err
	}
	return d.do(op, call)
}

// Allows asks the file system whether user may read (4), write (2) and run or search (1) the file. A server may
// not go by the mode that it shows: an EFS access point takes everyone for the owner.
func (f File) Allows(user User, access uint32) (allowed, known bool) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	own, err := unix.Getgroups()
	groups := make([]int, len(user.Groups))
	for i, gid := range user.Groups {
		groups[i] = int(gid)
	}
	if err != nil || unix.Setgroups(groups) != nil { // Unlike package syscall's, this one changes only the thread.
		return false, false
	}
	defer func() { _ = unix.Setgroups(own) }()
	var mount unix.Statfs_t
	if stat, err := f.Stat(); err == nil && stat.Format() == unix.S_IFREG && unix.Fstatfs(f.fd, &mount) == nil && mount.Flags&unix.ST_NOEXEC != 0 {
		access &^= unix.X_OK // This mount says nothing of the user's own.
	}
	err = as(user.UID, user.GID, func() error { return unix.Faccessat2(f.fd, "", access, unix.AT_EACCESS|unix.AT_EMPTY_PATH) })
	allowed = err == nil || errors.Is(err, unix.EROFS)
	return allowed, allowed || errors.Is(err, unix.EACCES)
}

func hasCapability(bit uint) bool {
	var sets [2]unix.CapUserData
	return unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]) == nil && sets[0].Effective&(1<<bit) != 0
}

// MayChown reports whether this process can give files away on an ordinary file system.
func MayChown() bool { return hasCapability(unix.CAP_CHOWN) }

// HidesTrustedXattrs reports whether this process is root without CAP_SYS_ADMIN. Linux then lists no extended
// attribute named trusted.*, and gives no error.
func HidesTrustedXattrs() bool { return os.Geteuid() == 0 && !hasCapability(unix.CAP_SYS_ADMIN) }
