package hook

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	utilrand "k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// stragglerTimeout is how long Close waits for the pre hooks that were given up on.
const stragglerTimeout = 30 * time.Second

// Config is what a Runner needs.
type Config struct {
	REST *rest.Config
	// Namespace is Cofferdam's own, in which the guard runs from Image.
	Namespace string
	Image     string
	Run       repository.Run
	Log       *slog.Logger
	// Deadline is the longest time from a group's first pre hook to its post hooks. Zero means
	// DefaultDeadline on top of the pre hooks' timeouts.
	Deadline time.Duration
	// Mover gives the guard its tolerations, priority, pull secrets, labels and start timeout.
	Mover v1alpha1.Mover
	// Workloads, if set, offers labels to the guard.
	Workloads func() podlabel.Workloads
	// Author, if set, runs the hooks, and REST only makes the guard. Such a run leaves the hooks of other runs to others.
	Author *kube.Cluster
}

func (c Config) runName() string { return c.Run.Kind + "/" + c.Run.Name }

// Runner runs the hooks of one backup. It is safe for concurrent use, and must be closed.
type Runner struct {
	config Config
	exec   *Executor
	lease  *lease.Lease
	// guarded are the pods in which the guard may run post hooks. With none, there is no guard.
	guarded []Pod

	mu    sync.Mutex
	guard *guard
	// unsettled are the pods whose pre hooks were still running at Close.
	unsettled []string

	stragglers sync.WaitGroup
	closeOnce  sync.Once
	closeErr   error
}

func newRunner(ctx context.Context, config Config, held *lease.Lease) (*Runner, error) {
	config.Namespace = cmp.Or(config.Namespace, mover.DefaultNamespace)
	config.Image = strings.TrimSpace(config.Image)
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	cluster, err := kube.New(config.REST)
	if err != nil {
		return nil, err
	}
	r := &Runner{config: config, lease: held, exec: NewExecutor(ctx, cluster, config.Log)}
	r.exec.commands = cmp.Or(config.Author, cluster)
	return r, nil
}

// Start prepares to run the hooks of all of a backup's pods. If any could be left frozen, it acquires the run's
// Lease, runs the post hooks that an earlier attempt left pending, and waits until a guard is ready in the cluster.
func Start(ctx context.Context, config Config, held *lease.Lease, sets []Set) (*Runner, error) {
	r, err := newRunner(ctx, config, held)
	if err != nil {
		return nil, err
	}
	if err := checkAuthor(ctx, config.Author, sets); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	if r.guarded = podsWithPostHooks(sets); len(r.guarded) == 0 {
		return r, nil
	}
	if err := r.begin(ctx); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// checkAuthor keeps the guard, which has rights of its own, from running what the author could not.
func checkAuthor(ctx context.Context, author *kube.Cluster, sets []Set) error {
	if author == nil {
		return nil
	}
	for _, set := range sets {
		exec := &authorizationv1.ResourceAttributes{Verb: "create", Resource: "pods", Subresource: "exec", Namespace: set.Pod.Namespace, Name: set.Pod.Name}
		if may, err := kube.May(ctx, author.Typed, exec); !may {
			return cmp.Or(err, fmt.Errorf("the backup's author may not run commands in pod %s", set.Pod))
		}
	}
	return nil
}

// podsWithPostHooks returns the pods with post hooks, if there is any pre hook for them to undo.
func podsWithPostHooks(sets []Set) (pods []Pod) {
	if !slices.ContainsFunc(sets, func(set Set) bool { return len(set.Pre) > 0 }) {
		return nil
	}
	for _, set := range sets {
		if len(set.Post) > 0 {
			pods = append(pods, set.Pod)
		}
	}
	return pods
}

func (r *Runner) begin(ctx context.Context) error {
	if r.config.Image == "" {
		return badinput.Errorf("hooks need a pod that runs the post hooks should this backup die, and that pod needs an image: "+
			"set %s or COFFERDAM_IMAGE (`cofferdam image` makes one)", option.Image)
	}
	if err := mover.EnsureNamespace(ctx, r.exec.cluster.Typed, r.config.Namespace); err != nil {
		return err
	}
	if err := r.lease.Acquire(ctx); err != nil {
		return guardError(err)
	}
	if err := r.settleEarlier(ctx); err != nil {
		return err
	}
	_, err := r.readyGuard(ctx)
	return err
}

// readyGuard returns a guard that was alive a moment ago. One that took this run for dead, and
// left, is replaced.
func (r *Runner) readyGuard(ctx context.Context) (*guard, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.lease.Held().Err() != nil {
		return nil, lease.ErrTakenOver
	}
	if r.guard != nil {
		if err := r.guard.awaitReady(ctx); !errors.Is(err, errNoStore) {
			return r.guard, guardError(err)
		}
		if err := r.guard.close(ctx); err != nil {
			r.config.Log.Warn("cannot remove a guard that has left", "cause", err.Error())
		}
	}
	r.guard = r.newGuard("cofferdam-hooks-"+utilrand.String(10), r.guarded)
	err := r.guard.deploy(ctx, r.lease.Ref())
	if err == nil {
		err = r.guard.awaitReady(ctx)
	}
	return r.guard, guardError(err)
}

func guardError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("start the Job that runs post hooks should this backup die (see docs/reference/hooks.md): %w", err)
}

// record writes pending hooks to the store, once no other run has any in the same pods: its
// post hooks would thaw what this run has frozen.
func (r *Runner) record(ctx context.Context, d pendingHooks, within time.Duration) (entry, error) {
	for {
		g, err := r.readyGuard(ctx)
		if err != nil {
			return entry{}, err
		}
		at := g.hookStore.newEntry(d, within)
		// Writing first, and looking then, keeps two runs from both finding the way clear.
		steady := context.WithoutCancel(ctx)
		if err = at.swapBriefly(steady, "", at.text); errors.Is(err, errNoStore) {
			g.doubt()
			continue
		} else if err != nil {
			return entry{}, err
		}
		rival, err := r.findRival(ctx, g.name, d)
		if err == nil && rival == "" {
			return at, nil
		}
		if err := errors.Join(err, at.swapBriefly(steady, at.text, "")); err != nil {
			return entry{}, err
		}
		if err := r.awaitRival(ctx, rival, d); err != nil {
			return entry{}, err
		}
		if err := kube.Sleep(ctx, rand.N(5*pollInterval)); err != nil {
			return entry{}, err
		}
	}
}

// Close removes the guard and waits until it is gone, unless post hooks are still pending: then the
// guard runs them, and removes itself. It works after cancellation, and may be called twice.
func (r *Runner) Close() error {
	r.closeOnce.Do(func() {
		// A slow pre hook may yet freeze its application, and only this process learns when it ends.
		giveUp := time.AfterFunc(stragglerTimeout, r.exec.Close)
		r.stragglers.Wait()
		giveUp.Stop()
		r.exec.Close()
		r.mu.Lock()
		defer r.mu.Unlock()
		if len(r.unsettled) > 0 {
			r.closeErr = fmt.Errorf("a pre hook may still be running in %s, and take effect after the post hooks: "+
				"the cluster runs those again after the pre hook's timeout; if it ends later still, run them by hand",
				badinput.Enumerate(r.unsettled))
		}
		if r.guard != nil {
			r.closeErr = errors.Join(r.closeErr, r.guard.close(r.exec.streams))
		}
	})
	return r.closeErr
}
