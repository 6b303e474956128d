package operator

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Open opens a location's repository from this machine, with the key and credentials in its Secrets.
// local gives this machine's part: whether to write, the cache, transfer settings and further certificates.
func (o *Client) Open(ctx context.Context, l *v1alpha1.BackupStorageLocation, local repository.Config) (*repository.Repository, error) {
	if !local.ReadOnly {
		if err := checkAccess(l); err != nil {
			return nil, err
		}
	}
	repo, err := o.open(ctx, l, local)
	if !errors.Is(err, repository.ErrWrongKey) {
		return repo, err
	}
	interrupted := l.DeepCopy()
	interrupted.Spec.EncryptionKey = pendingKey(l)
	if repo, err = o.open(ctx, interrupted, local); err != nil {
		return nil, badinput.Errorf("%w: entry %q of Secret %s does not open the repository of location %s",
			repository.ErrWrongKey, l.Spec.EncryptionKey.Key, l.Spec.EncryptionKey.Name, l.Name)
	}
	if err := o.adoptKey(ctx, l, repo.Config().Password); err != nil {
		return nil, errors.Join(fmt.Errorf("finish an interrupted change of key: %w", err), repo.Close(ctx))
	}
	return repo, nil
}

// route is one way to a store.
type route func(context.Context, *v1alpha1.BackupStorageLocation, repository.Config) (*repository.Repository, error)

func (o *Client) open(ctx context.Context, l *v1alpha1.BackupStorageLocation, local repository.Config) (*repository.Repository, error) {
	config, err := location.Config(ctx, o.Cluster.Typed, l)
	if err != nil {
		return nil, err
	}
	dataPath := v1alpha1.DataPath{Transfer: local.Transfer}
	location.FillDataPath(&dataPath, l.Spec)
	config.ReadOnly, config.Cache, config.CacheDir, config.Transfer = local.ReadOnly, local.Cache, local.CacheDir, dataPath.Transfer
	config.Leases = local.Leases
	if len(local.CABundle) > 0 {
		config.CABundle = slices.Concat(config.CABundle, []byte("\n"), local.CABundle)
	}
	var failures []error
	for _, try := range o.routes(l.Spec, config.Location.Endpoint()) {
		repo, err := try(ctx, l, config)
		if err == nil || ctx.Err() != nil || errors.Is(err, repository.ErrWrongKey) || errors.Is(err, repository.ErrNotInitialized) {
			return repo, err
		}
		failures = append(failures, err)
	}
	return nil, fmt.Errorf("open location %s (if its store has another address from here, give the location a publicUrl): %w", l.Name, errors.Join(failures...))
}

// routes puts first what is likely to work, since finding out that a store is out of reach takes seconds.
func (o *Client) routes(spec v1alpha1.BackupStorageLocationSpec, endpoint string) []route {
	switch {
	case o.IsOperator:
		return []route{func(ctx context.Context, _ *v1alpha1.BackupStorageLocation, config repository.Config) (*repository.Repository, error) {
			return repository.Open(ctx, config)
		}}
	case spec.Config.PublicURL == "" && isInternal(endpoint):
		return []route{o.openRelayed}
	case spec.Credential == nil: // The operator has an identity that this machine may lack.
		return []route{o.openRelayed, openDirectly}
	default:
		return []route{openDirectly, o.openRelayed}
	}
}

func openDirectly(ctx context.Context, l *v1alpha1.BackupStorageLocation, config repository.Config) (*repository.Repository, error) {
	config, err := location.FromOutside(config, l.Spec)
	if err != nil {
		return nil, err
	}
	return repository.Open(ctx, config)
}

// isInternal reports whether an address may mean something else, or nothing, outside the cluster.
func isInternal(endpoint string) bool {
	parsed, err := url.Parse(endpoint)
	if err != nil || endpoint == "" {
		return false
	}
	host := strings.ToLower(strings.TrimSuffix(parsed.Hostname(), "."))
	if address, err := netip.ParseAddr(host); err == nil {
		return address.IsPrivate() || address.IsLinkLocalUnicast()
	}
	return host != "localhost" && !strings.Contains(host, ".") || strings.Contains(host+".", ".svc.")
}
