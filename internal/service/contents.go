package service

import (
	"context"
	"crypto/rand"
	"errors"
	"io"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/dump"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Contents is what a backup holds, in this process or behind the operator's server. Most methods are as archive.Backup's.
type Contents interface {
	// Recorded is the backup as its record has it.
	Recorded() *v1alpha1.Backup
	Report(ctx context.Context, withCaptured bool) (*v1alpha1.Report, error)
	List(ctx context.Context, visit func(v1alpha1.ObjectRef) error) error
	Download(ctx context.Context, out io.Writer) error
	// Diff takes another backup from the same call of ReadBackups.
	Diff(ctx context.Context, to Contents, visit func(archive.Change) error) error
	Losses() archive.Losses
	Volume(ctx context.Context, name string) (v1alpha1.VolumeResult, error)
	// ReadVolume lends out what filetree needs to list a Volume or, if extracted is set, to restore those paths of it.
	ReadVolume(ctx context.Context, v v1alpha1.VolumeResult, extracted *Paths, observer Observer, use func(filetree.Source) error) error
	// ExtractDump writes the dump of NAMESPACE/POD.
	ExtractDump(ctx context.Context, name string, out io.Writer, observer Observer) (v1alpha1.DumpResult, error)
	// Verify is VerifyRepository for this backup.
	Verify(ctx context.Context, percent int, reporter progress.Reporter) (*repository.VerifyResult, error)
}

// Paths are files and directories from a volume's root. None means all.
type Paths []string

// RestoreContents is what a restore has left.
type RestoreContents interface {
	Report(ctx context.Context) (*v1alpha1.Report, error)
}

// Opened is the Contents of a backup whose repository this process has open.
type Opened struct {
	*archive.Backup

	Repo *repository.Repository
}

// Recorded implements Contents.
func (o Opened) Recorded() *v1alpha1.Backup { return &o.Record.Backup }

// Diff implements Contents.
func (o Opened) Diff(ctx context.Context, to Contents, visit func(archive.Change) error) error {
	other, alike := to.(Opened)
	if !alike {
		return ErrApart
	}
	return archive.Diff(ctx, o.Backup, other.Backup, visit)
}

// ErrApart means that only one of two backups is behind the server.
var ErrApart = errors.New("the operator cannot read the location of one of the two backups")

// lease keeps the backup from being deleted while its data is read.
func (o Opened) lease(ctx context.Context, repo *repository.Repository, observer Observer) (release func()) {
	release, warning := o.Lease(ctx, repo, rand.Text())
	if warning != "" {
		Warn(observer, warning)
	}
	return release
}

// ReadVolume implements Contents.
func (o Opened) ReadVolume(ctx context.Context, v v1alpha1.VolumeResult, extracted *Paths, observer Observer, use func(filetree.Source) error) (err error) {
	repo := o.Repo
	if o.VolumeRepo != nil {
		if repo, err = o.VolumeRepo(ctx, v.Namespace); err != nil {
			return err
		}
	}
	if extracted != nil {
		defer o.lease(ctx, repo, observer)()
	}
	return use(repo)
}

// ExtractDump implements Contents.
func (o Opened) ExtractDump(ctx context.Context, name string, out io.Writer, observer Observer) (v1alpha1.DumpResult, error) {
	result, err := o.Dump(ctx, name)
	if err != nil {
		return result, err
	}
	defer o.lease(ctx, o.Repo, observer)()
	Warn(observer, result.Warnings...)
	stored, err := dump.Open(ctx, o.Repo, repository.SnapshotID(result.Snapshot))
	if err != nil {
		return result, err
	}
	result.Bytes = stored.Size
	return result, stored.Copy(ctx, out)
}

// Verify implements Contents.
func (o Opened) Verify(ctx context.Context, percent int, reporter progress.Reporter) (*repository.VerifyResult, error) {
	return verify(ctx, o.Repo, repository.VerifyOptions{Backups: []string{string(o.Recorded().UID)}, ReadDataPercent: percent}, reporter)
}
