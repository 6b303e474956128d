package operator

import (
	"context"
	"errors"
	"fmt"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/direct"
	"cofferdam.dev/cofferdam/internal/service/remote"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// This file chooses between the operator's server, which keeps the key, and this machine, which then reads the key from its Secret.

// behindServer returns nil if an administrator's request has to do without the server. That is so on the worst days,
// when the operator is down or cannot read the location, and for settings that only this machine can follow.
func (s *Service) behindServer(ctx context.Context, l *v1alpha1.BackupStorageLocation) *remote.Archive {
	local, err := s.options.Local()
	if s.client.IsOperator || err != nil || l.Status.Phase == v1alpha1.LocationUnavailable || s.options.Overrides != (Overrides{}) || local.Transfer.Bandwidth != nil {
		return nil
	}
	connection, err := s.client.server(ctx)
	if errors.Is(err, remote.ErrNoServer) || err == nil && !connection.MayRead {
		return nil
	}
	behind, known := s.behind[l.Name]
	if known {
		return behind
	}
	if behind = (&remote.Archive{Client: connection, Place: wire.Place{Location: l.Name}, Observer: s.options.Observer, Transfer: local.Transfer}); err == nil {
		err = behind.Probe(ctx)
	}
	if err != nil {
		if behind = nil; ctx.Err() == nil {
			s.noticef("Warning: this machine reads the key of location %s, as the operator cannot serve it: %v", l.Name, err)
		}
	}
	s.behind[l.Name] = behind
	return behind
}

// tenantsArchive has no other way.
func (s *Service) tenantsArchive(ctx context.Context) (remote.Archive, error) {
	connection, err := s.client.server(ctx)
	if err != nil {
		return remote.Archive{}, fmt.Errorf("the operator does not answer: %w", err)
	}
	local, err := s.options.Local()
	return remote.Archive{Client: connection, Observer: s.options.Observer, Transfer: local.Transfer}, err
}

// archiveOf returns a location's records. A tenant has no location.
func (s *Service) archiveOf(ctx context.Context, l *v1alpha1.BackupStorageLocation, access service.Access) (service.Archive, error) {
	if s.client.IsTenant {
		return s.tenantsArchive(ctx)
	}
	if behind := s.behindServer(ctx, l); behind != nil {
		return behind, nil
	}
	repo, err := s.open(ctx, l, access)
	if err != nil {
		return nil, err
	}
	return direct.Archive{Repo: repo, Env: func(ctx context.Context) run.Env { return s.envAt(ctx, l) }}, nil
}

// keeper is what looks after a repository.
type keeper interface {
	DescribeRepository(ctx context.Context) (repository.Info, error)
	VerifyRepository(ctx context.Context, request service.Verification) (*repository.VerifyResult, error)
	PruneRepository(ctx context.Context, options repository.PruneOptions) (repository.PruneResult, error)
	SalvageRepository(ctx context.Context) (repository.SalvageResult, error)
}

func (s *Service) keeper(ctx context.Context) keeper {
	if l, err := s.client.Location(ctx, s.options.Location); err == nil { // Opening it tells of an error.
		if behind := s.behindServer(ctx, l); behind != nil {
			return behind
		}
	}
	return s.Maintenance
}

// DescribeRepository implements service.Repositories.
func (s *Service) DescribeRepository(ctx context.Context) (repository.Info, error) {
	return s.keeper(ctx).DescribeRepository(ctx)
}

// VerifyRepository implements service.Repositories. A copy to mend from is reached from this machine.
func (s *Service) VerifyRepository(ctx context.Context, request service.Verification) (*repository.VerifyResult, error) {
	if request.MendFrom != nil {
		return s.Maintenance.VerifyRepository(ctx, request)
	}
	return s.keeper(ctx).VerifyRepository(ctx, request)
}

// PruneRepository implements service.Repositories.
func (s *Service) PruneRepository(ctx context.Context, options repository.PruneOptions) (repository.PruneResult, error) {
	return s.keeper(ctx).PruneRepository(ctx, options)
}

// SalvageRepository implements service.Repositories.
func (s *Service) SalvageRepository(ctx context.Context) (repository.SalvageResult, error) {
	return s.keeper(ctx).SalvageRepository(ctx)
}
