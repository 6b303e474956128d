package operator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/remote"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Options are the caller's side of a Service.
type Options struct {
	Observer service.Observer
	// Location narrows requests to one location. Without it they are about all, or about the default one.
	Location string
	// Env is for the work that is done in this process, such as a dry run. The operator's own settings take the
	// place of those in it, but for the Overrides.
	Env       run.Env
	Overrides Overrides
	// Local returns this machine's part of a repository's Config: the cache, transfer settings and further certificates.
	Local func() (repository.Config, error)
}

// Overrides marks the settings in Env that the user gave for this request. Each is empty, or what the user calls that setting.
type Overrides struct{ Image, ClusterName, KubeletDir, PodEndpoint string }

// Refuse returns an error if there are any. Work that the operator does goes by its own settings.
func (o Overrides) Refuse() error {
	if o.PodEndpoint != "" && cmp.Or(o.Image, o.ClusterName, o.KubeletDir) == "" {
		return badinput.Errorf("%s cannot apply here: the operator takes it from the location, which cofferdam backup-location set changes", o.PodEndpoint)
	}
	return o.RefuseInstalled()
}

// RefuseInstalled is Refuse for the settings that belong to the installation.
func (o Overrides) RefuseInstalled() error {
	if name := cmp.Or(o.Image, o.ClusterName, o.KubeletDir); name != "" {
		return badinput.Errorf("%s cannot apply here: the operator has its own, which cofferdam install changes", name)
	}
	return nil
}

// Service implements service.Service, service.Schedules and service.Locations.
type Service struct {
	service.Maintenance

	client  *Client
	options Options
	repos   service.Pool
	// behind has the locations that the server was asked for: nil for one that it cannot serve.
	behind map[string]*remote.Archive
}

var (
	_ service.Service   = (*Service)(nil)
	_ service.Schedules = (*Service)(nil)
	_ service.Locations = (*Service)(nil)
)

// NewService sends no request.
func NewService(client *Client, options Options) *Service {
	options.Env.Progress = options.Observer
	s := &Service{client: client, options: options, repos: service.Pool{Observer: options.Observer}, behind: map[string]*remote.Archive{}}
	s.Maintenance = service.Maintenance{Open: s.OpenRepository}
	return s
}

// Close implements service.Service.
func (s *Service) Close(ctx context.Context) { s.repos.Close(ctx) }

func (s *Service) noticef(format string, args ...any) { s.options.Observer.Noticef(format, args...) }

func (s *Service) warnIfDown(ctx context.Context) {
	if s.client.Down(ctx) {
		s.noticef("Warning: the operator has no working pod, so nothing happens until it has; see cofferdam doctor.")
	}
}

// installedEnv has the settings of the operator's Deployment. A user who may not read that keeps their own,
// and movers, should any be needed, then say what they lack.
func (s *Service) installedEnv(ctx context.Context) run.Env {
	env, overrides := s.options.Env, s.options.Overrides
	if installation, _ := install.Find(ctx, s.client.Cluster, s.client.Namespace); installation != nil {
		setUnless(overrides.Image, &env.Image, installation.Image)
		setUnless(overrides.ClusterName, &env.ClusterName, cmp.Or(installation.ClusterName, service.DefaultClusterName))
		setUnless(overrides.KubeletDir, &env.KubeletDir, installation.KubeletDir)
	}
	return env
}

// envAt has the settings with which the operator would work in a location, for work that is done here in its place.
func (s *Service) envAt(ctx context.Context, l *v1alpha1.BackupStorageLocation) run.Env {
	env := s.installedEnv(ctx)
	env.Cluster = s.client.Cluster
	setUnless(s.options.Overrides.PodEndpoint, &env.PodEndpoint, location.Endpoint(l.Spec))
	return env
}

func setUnless(override string, setting *string, value string) {
	if override == "" {
		*setting = value
	}
}

// InitRepository implements service.Repositories, by saying that the operator does it.
func (s *Service) InitRepository(ctx context.Context, _ repository.ObjectLock) (repository.Location, error) {
	l, err := s.client.Location(ctx, s.options.Location)
	if err != nil {
		return repository.Location{}, err
	}
	return repository.Location{}, badinput.Errorf("the operator makes the repository of location %s itself, and finds it %s; for another, use cofferdam backup-location create, or give %s",
		l.Name, phaseOfLocation(l), option.Repo)
}

