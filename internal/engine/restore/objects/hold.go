package objects

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/fence"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// An operator that meets a custom resource without its status, or without its dependents, makes anew
// what they record. No operator is stopped to prevent that, since each serves others too. Instead:
//
//   - The dependents come first, and a fence refuses further ones until they have their owner references.
//   - A resource whose operator has a pause is created paused.
//   - A resource is created together with its status: see creation.go.
//   - Failing that, a fence refuses the operator's writes to it, and unless paused it is created without
//     its finalizers. Operators add their finalizer before they make anything outside the cluster.

const (
	// byRestore is true of the requests that write an unfinished object.
	byRestore = "has(request.options.fieldManager) && request.options.fieldManager == '" + UnfinishedManager + "'"
	// namesPerExpression keeps an expression within the size that CEL allows.
	namesPerExpression = 200
)

// hold is what keeps operators from some custom resources while those are restored.
type hold struct {
	items []*Item
	// fenced has a function for each kind, which fences its objects once.
	fenced map[*kind]func() error
	// showAlive comes before a fence or a temporary version, so that no other restore takes it for a leftover.
	showAlive func()

	mu     sync.Mutex
	raised bool
}

// FenceCover is what the fences of a restore's custom resources cover, besides their namespaces.
func FenceCover(restore repository.Run) string { return "restore:" + restore.UID }

func (r *Restorer) fenceCovers(items []*Item) []string {
	covers := []string{FenceCover(r.ID())}
	for _, it := range items {
		covers = append(covers, "objects:"+it.Result.Namespace)
	}
	slices.Sort(covers)
	return slices.Compact(covers)
}

func isCustom(it *Item) bool { return it.Kind.Captured.Custom() && it.Kind.version != "" }

// holding runs a step that restores some items, and then lets their operators have them.
func (r *Restorer) holding(ctx context.Context, items []*Item, step func(context.Context) error) error {
	items = slices.DeleteFunc(slices.Clone(items), func(it *Item) bool { return !isCustom(it) })
	if len(items) == 0 || r.DryRun || r.Drill {
		return step(ctx)
	}
	r.hold = &hold{items: items, fenced: map[*kind]func() error{}, showAlive: sync.OnceFunc(func() { r.acquireLease(ctx) })}
	for _, it := range items {
		if r.hold.fenced[it.Kind] == nil {
			r.hold.fenced[it.Kind] = sync.OnceValue(func() error { return r.fenceKind(ctx, it.Kind) })
		}
	}
	err := r.fenceOwners(ctx)
	if err == nil {
		err = step(ctx)
	}
	if err == nil {
		err = r.release(ctx)
	}
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	if err != nil {
		r.releaseComplete(ctx)
	}
	r.endHold(ctx)
	return err
}

// acquireLease goes on without one, since a protection that another restore might remove is better than none.
func (r *Restorer) acquireLease(ctx context.Context) {
	if r.Lease.Acquired() {
		return
	}
	err := mover.EnsureNamespace(ctx, r.Env.Platform().Typed, r.Env.Home())
	if err == nil || apierrors.IsForbidden(err) {
		err = r.Lease.Acquire(ctx)
	}
	if err != nil {
		r.Journal.Info("other restores cannot tell that this one is alive", "cause", err)
	}
}

func (r *Restorer) endHold(ctx context.Context) {
	for k := range r.hold.fenced {
		if !k.creation.present {
			continue
		}
		if err := r.removeCreationVersion(ctx, k); k.creation.unusable == nil {
			r.warnLeftover(err)
		}
	}
	if r.hold.raised || r.Resumed {
		r.warnLeftover(fence.Lower(ctx, r.Cluster, FenceCover(r.ID())))
	}
	r.hold = nil
}

