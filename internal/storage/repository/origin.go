package repository

import (
	"context"
	"slices"
	"time"
)

// servers are the addresses by which this client knows its store.
func (c Config) servers() []string {
	servers := []string{c.Location.Server()}
	for _, endpoint := range c.OtherEndpoints {
		if other, err := c.Location.WithEndpoint(endpoint); err == nil && !slices.Contains(servers, other.Server()) {
			servers = append(servers, other.Server())
		}
	}
	return servers
}

// IsOriginal reports whether a backup was made in this repository or has moved to it for good, so that its kept snapshots
// are this one's to delete. In doubt it reports false.
func (c *catalog) IsOriginal(ctx context.Context, uid string) (bool, error) {
	rec, err := c.record(ctx, backupRecords, uid)
	if err != nil {
		return false, err
	}
	if next, err := c.successor(ctx); err != nil || next != nil {
		return false, err
	}
	if rec.Moved {
		if unfinished, err := c.awaitsMove(ctx); err != nil || unfinished {
			return false, err
		}
	}
	return c.wasMadeHere(ctx, rec)
}

func (c *catalog) wasMadeHere(ctx context.Context, rec record) (bool, error) {
	switch {
	case rec.Copied, rec.Origin != "" && rec.Origin != c.config.Location.Place(), rec.Origin == "" && rec.Moved:
		return false, nil
	case len(rec.Servers) > 0:
		return slices.ContainsFunc(c.config.servers(), func(server string) bool { return slices.Contains(rec.Servers, server) }), nil
	}
	return c.wasStoredWhenWritten(ctx, rec)
}

// wasStoredWhenWritten judges a record that does not say where it was made. In the original, the store got the key
// before the backup ended, and the record when it was written. A copy got at least one of them later.
func (c *catalog) wasStoredWhenWritten(ctx context.Context, rec record) (bool, error) {
	const uploadTime = time.Minute
	for id, latest := range map[string]time.Time{keyBlob.id: rec.ended(), rec.blobs[0]: rec.Written.Add(uploadTime)} {
		found, err := c.blobs.list(ctx, id)
		if err != nil || len(found) == 0 || found[0].Modified.After(latest) {
			return false, err
		}
	}
	return !c.config.Location.Arrived(keyBlob.id).After(rec.ended()), nil
}
