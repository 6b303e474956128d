package service

import (
	"context"
	"crypto/rand"
	"io"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/dump"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// ExtractDump writes the dump of NAMESPACE/POD. Meanwhile a lease keeps the backup from being deleted.
func ExtractDump(ctx context.Context, b Backup, name string, out io.Writer, observer Observer) (v1alpha1.DumpResult, error) {
	result, err := b.Stored.Dump(ctx, name)
	if err != nil {
		return result, err
	}
	release, warning := b.Repo.Lease(ctx, string(b.Stored.Record.Backup.UID), rand.Text())
	defer release()
	if warning != "" {
		Warn(observer, warning)
	}
	Warn(observer, result.Warnings...)
	stored, err := dump.Open(ctx, b.Repo, repository.SnapshotID(result.Snapshot))
	if err != nil {
		return result, err
	}
	result.Bytes = stored.Size
	return result, stored.Copy(ctx, out)
}
