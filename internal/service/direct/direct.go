// Package direct is the service in direct mode: it does the work in this process, on one repository.
package direct

import (
	"cmp"
	"context"
	"errors"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Options say where a Service works. The functions are called only when a request needs them.
type Options struct {
	// Env lacks Cluster, Repo and Progress.
	Env      run.Env
	Observer service.Observer
	// Repository says how to open it. For service.AddBackups it may first make one, and then reports so.
	Repository func(context.Context, service.Access) (config repository.Config, created bool, err error)
	// Connect reaches the cluster. HasCluster reports whether any is configured.
	Connect    func() (*kube.Cluster, error)
	HasCluster func() bool
	// Policies, if set, returns the retention rules of the cluster's Schedules.
	Policies func(context.Context) (catalog.Policies, error)
}

// Service implements service.Service.
type Service struct {
	service.Maintenance

	options Options
	repos   service.Pool
}

var _ service.Service = (*Service)(nil)

// New opens nothing yet.
func New(options Options) *Service {
	options.Env.Progress = options.Observer
	s := &Service{options: options, repos: service.Pool{Observer: options.Observer}}
	s.Maintenance = service.Maintenance{Open: s.OpenRepository}
	return s
}

// Close implements service.Service.
func (s *Service) Close(ctx context.Context) { s.repos.Close(ctx) }

// InitRepository implements service.Repositories.
func (s *Service) InitRepository(ctx context.Context, lock repository.ObjectLock) (repository.Location, error) {
	config, created, err := s.options.Repository(ctx, service.AddBackups)
	if err != nil || created {
		return repository.Location{}, err
	}
	config.Lock = lock
	return config.Location, service.MarkOpenError(repository.Init(ctx, config))
}

// OpenRepository implements service.Repositories.
func (s *Service) OpenRepository(ctx context.Context, access service.Access) (env run.Env, err error) {
	env = s.options.Env
	env.Repo, err = s.open(ctx, access, "")
	return env, err
}

// open uses key, if set, in place of the configured one.
func (s *Service) open(ctx context.Context, access service.Access, key string) (*repository.Repository, error) {
	return s.repos.Open("", access, func(access service.Access) (*repository.Repository, error) {
		config, _, err := s.options.Repository(ctx, access)
		if err != nil {
			return nil, err
		}
		config.Password, config.ReadOnly, config.Leases = cmp.Or(key, config.Password), access == service.ReadOnly, true
		return repository.Open(ctx, config)
	})
}

// openWithCluster looks at the kubeconfig first, so that a mistake in it makes no repository.
func (s *Service) openWithCluster(ctx context.Context, access service.Access) (run.Env, error) {
	cluster, err := s.options.Connect()
	if err != nil {
		return run.Env{}, err
	}
	env, err := s.OpenRepository(ctx, access)
	env.Cluster = cluster
	return env, err
}

// ChangeKey implements service.Repositories.
func (s *Service) ChangeKey(ctx context.Context, key string) (repository.Location, error) {
	repo, err := s.open(ctx, service.ReadWrite, "")
	if errors.Is(err, repository.ErrWrongKey) {
		// An interrupted change may have got as far as the new key.
		if retried, retryErr := s.open(ctx, service.ReadWrite, key); !errors.Is(retryErr, repository.ErrWrongKey) {
			repo, err = retried, retryErr
		}
	}
	if err != nil {
		return repository.Location{}, err
	}
	return repo.Config().Location, repo.Maintenance().ChangePassword(ctx, key)
}

// MoveRepository implements service.Repositories.
func (s *Service) MoveRepository(ctx context.Context, move service.Move) (repository.MoveResult, error) {
	env, err := s.OpenRepository(ctx, service.WriteIfAble)
	if err != nil {
		return repository.MoveResult{}, err
	}
	return move.Run(ctx, env.Repo, s.options.Observer)
}

func refuseCancel(noun string) error {
	return badinput.Errorf("without the operator a %s runs inside the command that made it: press Ctrl-C there, or send that process SIGTERM", noun)
}