// OpenRepository implements service.Repositories.
func (s *Service) OpenRepository(ctx context.Context, access service.Access) (run.Env, error) {
	l, err := s.client.Location(ctx, s.options.Location)
	if err != nil {
		return run.Env{}, err
	}
	env := s.envAt(ctx, l)
	env.Cluster = nil
	env.Repo, err = s.open(ctx, l, access)
	return env, err
}

// ChangeKey implements service.Repositories. It keeps the location's Secret in step.
func (s *Service) ChangeKey(ctx context.Context, key string) (repository.Location, error) {
	l, err := s.client.Location(ctx, s.options.Location)
	if err != nil {
		return repository.Location{}, err
	}
	if behind := s.behindServer(ctx, l); behind != nil {
		where, _ := location.URL(l.Spec) // The operator has opened it.
		return where, behind.ChangeKey(ctx, key)
	}
	repo, err := s.open(ctx, l, service.ReadWrite)
	if err == nil {
		err = s.client.ChangeKey(ctx, l, key, func() error { return repo.Maintenance().ChangePassword(ctx, key) })
	}
	if err != nil {
		return repository.Location{}, err
	}
	s.noticef("Secret %s has the new key, and keeps the old one for copies of the repository. If Helm or another tool writes that Secret, give it the new key too.", l.Spec.EncryptionKey.Name)
	return repo.Config().Location, nil
}

func (s *Service) open(ctx context.Context, l *v1alpha1.BackupStorageLocation, access service.Access) (*repository.Repository, error) {
	return s.repos.Open(l.Name, access, func(access service.Access) (*repository.Repository, error) {
		local, err := s.options.Local()
		if err == nil && access == service.AddBackups {
			err = s.client.CheckWritable(ctx, l)
		}
		if err != nil {
			return nil, err
		}
		local.ReadOnly, local.Leases = access == service.ReadOnly, l.Spec.AccessMode != v1alpha1.AccessReadOnly
		return s.client.Open(ctx, l, local)
	})
}

// openIfAble returns nil, with a warning, for a request that can make do with the operator's objects.
func (s *Service) openIfAble(ctx context.Context, l *v1alpha1.BackupStorageLocation) service.Archive {
	var records service.Archive
	err := errors.New(l.Status.Message)
	if l.Status.Phase == v1alpha1.LocationAvailable && l.Status.RepositoryID == "" { // It is a copy that has yet to be made.
		return nil
	}
	if l.Status.Phase != v1alpha1.LocationUnavailable {
		records, err = s.archiveOf(ctx, l, service.ReadOnly)
	}
	if err != nil && !errors.Is(err, repository.ErrNotInitialized) {
		s.noticef("Warning: only the operator's objects count for location %s, as its repository cannot be read: %v", l.Name, err)
	}
	return records
}

// searchedLocations returns the one in the options, or else all that have a repository, with the default one first.
// A tenant has one archive, and no location.
func (s *Service) searchedLocations(ctx context.Context) (chosen []*v1alpha1.BackupStorageLocation, _ error) {
	if s.client.IsTenant {
		return []*v1alpha1.BackupStorageLocation{nil}, nil
	}
	first, err := s.client.Location(ctx, s.options.Location)
	if err == nil {
		chosen = append(chosen, first)
	}
	if s.options.Location != "" {
		return chosen, err
	}
	all, err := s.client.Locations.List(ctx)
	return append(chosen, slices.DeleteFunc(all, func(other *v1alpha1.BackupStorageLocation) bool {
		return other.Status.RepositoryID == "" || len(chosen) > 0 && other.Name == first.Name
	})...), err
}

// phaseOfLocation is a location's phase, with the reason for a bad one.
func phaseOfLocation(l *v1alpha1.BackupStorageLocation) string {
	if l.Status.Phase == v1alpha1.LocationUnavailable {
		return string(l.Status.Phase) + ": " + l.Status.Message
	}
	return cmp.Or(string(l.Status.Phase), "not tried yet")
}