// fenceOwners refuses new dependents of the held resources whose restored dependents lack their owner references.
func (r *Restorer) fenceOwners(ctx context.Context) error {
	hasDependents := map[*Item]bool{}
	for _, it := range r.Contents.items {
		for _, owner := range it.Owners {
			hasDependents[owner] = hasDependents[owner] || it.Unlinked || it.Pending()
		}
	}
	var names []string
	var owners []*Item
	err := r.inParallel(ctx, slices.DeleteFunc(slices.Clone(r.hold.items), func(it *Item) bool { return !hasDependents[it] }), func(ctx context.Context, it *Item) error {
		if _, err := r.Cluster.Get(ctx, it.Path()); !apierrors.IsNotFound(err) {
			return ctx.Err() // one that is at work is left to it
		}
		r.hold.mu.Lock()
		defer r.hold.mu.Unlock()
		owners, names = append(owners, it), append(names, it.Result.Namespace+"/"+it.Kind.Captured.Kind+"/"+it.Result.Name)
		return nil
	})
	if err != nil || len(owners) == 0 {
		return err
	}
	f := &fence.Fence{
		Rules: []admissionv1.NamedRuleWithOperations{fence.Rule("*", []string{"*"}, admissionv1.Create)},
		Why:   "Cofferdam is restoring its owner, and the objects that it had",
	}
	slices.Sort(names)
	for some := range slices.Chunk(names, namesPerExpression) {
		f.Refuse = append(f.Refuse, "has(object.metadata.ownerReferences) && object.metadata.ownerReferences.exists(o, "+
			"['', has(request.namespace) ? request.namespace : ''].exists(n, n + '/' + o.kind + '/' + o.name in "+fence.List(some)+"))")
	}
	if err := r.raise(ctx, f, owners); kube.Fatal(ctx, err) {
		return err
	} else if err != nil {
		r.warnOnce(fmt.Sprintf("running operators could see custom resources a moment before their dependents were linked to them, so look for duplicates: %v", err))
	}
	return nil
}

// fenceKind refuses the writes of others to the held objects of a kind.
func (r *Restorer) fenceKind(ctx context.Context, k *kind) error {
	items := slices.DeleteFunc(slices.Clone(r.hold.items), func(it *Item) bool { return it.Kind != k })
	return r.raise(ctx, &fence.Fence{
		Rules: []admissionv1.NamedRuleWithOperations{fence.Rule(k.Name.Group, []string{k.Name.Resource, k.Name.Resource + "/status"}, admissionv1.Update)},
		Refuse: []string{"request.operation == 'UPDATE' && !has(oldObject.metadata.deletionTimestamp) && " +
			"has(oldObject.metadata.annotations) && '" + operators.HeldAnnotation + "' in oldObject.metadata.annotations"},
		Why: "Cofferdam is restoring it",
	}, items)
}

func (r *Restorer) raise(ctx context.Context, f *fence.Fence, items []*Item) error {
	r.hold.mu.Lock()
	r.hold.raised = true
	r.hold.mu.Unlock()
	r.hold.showAlive()
	f.Covers, f.Holder, f.Exempt, f.Namespace = r.fenceCovers(items), r.Lease.Ref(), byRestore, metav1.NamespaceDefault
	return f.Raise(ctx, r.Cluster)
}

func (r *Restorer) warnOnce(warning string) {
	r.warningsMu.Lock()
	defer r.warningsMu.Unlock()
	if !slices.Contains(r.Warnings, warning) {
		r.Warnings = append(r.Warnings, warning)
	}
}

// createHeld creates a custom resource so that its operator cannot act on it too early. It returns what was sent, and what was stored.
func (r *Restorer) createHeld(ctx context.Context, it *Item, d *Desired, obj *unstructured.Unstructured) (*unstructured.Unstructured, kube.Object, error) {
	pause := d.treatment.Pause
	if pause != nil {
		obj = heldBy(pause, obj)
	}
	// A paused one too: an operator that notes the pause in the status can overwrite what is put there later.
	if d.status != nil {
		live, err := r.createWithStatus(ctx, it, obj, d.status)
		if err == nil {
			err = it.compareStatus(d.status, live)
			d.status = nil // the operator may have gone on from it already
		}
		if !errors.Is(err, errNoCreationVersion) {
			return obj, live, err
		}
		r.Journal.Info("the status follows the object", "object", it.Result.String(), "cause", err)
		if unfenced := r.hold.fenced[it.Kind](); pause == nil {
			r.warnUnprotected(it, unfenced, len(obj.GetFinalizers()) > 0)
			obj = heldBy(operators.Patch{"metadata": map[string]any{"finalizers": nil}}, obj)
		}
	}
	live, err := r.send(ctx, it, obj, UnfinishedManager)
	return obj, live, err
}

