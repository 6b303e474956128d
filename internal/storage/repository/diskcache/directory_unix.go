//go:build unix

package diskcache

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// lock takes a lock that the kernel releases if the process dies.
func lock(f *os.File, exclusive bool, wait time.Duration) error {
	how := syscall.LOCK_SH
	if exclusive {
		how = syscall.LOCK_EX
	}
	for deadline := time.Now().Add(wait); ; time.Sleep(time.Millisecond) {
		err := syscall.Flock(int(f.Fd()), how|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) && !errors.Is(err, syscall.EINTR) {
			return err
		}
		if time.Now().After(deadline) {
			return errBusy
		}
	}
}

func unlock(f *os.File) error { return syscall.Flock(int(f.Fd()), syscall.LOCK_UN) }

// join returns the cache's directory with a shared lock, which says that the cache is in use.
// Whoever finds it unused clears what killed processes left.
func join(parent string) (*os.File, error) {
	const tries = 20
	for range tries {
		dir, err := tryJoin(filepath.Join(parent, Subdirectory))
		// The last user may remove the directory at any moment.
		if !errors.Is(err, fs.ErrNotExist) {
			return dir, err
		}
	}
	return nil, errBusy
}

func tryJoin(path string) (_ *os.File, err error) {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, dir.Close())
		}
	}()
	if lock(dir, true, 0) == nil {
		if err := clearOut(dir); err != nil {
			return nil, err
		}
	}
	if err := lock(dir, false, 10*lockWait); err != nil {
		return nil, err
	}
	return dir, checkInPlace(dir)
}

// checkInPlace makes sure that the directory's path still leads to the one that is locked, and that it is this user's.
func checkInPlace(dir *os.File) error {
	held, err := dir.Stat()
	if err != nil {
		return err
	}
	named, err := os.Lstat(dir.Name())
	if err != nil || !os.SameFile(held, named) {
		return fs.ErrNotExist
	}
	if owner, ok := held.Sys().(*syscall.Stat_t); ok && int(owner.Uid) != os.Geteuid() {
		return fmt.Errorf("%s belongs to another user", dir.Name())
	}
	return nil
}

// clearOut removes the cache's files, and no others.
func clearOut(dir *os.File) error {
	if err := checkInPlace(dir); err != nil {
		return err
	}
	entries, err := os.ReadDir(dir.Name())
	for _, entry := range entries {
		if entry.Name() == usageName || filepath.Ext(entry.Name()) == entrySuffix {
			err = errors.Join(err, os.Remove(filepath.Join(dir.Name(), entry.Name())))
		}
	}
	return err
}

// leave gives up the lock, and removes the directory if no other process uses it.
func leave(dir *os.File) error {
	if unlock(dir) != nil || lock(dir, true, 0) != nil {
		return dir.Close()
	}
	err := clearOut(dir)
	if err == nil {
		err = os.Remove(dir.Name())
	}
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTEMPTY) {
		err = nil
	}
	return errors.Join(err, dir.Close())
}
