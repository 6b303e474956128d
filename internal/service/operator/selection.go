package operator

import (
	"context"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/engine/scope"
)

// CheckSelection returns a usage error if a backup would fail now for what it selects. Any other error means that this user cannot tell.
func (o *Client) CheckSelection(ctx context.Context, spec v1alpha1.BackupSpec) error {
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	found, err := scope.Read(ctx, run.Env{Cluster: o.Cluster, Namespace: o.Namespace})
	if err == nil {
		_, err = found.FilterOf(ctx, o.Namespace, spec)
	}
	return err
}
