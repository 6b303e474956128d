package freezer

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// The files of the shared directory. A lock shows that its process lives.
const (
	pauseFile   = "pause.json"
	startedFile = "started"
	freezerLock = "freezer.lock"
	guardLock   = "guard.lock"
)

const guardInterval = 10 * time.Millisecond

// pause is the record of cgroups that may be frozen.
type pause struct {
	Cgroups []Cgroup `json:"cgroups"`
	// Deadline is an uptime.
	Deadline time.Duration `json:"deadline"`
}

func (p pause) save(dir string) error {
	text, err := json.Marshal(p)
	if err != nil {
		return err
	}
	// Nothing is frozen before the record is whole, so Check may pass over half of one.
	return os.WriteFile(filepath.Join(dir, pauseFile), text, 0o600)
}

func (p pause) thaw() (err error) {
	for _, cgroup := range p.Cgroups {
		err = errors.Join(err, cgroup.thaw())
	}
	return err
}

// Check ends the pause that dir records, if it is overdue or its Freezer is dead.
func Check(dir string) error { return end(dir, false) }

// End ends the pause that dir records, at once.
func End(dir string) error { return end(dir, true) }

func end(dir string, now bool) error {
	dead := !isLocked(filepath.Join(dir, freezerLock))
	text, err := os.ReadFile(filepath.Join(dir, pauseFile))
	var p pause
	if err != nil || json.Unmarshal(text, &p) != nil {
		return ignoreNotExist(err)
	}
	if !now && !dead && uptime() < p.Deadline {
		return nil
	}
	// A Freezer that only hangs may yet wake and freeze, so its record stays.
	if err := p.thaw(); err != nil || !dead {
		return err
	}
	return ignoreNotExist(os.Remove(filepath.Join(dir, pauseFile)))
}

// Guard runs Check until the Freezer has come and gone. When ctx ends, so does any pause, and no other can start.
func Guard(ctx context.Context, dir string) error {
	lock, err := awaitLock(ctx, filepath.Join(dir, guardLock), os.O_CREATE)
	if err != nil {
		return err
	}
	for ctx.Err() == nil {
		gone := exists(filepath.Join(dir, startedFile)) && !isLocked(filepath.Join(dir, freezerLock))
		if err := Check(dir); err == nil && gone {
			break
		}
		time.Sleep(guardInterval)
	}
	return errors.Join(lock.Close(), End(dir))
}

// awaitLock returns a file that is locked until it is closed.
func awaitLock(ctx context.Context, path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := poll(ctx, func() bool { return tryLock(file) }); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

func isLocked(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	return lockedByOther(file)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func ignoreNotExist(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