func heldBy(patch operators.Patch, obj *unstructured.Unstructured) *unstructured.Unstructured {
	obj = obj.DeepCopy()
	operators.Pause(obj, operators.HeldAnnotation, patch)
	return obj
}

// warnUnprotected says so if an operator that was already running could act on an object before it had its status.
func (r *Restorer) warnUnprotected(it *Item, unfenced error, hasFinalizers bool) {
	crd := r.Contents.Find(kube.CRDs, definitionKey(it.Kind))
	if unfenced == nil && hasFinalizers || crd != nil && crd.Created() {
		return
	}
	r.warnOnce(fmt.Sprintf("a running operator could see %s a moment before their status was back, so look for duplicates of what they stand for; "+
		"the log says why, and an operator rule with a pause prevents it", it.Kind.Name))
}

// release links the dependents of custom resources, and then gives those that were held their final form, dependents first.
func (r *Restorer) release(ctx context.Context) error {
	held := r.Contents.Where(func(it *Item) bool { return it.held })
	if err := r.linkChosen(ctx, func(it *Item) bool { return !it.held && slices.ContainsFunc(it.Owners, isCustom) }); err != nil {
		return err
	}
	for _, wave := range r.waves(held) {
		if err := r.inParallel(ctx, wave, r.resume); err != nil {
			return err
		}
		if err := r.linkChosen(ctx, linksOnRelease); err != nil {
			return err
		}
	}
	return nil
}

func linksOnRelease(it *Item) bool {
	return !it.held && (it.Kind.Captured.Custom() || slices.ContainsFunc(it.Owners, isCustom))
}

// releaseComplete is release for a step that broke off. It lets go what has its status and all its dependents.
// What it fails at stays held, and is reported as that.
func (r *Restorer) releaseComplete(ctx context.Context) {
	cutShort := r.Contents.Where(func(it *Item) bool {
		return it.markedHeld && it.Pending() && it.Refusal == nil
	})
	_ = r.inParallel(ctx, cutShort, func(ctx context.Context, it *Item) error {
		_, err := r.Cluster.Get(ctx, it.Path())
		it.markedHeld = !apierrors.IsNotFound(err)
		return nil
	})
	_ = r.tryEach(ctx, slices.DeleteFunc(cutShort, func(it *Item) bool { return !it.markedHeld }))

	_ = r.linkChosen(ctx, linksOnRelease)
	for _, wave := range r.waves(r.Contents.Where(func(it *Item) bool { return it.held })) {
		incomplete := map[*Item]bool{}
		for _, it := range r.Contents.items {
			for _, owner := range it.Owners {
				incomplete[owner] = incomplete[owner] || it.held || it.Unlinked || it.Pending() && it.Stage <= owner.Stage
			}
		}
		_ = r.inParallel(ctx, slices.DeleteFunc(wave, func(it *Item) bool { return incomplete[it] }), r.resume)
		_ = r.linkChosen(ctx, linksOnRelease)
	}
}

func (r *Restorer) warnStillHeld() {
	var names []string
	for _, it := range r.Contents.Where(func(it *Item) bool { return it.markedHeld }) {
		names = append(names, it.Result.String())
	}
	if len(names) > 0 {
		r.warnOnce("these are still held from their operators, paused or without their finalizers, until they are restored again: " + strings.Join(names, ", "))
	}
}

func (r *Restorer) resume(ctx context.Context, it *Item) error {
	err := r.Cluster.Edit(ctx, it.Path(), kube.WriteOptions{Manager: UnfinishedManager}, func(obj *unstructured.Unstructured) {
		operators.Resume(obj, operators.HeldAnnotation)
	})
	if kube.Fatal(ctx, err) {
		return err
	}
	if it.held, it.markedHeld, it.Unlinked = false, err != nil, err == nil; err != nil {
		it.Fail(v1alpha1.ReasonIncomplete, "it was created, but is still held from its operator; restoring it again lets it go: %v", err)
	}
	return nil
}
