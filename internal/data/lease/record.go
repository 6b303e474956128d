package lease

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

// Reserve records namespaces in which the run may stop workloads.
func (l *Lease) Reserve(ctx context.Context, namespaces []string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reserved = slices.Compact(slices.Sorted(slices.Values(append(l.reserved, namespaces...))))
	return l.write(ctx)
}

// ExpectPods keeps Release from deleting the Lease before PodsGone. It reports whether there may be
// movers or holder pods already.
func (l *Lease) ExpectPods() (inherited bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	inherited, l.hasPods = l.hasPods, true
	return inherited
}

// PodsGone is called once all movers and holder pods are known to be gone.
func (l *Lease) PodsGone() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.hasPods = false
	clear(l.holderPods)
}

// AddHolderPod records the namespace of a holder pod that is about to be made.
func (l *Lease) AddHolderPod(ctx context.Context, namespace string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holderPods[namespace]++; l.holderPods[namespace] > 1 {
		return nil
	}
	if err := l.write(ctx); err != nil {
		delete(l.holderPods, namespace)
		return fmt.Errorf("renew the run's Lease: %w", err)
	}
	return nil
}

// DropHolderPod is called once a holder pod is known to be gone.
func (l *Lease) DropHolderPod(namespace string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holderPods[namespace]--; l.holderPods[namespace] <= 0 {
		delete(l.holderPods, namespace)
	}
}

// HolderNamespaces returns where the run may have holder pods.
func (l *Lease) HolderNamespaces() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Keys(l.holderPods))
}

// Record is a run's Lease as another process has read it.
type Record struct{ object *coordinationv1.Lease }

// List returns the Leases of all runs in one of Cofferdam's namespaces.
func List(ctx context.Context, client kubernetes.Interface, namespace string) (records []Record, err error) {
	list, err := client.CoordinationV1().Leases(namespace).List(ctx, metav1.ListOptions{LabelSelector: mark.Component + "=" + mark.Lease + "," + mark.Runner})
	if err != nil {
		return nil, fmt.Errorf("look for other runs: %w", err)
	}
	for i := range list.Items {
		records = append(records, Record{&list.Items[i]})
	}
	return records, nil
}

// Ref names the Lease, whoever holds it.
func (r Record) Ref() Ref { return Ref{Namespace: r.object.Namespace, Name: r.object.Name} }

// RunID is what RunID returns for the run.
func (r Record) RunID() string { return r.object.Labels[mark.Runner] }

// RunName is the run's kind/name.
func (r Record) RunName() string { return r.object.Annotations[mark.Run] }

// HolderNamespaces returns where the run may have holder pods.
func (r Record) HolderNamespaces() []string { return r.list(mark.HolderNamespaces) }

// Reserved returns where the run may have stopped workloads.
func (r Record) Reserved() []string { return r.list(mark.ReservedNamespaces) }

// Renewed is the time that the run last wrote. It says when a run is worth watching, never that it is dead.
func (r Record) Renewed() time.Time {
	if renewed := r.object.Spec.RenewTime; renewed != nil && renewed.After(r.object.CreationTimestamp.Time) {
		return renewed.Time
	}
	return r.object.CreationTimestamp.Time
}

func (r Record) list(annotation string) []string {
	return strings.FieldsFunc(r.object.Annotations[annotation], func(c rune) bool { return c == ',' })
}

func (r Record) holder() string { return ptr.Deref(r.object.Spec.HolderIdentity, "") }

// Seize takes a run's Lease from its holder, calls cleanUp, and deletes the Lease if that succeeds.
// A holder that was only suspended, and wakes meanwhile, gets ErrTakenOver. Without a Lease it does nothing.
func Seize(ctx context.Context, client kubernetes.Interface, ref Ref, cleanUp func(Record) error) error {
	leases := client.CoordinationV1().Leases(ref.Namespace)
	// Reading first spares the right to patch to a user whose run had no Lease.
	seized, err := leases.Get(ctx, ref.Name, metav1.GetOptions{})
	if err == nil {
		seized, err = leases.Patch(ctx, ref.Name, types.MergePatchType, kube.MergePatch(nil, "spec", "holderIdentity"), metav1.PatchOptions{})
	}
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	if err := cleanUp(Record{seized}); err != nil {
		return err
	}
	return deleteUnchanged(ctx, leases, seized)
}

// deleteUnchanged spares a Lease that another process has acquired since it was read.
func deleteUnchanged(ctx context.Context, leases coordinationclient.LeaseInterface, read *coordinationv1.Lease) error {
	err := leases.Delete(ctx, read.Name, *metav1.NewRVDeletionPrecondition(read.ResourceVersion))
	if apierrors.IsConflict(err) {
		return nil
	}
	return kube.IgnoreNotFound(err)
}
