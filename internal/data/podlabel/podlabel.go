// Package podlabel gives Cofferdam's own pods the labels that a cluster's admission policies demand.
//
// A label can make a Service send traffic to a pod, or a controller adopt it. So a pod borrows the
// labels of the workloads that it serves only if it is refused without, and only those that it needs.
package podlabel

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

const (
	// neighbours is how many of a namespace's pods are asked for labels that the run's workloads lack.
	neighbours = 20
	// accountWait is how long a new namespace may lack its ServiceAccount, without which no pod is judged.
	accountWait = 10 * time.Second
)

// Workloads describes what a run backs up or restores.
type Workloads struct {
	// Labels are those of its pods and claims together.
	Labels labels.Set
	// Selectors are those of Services and controllers that the cluster may not have yet.
	Selectors []labels.Selector
}

// Offer adds the labels whose keys are new.
func (w *Workloads) Offer(more map[string]string) {
	w.Labels = labels.Merge(more, w.Labels)
}

// Fitter labels the pods of one run. It is safe for concurrent use.
type Fitter struct {
	Client kubernetes.Interface
	// Given are the user's labels, which every pod gets.
	Given map[string]string
	// Workloads may be nil. It is called only once a pod was refused.
	Workloads func() Workloads

	mu sync.Mutex
	// ofJobs is what the first Job that was admitted had to borrow.
	ofJobs labels.Set
}

// IsRefusal reports whether admission turned a pod down for something that labels could change.
func IsRefusal(err error) bool {
	if !apierrors.IsForbidden(err) && !apierrors.IsInvalid(err) && !apierrors.IsBadRequest(err) {
		return false
	}
	return !slices.ContainsFunc([]string{"exceeded quota", "status unknown for quota", "cannot create resource", "being terminated"},
		func(cause string) bool { return strings.Contains(err.Error(), cause) }) && !lacksAccount(err)
}

func lacksAccount(err error) bool {
	return err != nil && strings.Contains(err.Error(), "error looking up service account")
}

// Hint returns what to add to the message of a refusal.
func Hint(refusal string) string {
	if !strings.Contains(refusal, "denied") {
		return ""
	}
	return fmt.Sprintf("; if the policy asks for labels, give them with %s", option.MoverLabels)
}

// Fit sets a pod's labels, and returns the refusal if no labels would do. Where admission cannot be asked, it
// returns nil. own are the labels of the workload that this pod serves, which come before those of others.
func (f *Fitter) Fit(ctx context.Context, pod *corev1.Pod, own map[string]string) error {
	pod.Labels = labels.Merge(f.Given, pod.Labels)
	borrowed, err := f.borrow(ctx, pod, own)
	pod.Labels = labels.Merge(borrowed, pod.Labels)
	return onlyRefusal(err)
}

func onlyRefusal(err error) error {
	if IsRefusal(err) {
		return fmt.Errorf("%w%s", err, Hint(err.Error()))
	}
	return nil
}

// TryJob is FitJob for a Job that may be of another shape than those before it. It returns the refusal of its pod.
func (f *Fitter) TryJob(ctx context.Context, job *batchv1.Job) error {
	pod := PodOf(job)
	pod.Labels = labels.Merge(f.Given, pod.Labels)
	borrowed, err := f.borrow(ctx, pod, nil)
	if IsRefusal(err) {
		return onlyRefusal(err)
	}
	f.mu.Lock()
	if err == nil && f.ofJobs == nil {
		f.ofJobs = labels.Merge(borrowed, nil)
	}
	f.mu.Unlock()
	f.FitJob(ctx, job)
	return nil
}

