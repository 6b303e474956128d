package mover

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/data/lease"
)

// Reserve makes this run, until its Lease is released, the only one that may stop and start the
// workloads of these namespaces. Otherwise a second restore in place would find them stopped,
// and start them under the first one's movers. What a dead run left there is removed.
func (r *Runner) Reserve(ctx context.Context, namespaces []string) error {
	// Written before the others are read, so that of two runs at least one sees the other.
	if err := r.lease.Reserve(ctx, namespaces); err != nil {
		return fmt.Errorf("renew the run's Lease: %w", err)
	}
	others, err := r.otherRuns(ctx)
	if err != nil {
		return err
	}
	for _, other := range others {
		reserved := other.Reserved()
		shared := slices.IndexFunc(reserved, func(namespace string) bool { return slices.Contains(namespaces, namespace) })
		if shared < 0 {
			continue
		}
		alive, err := r.removeIfDead(ctx, other)
		if err != nil {
			return err
		}
		if alive {
			return fmt.Errorf("another run, %s, is restoring in place in %s: let it finish first", other.RunName(), reserved[shared])
		}
	}
	return nil
}

// RestoringInPlace returns the name of a live run that has reserved one of some namespaces, or "". home is where
// its Lease would be. It watches each such Lease for a sign of life, which takes some seconds.
func RestoringInPlace(ctx context.Context, client kubernetes.Interface, home string, namespaces map[string]bool) (string, error) {
	runs, err := lease.List(ctx, client, home)
	if apierrors.IsForbidden(err) {
		return "", nil
	}
	for _, run := range runs {
		if !slices.ContainsFunc(run.Reserved(), func(namespace string) bool { return namespaces[namespace] }) {
			continue
		}
		// One that ends meanwhile was alive too.
		if state, err := lease.Judge(ctx, client, run.Ref()); state != lease.Expired {
			return run.RunName(), err
		}
	}
	return "", err
}
