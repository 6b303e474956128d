package repository

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kopia/kopia/repo/format"

	"cofferdam.dev/cofferdam/internal/badinput"
)

// ChangePassword encrypts the master key with another password. Wherever it is interrupted, either the old or the new
// one opens the repository, and giving the new one as both finishes the change. Processes that have the
// repository open carry on, and so does r, but its Config keeps the old password.
func (r *Maintenance) ChangePassword(ctx context.Context, password string) error {
	if strings.TrimSpace(password) == "" {
		return badinput.Errorf("the new key is empty")
	}
	if r.config.ReadOnly {
		return ErrReadOnly
	}
	if err := r.ConfirmIdentity(ctx); err != nil {
		return err
	}
	current, err := findKeys(ctx, r.store, r.config.Password, r.keys)
	if err != nil {
		return explainOpen(ctx, r.config, err)
	}
	// The steps below overwrite the copies, so nothing may depend on those.
	if err := r.mendKeyBlobs(ctx, current); err != nil || password == current.password {
		return err
	}
	next, err := current.rewrap(ctx, password)
	if err != nil {
		return err
	}
	// The second write is the change. Until the third, opening takes the settings from their copy.
	return r.blobs.putAll(ctx,
		namedBlob{settingsBlob.copyID, next.settings}, namedBlob{keyBlob.id, next.key},
		namedBlob{settingsBlob.id, next.settings}, namedBlob{keyBlob.copyID, next.key})
}

// rewrap returns blobs that hold the same master key and settings, under another password.
func (k keys) rewrap(ctx context.Context, password string) (keyBlobs, error) {
	k, err := unlock(ctx, k.held.keyBlobs, k.password) // The change must not reach the keys that are in use.
	if err == nil {
		err = k.format.ChangePassword(ctx, password)
	}
	return k.held.keyBlobs, err
}

// keyFault is one of the four key blobs that does not hold what it should.
type keyFault struct {
	namedBlob

	// harmless is what an interrupted command leaves, as opposed to damage.
	harmless bool
}

func (f keyFault) String() string {
	if f.harmless {
		return fmt.Sprintf("the blob %s is missing or out of date", f.id)
	}
	return fmt.Sprintf("the blob %s is damaged or missing", f.id)
}

// keyFaults compares the key blobs with those that k was opened from. The originals come before the copies.
func (r *Maintenance) keyFaults(ctx context.Context, k keys) ([]keyFault, error) {
	const fewBytes = 8
	primary, err := readKeyBlobs(ctx, r.store, keyBlob.id, settingsBlob.id)
	if err != nil {
		return nil, err
	}
	spare, err := readKeyBlobs(ctx, r.store, keyBlob.copyID, settingsBlob.copyID)
	if err != nil {
		return nil, err
	}
	// The password was changed since k was read, and mending would undo that.
	if !bytes.Equal(primary.key, k.held.key) && !isDamagedKeyBlob(primary.key, k.held.key) {
		return nil, nil
	}
	var faults []keyFault
	compare := func(id string, have, want []byte, damaged bool) {
		if len(want) > 0 && !bytes.Equal(have, want) {
			faults = append(faults, keyFault{namedBlob{id, want}, !damaged})
		}
	}
	key, settings := k.held.key, k.held.settings
	compare(keyBlob.id, primary.key, key, true)
	compare(settingsBlob.id, primary.settings, settings, len(primary.settings) != len(settings) || differsSlightly(primary.settings, settings, fewBytes))
	compare(keyBlob.copyID, spare.key, key, len(spare.key) > 0 && isDamagedKeyBlob(spare.key, key))
	compare(settingsBlob.copyID, spare.settings, settings, differsSlightly(spare.settings, settings, fewBytes))
	return faults, nil
}

// currentKeyFaults is keyFaults for a repository whose password may have changed since it was opened. Then it finds none.
func (r *Maintenance) currentKeyFaults(ctx context.Context) ([]keyFault, error) {
	k, err := findKeys(ctx, r.store, r.config.Password, r.keys)
	switch {
	case isAccessError(err):
		return nil, err
	case errors.Is(err, format.ErrInvalidPassword):
		return nil, nil
	case err != nil, k.settingsLost: // Both copies have been damaged since.
		k = r.keys
	}
	return r.keyFaults(ctx, k)
}

func (r *Maintenance) mendKeyBlobs(ctx context.Context, k keys) error {
	faults, err := r.keyFaults(ctx, k)
	for i := 0; err == nil && i < len(faults); i++ {
		err = r.blobs.putAll(ctx, faults[i].namedBlob)
	}
	return err
}
