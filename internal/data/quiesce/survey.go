package quiesce

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

// survey is one look at what uses the claims.
type survey struct {
	workloads []workload
	// pods use the claims now. Those in blocking keep their stopped StatefulSet from scaling down.
	pods, blocking []*corev1.Pod
	// operated are those of pods whose controller is a custom resource.
	operated []*corev1.Pod
	// subjects are the claims, pods and controllers whose managers matter.
	subjects []subject
	// examples has a pod for each claim that something uses.
	examples map[string]*corev1.Pod
	lagging  []string
	refusals []string

	byUID map[types.UID]*controller
	// concerned holds the controllers that have, or would make, a pod that uses the claims.
	concerned map[*controller]bool
}

type subject struct {
	kind string
	meta metav1.Object
}

// object has only the metadata that links it to its managers.
func (s subject) object() kube.Object {
	return kube.ParseObject(string(kube.Fields{"metadata": metav1.ObjectMeta{
		Namespace: s.meta.GetNamespace(), Name: s.meta.GetName(), UID: s.meta.GetUID(), Labels: s.meta.GetLabels(), OwnerReferences: s.meta.GetOwnerReferences(),
	}}.JSON()))
}

func (w *Workloads) survey(ctx context.Context) (*survey, error) {
	s, err := w.look(ctx)
	if err != nil {
		return nil, fmt.Errorf("find what uses the claims in %s: %w", w.namespace, err)
	}
	return s, nil
}

