// Package velero reads the backups in a bucket of Velero's, and imports them into a repository.
// It never writes to that bucket, and trusts nothing in it.
package velero

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	// DefaultPassword opens Velero's kopia repositories, unless its user chose another. It is public.
	DefaultPassword = "static-passw0rd" //nolint:gosec // See above.
	// PasswordVariable is the environment variable that overrides DefaultPassword.
	PasswordVariable = "COFFERDAM_VELERO_PASSWORD" //nolint:gosec // Only its name.

	backupsFolder = "backups"
	kopiaFolder   = "kopia"

	// parallelReads is how many small files are fetched at once.
	parallelReads = 16
)

// Bucket is one storage location of Velero's. It is safe for concurrent use.
type Bucket struct {
	config repository.Config
	tree   *repository.Tree

	mu           sync.Mutex
	repositories map[string]opened
}

// opened is the cached result of opening a kopia repository. A wrong password is
// cached too, since key derivation is slow.
type opened struct {
	repo *repository.Repository
	err  error
}

// Open returns the bucket at config's location. config.Password opens the kopia
// repositories, and defaults to DefaultPassword.
func Open(ctx context.Context, config repository.Config) (*Bucket, error) {
	config.Password, config.Foreign, config.ReadOnly = cmp.Or(config.Password, DefaultPassword), true, true
	if err := config.Validate(); err != nil {
		return nil, err
	}
	tree, err := repository.OpenTree(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("open Velero's bucket %s: %w", config, err)
	}
	return &Bucket{config: config, tree: tree, repositories: map[string]opened{}}, nil
}

// Close releases the bucket, and every repository that VolumeRepo gave.
func (b *Bucket) Close(ctx context.Context) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.tree.Close()
	for _, o := range b.repositories {
		if o.repo != nil {
			err = errors.Join(err, o.repo.Close(ctx))
		}
	}
	return err
}

// names returns the folders that may hold backups. It fails if there is none.
func (b *Bucket) names(ctx context.Context) ([]string, error) {
	names, err := b.tree.Folders(ctx, backupsFolder)
	switch {
	case errors.Is(err, repository.ErrNoBucket):
		return nil, badinput.Errorf("%s: %w", option.VeleroRepo, err)
	case err != nil:
		return nil, fmt.Errorf("list Velero's backups in %s: %w", b.config, err)
	case len(names) == 0:
		return nil, badinput.Errorf("there is no backup of Velero's in %s: give the bucket and prefix of its storage location, which hold the folder %s/", b.config, backupsFolder)
	}
	return names, nil
}

// Backups returns the backups as Velero describes them, without reading their archives.
// One whose description cannot be read has Err set.
func (b *Bucket) Backups(ctx context.Context) ([]repository.BackupRecord, error) {
	names, err := b.names(ctx)
	if err != nil {
		return nil, err
	}
	records := make([]repository.BackupRecord, len(names))
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for i, name := range names {
		group.Go(func() error {
			records[i] = b.summary(ctx, name)
			return context.Cause(ctx)
		})
	}
	return records, group.Wait()
}

// VolumeRepo returns the kopia repository in which Velero keeps one namespace's volume data.
func (b *Bucket) VolumeRepo(ctx context.Context, namespace string) (*repository.Repository, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	o, known := b.repositories[namespace]
	if !known {
		o.repo, o.err = b.openRepository(ctx, namespace)
		if o.err == nil || errors.Is(o.err, repository.ErrWrongKey) {
			b.repositories[namespace] = o
		}
	}
	return o.repo, o.err
}

func (b *Bucket) openRepository(ctx context.Context, namespace string) (_ *repository.Repository, err error) {
	if !validNamespace(namespace) {
		return nil, fmt.Errorf("%w: %.80q cannot be a namespace", repository.ErrNotInitialized, namespace)
	}
	config := b.config
	if config.Location, err = config.Location.Below(kopiaFolder, namespace); err != nil {
		return nil, err
	}
	repo, err := repository.Open(ctx, config)
	switch {
	case errors.Is(err, repository.ErrWrongKey):
		return nil, badinput.Errorf("%w for Velero's kopia repository %s: set %s to the repository-password of its Secret velero-repo-credentials",
			repository.ErrWrongKey, config, PasswordVariable)
	case errors.Is(err, repository.ErrNotInitialized):
		return nil, fmt.Errorf("%w at %s, where Velero keeps this namespace's volume data", repository.ErrNotInitialized, config)
	}
	return repo, err
}

func validNamespace(name string) bool { return len(validation.IsDNS1123Label(name)) == 0 }
