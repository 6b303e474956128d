package quiesce

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

// A pod without a controller can only be deleted, so it is first parked in a Secret. A
// ConfigMap would show its environment, and let whoever can write one have a pod made.
const (
	parkedType = corev1.SecretType("cofferdam.dev/stopped-pod")
	parkedKey  = "pod.json"
)

// barePod is a pod that no controller would make again.
type barePod struct {
	client  kubernetes.Interface
	pod     *corev1.Pod
	running bool
	// abandoned has the nodes that it must not go back to.
	abandoned map[string]bool
}

func (w *Workloads) parkedPods(ctx context.Context) ([]*corev1.Pod, error) {
	secrets, err := w.client.CoreV1().Secrets(w.namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(parkedType)})
	if err != nil {
		return nil, err
	}
	var pods []*corev1.Pod
	for i := range secrets.Items {
		pod, err := unpark(&secrets.Items[i])
		if err != nil {
			return nil, err
		}
		pods = append(pods, pod)
	}
	return pods, nil
}

func unpark(secret *corev1.Secret) (*corev1.Pod, error) {
	pod, err := kube.DecodeUntrusted[corev1.Pod](secret.Data[parkedKey])
	if err != nil {
		return nil, fmt.Errorf("the stopped pod in Secret %s is damaged: %w", secret.Name, err)
	}
	// Whoever wrote the Secret has no say over other namespaces.
	pod.Namespace = secret.Namespace
	return pod, nil
}

func (b *barePod) name() string { return "pod/" + b.pod.Name }

func (b *barePod) isStopped() bool { return !b.running }

func (b *barePod) secretName() string {
	sum := sha256.Sum256([]byte(b.pod.Name))
	return fmt.Sprintf("cofferdam-stopped-%x", sum[:8])
}

// anew returns a pod without what the cluster gave it, but for its node.
func anew(pod *corev1.Pod) *corev1.Pod {
	fresh := &corev1.Pod{Spec: *pod.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Name: pod.Name, Namespace: pod.Namespace, Labels: pod.Labels, Annotations: pod.Annotations, OwnerReferences: pod.OwnerReferences,
	}}
	fresh.Spec.EphemeralContainers, fresh.Spec.Priority, fresh.Spec.PreemptionPolicy, fresh.Spec.Overhead = nil, nil, nil, nil
	return fresh
}

func (b *barePod) rehearse(ctx context.Context) error {
	if !b.running {
		return nil
	}
	dryRun := []string{metav1.DryRunAll}
	pods := b.client.CoreV1().Pods(b.pod.Namespace)
	// Admission comes before the clash of names, and the pod's own quota will be free again.
	_, err := pods.Create(ctx, anew(b.pod), metav1.CreateOptions{DryRun: dryRun})
	if err != nil && !apierrors.IsAlreadyExists(err) && !strings.Contains(err.Error(), "exceeded quota") {
		return err
	}
	if err := b.park(ctx, dryRun); err != nil {
		return err
	}
	return kube.IgnoreNotFound(pods.Delete(ctx, b.pod.Name, metav1.DeleteOptions{DryRun: dryRun}))
}

func (b *barePod) park(ctx context.Context, dryRun []string) error {
	parked := anew(b.pod)
	parked.UID = b.pod.UID
	data, err := json.Marshal(parked)
	if err != nil {
		return err
	}
	secrets := b.client.CoreV1().Secrets(b.pod.Namespace)
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: b.secretName(), Labels: map[string]string{mark.Temporary: "true", mark.ManagedBy: mark.Product}},
		Type:       parkedType,
		Data:       map[string][]byte{parkedKey: data},
	}
	_, err = secrets.Create(ctx, secret, metav1.CreateOptions{DryRun: dryRun})
	if apierrors.IsAlreadyExists(err) {
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{DryRun: dryRun})
	}
	return err
}

func (b *barePod) stop(ctx context.Context) error {
	if !b.running {
		return nil
	}
	if err := b.park(ctx, nil); err != nil {
		return err
	}
	return kube.IgnoreNotFound(b.client.CoreV1().Pods(b.pod.Namespace).Delete(ctx, b.pod.Name, onlyUID(b.pod.UID)))
}

func (b *barePod) start(ctx context.Context) error {
	secrets, pods := b.client.CoreV1().Secrets(b.pod.Namespace), b.client.CoreV1().Pods(b.pod.Namespace)
	secret, err := secrets.Get(ctx, b.secretName(), metav1.GetOptions{})
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	parked, err := unpark(secret)
	if err != nil {
		return err
	}
	if node := parked.Spec.NodeName; node != "" {
		if _, err := b.client.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{}); apierrors.IsNotFound(err) || b.abandoned[node] {
			parked.Spec.NodeName = ""
		}
	}
	// After a cancelled stop the old pod may still be ending, and has the name until it is gone.
	err = wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		existing, err := pods.Get(ctx, parked.Name, metav1.GetOptions{})
		if !apierrors.IsNotFound(err) {
			return err == nil && existing.DeletionTimestamp == nil, err
		}
		_, err = pods.Create(ctx, anew(parked), metav1.CreateOptions{})
		return true, err
	})
	if err != nil {
		return fmt.Errorf("%w (its manifest is in Secret %s)", err, secret.Name)
	}
	return kube.IgnoreNotFound(secrets.Delete(ctx, secret.Name, onlyUID(secret.UID)))
}
