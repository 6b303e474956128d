// Package scope tells what a backup would select, without running one.
package scope

import (
	"context"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/userfile"
)

// Scope is one reading of what there is for backups to select.
type Scope struct {
	env        run.Env
	Catalog    *kube.Catalog
	Namespaces []kube.Object
}

// Read needs env's Cluster and Namespace.
func Read(ctx context.Context, env run.Env) (s Scope, err error) {
	s.env = env
	if s.Namespaces, err = env.Cluster.ListAll(ctx, kube.NamespacesPath); err == nil {
		s.Catalog, err = env.Cluster.Discover(ctx)
	}
	return s, err
}

// FilterOf returns what a backup would select whose object is in a namespace. A usage error is one for which that backup would fail.
func (s Scope) FilterOf(ctx context.Context, namespace string, spec v1alpha1.BackupSpec) (*policy.Filter, error) {
	text, err := userfile.Load(ctx, s.env.Cluster.Typed, namespace, spec.ResourcePolicy)
	if err != nil {
		return nil, err
	}
	document, err := policy.ParseDocument(text)
	if err != nil {
		return nil, badinput.Mark(err)
	}
	known := policy.Known{Resources: s.Catalog.Resources, UnavailableGroups: s.Catalog.Unavailable}
	for _, namespace := range s.Namespaces {
		known.Namespaces = append(known.Namespaces, namespace.Name)
	}
	return policy.NewFilter(spec.Selection, spec.ScopedResources, document, known)
}
