// Package mover copies claims to and from a repository with Jobs on the claims' nodes.
//
// A mover is a root pod in Cofferdam's namespace. It reaches a volume through a pod that has
// it mounted: the application's own, or a holder, which has no key and no privileges.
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
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/internal/filetree"
	"cofferdam.dev/cofferdam/internal/mover/agent"
	"cofferdam.dev/cofferdam/internal/mover/mark"
	"cofferdam.dev/cofferdam/internal/repository"
)

// TemporaryLabel is "true" on Cofferdam's namespace and on all that a run makes for itself.
const TemporaryLabel = mark.Temporary

// Volume is one claim, and what to do with it.
type Volume struct {
	Claim *corev1.PersistentVolumeClaim
	// Source is for a backup.
	Source repository.Source
	// Snapshot, Paths and Overwrite are for a restore. A Volume without a Snapshot is only
	// mounted, so that it is placed with the rest of its Group, and has no Outcome.
	Snapshot  repository.SnapshotID
	Paths     []string
	Overwrite bool
}

// Group is the claims of one workload pod, which one holder mounts together.
type Group struct {
	// Pod gives the holder its scheduling constraints, and may be nil. One without a UID is
	// taken for a template, whose nodeName is the user's choice and not the scheduler's.
	Pod     *corev1.Pod
	Volumes []Volume
}

// Outcome is how one Volume fared.
type Outcome struct {
	Namespace, Claim string
	Result           filetree.Result
	Err              error
}

// Runner moves the volumes of one backup or restore. It must be closed.
type Runner struct {
	config Config
	client kubernetes.Interface
	// id tells this process's objects from those of every other, whatever their run's name.
	id   string
	repo repository.Config // as pods see it

	lease  *lease
	movers *podView
	views  namespaceViews
	// stop ends the lease's renewal and the view of movers.
	stop context.CancelFunc

	bookings bookings
	holders  *semaphore.Weighted
	// A holder that lacks quota waits for those that were made, and one that lacks a node
	// for those that are mounted.
	holdersMade, holdersMounted atomic.Int32
	// proven is set once a mover has opened the repository. From then on a fault that would
	// doom every volume is known to be that of one node or one moment.
	proven atomic.Bool

	removals  sync.WaitGroup
	closeOnce sync.Once
	closeErr  error
}

// Main is `cofferdam mover`, the program inside mover and holder pods. It takes the
// arguments after "mover" and returns the exit status.
func Main(ctx context.Context, args []string) int { return agent.Main(ctx, args) }

// Start checks the settings and the caller's rights, makes Cofferdam's namespace if need be,
// and removes what dead runs left behind.
func Start(ctx context.Context, config Config) (*Runner, error) {
	config = config.withDefaults()
	if err := config.Validate(); err != nil {
		return nil, err
	}
	repo, err := config.repositoryForPods(ctx)
	if err != nil {
		return nil, err
	}
	client, err := kubernetes.NewForConfig(forStreams(config.REST))
	if err != nil {
		return nil, fmt.Errorf("connect to the cluster: %w", err)
	}
	r := &Runner{config: config, client: client, id: rand.String(10), repo: repo, holders: semaphore.NewWeighted(maxHolders)}
	if err := r.checkAccess(ctx); err != nil {
		return nil, err
	}
	if err := EnsureNamespace(ctx, client, config.Namespace); err != nil {
		return nil, err
	}
	if r.lease, err = r.takeLease(ctx); err != nil {
		return nil, err
	}
	if err := r.begin(ctx); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Runner) begin(ctx context.Context) (err error) {
	// These outlive ctx, so that a cancelled run can still see its pods go.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	r.stop = stop
	go r.keepAlive(background)
	if r.movers, err = watchPods(ctx, r.client, r.config.Namespace, ofRunner(r.id)); err != nil {
		return err
	}
	context.AfterFunc(background, r.movers.stop)
	return r.sweep(ctx)
}

// Close removes everything that the Runner made, and waits until it is gone. It works after
// the run's context was cancelled, and may be called twice.
func (r *Runner) Close() error {
	r.closeOnce.Do(func() {
		r.removals.Wait()
		r.stop()
		ctx, cancel := context.WithTimeout(context.Background(), removalTimeout)
		defer cancel()
		if err := r.removeRunner(ctx, r.id, r.lease.close()); err != nil {
			r.closeErr = fmt.Errorf("clean up (`kubectl get jobs,pods -A -l %s=%s` shows what is left): %w", mark.Runner, r.id, err)
		}
	})
	return r.closeErr
}

// Probe has one mover open the repository, which proves the image and the way to the store.
func (r *Runner) Probe(ctx context.Context) error {
	nodes, err := r.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: corev1.LabelOSStable + "=linux", Limit: 100})
	if err != nil {
		return fmt.Errorf("list nodes: %w", err)
	}
	probe := order{task: agent.Task{Operation: agent.Probe}, place: place{tolerations: probeTolerations(nodes.Items)}}
	_, err = retry(ctx, r.log(), func() (agent.Event, error) { return r.move(ctx, probe) })
	return err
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
	return metav1.ObjectMeta{
		Namespace: namespace,
		Name:      name,
		Labels: map[string]string{
			mark.Temporary: "true", mark.Runner: r.id, mark.Component: component, mark.ManagedBy: mark.Product,
		},
		Annotations: map[string]string{mark.Run: r.runName(), mark.RunUID: r.config.Run.UID},
	}
}

// podMeta adds to meta what keeps service meshes and autoscalers away from a pod.
func (r *Runner) podMeta(namespace, name, component string) metav1.ObjectMeta {
	meta := r.meta(namespace, name, component)
	meta.Labels["sidecar.istio.io/inject"] = "false"
	meta.Annotations["linkerd.io/inject"] = "disabled"
	meta.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false"
	meta.Annotations["karpenter.sh/do-not-disrupt"] = "true"
	return meta
}

func (r *Runner) runName() string { return r.config.Run.Kind + "/" + r.config.Run.Name }

func (r *Runner) newName(component string) string {
	return fmt.Sprintf("%s-%s-%s-%s", mark.Product, component, r.id, rand.String(6))
}

func ofRunner(id string) metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: mark.Runner + "=" + id}
}

// detached returns a context for a request that must not be cut short by cancellation: a
// removal, or a creation, whose result would otherwise be unknown.
func detached(ctx context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), timeout)
}

func (r *Runner) log() *slog.Logger { return r.config.Log }
