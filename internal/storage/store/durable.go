package store

import (
	"bufio"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
)

// writeDurably makes a file appear whole or not at all, and survive a crash once it has.
func writeDurably(path string, data Data) error {
	dir, name := filepath.Split(path)
	f, err := os.CreateTemp(dir, name+".tmp.*")
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(f, 32<<10)
	if _, err = data.WriteTo(w); err == nil {
		err = w.Flush()
	}
	if err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return syncDir(dir)
}

func makeRoot(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeRoot(filepath.Dir(dir)); err != nil {
		return err
	}
	return makeDurably(dir)
}

func makeDurably(dir string) error {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDir(filepath.Dir(dir))
}

func syncDir(dir string) error {
	if runtime.GOOS == "windows" { // which denies it
		return nil
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	err = f.Sync()
	if errors.Is(err, syscall.EINVAL) || errors.Is(err, errors.ErrUnsupported) {
		err = nil // Some network file systems cannot sync a directory.
	}
	return errors.Join(err, f.Close())
}

const windowsSharingViolation, windowsDiskFull syscall.Errno = 32, 112

func isWindowsError(err error, code syscall.Errno) bool {
	return runtime.GOOS == "windows" && errors.Is(err, code)
}

// fileError leaves only the faults of network file systems open to another try.
func fileError(err error) error {
	switch {
	case err == nil, errors.Is(err, syscall.ESTALE), errors.Is(err, syscall.ETIMEDOUT), errors.Is(err, syscall.EAGAIN):
		return err
	case isWindowsError(err, windowsSharingViolation): // Another process is reading the file.
		return err
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w: %w", ErrRefused, err)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT), isWindowsError(err, windowsDiskFull):
		return fmt.Errorf("%w: %w", ErrFull, err)
	default:
		return Permanent(err)
	}
}
