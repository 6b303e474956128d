package server

import (
	"context"
	"log/slog"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/direct"
	"cofferdam.dev/cofferdam/internal/service/operator"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

func (c *call) envAt(l *v1alpha1.BackupStorageLocation) run.Env {
	env := c.Env
	env.PodEndpoint, env.Progress = location.Endpoint(l.Spec), c.answer
	return env
}

// inArchive asks the repository that the operator has open. It is for administrators.
func inArchive[T any](ctx context.Context, c *call, place wire.Place, ask func(service.Archive, context.Context) (T, error)) (result T, err error) {
	err = c.UseFor(ctx, c.namespace, place.Location, func(l *v1alpha1.BackupStorageLocation, repo *repository.Repository) (err error) {
		result, err = ask(direct.Archive{Repo: repo, Env: func(context.Context) run.Env { return c.envAt(l) }}, ctx)
		return err
	})
	return result, err
}

// inService does what the command line would, with a client of the repository of its own: that can be one
// that only reads, and pruning counts the operator's runs as others' work.
func inService[T any](ctx context.Context, c *call, place wire.Place, ask func(*operator.Service, context.Context) (T, error)) (none T, _ error) {
	c.audit(ctx, true, slog.String("location", place.Location))
	client, err := operator.New(c.Env.Cluster, c.namespace)
	if err != nil {
		return none, err
	}
	client.IsOperator = true
	s := operator.NewService(client, operator.Options{
		Observer: c.answer, Location: place.Location, Env: c.Env, Local: func() (repository.Config, error) { return repository.Config{}, nil },
	})
	defer s.Close(context.WithoutCancel(ctx))
	return ask(s, ctx)
}

func probe(ctx context.Context, c *call, place wire.Place, _ func(wire.None) error) (wire.None, error) {
	return inArchive(ctx, c, place, func(service.Archive, context.Context) (wire.None, error) { return wire.None{}, nil })
}

func listRestores(ctx context.Context, c *call, request wire.Listing, emit func(v1alpha1.Restore) error) (wire.Page, error) {
	all, err := inArchive(ctx, c, request.Place, service.Archive.Restores)
	if err != nil {
		return wire.Page{}, err
	}
	return emitPage(all, request.Paging, emit)
}

func listLeased(ctx context.Context, c *call, place wire.Place, emit func(string) error) (wire.None, error) {
	return inArchive(ctx, c, place, func(a service.Archive, ctx context.Context) (none wire.None, _ error) {
		backups, err := a.Backups(ctx)
		if err != nil {
			return none, err
		}
		leased, err := a.Leased(ctx)
		for i := 0; err == nil && i < len(backups); i++ {
			if uid := string(backups[i].UID); leased(uid) {
				err = emit(uid)
			}
		}
		return none, err
	})
}

func listHoldings(ctx context.Context, c *call, ref wire.Ref, emit func(service.Holding) error) (wire.None, error) {
	return inArchive(ctx, c, ref.Place, func(a service.Archive, ctx context.Context) (none wire.None, _ error) {
		all, err := a.Holdings(ctx, ref.Key)
		for i := 0; err == nil && i < len(all); i++ {
			err = emit(all[i])
		}
		return none, err
	})
}

func deleteRestore(ctx context.Context, c *call, ref wire.Ref, _ func(wire.None) error) (wire.None, error) {
	l, err := c.LocationNamed(ctx, ref.Location)
	if err == nil {
		err = c.CheckWritable(ctx, l) // A copy is to keep its original's records.
	}
	if err != nil {
		return wire.None{}, err
	}
	c.audit(ctx, true, slog.String("restore", ref.Key))
	return inArchive(ctx, c, ref.Place, func(a service.Archive, ctx context.Context) (wire.None, error) {
		return wire.None{}, a.DeleteRestore(ctx, ref.Key)
	})
}

func runDrill(ctx context.Context, c *call, request wire.DrillRequest, _ func(wire.None) error) (wire.DrillResult, error) {
	c.audit(ctx, true, slog.String("backup", request.Key))
	result, err := inArchive(ctx, c, request.Place, func(a service.Archive, ctx context.Context) (drill.Result, error) {
		return a.Drill(ctx, request.Key, request.Options)
	})
	return wire.DrillResult{Summary: result, Report: result.Report, Litter: result.Litter}, err
}

func verifyBackup(ctx context.Context, c *call, request wire.Verification, _ func(wire.None) error) (*repository.VerifyResult, error) {
	return inService(ctx, c, request.Place, func(s *operator.Service, ctx context.Context) (result *repository.VerifyResult, err error) {
		env, err := s.OpenRepository(ctx, service.ReadOnly)
		if err != nil {
			return nil, err
		}
		b := direct.OpenBackup(ctx, env.Repo, request.Key)
		if err := b.Err(); err != nil {
			return nil, err
		}
		return b.Stored.Verify(ctx, request.ReadDataPercent, c.answer)
	})
}

func describe(ctx context.Context, c *call, place wire.Place, _ func(wire.None) error) (repository.Info, error) {
	return inService(ctx, c, place, (*operator.Service).DescribeRepository)
}

func verify(ctx context.Context, c *call, request wire.Verification, _ func(wire.None) error) (*repository.VerifyResult, error) {
	return inService(ctx, c, request.Place, func(s *operator.Service, ctx context.Context) (*repository.VerifyResult, error) {
		return s.VerifyRepository(ctx, service.Verification{ReadDataPercent: request.ReadDataPercent, OnlyRead: request.OnlyRead})
	})
}

func prune(ctx context.Context, c *call, request wire.PruneRequest, _ func(wire.None) error) (repository.PruneResult, error) {
	return inService(ctx, c, request.Place, func(s *operator.Service, ctx context.Context) (repository.PruneResult, error) {
		return s.PruneRepository(ctx, request.PruneOptions)
	})
}

func salvage(ctx context.Context, c *call, place wire.Place, _ func(wire.None) error) (repository.SalvageResult, error) {
	return inService(ctx, c, place, (*operator.Service).SalvageRepository)
}

// changeKey goes on if its client leaves, so that the Secret and the repository stay in step.
func changeKey(_ context.Context, c *call, request wire.KeyChange, _ func(wire.None) error) (wire.None, error) {
	return inService(c.Life, c, request.Place, func(s *operator.Service, ctx context.Context) (wire.None, error) {
		_, err := s.ChangeKey(ctx, request.Key)
		return wire.None{}, err
	})
}
