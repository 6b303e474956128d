package direct

import (
	"cmp"
	"context"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/velero/convert"
)

// ConfigMigration asks for Velero's Schedules, locations and ConfigMaps as Cofferdam's.
type ConfigMigration struct {
	// FromFiles says to convert Manifests, and not what the cluster has in VeleroNamespace, which is "velero" if empty.
	FromFiles       bool
	Manifests       []convert.Manifest
	VeleroNamespace string
	// Repo, if it is a bucket, becomes the default location's repository.
	Repo repository.Location
	// Apply also creates the objects in the cluster.
	Apply bool
}

// MigrateConfig tells the Observer of each setting that has no equivalent. It returns results only with Apply.
func (s *Service) MigrateConfig(ctx context.Context, m ConfigMigration) (config *convert.Config, results []v1alpha1.ObjectResult, err error) {
	var cluster *kube.Cluster
	if m.Apply || !m.FromFiles {
		cluster, err = s.options.Connect()
	}
	if err == nil && !m.FromFiles {
		m.VeleroNamespace = cmp.Or(m.VeleroNamespace, "velero")
		m.Manifests, err = convert.FromCluster(ctx, cluster, m.VeleroNamespace)
	}
	if err != nil {
		return nil, nil, err
	}
	env := s.options.Env
	config, err = convert.Convert(m.Manifests, convert.Options{
		Namespace: env.Namespace, Key: v1alpha1.SecretKey{Name: install.KeySecret, Key: "key"}, Repo: m.Repo, PodEndpoint: env.PodEndpoint,
	})
	if err != nil {
		return nil, nil, err
	}
	for _, note := range config.Notes {
		s.options.Observer.Noticef("%s", note)
	}
	if len(config.Objects()) == 0 {
		return nil, nil, badinput.Errorf("nothing could be converted")
	}
	if m.Apply {
		results, err = config.Apply(ctx, cluster, env.Namespace, m.VeleroNamespace)
	}
	return config, results, err
}
