package objects

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/progress"
)

const terminationTimeout = 10 * time.Minute

// Namespaces returns the backup's names of the namespaces that the restore writes to.
func (r *Restorer) Namespaces() []string {
	names := map[string]bool{}
	for _, it := range r.Contents.items {
		if it.Is(kube.Namespaces) {
			names[it.Key.Name] = true
		} else if it.Key.Namespace != "" {
			names[it.Key.Namespace] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// TargetNamespaces is Namespaces under the target's names.
func (r *Restorer) TargetNamespaces() []string {
	names := r.Namespaces()
	for i, name := range names {
		names[i] = r.Edits.Namespace(name)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// AwaitNamespaces notes which target namespaces are absent, and waits for those that are
// still being deleted. A dry run counts them as gone.
func (r *Restorer) AwaitNamespaces(ctx context.Context) error {
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(r.Workers)
	for _, name := range r.TargetNamespaces() {
		group.Go(func() error {
			absent, err := r.awaitNamespace(ctx, name)
			mu.Lock()
			defer mu.Unlock()
			r.AbsentNamespaces[name] = absent
			return err
		})
	}
	return group.Wait()
}

func (r *Restorer) awaitNamespace(ctx context.Context, name string) (absent bool, err error) {
	var waiting progress.Task
	for deadline := time.Now().Add(terminationTimeout); ; {
		live, getErr := r.Cluster.Get(ctx, kube.NamespacesPath+"/"+name)
		switch {
		case kube.Fatal(ctx, getErr):
			return false, getErr
		case getErr != nil:
			return apierrors.IsNotFound(getErr), nil // the access check speaks of missing RBAC
		case !live.Deleting() || r.DryRun:
			return live.Deleting(), nil
		case time.Now().After(deadline):
			stuck, _ := live.Condition("NamespaceFinalizersRemaining", "True")
			return false, fmt.Errorf("namespace %s is still being deleted after %s. %s", name, terminationTimeout, stuck)
		case waiting == nil:
			waiting = r.Env.Reporter().Start("waiting for namespace "+name+" to be deleted", progress.Objects)
			defer func() { waiting.Finish(err) }()
		}
		if err := kube.Sleep(ctx, attempt.PollInterval); err != nil {
			return false, err
		}
	}
}

// createBareNamespaces makes the absent namespaces that the backup has no object for.
func (r *Restorer) createBareNamespaces(ctx context.Context) error {
	bare := maps.Clone(r.AbsentNamespaces)
	for _, it := range r.Contents.PendingOf(kube.Namespaces) {
		delete(bare, it.Result.Name)
	}
	for name, absent := range bare {
		if !absent || r.DryRun {
			continue
		}
		body := kube.Fields{"apiVersion": "v1", "kind": "Namespace", "metadata": kube.Fields{"name": name, "annotations": r.keptIDs[name].Annotations()}}.JSON()
		if _, err := r.Cluster.Create(ctx, kube.NamespacesPath, body, kube.WriteOptions{Manager: attempt.PlainManager}); err != nil && !apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("create namespace %s: %w", name, err)
		}
	}
	return nil
}
