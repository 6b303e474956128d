package quiesce

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
)

// manager is a custom resource through which an operator, autoscaler or GitOps tool manages a workload.
type manager struct {
	resource kube.Resource
	object   kube.Object
	// patch pauses it. With stops, the operator then takes the pods down itself.
	patch operators.Patch
	stops bool
	// unstoppable is why it must not be stopped, if a rule says so.
	unstoppable string
	// remaining are the claims of other restores, for which resume left it paused.
	remaining []string
}

func (m *manager) name() string {
	return strings.ToLower(m.resource.Kind) + "/" + m.object.Name
}

func (m *manager) path() string {
	return m.resource.Path(m.resource.Versions[0], m.object.Namespace, m.object.Name)
}

// pausedFor returns the claims for which restores have paused an object.
func pausedFor(annotations map[string]string) []string {
	return strings.FieldsFunc(annotations[operators.PausedForAnnotation], func(c rune) bool { return c == ',' })
}

// pause notes the claims, since restores of different claims can share a manager. The last to end resumes it.
func (m *manager) pause(ctx context.Context, cluster *kube.Cluster, claims []string, dryRun bool) error {
	return kube.IgnoreNotFound(cluster.Edit(ctx, m.path(), kube.WriteOptions{Manager: mark.Product, DryRun: dryRun}, func(obj *unstructured.Unstructured) {
		if obj.GetAnnotations()[operators.PausedAnnotation] == "" {
			operators.Pause(obj, operators.PausedAnnotation, m.patch)
		} else {
			m.patch.Apply(obj.Object) // somebody may have resumed it since a killed run
		}
		all := slices.Compact(slices.Sorted(slices.Values(append(pausedFor(obj.GetAnnotations()), claims...))))
		notePaused(obj, "true", strings.Join(all, ","))
	}))
}

func (m *manager) resume(ctx context.Context, cluster *kube.Cluster, claims []string) error {
	return kube.IgnoreNotFound(cluster.Edit(ctx, m.path(), kube.WriteOptions{Manager: mark.Product}, func(obj *unstructured.Unstructured) {
		m.remaining = slices.DeleteFunc(pausedFor(obj.GetAnnotations()), func(claim string) bool { return slices.Contains(claims, claim) })
		if len(m.remaining) > 0 {
			notePaused(obj, "true", strings.Join(m.remaining, ","))
			return
		}
		operators.Resume(obj, operators.PausedAnnotation)
		notePaused(obj, nil, nil)
	}))
}

func notePaused(obj *unstructured.Unstructured, label, claims any) {
	operators.Patch{"metadata": map[string]any{
		"labels": map[string]any{operators.PausedLabel: label}, "annotations": map[string]any{operators.PausedForAnnotation: claims},
	}}.Apply(obj.Object)
}

// managerSearch climbs from workloads to whatever owns or manages them.
type managerSearch struct {
	cluster *kube.Cluster
	rules   *operators.Rules
	catalog *kube.Catalog
	// candidates are all the objects that a rule can pause, and those that are paused for the claims already.
	candidates []*manager
	// above has, for each object that was seen, the managers at and above it.
	above map[types.UID][]*manager
	// found has the outermost first: an outer one would undo the pause of an inner one.
	found []*manager
}

func newManagerSearch(ctx context.Context, cluster *kube.Cluster, rules *operators.Rules, namespace string) (*managerSearch, error) {
	catalog, err := cluster.Discover(ctx)
	if err != nil {
		return nil, err
	}
	s := &managerSearch{cluster: cluster, rules: rules, catalog: catalog, above: map[types.UID][]*manager{}}
	for _, name := range rules.Pausable() {
		resource, served := catalog.Find(name)
		if !served {
			continue
		}
		objects, err := cluster.ListAll(ctx, resource.Path(resource.Versions[0], "", ""))
		if apierrors.IsForbidden(err) && resource.Namespaced {
			objects, err = cluster.ListAll(ctx, resource.Path(resource.Versions[0], namespace, ""))
		}
		if kube.Fatal(ctx, err) { // the fence holds back one that cannot be listed
			return nil, err
		}
		for _, obj := range objects {
			treatment := rules.For(name, operators.Unpaused(obj))
			m := &manager{resource: resource, object: obj, unstoppable: treatment.Unstoppable}
			if m.patch, m.stops = treatment.Pause, treatment.Stop != nil; m.stops {
				m.patch = treatment.Stop
			}
			if m.patch != nil || m.unstoppable != "" {
				s.candidates = append(s.candidates, m)
			}
		}
	}
	return s, nil
}

