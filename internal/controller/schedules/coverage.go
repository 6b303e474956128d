package schedules

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/schedule"
	"cofferdam.dev/cofferdam/internal/engine/scope"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
)

const (
	coverageInterval = 10 * time.Minute
	// restFactor is how many times as long as a count took the next one waits.
	restFactor = 20
)

// Coverage counts the claims that no Schedule takes. It lists them now and then, and watches nothing.
type Coverage struct {
	*shared.Operator

	counts    atomic.Pointer[map[string]int]
	notBefore time.Time
}

// NewCoverage counts the claims that no Schedule backs up.
func NewCoverage(o *shared.Operator) *Coverage { return &Coverage{Operator: o} }

// Uncovered returns the latest count for each namespace.
func (c *Coverage) Uncovered() map[string]int {
	if counts := c.counts.Load(); counts != nil {
		return *counts
	}
	return nil
}

// survey is one count.
type survey struct {
	claims, pods kube.Resource
	filters      []*policy.Filter
	// leftOut are the namespaces that are in no backup on purpose.
	leftOut map[string]bool
	// uncovered has the names of claims, by namespace.
	uncovered map[string]map[string]bool
}

// Reconcile counts again.
func (c *Coverage) Reconcile(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
	// Tenants' Schedules can change by the thousand.
	if wait := time.Until(c.notBefore); wait > 0 {
		return reconcile.Result{RequeueAfter: wait}, nil
	}
	defer func(began time.Time) { c.notBefore = time.Now().Add(restFactor * time.Since(began)) }(time.Now())
	defer c.Garbage.Notify()
	s, err := c.newSurvey(ctx)
	if err != nil {
		return reconcile.Result{}, err
	}
	if err := c.EachMeta(ctx, s.claims.Plural, s.addClaim); err != nil {
		return reconcile.Result{}, err
	}
	// A claim that is not selected itself comes along with a pod that is.
	doubtful := slices.DeleteFunc(slices.Collect(maps.Keys(s.uncovered)), func(namespace string) bool {
		return len(s.uncovered[namespace]) == 0 || !slices.ContainsFunc(s.filters, func(f *policy.Filter) bool { return f.Namespace(namespace) })
	})
	if err := c.EachPod(ctx, doubtful, s.addPod); err != nil {
		return reconcile.Result{}, err
	}
	counts := map[string]int{}
	for namespace, claims := range s.uncovered {
		counts[namespace] = len(claims)
	}
	c.counts.Store(&counts)
	return reconcile.Result{RequeueAfter: coverageInterval}, nil
}

func (c *Coverage) newSurvey(ctx context.Context) (*survey, error) {
	schedules, err := c.Schedules(ctx)
	if err != nil {
		return nil, err
	}
	found, err := scope.Read(ctx, c.Env)
	if err != nil {
		return nil, err
	}
	s := &survey{leftOut: map[string]bool{}, uncovered: map[string]map[string]bool{}}
	s.claims, _ = found.Catalog.Find(kube.Claims)
	s.pods, _ = found.Catalog.Find(kube.Pods)
	for _, namespace := range found.Namespaces {
		s.leftOut[namespace.Name] = leavesOut(namespace.Labels()) || namespace.Deleting()
	}
	for i := range schedules {
		each, spec := &schedules[i], schedules[i].Spec
		if spec.Paused || catalog.IsRecovering(each) || spec.Template.SkipVolumeData || schedule.Validate(spec) != nil {
			continue
		}
		if !c.AtHome(each) {
			if spec.Template, err = tenant.ConfineBackup(each.Namespace, spec.Template); err != nil || each.Status.Phase == v1alpha1.SchedulePhaseFailedValidation {
				continue
			}
		}
		// A Schedule whose backups would fail for their input covers nothing.
		if filter, err := found.FilterOf(ctx, each.Namespace, spec.Template); err == nil {
			s.filters = append(s.filters, filter)
		} else if !badinput.Is(err) {
			return nil, err
		}
	}
	return s, nil
}

func isLeftOut(object metav1.Object) bool {
	return leavesOut(object.GetLabels()) || object.GetDeletionTimestamp() != nil
}

func leavesOut(labels map[string]string) bool {
	return strings.EqualFold(labels[policy.ExcludeLabel], "true") || labels[mark.Temporary] == "true"
}

func selects(f *policy.Filter, resource kube.Resource, object metav1.Object) bool {
	return f.Resource(resource) == policy.Selected && f.Object(resource, object.GetNamespace(), object.GetName(), object.GetLabels)
}

func (s *survey) addClaim(claim *metav1.PartialObjectMetadata) {
	if s.leftOut[claim.Namespace] || isLeftOut(claim) {
		return
	}
	if s.uncovered[claim.Namespace] == nil {
		s.uncovered[claim.Namespace] = map[string]bool{}
	}
	if !slices.ContainsFunc(s.filters, func(f *policy.Filter) bool { return selects(f, s.claims, claim) }) {
		s.uncovered[claim.Namespace][claim.Name] = true
	}
}

func (s *survey) addPod(pod *corev1.Pod) {
	for _, f := range s.filters {
		if isLeftOut(pod) || f.Resource(s.claims) == policy.Excluded || !selects(f, s.pods, pod) {
			continue
		}
		for _, volume := range pod.Spec.Volumes {
			claim := pod.Name + "-" + volume.Name
			if volume.PersistentVolumeClaim != nil {
				claim = volume.PersistentVolumeClaim.ClaimName
			}
			if (volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil) && !f.Vetoes(s.claims, pod.Namespace, claim) {
				delete(s.uncovered[pod.Namespace], claim)
			}
		}
	}
}
