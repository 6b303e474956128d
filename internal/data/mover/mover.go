// Package mover copies volumes to and from a repository with Jobs on the volumes' nodes.
//
// A mover is a root pod in Cofferdam's namespace. It mounts a claim of that namespace itself,
// and reaches any other volume through a pod that has it mounted: the application's own, or a
// holder, which has no key and no privileges. It takes that pod's mount from the kubelet's directory,
// or, where admission forbids host paths, mounts an alias of the volume.
package mover

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// TemporaryLabel is "true" on Cofferdam's namespace and on all that a run makes for itself.
const TemporaryLabel = mark.Temporary

// errTakenOver wraps ErrNotEnded, since the movers live on under the other process.
var errTakenOver = fmt.Errorf("%w, so %w", lease.ErrTakenOver, ErrNotEnded)

// Runner moves the volumes of one backup or restore. It must be closed.
type Runner struct {
	config Config
	client kubernetes.Interface
	// id tells this run's objects from those of every other, whatever its name.
	id     string
	stores stores
	labels *podlabel.Fitter

	lease  *lease.Lease
	movers *podView
	views  namespaceViews
	// stop ends the pods' heartbeat and the view of movers.
	stop context.CancelFunc
	// inherited does not change after Start.
	inherited []*inheritedMover

	scheduler scheduler
	batcher   batcher
	holders   *semaphore.Weighted
	// A holder that lacks quota waits for those that were made, and one that lacks a node
	// for those that are mounted.
	holdersMade, holdersMounted atomic.Int32
	// proven is set once a mover has opened the repository. From then on a fault that would
	// fail every volume is known to be that of one node or one moment.
	proven atomic.Bool
	// probedOtherNodes asks other nodes, once, whether they share the fault of one.
	probedOtherNodes sync.Once

	// admissions has an *admission for each moverKind.
	admissions sync.Map
	// aliased is set if the run may have aliases.
	aliased atomic.Bool

	removals  sync.WaitGroup
	closeOnce sync.Once
	closeErr  error
}

// Main is `cofferdam mover`, the program inside mover and holder pods. It takes the
// arguments after "mover" and returns the exit status.
func Main(ctx context.Context, args []string) int { return agent.Main(ctx, args) }

// Start checks the settings and the caller's rights, makes Cofferdam's namespace if need be,
// acquires the run's Lease, and removes what dead runs left behind. If another process worked on
// the same Run, this one takes over at once, with that one's movers and their results.
func Start(ctx context.Context, config Config, held *lease.Lease) (*Runner, error) {
	config = config.withDefaults()
	if err := config.Validate(); err != nil {
		return nil, err
	}
	client, err := kubernetes.NewForConfig(forStreams(config.REST))
	if err != nil {
		return nil, fmt.Errorf("connect to the cluster: %w", err)
	}
	r := &Runner{
		config: config, client: client, id: lease.RunID(config.Run), stores: stores{byRepo: map[*repository.Repository]*store{}},
		scheduler: scheduler{slots: runSlots(config.DataPath.Mover.PerNode)}, holders: semaphore.NewWeighted(MaxHolders),
		labels: config.fitter(client), lease: held,
	}
	if !config.LeaseOnly {
		if _, err := r.storeOf(ctx, config.Repo); err != nil {
			return nil, err
		}
	}
	if err := r.checkAccess(ctx); err != nil {
		return nil, err
	}
	if err := EnsureNamespace(ctx, client, config.Namespace); err != nil {
		return nil, err
	}
	if err := r.checkCacheClass(ctx); err != nil {
		return nil, err
	}
	if err := held.Acquire(ctx); err != nil {
		return nil, err
	}
	if err := r.begin(ctx); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Runner) begin(ctx context.Context) (err error) {
	// These outlive ctx, so that a cancelled run can still see its pods go.
	background, stop := context.WithCancel(r.lease.Held())
	r.stop = stop
	resumed, firstBeat := r.lease.ExpectPods(), heartbeatInterval
	if resumed {
		r.aliased.Store(true)
		firstBeat = 0 // what is inherited may be about to expire
	}
	go r.keepPodsAlive(background, firstBeat)
	if r.movers, err = watchPods(ctx, r.client, r.config.Namespace, moversOf(r.id)); err != nil {
		return err
	}
	context.AfterFunc(background, r.movers.stop)
	if resumed {
		if err := r.inherit(ctx, background); err != nil {
			return err
		}
	}
	return r.sweep(ctx)
}

// whileHeld returns a context that also ends when another process takes the run over.
func (r *Runner) whileHeld(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	unlink := context.AfterFunc(r.lease.Held(), func() { cancel(errTakenOver) })
	if r.lease.Held().Err() != nil {
		cancel(errTakenOver)
	}
	return ctx, func(cause error) { unlink(); cancel(cause) }
}

// Close removes every mover and holder of the run, and waits until they are gone. It works
// after the run's context was cancelled, and may be called twice. It removes nothing once
// another process has taken the run over.
func (r *Runner) Close() error {
	r.closeOnce.Do(func() {
		ctx := context.Background()
		_ = r.lease.Renew(ctx) // only to learn of a successor
		for _, l := range r.inherited {
			l.stop(errNotWanted)
		}
		r.removals.Wait()
		r.stop()
		if r.lease.Held().Err() != nil {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, removalTimeout)
		defer cancel()
		if err := r.removeRunner(ctx, r.id, r.lease.HolderNamespaces()); err != nil {
			r.closeErr = fmt.Errorf("clean up (`kubectl get jobs,pods -A -l %s=%s` shows what is left): %w", mark.Runner, r.id, err)
			return
		}
		r.lease.PodsGone()
	})
	return r.closeErr
}

// forStreams copies a configuration for watches, logs and many small requests.
func forStreams(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.Timeout = 0
	config.WarningHandler, config.WarningHandlerWithContext = rest.NoWarnings{}, nil
	if config.QPS == 0 && config.RateLimiter == nil {
		config.QPS, config.Burst = 100, 200
	}
	return config
}

// meta returns the metadata of an object that serves this run.
func (r *Runner) meta(namespace, name, component string) metav1.ObjectMeta {
	labels, annotations := lease.MarkOf(r.config.Run)
	labels[mark.Component] = component
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: labels, Annotations: annotations}
}

// podMeta adds to meta what keeps service meshes and autoscalers away from a pod.
func (r *Runner) podMeta(namespace, name, component string) metav1.ObjectMeta {
	meta := r.meta(namespace, name, component)
	meta.Labels = labels.Merge(r.config.DataPath.Mover.Labels, meta.Labels)
	meta.Labels["sidecar.istio.io/inject"] = "false"
	meta.Annotations["linkerd.io/inject"] = "disabled"
	meta.Annotations["karpenter.sh/do-not-disrupt"] = "true"
	return meta
}

func (r *Runner) runName() string { return r.config.Run.Kind + "/" + r.config.Run.Name }

func (r *Runner) newName(component string) string {
	return fmt.Sprintf("%s-%s-%s-%s", mark.Product, component, r.id, rand.String(6))
}

func moversOf(id string) metav1.ListOptions { return componentOf(id, mark.Mover) }

func holdersOf(id string) metav1.ListOptions { return componentOf(id, mark.Holder) }

func componentOf(id, component string) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: mark.Runner + "=" + id + "," + mark.Component + "=" + component}
}

// detached returns a context for a request that must not be cut short by cancellation: a
// removal, or a creation, whose result would otherwise be unknown.
func detached(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), timeout)
}

func (r *Runner) log() *slog.Logger { return r.config.Log }
