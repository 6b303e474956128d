package locations

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// defaultReadDataPercent has weekly verifications read all the data in ten weeks.
const defaultReadDataPercent = 10

// verify mends a location from its copy, and a copy from its original.
func (c *Reconciler) verify(ctx context.Context, l *v1alpha1.BackupStorageLocation, repo *repository.Repository) (string, error) {
	original, err := c.OriginalOf(ctx, l)
	if err != nil {
		return "", err
	}
	options := repository.VerifyOptions{ReadDataPercent: ptr.Deref(l.Spec.Maintenance.ReadDataPercent, defaultReadDataPercent)}
	if name := cmp.Or(original, l.Spec.Maintenance.CopyTo); name != "" {
		var other *repository.Repository
		defer func() {
			if other != nil {
				shared.CloseRepository(other)
			}
		}()
		options.MendFrom = func(ctx context.Context) (_ *repository.Repository, err error) {
			if other == nil {
				other, err = c.openRelative(ctx, repo, name)
			}
			return other, err
		}
	}
	result, err := repo.Maintenance().Verify(ctx, options)
	if err != nil {
		return "", err
	}
	if len(result.Mended) > 0 {
		c.Announce(l, false, "DamageMended", fmt.Sprintf("%s: %s", result.Mended[0].Message, strings.Join(result.Repairs, "; ")))
	}
	if options.ReadDataPercent > 0 {
		c.showDataRead(ctx, l, result.DataRead)
	}
	summary := c.passOn(l, location.Verify, result.Summary(), result.Warnings)
	if err = result.Err(); err != nil && len(result.Warnings) > 0 { // They say why it was not mended.
		err = fmt.Errorf("%w; %s", err, strings.Join(result.Warnings, "; "))
	}
	return summary, err
}

func (c *Reconciler) openRelative(ctx context.Context, repo *repository.Repository, name string) (*repository.Repository, error) {
	l, err := c.LocationNamed(ctx, name)
	if err != nil {
		return nil, err
	}
	config, err := c.Repos.Config(ctx, l)
	if err != nil {
		return nil, err
	}
	return repo.Maintenance().OpenRelative(ctx, config)
}

func (c *Reconciler) showDataRead(ctx context.Context, l *v1alpha1.BackupStorageLocation, read *repository.DataRead) {
	var shown *v1alpha1.DataRead
	if read != nil {
		if shown = (&v1alpha1.DataRead{Percent: read.Percent}); !read.Since.IsZero() {
			shown.Since = new(metav1.NewTime(read.Since))
		}
	}
	// The repository has it, so the next verification makes up for a failure.
	_, _ = shared.EditStatus(ctx, c.Operator, l, func(live *v1alpha1.BackupStorageLocation) { live.Status.DataRead = shown })
}
