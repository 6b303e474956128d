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

// IsOriginal reports whether a backup was made in this repository, and not in one of which this is a copy.
// In doubt it reports false.
func (c *catalog) IsOriginal(ctx context.Context, uid string) (bool, error) {
	rec, err := c.record(ctx, backupRecords, uid)
	switch {
	case err != nil, rec.Copied, rec.Origin != "" && rec.Origin != c.config.Location.Place():
		return false, err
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
