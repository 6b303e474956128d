package remote

import (
	"context"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/operator"
	"cofferdam.dev/cofferdam/internal/policy"
)

// CheckSelection returns a usage error if a backup would fail now for what it selects. Any other error means that this user cannot tell.
func (o *Operator) CheckSelection(ctx context.Context, spec v1alpha1.BackupSpec) error {
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	namespaces, err := o.Cluster.ListAll(ctx, kube.NamespacesPath)
	if err != nil {
		return err
	}
	catalog, err := o.Cluster.Discover(ctx)
	if err != nil {
		return err
	}
	known := policy.Known{Resources: catalog.Resources, UnavailableGroups: catalog.Unavailable}
	for _, namespace := range namespaces {
		known.Namespaces = append(known.Namespaces, namespace.Name)
	}
	_, err = operator.FilterOf(ctx, o.Cluster.Typed, o.Namespace, spec, known)
	return err
}
