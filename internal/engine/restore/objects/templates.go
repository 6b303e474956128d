package objects

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"cofferdam.dev/cofferdam/internal/data/podlabel"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
)

// PodOf is templateOf, without a pin to a node that the target lacks.
func (r *Restorer) PodOf(ctx context.Context, user *Item, d *Desired) *corev1.Pod {
	pod := templateOf(user, d)
	if pod != nil && user.Is(kube.Pods) && r.lacksNode(ctx, pod.Spec.NodeName) {
		pod.Spec.NodeName = ""
	}
	return pod
}

// templateOf returns a workload's template as a pod of the workload's name, or nil if it is malformed.
func templateOf(workload *Item, d *Desired) *corev1.Pod {
	fields, _ := kube.PodTemplatePath(workload.Kind.Name)
	template, _, _ := unstructured.NestedMap(d.Obj.Object, fields...)
	pod := &corev1.Pod{}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(template, pod) != nil {
		return nil
	}
	pod.Namespace, pod.Name, pod.OwnerReferences = workload.Result.Namespace, workload.Result.Name, d.owners
	return pod
}

// SavedWorkloads reads the labels and selectors of the selected objects. Those of the claims' users come first.
func (r *Restorer) SavedWorkloads(ctx context.Context) (podlabel.Workloads, error) {
	users := map[*Item]bool{}
	for _, items := range r.Contents.Users {
		for _, user := range items {
			users[user] = true
		}
	}
	var first, rest podlabel.Workloads
	for _, k := range r.Contents.kinds {
		template, hasPods := kube.PodTemplatePath(k.Name)
		selects := slices.Contains(podlabel.Selecting, k.Name)
		if !hasPods && !selects && k.Name != kube.Claims {
			continue
		}
		err := r.Backup.Read(ctx, k.Captured, k.Captured.Versions[0], nil, func(saved kube.Object) error {
			it := k.Items[selection.KeyOf(saved)]
			if it == nil {
				return nil
			}
			if saved = kube.ParseObject(strings.Clone(saved.JSON)); selects {
				first.Selectors = append(first.Selectors, podlabel.SelectorOf(k.Name, saved))
			}
			if len(template) > 0 {
				saved = kube.ParseObject(saved.Get(strings.Join(template, ".")).Raw)
			}
			if users[it] {
				first.Offer(saved.Labels())
			} else if k.Name != kube.Services {
				rest.Offer(saved.Labels())
			}
			return nil
		})
		if err != nil {
			return first, err
		}
	}
	first.Offer(rest.Labels)
	return first, nil
}
