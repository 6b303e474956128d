package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// refusalGrace lets the operator correct a verdict that it reached while an upgrade was half applied.
const refusalGrace = 20 * time.Second

// Wait returns once the operator leads, its location is available, and local storage is ready.
// It gives up early on a pod that cannot start, and on a repository that the operator cannot open.
func (p *OperatorPlan) Wait(ctx context.Context, timeout time.Duration) error {
	deadline := time.Now().Add(timeout)
	if err := await(ctx, "the operator", p.options.Namespace, timeout, p.checkReady); err != nil {
		return err
	}
	for _, driver := range p.Storage {
		if err := driver.Wait(ctx, time.Until(deadline).Round(time.Second)); err != nil {
			return err
		}
	}
	return nil
}

func (p *OperatorPlan) checkReady(ctx context.Context) error {
	found, err := Find(ctx, p.cluster, p.options.Namespace)
	if err != nil {
		return err
	}
	if found == nil {
		return errors.New("its Deployment is gone")
	}
	if err := found.CheckReady(ctx, p.cluster.Typed); err != nil {
		return err
	}
	if err := p.checkAdmission(ctx); err != nil || p.values.Location == nil {
		return err
	}
	return p.checkAvailable(ctx, found)
}

// checkAvailable trusts no verdict that was reached with other Secrets, and no refusal from before this installation.
func (p *OperatorPlan) checkAvailable(ctx context.Context, found *Installation) error {
	all, err := location.List(ctx, p.dynamic, p.options.Namespace)
	if err != nil {
		return err
	}
	l, _ := splitLocations(all, p.locationName)
	if l == nil {
		return errors.New("its location is gone")
	}
	before, status := p.installedLocation, l.Status
	fresh := before == nil || before.Generation != l.Generation || !status.LastValidationTime.Equal(before.Status.LastValidationTime)
	switch {
	case status.ObservedGeneration < l.Generation || status.Phase == "" || !fresh && p.values.Key+p.values.Credentials != "":
		return fmt.Errorf("pod %s has not tried location %s yet", found.Leader.Name, l.Name)
	case status.Phase == v1alpha1.LocationAvailable:
		return nil
	case !fresh:
	case before == nil || !p.refusedSince.IsZero() && time.Since(p.refusedSince) > refusalGrace:
		return fmt.Errorf("the operator is installed, but location %s %w: %s", l.Name, errUnavailable, status.Message)
	case p.refusedSince.IsZero():
		p.refusedSince = time.Now()
	}
	return fmt.Errorf("location %s was unavailable: %s", l.Name, status.Message)
}

// CheckReady says why the operator's newest pods are not at work, and returns nil if they are.
func (i *Installation) CheckReady(ctx context.Context, client kubernetes.Interface) error {
	d := i.Deployment
	if d.Status.ObservedGeneration < d.Generation {
		return errors.New("the cluster has not acted on its Deployment yet")
	}
	for _, condition := range d.Status.Conditions {
		if condition.Type == appsv1.DeploymentReplicaFailure && condition.Status == corev1.ConditionTrue {
			return fmt.Errorf("its pod is refused: %s", condition.Message)
		}
	}
	pods, err := i.newestPods(ctx, client)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		if err := checkPod(&pod); err != nil {
			return err
		}
	}
	switch wanted := int(*d.Spec.Replicas); {
	case wanted == 0:
		return errors.New("its Deployment is scaled to 0")
	case len(pods) < wanted:
		return fmt.Errorf("%d of its %d pods exist", len(pods), wanted)
	case len(i.Pods) > len(pods):
		return errors.New("an older pod is still running")
	case i.Leader == nil:
		return errors.New("none of its pods leads yet")
	}
	return nil
}

func (i *Installation) newestPods(ctx context.Context, client kubernetes.Interface) ([]corev1.Pod, error) {
	const revision = "deployment.kubernetes.io/revision"
	sets, err := client.AppsV1().ReplicaSets(i.Deployment.Namespace).List(ctx, metav1.ListOptions{LabelSelector: OperatorSelector})
	if err != nil {
		return nil, fmt.Errorf("list the operator's ReplicaSets: %w", err)
	}
	for _, set := range sets.Items {
		if metav1.IsControlledBy(&set, i.Deployment) && set.Annotations[revision] == i.Deployment.Annotations[revision] {
			return slices.DeleteFunc(slices.Clone(i.Pods), func(pod corev1.Pod) bool { return !metav1.IsControlledBy(&pod, &set) }), nil
		}
	}
	return nil, nil
}

func checkPod(pod *corev1.Pod) error {
	if err := checkContainers(pod); err != nil || podindex.Ready(pod) {
		return err
	}
	for _, condition := range pod.Status.Conditions {
		if condition.Reason == corev1.PodReasonUnschedulable {
			return fmt.Errorf("pod %s cannot be scheduled: %s", pod.Name, condition.Message)
		}
	}
	return fmt.Errorf("pod %s is %s, and not ready", pod.Name, pod.Status.Phase)
}
