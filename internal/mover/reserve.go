package mover

import (
	"context"
	"fmt"
	"slices"

	"cofferdam.dev/cofferdam/internal/mover/mark"
)

// Reserve makes this run, until it is closed, the only one that may stop and start the
// workloads of these namespaces. Otherwise a second restore in place would find them stopped,
// and start them under the first one's movers. What a dead run left there is removed.
func (r *Runner) Reserve(ctx context.Context, namespaces []string) error {
	// Written before the others are read, so that of two runs at least one sees the other.
	if err := r.lease.reserve(ctx, namespaces); err != nil {
		return fmt.Errorf("renew the run's Lease: %w", err)
	}
	others, err := r.otherLeases(ctx)
	if err != nil {
		return err
	}
	for i := range others {
		other := &others[i]
		reserved := splitList(other.Annotations[mark.ReservedNamespaces])
		shared := slices.IndexFunc(reserved, func(namespace string) bool { return slices.Contains(namespaces, namespace) })
		if shared < 0 {
			continue
		}
		alive, err := r.takeOver(ctx, other)
		if err != nil {
			return err
		}
		if alive {
			return fmt.Errorf("another run, %s, is restoring in place in %s: let it finish first", other.Annotations[mark.Run], reserved[shared])
		}
	}
	return nil
}