// climb finds the managers of an object. The result includes the object, if it is one itself.
func (s *managerSearch) climb(ctx context.Context, kind string, obj kube.Object) (above []*manager, err error) {
	if above, seen := s.above[obj.UID()]; seen {
		return above, nil
	}
	s.above[obj.UID()] = nil // ownership can form cycles
	for _, reference := range obj.Meta("ownerReferences").Array() {
		ownerKind := schema.FromAPIVersionAndKind(reference.Get("apiVersion").Str, reference.Get("kind").Str).GroupKind()
		owner, err := s.read(ctx, ownerKind, obj.Namespace, reference.Get("name").Str)
		if err != nil {
			return nil, err
		}
		if owner.Exists() && string(owner.UID()) == reference.Get("uid").Str {
			more, err := s.climb(ctx, ownerKind.Kind, owner)
			if above = append(above, more...); err != nil {
				return nil, err
			}
		}
	}
	for _, m := range s.candidates {
		if s.rules.Manages(m.resource.GroupResource(), m.object, kind, obj) {
			more, err := s.climb(ctx, m.resource.Kind, m.object)
			if above = append(above, more...); err != nil {
				return nil, err
			}
		}
	}
	if i := slices.IndexFunc(s.candidates, func(m *manager) bool { return m.object.UID() == obj.UID() }); i >= 0 {
		s.found, above = append(s.found, s.candidates[i]), append(above, s.candidates[i])
	}
	s.above[obj.UID()] = above
	return above, nil
}

// read returns the zero Object for an owner that is gone, or that this user may not see.
func (s *managerSearch) read(ctx context.Context, kind schema.GroupKind, namespace, name string) (kube.Object, error) {
	resource, served := s.catalog.FindKind(kind)
	if !served || !kube.ValidName(name) {
		return kube.Object{}, nil
	}
	if !resource.Namespaced {
		namespace = ""
	}
	obj, err := s.cluster.Get(ctx, resource.Path(resource.Versions[0], namespace, name))
	if kube.Fatal(ctx, err) {
		return obj, err
	}
	return obj, nil
}

// findManagers climbs from the workloads, the pods and the claims. It adds what a killed run paused, whose pods may be gone.
func (w *Workloads) findManagers(ctx context.Context, rules *operators.Rules, now *survey) error {
	s, err := newManagerSearch(ctx, w.cluster, rules, w.namespace)
	if err != nil {
		return err
	}
	paused, err := FindPaused(ctx, w.cluster, s.catalog, w.namespace)
	if err != nil {
		return err
	}
	for _, p := range paused {
		known := slices.ContainsFunc(s.candidates, func(m *manager) bool { return m.object.UID() == p.Object.UID() })
		if !known && w.isPausedForClaims(p.Object) {
			s.candidates = append(s.candidates, &manager{resource: p.Resource, object: p.Object})
		}
	}
	for _, subject := range now.subjects {
		if _, err := s.climb(ctx, subject.kind, subject.object()); err != nil {
			return err
		}
	}
	for _, m := range s.candidates {
		if w.isPausedForClaims(m.object) {
			if _, err := s.climb(ctx, m.resource.Kind, m.object); err != nil {
				return err
			}
		}
	}
	for _, m := range s.found {
		if m.unstoppable != "" {
			w.unstoppable = append(w.unstoppable, m.name()+" cannot be stopped: "+m.unstoppable)
		}
		if err := m.pause(ctx, w.cluster, w.claimIDs(), true); kube.Fatal(ctx, err) {
			return err
		} else if err != nil {
			w.warnings = append(w.warnings, fmt.Sprintf("%s manages what uses the claims in %s, and cannot be paused: %v", m.name(), w.namespace, err))
		} else {
			w.managers = append(w.managers, m)
		}
	}
	for uid, above := range s.above {
		above = slices.DeleteFunc(slices.Clone(above), func(m *manager) bool { return !slices.Contains(w.managers, m) })
		w.operators[uid] = operatorState{
			stopsPods: slices.ContainsFunc(above, func(m *manager) bool { return m.stops }),
			// The pause of something further up does not hold the operator that makes the pods.
			heldBack: w.fence != nil || slices.ContainsFunc(above, func(m *manager) bool { return m.object.UID() == uid }),
		}
	}
	return nil
}

// operatorState is what the restore can do about the pods that a custom resource runs.
type operatorState struct {
	// stopsPods says that its operator can be told to take them down.
	stopsPods bool
	// heldBack says that it will not replace a pod that is deleted.
	heldBack bool
}

func (w *Workloads) isPausedForClaims(obj kube.Object) bool {
	return slices.ContainsFunc(pausedFor(obj.Annotations()), func(claim string) bool { return slices.Contains(w.claimIDs(), claim) })
}

func (w *Workloads) claimIDs() []string {
	ids := make([]string, len(w.claims))
	for i, claim := range w.claims {
		ids[i] = w.namespace + "/" + claim
	}
	return ids
}

func (w *Workloads) pauseManagers(ctx context.Context) error {
	for _, m := range w.managers {
		if err := m.pause(ctx, w.cluster, w.claimIDs(), false); err != nil {
			return fmt.Errorf("pause %s: %w", m.name(), err)
		}
	}
	return nil
}

func (w *Workloads) resumeManagers(ctx context.Context) (err error) {
	for _, m := range slices.Backward(w.managers) {
		if failure := persist(ctx, func() error { return m.resume(ctx, w.cluster, w.claimIDs()) }); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s is still paused; run the restore again to resume it: %w", m.name(), failure))
		}
	}
	return err
}
