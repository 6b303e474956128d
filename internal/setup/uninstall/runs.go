package uninstall

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	pollInterval = 500 * time.Millisecond
	// cancelTimeout is how long the operator gets to cancel its runs. After that, uninstall cleans up after them itself.
	cancelTimeout = time.Minute
)

// activeRun is a Backup or Restore that has not ended.
type activeRun struct {
	resource, namespace, name string
	// recorded is its name in the repository, and on what it has left.
	recorded string
	uid      types.UID
}

func (r activeRun) String() string { return strings.TrimSuffix(r.resource, "s") + " " + r.recorded }

func (p *Plan) unfinished(ctx context.Context) (runs []activeRun, err error) {
	namespace := p.options.Namespace
	if p.installed != nil && p.installed.HasSelfService() {
		namespace = metav1.NamespaceAll
	}
	for _, resource := range []string{backups, restores} {
		found, err := p.list(ctx, resource, namespace, metav1.ListOptions{})
		if err != nil {
			return nil, err
		}
		for _, obj := range found {
			r := activeRun{resource, obj.GetNamespace(), obj.GetName(), obj.GetName(), obj.GetUID()}
			phase, _, _ := unstructured.NestedString(obj.Object, "status", "phase")
			// A tenant's run has this once it has begun.
			if uid, _, _ := unstructured.NestedString(obj.Object, "status", "tenant", "namespaceUID"); uid != "" {
				r.recorded = tenant.Qualify(&v1alpha1.TenantRun{Namespace: r.namespace, NamespaceUID: types.UID(uid)}, r.name)
			} else if r.namespace != p.options.Namespace {
				continue
			}
			if !v1alpha1.Phase(phase).Final() {
				runs = append(runs, r)
			}
		}
	}
	return runs, nil
}

// cancelRuns asks a running operator to cancel the unfinished runs, so that it thaws what they froze and cleans up.
func (p *Plan) cancelRuns(ctx context.Context) error {
	if p.installed == nil || p.installed.Leader == nil {
		return nil
	}
	patch := kube.AnnotationPatch(v1alpha1.CancelAnnotation, "true")
	asked := map[activeRun]bool{}
	err := wait.PollUntilContextTimeout(ctx, pollInterval, cancelTimeout, true, func(context.Context) (bool, error) {
		runs, err := p.unfinished(ctx)
		for _, r := range runs {
			if asked[r] {
				continue
			}
			asked[r] = true
			p.options.Noticef("Cancelling %s.", r)
			if _, err := p.resource(r.resource, r.namespace).Patch(ctx, r.name, types.MergePatchType, patch, metav1.PatchOptions{}); kube.IgnoreNotFound(err) != nil {
				return false, fmt.Errorf("cancel %s: %w", r, err)
			}
		}
		return len(runs) == 0, err
	})
	if wait.Interrupted(err) {
		return ctx.Err()
	}
	return err
}

// abandonRuns cleans up after the runs that are still unfinished once the operator is gone.
func (p *Plan) abandonRuns(ctx context.Context) error {
	runs, err := p.unfinished(ctx)
	if err != nil {
		return err
	}
	var errs []error
	for _, r := range runs {
		p.options.Noticef("Cleaning up after %s.", r)
		if err := p.abandon(ctx, r); err != nil {
			errs = append(errs, fmt.Errorf("clean up after %s: %w", r, err))
		}
	}
	return errors.Join(errs...)
}

// removeLeftovers removes the fences and temporary CRD versions of this namespace's dead restores, whether or not they have a Restore object.
func (p *Plan) removeLeftovers(ctx context.Context) error {
	all, listErr := objects.Leftovers(ctx, p.cluster)
	ours := slices.DeleteFunc(all, func(l objects.Leftover) bool { return l.Holder.Namespace != p.options.Namespace })
	dead, err := objects.OfDeadRestores(ctx, p.cluster, ours)
	for _, l := range dead {
		if err := l.Remove(ctx, p.cluster); err != nil {
			return err
		}
		p.report(l.String())
	}
	return errors.Join(listErr, err)
}

// abandon cleans up after one run. Without the repository it cannot tell whether a backup's
// record was written, so it leaves the CSI snapshots that the backup meant to keep.
func (p *Plan) abandon(ctx context.Context, r activeRun) error {
	env, meta := run.Env{Cluster: p.cluster, Namespace: p.options.Namespace}, metav1.ObjectMeta{Name: r.recorded, UID: r.uid}
	if r.resource == backups {
		return backup.Abandon(ctx, env, &v1alpha1.Backup{ObjectMeta: meta})
	}
	return restore.Abandon(ctx, env, &v1alpha1.Restore{ObjectMeta: meta})
}