func (w *Workloads) look(ctx context.Context) (*survey, error) {
	// Pods are listed last, so that none is missed that a stopped controller had made.
	controllers, err := w.controllers(ctx)
	if err != nil {
		return nil, err
	}
	parked, err := w.parkedPods(ctx)
	if err != nil {
		return nil, err
	}
	claims, err := w.client.CoreV1().PersistentVolumeClaims(w.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	pods, err := w.client.CoreV1().Pods(w.namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}

	s := &survey{examples: map[string]*corev1.Pod{}, byUID: map[types.UID]*controller{}, concerned: map[*controller]bool{}}
	for _, c := range controllers {
		s.byUID[c.meta.GetUID()] = c
	}
	s.checkClaims(claims.Items, w.claims)
	var bare []*barePod
	for _, pod := range s.findPods(pods.Items, w.namespace, w.claims) {
		s.subjects = append(s.subjects, subject{"Pod", pod})
		if s.traceOwner(pod) {
			bare = append(bare, &barePod{client: w.client, pod: pod, running: true, abandoned: w.abandoned})
		}
	}
	for _, pod := range parked {
		again := slices.ContainsFunc(bare, func(b *barePod) bool { return b.pod.Name == pod.Name })
		if s.noteExamples(pod, podindex.Claims(pod), w.claims) && !again {
			bare = append(bare, &barePod{client: w.client, pod: pod, abandoned: w.abandoned})
		}
	}
	s.addControllers(controllers, w.claims)
	for _, b := range bare {
		s.workloads = append(s.workloads, b)
	}
	w.addOperatedPods(s)
	return s, nil
}

func (s *survey) refuse(format string, args ...any) {
	s.refusals = append(s.refusals, fmt.Sprintf(format, args...))
}

func (s *survey) checkClaims(all []corev1.PersistentVolumeClaim, wanted []string) {
	for i := range all {
		claim := &all[i]
		if !slices.Contains(wanted, claim.Name) {
			continue
		}
		s.subjects = append(s.subjects, subject{"PersistentVolumeClaim", claim})
		if claim.DeletionTimestamp != nil {
			s.refuse("claim %s is being deleted, and would go as soon as its pods stopped", claim.Name)
		}
		for _, owner := range claim.OwnerReferences {
			if owner.APIVersion == "v1" && owner.Kind == "Pod" {
				s.refuse("claim %s belongs to pod %s, and would be deleted with it", claim.Name, owner.Name)
			}
		}
	}
}

// findPods returns the pods, other than Cofferdam's own, that use the claims.
func (s *survey) findPods(all []corev1.Pod, namespace string, claims []string) []*corev1.Pod {
	index := podindex.New()
	for i := range all {
		// A pod that is being deleted counts until it is gone, and its volumes with it.
		pod := &all[i]
		if (!podindex.Finished(pod) || pod.DeletionTimestamp != nil) && pod.Labels[mark.Temporary] != "true" {
			index.Add(pod)
		}
	}
	for _, claim := range claims {
		for _, pod := range index.ByClaim(namespace, claim) {
			if example := s.examples[claim]; example == nil || example.Spec.NodeName == "" {
				s.examples[claim] = pod
			}
			if !slices.Contains(s.pods, pod) {
				s.pods = append(s.pods, pod)
			}
		}
	}
	return s.pods
}

// traceOwner notes what has to be stopped for a pod to go, and reports whether that is the
// pod itself.
func (s *survey) traceOwner(pod *corev1.Pod) (bare bool) {
	if pod.DeletionTimestamp != nil {
		return false
	}
	reference := metav1.GetControllerOf(pod)
	if reference == nil {
		if pod.Spec.RestartPolicy != corev1.RestartPolicyAlways {
			s.refuse("pod %s runs once, and starting it again would repeat its work: let it finish, or delete it", pod.Name)
		}
		return true
	}
	owner := s.byUID[reference.UID]
	if owner == nil {
		// A built-in owner that is not listed was made or deleted a moment ago; the next look tells.
		if !slices.Contains([]string{"v1", "apps/v1", "batch/v1"}, reference.APIVersion) {
			s.operated = append(s.operated, pod)
		}
		return false
	}
	s.concerned[s.scaler(owner)] = true
	if owner.kind == kindStatefulSet && owner.isStopped() && !owner.lagging && !podindex.Ready(pod) {
		s.blocking = append(s.blocking, pod)
	}
	return false
}

// scaler returns the controller that decides how many pods c has.
func (s *survey) scaler(c *controller) *controller {
	if reference := metav1.GetControllerOf(c.meta); reference != nil {
		if owner := s.byUID[reference.UID]; owner != nil && owner.kind == kindDeployment {
			return owner
		}
	}
	return c
}

func (s *survey) addControllers(controllers []*controller, claims []string) {
	for _, c := range controllers {
		if c.template == nil || c.meta.GetDeletionTimestamp() != nil || (c.finished && !wasStopped(c)) {
			continue
		}
		example := &corev1.Pod{ObjectMeta: c.template.ObjectMeta, Spec: *c.template.Spec.DeepCopy()}
		delete(example.Spec.NodeSelector, noNodeLabel)
		// A Deployment's idle ReplicaSet is history, unless it is idle because of a stop.
		scaler := s.scaler(c)
		history := scaler != c && c.isStopped() && !wasStopped(scaler)
		if !history && s.noteExamples(example, append(podindex.Claims(example), c.ownClaims(claims)...), claims) {
			s.concerned[scaler] = true
		}
	}
	for _, c := range controllers {
		if !s.concerned[c] {
			continue
		}
		s.workloads, s.subjects = append(s.workloads, c), append(s.subjects, subject{c.kind, c.meta})
		if c.lagging {
			s.lagging = append(s.lagging, c.name())
		}
		if owner := metav1.GetControllerOf(c.meta); owner != nil && c.switches.WhenScaled != "" && !c.isStopped() {
			s.refuse("%s deletes its claims when it is scaled down, and %s %s may undo a change to that: "+
				"have persistentVolumeClaimRetentionPolicy.whenScaled set to Retain first", c.name(), owner.Kind, owner.Name)
		}
	}
}

func wasStopped(c *controller) bool {
	_, recorded := c.meta.GetAnnotations()[priorAnnotation]
	return recorded
}

// noteExamples reports whether a pod uses any of the wanted claims.
func (s *survey) noteExamples(pod *corev1.Pod, used, wanted []string) (uses bool) {
	for _, claim := range used {
		if slices.Contains(wanted, claim) {
			uses = true
			if s.examples[claim] == nil {
				s.examples[claim] = pod
			}
		}
	}
	return uses
}

// ownClaims returns those of the claims that a StatefulSet's templates would name.
func (c *controller) ownClaims(claims []string) []string {
	var own []string
	for _, template := range c.claimTemplates {
		for _, claim := range claims {
			ordinal, ok := strings.CutPrefix(claim, template+"-"+c.meta.GetName()+"-")
			if _, err := strconv.ParseUint(ordinal, 10, 32); ok && err == nil {
				own = append(own, claim)
			}
		}
	}
	return own
}

// settled reports whether every controller has seen its stop, and so will make no more pods.
func (s *survey) settled() bool { return len(s.lagging) == 0 }

func (s *survey) stuck(namespace string) error {
	if len(s.pods) > 0 {
		return fmt.Errorf("pod %s in %s has not stopped: see `kubectl describe pod` for a finalizer or a node that is down", s.pods[0].Name, namespace)
	}
	return fmt.Errorf("the controller of %s in %s has not acted on its stop", s.lagging[0], namespace)
}
