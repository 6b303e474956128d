package run

import (
	"context"
	"log/slog"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// NewLease returns the one Lease by which a run shows that it is alive. Its movers, its hooks and
// its drill acquire it when they start, so a run with none of them sends no request. The caller releases it.
func (e Env) NewLease(run repository.Run) *lease.Lease {
	return lease.New(e.Platform().Typed, e.Home(), run)
}

// IsAlive reports whether a run is seen to renew its Lease, which may take some seconds. It proves
// nothing of one that is not: that run may be suspended, or past its volumes.
func (e Env) IsAlive(ctx context.Context, run repository.Run) bool {
	state, _ := lease.Judge(ctx, e.Platform().Typed, lease.Of(e.Home(), run))
	return state == lease.Alive
}

// HoldLease is StartMovers for a run that moves no data, and only has to show that it is alive.
func (e Env) HoldLease(ctx context.Context, held *lease.Lease, log *slog.Logger) (*mover.Runner, error) {
	return mover.Start(ctx, mover.Config{REST: e.Platform().REST, Namespace: e.Namespace, Repo: e.Repo, Run: held.Run(), Log: log, LeaseOnly: true, Guest: e.Tenant != nil}, held)
}
