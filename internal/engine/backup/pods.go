package backup

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"cofferdam.dev/cofferdam/internal/data/dump"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/objects/selection"
)

// listedPod stays JSON until it is known to matter, which most pods of a large cluster do not.
type listedPod struct {
	namespace, json string
	claims          []string
	// asks says that the pod is selected, and may have hooks or volumes to copy that are not claims.
	asks bool
}

// podSink keeps the pods that may matter to volumes, whether or not they are selected.
type podSink struct {
	capture *objectCapture
	pods    []listedPod

	gather sync.Once
	used   map[selection.Key]bool
}

// Restart implements kube.PageSink.
func (s *podSink) Restart() { s.pods = nil }

// Page implements kube.PageSink, for pods that the filters leave out.
func (s *podSink) Page(objects []kube.Object) error {
	for _, obj := range objects {
		s.add(obj, false)
	}
	return nil
}

func (s *podSink) add(obj kube.Object, selected bool) {
	if !s.capture.inScope[obj.Namespace] || obj.Label(mover.TemporaryLabel) == "true" {
		return
	}
	pod := listedPod{namespace: obj.Namespace, claims: selection.ClaimsUsed(kube.Pods, obj).Names, asks: selected && s.asks(obj)}
	if len(pod.claims) == 0 && !pod.asks {
		return
	}
	// Either way this is a copy, which does not keep the whole page alive.
	if managed := obj.Get("metadata.managedFields"); managed.Index > 0 {
		pod.json = obj.JSON[:managed.Index] + "null" + obj.JSON[managed.Index+len(managed.Raw):]
	} else {
		pod.json = strings.Clone(obj.JSON)
	}
	s.pods = append(s.pods, pod)
}

func (s *podSink) asks(obj kube.Object) bool {
	if annotations := obj.Annotations(); len(s.capture.backup.Spec.Hooks.Resources) > 0 || hook.Annotated(annotations) || dump.Annotated(annotations) || policy.Annotated(annotations) {
		return true
	}
	for _, volume := range obj.Get("spec.volumes").ForEach {
		for key := range volume.ForEach {
			if key.Str != "name" && s.capture.rules.MayCopy(key.Str) {
				return true
			}
		}
	}
	return false
}

// uses reports whether any pod names a claim.
func (s *podSink) uses(claim selection.Key) bool {
	s.gather.Do(func() {
		s.used = map[selection.Key]bool{}
		for _, pod := range s.pods {
			for _, name := range pod.claims {
				s.used[selection.Key{Namespace: pod.namespace, Name: name}] = true
			}
		}
	})
	return s.used[claim]
}

// knownPods are the pods that matter to a backup's volumes and hooks.
type knownPods struct {
	index *podindex.Index
	// all has every pod of the index, and asking those that are selected and may ask for something.
	all, asking []*corev1.Pod
}

// decodePods indexes the pods that use wanted claims or ask for something. It lists the
// pods now if the filters left them out.
func (c *objectCapture) decodePods(ctx context.Context, wanted map[selection.Key]bool) (knownPods, error) {
	known := knownPods{index: podindex.New()}
	if c.pods == nil {
		if len(wanted) == 0 {
			return known, nil
		}
		if err := c.listPods(ctx); err != nil {
			return known, err
		}
	}
	for _, listed := range c.pods.pods {
		if !listed.asks && !slices.ContainsFunc(listed.claims, func(name string) bool { return wanted[selection.Key{Namespace: listed.namespace, Name: name}] }) {
			continue
		}
		obj := kube.ParseObject(listed.json)
		pod, err := kube.Decode[corev1.Pod](obj)
		if err != nil {
			return known, fmt.Errorf("read pod %s/%s: %w", obj.Namespace, obj.Name, err)
		}
		known.index.Add(pod)
		if known.all = append(known.all, pod); listed.asks {
			known.asking = append(known.asking, pod)
		}
	}
	c.pods = nil
	return known, nil
}

func (c *objectCapture) listPods(ctx context.Context) error {
	resource, _ := c.catalog.Find(kube.Pods)
	c.pods = &podSink{capture: c}
	err := c.list(ctx, resource, corev1.SchemeGroupVersion.Version, c.pods)
	if apierrors.IsForbidden(err) {
		return fmt.Errorf("missing RBAC: volumes are reached through their pods, but %w", err)
	}
	if err != nil {
		return fmt.Errorf("list the pods that use the volumes: %w", err)
	}
	return nil
}
