package disk

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// shelf is a subdirectory of the pool.
type shelf string

const (
	volumes   shelf = "volumes"
	snapshots shelf = "snapshots"
	groups    shelf = "groups"
	scratch   shelf = "tmp"

	imageFile  = "disk.img"
	recordFile = "meta.json"
	frozenFile = "frozen"
)

var (
	plainName = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,99}$`)
	hashedID  = regexp.MustCompile(`^_[0-9a-f]{40}$`)
)

// idFor turns any name into an ID that is safe as a file name. Plain names stay recognisable.
func idFor(name string) string {
	if plainName.MatchString(name) {
		return name
	}
	return fmt.Sprintf("_%.20x", sha256.Sum256([]byte(name)))
}

func validID(id string) bool { return plainName.MatchString(id) || hashedID.MatchString(id) }

func (k key) String() string {
	return fmt.Sprintf("%s %q", strings.TrimSuffix(string(k.shelf), "s"), k.id)
}

func (p *Pool) path(s shelf, names ...string) string {
	return filepath.Join(append([]string{p.dir, string(s)}, names...)...)
}

// exists is the check that every ID from outside passes before it becomes a path.
func (p *Pool) exists(k key) error {
	if validID(k.id) {
		if _, err := os.Stat(p.path(k.shelf, k.id)); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return fmt.Errorf("%s: %w on this node", k, ErrNotFound)
}

// unreadable explains a failure to read part of k. Only a missing directory counts as
// ErrNotFound, so that damage is never taken for a deletion.
func (p *Pool) unreadable(k key, cause error) error {
	if err := p.exists(k); err != nil {
		return err
	}
	return fmt.Errorf("%s is damaged: %w", k, cause)
}

func readRecord[T any](p *Pool, k key) (record T, err error) {
	if err := p.exists(k); err != nil {
		return record, err
	}
	data, err := os.ReadFile(p.path(k.shelf, k.id, recordFile))
	if err == nil {
		err = json.Unmarshal(data, &record)
	}
	if err != nil {
		return record, p.unreadable(k, err)
	}
	return record, nil
}

func (p *Pool) imageSize(k key) (int64, error) {
	info, err := os.Stat(p.path(k.shelf, k.id, imageFile))
	if err != nil {
		return 0, p.unreadable(k, err)
	}
	return info.Size(), nil
}

// ids returns the IDs on a shelf, in order.
func (p *Pool) ids(s shelf) ([]string, error) {
	entries, err := os.ReadDir(p.path(s))
	var ids []string
	for _, entry := range entries {
		if entry.IsDir() && validID(entry.Name()) {
			ids = append(ids, entry.Name())
		}
	}
	return ids, err
}

func list[T any](p *Pool, s shelf, read func(id string) (T, error)) ([]T, error) {
	ids, err := p.ids(s)
	if err != nil {
		return nil, err
	}
	var items []T
	for _, id := range ids {
		item, err := read(id)
		if errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, nil
}

func (p *Pool) remove(k key) error {
	if err := p.exists(k); err != nil {
		return ignoreNotFound(err)
	}
	doomed := p.path(scratch, rand.Text())
	if err := os.Rename(p.path(k.shelf, k.id), doomed); err != nil {
		return err
	}
	if err := syncPath(p.path(k.shelf)); err != nil {
		return err
	}
	// XFS frees an unlinked file in the background, but a truncated one at once, so the room is there on return.
	if err := os.Truncate(filepath.Join(doomed, imageFile), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return os.RemoveAll(doomed)
}

func ignoreNotFound(err error) error {
	if errors.Is(err, ErrNotFound) {
		return nil
	}
	return err
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer release(file)
	return file.Sync()
}

// draft is a volume, snapshot or group that is being built.
type draft struct {
	dir      string
	image    *os.File // nil for a group
	promised int64    // bytes held for the image until the draft is published or discarded
}

// newDraft starts a directory that will hold an image, and sets room aside for it.
func (p *Pool) newDraft(promised int64) (*draft, error) {
	p.space.Lock()
	defer p.space.Unlock()
	if err := p.checkRoom(promised); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(p.path(scratch), "")
	if err != nil {
		return nil, err
	}
	image, err := os.OpenFile(filepath.Join(dir, imageFile), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	d := &draft{dir: dir, image: image, promised: promised}
	p.drafts[d] = struct{}{}
	return d, nil
}

// discard ends a draft. It does no harm to one that was published.
func (p *Pool) discard(d *draft) {
	p.space.Lock()
	delete(p.drafts, d)
	p.space.Unlock()
	if d.image != nil {
		release(d.image)
	}
	if d.dir != "" {
		_ = os.RemoveAll(d.dir) // Open clears what stays
	}
}

// publish makes a draft durable and then visible as k.
func publish[T any](p *Pool, d *draft, k key, record T) error {
	data, err := json.Marshal(record)
	if err != nil {
		return err
	}
	recordPath := filepath.Join(d.dir, recordFile)
	if err := os.WriteFile(recordPath, append(data, '\n'), 0o600); err != nil {
		return err
	}
	if d.image != nil {
		if err := d.image.Sync(); err != nil {
			return err
		}
	}
	if err := errors.Join(syncPath(recordPath), syncPath(d.dir)); err != nil {
		return err
	}
	if err := p.shelve(d, k); err != nil {
		return err
	}
	return syncPath(p.path(k.shelf))
}

// shelve moves a draft's promise to its shelf in one step, so that it is always counted once.
func (p *Pool) shelve(d *draft, k key) error {
	p.space.Lock()
	defer p.space.Unlock()
	if err := os.Rename(d.dir, p.path(k.shelf, k.id)); err != nil {
		return err
	}
	d.dir = ""
	delete(p.drafts, d)
	return nil
}
