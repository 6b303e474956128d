// Package lease decides whether a run is alive. A run renews one Kubernetes Lease for as long as it
// has movers, frozen pods or scratch namespaces, and whoever finds those objects watches that Lease.
package lease

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/util/retry"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	renewInterval = 2 * time.Second
	// renewTimeout leaves time for another try before Timeout.
	renewTimeout   = 10 * time.Second
	requestTimeout = 30 * time.Second
)

// ErrTakenOver means that another process resumes the run, or cleans up after it.
var ErrTakenOver = errors.New("another process has taken over this run")

// Lease is one process's hold on a run. Of several processes that work on the same run, the last to
// call Acquire holds it. It is safe for concurrent use, and must be released.
type Lease struct {
	client coordinationclient.LeaseInterface
	run    repository.Run
	ref    Ref
	held   context.Context
	lose   context.CancelFunc

	mu                 sync.Mutex
	acquired, released bool
	version            string
	// skew is the API server's clock less ours, to the second. It does not change after Acquire.
	skew time.Duration
	// hasPods says that movers or holder pods may exist, which later runs find through the Lease.
	hasPods    bool
	holderPods map[string]int // by namespace
	reserved   []string
}

// New returns a run's Lease in Cofferdam's namespace. No request is sent before Acquire.
func New(client kubernetes.Interface, namespace string, run repository.Run) *Lease {
	l := &Lease{client: client.CoordinationV1().Leases(namespace), run: run, ref: Of(namespace, run), holderPods: map[string]int{}}
	l.ref.Holder = string(uuid.NewUUID())
	l.held, l.lose = context.WithCancel(context.Background())
	return l
}

// RunID tells a run's objects from those of every other, whatever its name.
func RunID(run repository.Run) string { return mark.Digest(run.Kind, run.Name, run.UID) }

// MarkOf returns the labels and annotations of a run's temporary objects, the same in every process.
func MarkOf(run repository.Run) (labels, annotations map[string]string) {
	return map[string]string{mark.Temporary: "true", mark.Runner: RunID(run), mark.ManagedBy: mark.Product},
		map[string]string{mark.Run: run.Kind + "/" + run.Name, mark.RunUID: run.UID}
}

// Run returns the run that the Lease stands for.
func (l *Lease) Run() repository.Run { return l.run }

// Ref names the Lease, with this process as its holder.
func (l *Lease) Ref() Ref { return l.ref }

// Held ends when another process has taken the Lease.
func (l *Lease) Held() context.Context { return l.held }

// Now is the time by the API server's clock, which every run can agree on.
func (l *Lease) Now() time.Time { return time.Now().Add(l.skew) }

// Acquired reports whether the run has needed its Lease.
func (l *Lease) Acquired() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.acquired
}

// Acquire creates the Lease, or takes it from an earlier process, and renews it until Release.
// Its namespace must exist. Later calls only check that the Lease has not been lost.
func (l *Lease) Acquire(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.acquired {
		return l.check()
	}
	// A creation that is cut short has an unknown result.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), requestTimeout)
	defer cancel()
	created, err := l.client.Create(ctx, l.object(), metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		err = l.inherit(ctx)
	} else if err == nil {
		l.version, l.skew = created.ResourceVersion, time.Until(created.CreationTimestamp.Time)
	}
	if err != nil {
		return fmt.Errorf("take the run's Lease: %w", err)
	}
	l.acquired = true
	go l.keepAlive()
	return nil
}

// inherit takes the Lease from an earlier process, with what that one had recorded on it.
func (l *Lease) inherit(ctx context.Context) error {
	// Nothing is stored, but the answer tells the server's time.
	clock := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{GenerateName: l.ref.Name}}
	clock, err := l.client.Create(ctx, clock, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	if err != nil {
		return err
	}
	l.skew, l.hasPods = time.Until(clock.CreationTimestamp.Time), true
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		earlier, err := l.client.Get(ctx, l.ref.Name, metav1.GetOptions{})
		if kube.IgnoreNotFound(err) != nil {
			return err
		}
		l.version, l.reserved = earlier.ResourceVersion, Record{earlier}.Reserved()
		for _, namespace := range (Record{earlier}).HolderNamespaces() {
			l.holderPods[namespace] = 1
		}
		return l.store(ctx)
	})
}

func (l *Lease) keepAlive() {
	for kube.Sleep(l.held, renewInterval) == nil {
		if err := l.Renew(l.held); errors.Is(err, errReleased) { // after any other error, the next may get through
			return
		}
	}
}

// Release ends the renewals, and deletes the Lease unless it is another's by now, or leads to pods
// that could not be removed. It works after cancellation, and may be called twice.
func (l *Lease) Release() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	ours := l.acquired && l.check() == nil
	if l.released = true; !ours || l.hasPods {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	now, err := l.client.Get(ctx, l.ref.Name, metav1.GetOptions{})
	if err == nil && (Record{now}).holder() == l.ref.Holder {
		err = deleteUnchanged(ctx, l.client, now)
	}
	if kube.IgnoreNotFound(err) != nil {
		return fmt.Errorf("delete the run's Lease: %w", err)
	}
	return nil
}

func (l *Lease) object() *coordinationv1.Lease {
	labels, annotations := MarkOf(l.run)
	labels[mark.Component] = mark.Lease
	annotations[mark.HolderNamespaces] = strings.Join(slices.Sorted(maps.Keys(l.holderPods)), ",")
	annotations[mark.ReservedNamespaces] = strings.Join(l.reserved, ",")
	return &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: l.ref.Namespace, Name: l.ref.Name, Labels: labels, Annotations: annotations},
		Spec: coordinationv1.LeaseSpec{
			HolderIdentity:       new(l.ref.Holder),
			LeaseDurationSeconds: new(int32(Timeout.Seconds())),
			RenewTime:            new(metav1.NewMicroTime(l.Now())),
		},
	}
}

var errReleased = errors.New("the run is over")

func (l *Lease) check() error {
	switch {
	case l.held.Err() != nil:
		return ErrTakenOver
	case l.released:
		return errReleased
	}
	return nil
}

// Renew renews the Lease at once, and so finds out whether it has been lost.
func (l *Lease) Renew(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.write(ctx)
}

// write stores the Lease, unless another process has taken it. The caller holds l.mu.
func (l *Lease) write(ctx context.Context) error {
	if err := l.check(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), renewTimeout)
	defer cancel()
	if err := l.store(ctx); !apierrors.IsConflict(err) {
		return err
	}
	now, err := l.client.Get(ctx, l.ref.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if (Record{now}).holder() != l.ref.Holder {
		l.lose()
		return ErrTakenOver
	}
	l.version = now.ResourceVersion
	return l.store(ctx)
}

// store replaces the version last seen, or makes the Lease anew if a run that took this one
// for dead removed it.
func (l *Lease) store(ctx context.Context) error {
	object := l.object()
	object.ResourceVersion = l.version
	patch, err := json.Marshal(object)
	if err != nil {
		return err
	}
	stored, err := l.client.Patch(ctx, object.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	if apierrors.IsNotFound(err) {
		stored, err = l.client.Create(ctx, l.object(), metav1.CreateOptions{})
	}
	if err == nil {
		l.version = stored.ResourceVersion
	}
	return err
}
