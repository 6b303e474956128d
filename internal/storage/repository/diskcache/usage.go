package diskcache

import (
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

const (
	usageName   = "ledger"
	entrySuffix = ".range"
	diskBlock   = 4096
)

// balance is what all the processes know together. Entries are numbered in the order they were made.
// Used is raised before a file is written and lowered after it is removed, so no crash can leave it too low.
type balance struct{ Oldest, Next, Used int64 }

// usageFile is the file that holds the balance. Its lock covers the entries too.
type usageFile struct {
	balance

	dir  string
	file *os.File
}

func openUsage(dir string) (*usageFile, error) {
	file, err := os.OpenFile(filepath.Join(dir, usageName), os.O_RDWR|os.O_CREATE, 0o600)
	return &usageFile{dir: dir, file: file}, err
}

// locked runs do with the current balance.
func (l *usageFile) locked(do func() error) (err error) {
	if err := lock(l.file, true, lockWait); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, unlock(l.file)) }()
	l.balance = balance{}
	if err := binary.Read(io.NewSectionReader(l.file, 0, diskBlock), binary.BigEndian, &l.balance); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	return do()
}

func (l *usageFile) save() error {
	return binary.Write(io.NewOffsetWriter(l.file, 0), binary.BigEndian, l.balance)
}

func (l *usageFile) path(entry int64) string {
	return filepath.Join(l.dir, strconv.FormatInt(entry, 10)+entrySuffix)
}

// cost is the space that a file takes.
func cost(size int64) int64 { return (size + diskBlock - 1) / diskBlock * diskBlock }

// evict removes the oldest entries until no more than keep bytes are used and none was made before cutoff.
func (l *usageFile) evict(keep int64, cutoff time.Time) error {
	for ; l.Oldest < l.Next; l.Oldest++ {
		info, err := os.Stat(l.path(l.Oldest))
		if err == nil && l.Used <= keep && !info.ModTime().Before(cutoff) {
			return l.save()
		}
		if err := l.remove(l.Oldest); err != nil {
			return err
		}
	}
	l.Used = 0 // This forgets what killed processes reserved and never wrote.
	return l.save()
}

// remove leaves the balance to be saved.
func (l *usageFile) remove(entry int64) error {
	info, err := os.Stat(l.path(entry))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = os.Remove(l.path(entry))
	}
	if err == nil {
		l.Used -= cost(info.Size())
	}
	return err
}

// add reserves room for data, and then writes it.
func (l *usageFile) add(data []byte) error {
	entry := l.Next
	l.Next, l.Used = l.Next+1, l.Used+cost(int64(len(data)))
	if err := l.save(); err != nil {
		return err
	}
	return os.WriteFile(l.path(entry), data, 0o600)
}
