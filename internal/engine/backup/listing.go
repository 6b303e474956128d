package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
)

// errStore marks a fault of the repository, which no other resource would escape.
var errStore = errors.New("store objects")

func isFatal(ctx context.Context, err error) bool {
	return kube.Fatal(ctx, err) || errors.Is(err, errStore)
}

// listing stores one list of one resource at one version. What it finds counts only once
// the list is whole, because an expired list begins again.
type listing struct {
	ctx      context.Context
	capture  *objectCapture
	resource kube.Resource
	version  string
	// mirror, for a version other than the first that could be read, is what that one picked.
	mirror map[selection.Key]bool

	streams objectStore
	count   int
	// byNamespace counts the objects that have one, and the namespace itself.
	byNamespace map[string]*int
	// lasting is by namespace.
	lasting map[string]int64
	picked  map[selection.Key]bool
	skipped []v1alpha1.ObjectResult
	claims  []*corev1.PersistentVolumeClaim
	// labelled is by namespace and value of the group label.
	labelled map[selection.Key][]labelledClaim
	pods     *podSink
	// temporary has the Secrets that runs have made.
	temporary []kube.Object
}

// objectStore is where a listing puts what it picks.
type objectStore interface {
	Add(kube.Object) error
	Finish() error
	Abort()
}

// nowhere is the objectStore of a dry run.
type nowhere struct{}

func (nowhere) Add(kube.Object) error { return nil }
func (nowhere) Finish() error         { return nil }
func (nowhere) Abort()                {}

func (c *objectCapture) newListing(ctx context.Context, resource kube.Resource, version string, mirror map[selection.Key]bool) *listing {
	l := &listing{ctx: ctx, capture: c, resource: resource, version: version, mirror: mirror}
	l.Restart()
	return l
}

// run fetches and stores the objects. only, if set, names all that could be picked.
func (l *listing) run(only []string) error {
	if err := l.fetch(only); err != nil {
		l.streams.Abort()
		return err
	}
	if err := l.streams.Finish(); err != nil {
		return fmt.Errorf("%w: %w", errStore, err)
	}
	return nil
}

func (l *listing) fetch(only []string) error {
	if l.resource.GroupResource() == kube.Namespaces {
		return l.Page(slices.Clone(l.capture.namespaces))
	}
	if err := l.capture.fetch(l.ctx, l.resource, l.version, only, l); err != nil {
		return err
	}
	return l.addTakenAway()
}

// Restart implements kube.PageSink.
func (l *listing) Restart() {
	if l.streams != nil {
		l.streams.Abort()
	}
	l.streams = nowhere{}
	if writer := l.capture.archive; writer != nil {
		l.streams = writer.Streams(l.ctx, l.resource, l.version)
	}
	l.count, l.skipped, l.claims, l.temporary, l.labelled = 0, nil, nil, nil, map[selection.Key][]labelledClaim{}
	l.lasting, l.byNamespace = map[string]int64{}, map[string]*int{}
	if name := l.resource.GroupResource(); len(l.resource.Versions) > 1 || name == kube.Pods || name == kube.Claims {
		l.picked = map[selection.Key]bool{}
	}
	if l.resource.GroupResource() == kube.Pods && !l.capture.backup.Spec.SkipVolumeData {
		l.pods = &podSink{capture: l.capture}
	}
}

// Page implements kube.PageSink.
func (l *listing) Page(objects []kube.Object) error {
	if l.resource.GroupResource() == kube.PersistentVolumes {
		if err := l.capture.volumes.Page(objects); err != nil {
			return err
		}
	}
	// Kubernetes sorts by storage key, namespace/name; an aggregated API may not sort at all.
	slices.SortFunc(objects, func(a, b kube.Object) int {
		if a.Namespace != b.Namespace {
			return cmp.Compare(a.Namespace+"/", b.Namespace+"/")
		}
		return cmp.Compare(a.Name, b.Name)
	})
	before := l.count
	for _, obj := range objects {
		keep, err := l.keep(obj)
		if err != nil {
			return err
		}
		switch {
		case l.pods != nil:
			l.pods.add(obj, keep)
		case l.resource.GroupResource() == kube.Claims:
			l.noteGroupLabel(obj)
		case l.resource.GroupResource() == kube.Secrets && obj.Label(mark.Temporary) != "":
			l.temporary = append(l.temporary, kube.ParseObject(strings.Clone(obj.JSON)))
		}
		if !keep {
			continue
		}
		if err := l.store(obj); err != nil {
			return err
		}
	}
	l.capture.task.Update(l.capture.seen.Add(int64(l.count-before)), 0)
	return nil
}

func (l *listing) store(obj kube.Object) (err error) {
	if l.resource.GroupResource() == kube.PersistentVolumes {
		if obj, err = l.capture.withOwnReclaimPolicy(l.ctx, obj); err != nil {
			return err
		}
	}
	if err := l.streams.Add(withoutTemporaryChanges(l.resource.GroupResource(), obj)); err != nil {
		return fmt.Errorf("%w: %w", errStore, err)
	}
	return nil
}

func (l *listing) keep(obj kube.Object) (bool, error) {
	if l.mirror != nil {
		return l.mirror[selection.KeyOf(obj)], nil
	}
	if (l.resource.Namespaced && !l.capture.inScope[obj.Namespace]) || !l.capture.picker.Picks(l.resource, obj) {
		return false, nil
	}
	if result, skip := passOver(l.resource.GroupResource(), obj); skip && (result.Reason != v1alpha1.ReasonBeingDeleted || !l.stillInService(obj)) {
		l.skipped = append(l.skipped, result)
		return false, nil
	}
	l.capture.picker.Take(l.resource, obj)
	l.count++
	if count := l.byNamespace[obj.Namespace]; count != nil {
		*count++
	} else if l.resource.Namespaced {
		l.byNamespace[strings.Clone(obj.Namespace)] = new(1)
	} else if l.resource.GroupResource() == kube.Namespaces {
		l.byNamespace[strings.Clone(obj.Name)] = new(1)
	}
	if isLasting(l.resource, obj) {
		l.lasting[strings.Clone(obj.Namespace)]++ // It must not keep the page.
	}
	if l.picked != nil {
		l.picked[selection.KeyOf(obj)] = true
	}
	if l.resource.GroupResource() == kube.Claims {
		claim, err := kube.Decode[corev1.PersistentVolumeClaim](obj)
		if err != nil {
			return false, fmt.Errorf("read claim %s/%s: %w", obj.Namespace, obj.Name, err)
		}
		claim.ManagedFields = nil
		l.claims = append(l.claims, claim)
	}
	return true, nil
}

// stillInService recognises storage whose deletion waits for its users. Its data is the most at risk of all.
func (l *listing) stillInService(obj kube.Object) bool {
	if obj.Get("status.phase").Str != string(corev1.ClaimBound) {
		return false
	}
	switch l.resource.GroupResource() {
	case kube.PersistentVolumes:
		return true
	case kube.Claims:
		pods := l.capture.pods // set in an earlier round, if at all
		return pods == nil || pods.uses(selection.KeyOf(obj))
	}
	return false
}
