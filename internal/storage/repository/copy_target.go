package repository

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kopia/kopia/repo/blob"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// copyTerms say what a copy's place may hold.
type copyTerms struct {
	// rotated asks for a generation after the source's.
	rotated                  bool
	replaceUnused, mustExist bool
}

// openCopy opens r's copy at target, and makes it first if need be.
func (r *Maintenance) openCopy(ctx context.Context, target Config, terms copyTerms) (*Repository, error) {
	if r.config.Foreign {
		return nil, fmt.Errorf("copy another program's repository: %w", errors.ErrUnsupported)
	}
	if err := target.validateForInit(); err != nil {
		return nil, err
	}
	if here := r.config.Location; here.Holds(target.Location) && here.IsDirectory() || here == target.Location {
		return nil, notApart(target)
	}
	root, err := store.Open(ctx, target.Location, target.access())
	if err != nil {
		return nil, fmt.Errorf("repository %s: %w", target, err)
	}
	made, err := r.prepareCopy(ctx, target, root, terms)
	var to *Repository
	if err == nil {
		to, err = r.openPrepared(ctx, target, root, terms)
	}
	if err == nil {
		return to, nil
	}
	if made.key != nil {
		err = undoInit(ctx, root, made, err)
	}
	return nil, errors.Join(err, root.Close())
}

// openPrepared closes root if it fails, which only drops its idle connections.
func (r *Maintenance) openPrepared(ctx context.Context, target Config, root store.Root, terms copyTerms) (*Repository, error) {
	to, err := openWith(ctx, target, root, r.keys)
	if errors.Is(err, ErrWrongKey) {
		return nil, badinput.Errorf("%w for the repository at %s, which keeps its own when the source's is changed", ErrWrongKey, target)
	}
	if err != nil {
		return nil, err
	}
	// Unlike what prepareCopy read, this ID is authenticated.
	err = r.checkRelative(ctx, target, root, to.keys.format.UniqueID(), terms)
	switch {
	case err != nil:
	case !bytes.Equal(to.keys.format.GetHmacSecret(), r.keys.format.GetHmacSecret()):
		err = foreignTarget(target)
	case target.Lock != (ObjectLock{}) && target.Lock != to.blobs.lock:
		err = badinput.Errorf("the object lock of the repository at %s was settled when that was made, and cannot be changed", target)
	default:
		err = to.Maintenance().mendKeyBlobs(ctx, to.keys)
	}
	if err != nil {
		return nil, errors.Join(err, to.Close(ctx))
	}
	return to, nil
}

// checkRelative refuses the source itself, and for a rotation a place that was made without one.
func (r *Maintenance) checkRelative(ctx context.Context, target Config, root store.Root, id []byte, terms copyTerms) error {
	if bytes.Equal(id, r.keys.format.UniqueID()) {
		if err := r.checkApart(ctx, target, root); err != nil {
			return err
		}
	}
	switch {
	case !related(id, r.keys.format.UniqueID()):
		return foreignTarget(target)
	case terms.rotated && generationOf(id) <= r.keys.generation():
		return badinput.Errorf("%s holds a copy under a key from before: choose an empty or new directory or prefix", target)
	}
	return nil
}

func foreignTarget(target Config) error {
	return badinput.Errorf("%s holds %w: choose an empty or new directory or prefix", target, ErrOtherRepository)
}