// FitJob is Fit for a Job of Cofferdam's namespace. The Job controller has the last word on its pod, so a refusal is left to that.
func (f *Fitter) FitJob(ctx context.Context, job *batchv1.Job) {
	f.mu.Lock()
	defer f.mu.Unlock()
	template := &job.Spec.Template
	template.Labels = labels.Merge(f.Given, template.Labels)
	for began := time.Now(); f.ofJobs == nil; {
		borrowed, err := f.borrow(ctx, PodOf(job), nil)
		if err == nil || apierrors.IsForbidden(err) && !IsRefusal(err) && !lacksAccount(err) {
			f.ofJobs = labels.Merge(borrowed, nil)
		}
		if !lacksAccount(err) || time.Since(began) > accountWait || kube.Sleep(ctx, accountWait/50) != nil {
			break
		}
	}
	template.Labels = labels.Merge(f.ofJobs, template.Labels)
	job.Labels = labels.Merge(labels.Merge(f.ofJobs, f.Given), job.Labels)
}

// PodOf returns a pod as a Job would make it.
func PodOf(job *batchv1.Job) *corev1.Pod {
	template := job.Spec.Template.DeepCopy()
	template.Namespace, template.GenerateName = job.Namespace, job.Name+"-"
	return &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
}

// borrow returns the fewest further labels with which a pod is admitted, or else the answer to the pod as it is.
func (f *Fitter) borrow(ctx context.Context, pod *corev1.Pod, own map[string]string) (labels.Set, error) {
	refusal := f.try(ctx, pod, nil)
	if !IsRefusal(refusal) {
		return nil, refusal
	}
	// A quota is asked last, so a pod that only lacks room has passed the policies.
	admits := func(borrowed labels.Set) bool {
		err := f.try(ctx, pod, borrowed)
		return err == nil || strings.Contains(err.Error(), "exceeded quota")
	}
	offered := f.offers(ctx, pod, own)
	borrowed := offered.Labels
	if !admits(borrowed) {
		return nil, refusal
	}
	for _, key := range slices.Sorted(maps.Keys(borrowed)) {
		fewer := maps.Clone(borrowed)
		if delete(fewer, key); admits(fewer) {
			borrowed = fewer
		}
	}
	selectors, known := selectorsIn(ctx, f.Client, pod.Namespace)
	selectors = append(selectors, offered.Selectors...)
	// A policy that only asks for a key is as well served by a value that nothing selects.
	for _, key := range slices.Sorted(maps.Keys(borrowed)) {
		disguised := labels.Merge(borrowed, labels.Set{key: mark.Product})
		if (!known || matches(selectors, pod, disguised) < matches(selectors, pod, borrowed)) && admits(disguised) {
			borrowed = disguised
		}
	}
	if matches(selectors, pod, borrowed) > 0 {
		return nil, fmt.Errorf("%w (with the workload's labels %s, a Service or controller would select it)", refusal, borrowed)
	}
	return borrowed, nil
}

// matches counts the selectors that match a pod only because of what it borrows.
func matches(selectors []labels.Selector, pod *corev1.Pod, borrowed labels.Set) (count int) {
	for _, selector := range selectors {
		if selector.Matches(labels.Merge(borrowed, pod.Labels)) && !selector.Matches(labels.Set(pod.Labels)) {
			count++
		}
	}
	return count
}

func (f *Fitter) try(ctx context.Context, pod *corev1.Pod, borrowed labels.Set) error {
	trial := *pod
	trial.Labels = labels.Merge(borrowed, pod.Labels)
	_, err := f.Client.CoreV1().Pods(pod.Namespace).Create(ctx, &trial, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// offers gathers the labels that a pod could borrow.
func (f *Fitter) offers(ctx context.Context, pod *corev1.Pod, own map[string]string) (all Workloads) {
	all.Offer(own)
	if f.Workloads != nil {
		run := f.Workloads()
		all.Offer(run.Labels)
		all.Selectors = run.Selectors
	}
	if nearby, err := f.Client.CoreV1().Pods(pod.Namespace).List(ctx, metav1.ListOptions{LabelSelector: "!" + mark.Temporary, Limit: neighbours}); err == nil {
		for i := range nearby.Items {
			all.Offer(nearby.Items[i].Labels)
		}
	}
	maps.DeleteFunc(all.Labels, func(key, _ string) bool {
		return labels.Set(pod.Labels).Has(key) || strings.Contains(key, "cofferdam.dev/")
	})
	return all
}
