package repository

import (
	"context"

	"github.com/kopia/kopia/repo/blob"
)

// Info describes a repository.
type Info struct {
	Location      string `json:"location"`
	ID            string `json:"id"`
	FormatVersion int    `json:"formatVersion"`
	Hash          string `json:"hash"`
	Encryption    string `json:"encryption"`
	Backups       int    `json:"backups"`
	Restores      int    `json:"restores"`
	Blobs         int    `json:"blobs"`
	StoredBytes   int64  `json:"storedBytes"`
	// UnfinishedBackups are newest first.
	UnfinishedBackups []UnfinishedBackup `json:"unfinishedBackups,omitempty"`
	// Warnings name damage that was passed over.
	Warnings []string `json:"warnings,omitempty"`
}

// Info lists the whole store.
func (r *Repository) Info(ctx context.Context) (Info, error) {
	backups, err := r.records(ctx, backupRecords)
	if err != nil {
		return Info{}, err
	}
	restores, err := r.records(ctx, restoreRecords)
	if err != nil {
		return Info{}, err
	}
	stored, err := blob.ListAllBlobs(ctx, r.blobs, "")
	if err != nil {
		return Info{}, plainly(err)
	}
	f := r.codec.format
	info := Info{
		Location: r.config.Location.String(), ID: r.ID(), FormatVersion: FormatVersion,
		Hash: f.GetHashFunction(), Encryption: f.GetEncryptionAlgorithm(),
		Backups: len(backups), Restores: len(restores), Blobs: len(stored), StoredBytes: blob.TotalLength(stored),
	}
	if info.UnfinishedBackups, err = r.unfinishedBackups(ctx, backups); err != nil {
		return Info{}, err
	}
	if info.Warnings, err = r.formatWarnings(ctx); err != nil {
		return Info{}, err
	}
	if damage := r.manifests.firstDamage(); damage != nil {
		info.Warnings = append(info.Warnings, damage.Error())
	}
	for _, rec := range append(backups, restores...) {
		if rec.damage != nil {
			info.Warnings = append(info.Warnings, rec.damage.Error())
		}
	}
	return info, nil
}