// prepareCopy returns the key blobs of the repository that it began to write, if there was none.
func (r *Maintenance) prepareCopy(ctx context.Context, target Config, root store.Root, terms copyTerms) (made keyBlobs, err error) {
	id := r.keys.relativeID(terms.rotated)
	_, err = findID(ctx, root, func(found []byte) bool { return related(found, id) })
	replacing := terms.replaceUnused && errors.Is(err, ErrOtherRepository)
	switch {
	case err == nil:
		return made, nil
	case replacing:
		err = checkUnused(ctx, root)
	case errors.Is(err, ErrNotInitialized) && !terms.mustExist:
		err = checkVacantForCopy(ctx, target, root)
	}
	if err == nil {
		err = explainInit(target, store.Prove(ctx, root, target.Lock.from(time.Now())))
	}
	if err == nil && replacing {
		err = removeUnused(ctx, root)
	}
	if errors.Is(err, ErrOtherRepository) {
		return made, foreignTarget(target)
	}
	if err != nil {
		return made, err
	}
	if made, err = r.relativeKeyBlobs(ctx, target, id); err != nil {
		return keyBlobs{}, err
	}
	// Those steps took time, in which another client may have made a repository.
	if key, err := readIfAny(ctx, root, keyBlob.id); err != nil {
		return keyBlobs{}, err
	} else if key != nil {
		terms.replaceUnused = false
		return r.prepareCopy(ctx, target, root, terms)
	}
	// The copies follow once it is open.
	return made, explainInit(target, newBlobs(target, root, target.Lock).putAll(ctx, namedBlob{settingsBlob.id, made.settings}, namedBlob{keyBlob.id, made.key}, gateBlob(gateNew)))
}

func notApart(target Config) error {
	return badinput.Errorf("%s is the repository itself, or lies in it: choose another place", target)
}

// checkApart refuses r's own store by another name: another region, profile or endpoint, a link or a mount.
// If both list the key blob alike, it looks whether a write to one shows in the other.
func (r *Maintenance) checkApart(ctx context.Context, target Config, root store.Root) error {
	to := newBlobs(target, root, ObjectLock{})
	theirs, err := to.list(ctx, keyBlob.id)
	if err != nil {
		return err
	}
	ours, err := r.blobs.list(ctx, keyBlob.id)
	if err != nil || !slices.EqualFunc(ours, theirs, func(a, b store.Blob) bool { return a.Modified.Equal(b.Modified) }) {
		return err
	}
	probe := randomKey()
	if err := to.putAll(ctx, namedBlob{clockBlob, probe}); err != nil {
		return err
	}
	seen, err := readIfAny(ctx, store.Steady(r.direct), clockBlob)
	if bytes.Equal(seen, probe) {
		return notApart(target)
	}
	return err
}

// checkVacantForCopy lets pass what a kill leaves before the key is written.
func checkVacantForCopy(ctx context.Context, target Config, root store.Root) error {
	occupant, err := root.Occupant(ctx)
	if err != nil || occupant == "" {
		return err
	}
	if strings.HasPrefix(occupant, "kopia.") || strings.HasPrefix(occupant, ".shards") {
		stored, err := root.List(ctx, "")
		if err != nil || !slices.ContainsFunc(stored, func(b store.Blob) bool { return b.ID != settingsBlob.id && !store.IsProbe(b.ID) }) {
			return err
		}
	}
	return notEmpty(target, occupant)
}

// newBlobIDs are the blobs of a repository in which nothing was stored, but for its settings. They are removed in
// this order: without the key blob, what is left passes for an interrupted copy.
var newBlobIDs = []string{clockBlob, fillingBlob, movingBlob, gateNew, gatePruned, sentinelID, keyBlob.copyID, settingsBlob.copyID, keyBlob.id}

// checkUnused returns ErrOtherRepository if the store holds more than a new repository does.
func checkUnused(ctx context.Context, s store.Store) error {
	stored, err := s.List(ctx, "")
	if slices.ContainsFunc(stored, func(b store.Blob) bool {
		return b.ID != settingsBlob.id && !slices.Contains(newBlobIDs, b.ID) && !store.IsProbe(b.ID)
	}) {
		return ErrOtherRepository
	}
	return err
}

func removeUnused(ctx context.Context, s store.Store) error {
	if err := checkUnused(ctx, s); err != nil {
		return err
	}
	for _, id := range newBlobIDs {
		if err := s.Delete(ctx, id); err != nil {
			return blobError("delete", blob.ID(id), err)
		}
	}
	return nil
}
