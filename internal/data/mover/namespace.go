package mover

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
	"cofferdam.dev/cofferdam/internal/option"
)

// CheckNamespace returns a usage error if the namespace exists and Cofferdam did not make it.
// A caller who may not read it passes here, and is stopped by Start if movers are needed.
func CheckNamespace(ctx context.Context, client kubernetes.Interface, name string) error {
	namespace, err := client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("read namespace %s: %w", name, err)
	}
	return checkOurs(namespace)
}

func checkOurs(namespace *corev1.Namespace) error {
	if namespace.Labels[mark.Temporary] == "true" {
		return nil
	}
	return badinput.Errorf("namespace %q was not made by Cofferdam: -n names the namespace for Cofferdam's own pods, "+
		"which hold the key; to choose what to back up or restore, use %s %s", namespace.Name, option.IncludeNamespaces, namespace.Name)
}

// EnsureNamespace makes Cofferdam's namespace, first waiting out one that is being deleted, and what OpenShift needs to admit its pods.
func EnsureNamespace(ctx context.Context, client kubernetes.Interface, name string) error {
	namespaces := client.CoreV1().Namespaces()
	err := wait.PollUntilContextTimeout(ctx, pollInterval, time.Minute, true, func(ctx context.Context) (bool, error) {
		namespace, err := namespaces.Get(ctx, name, metav1.GetOptions{})
		isNew := apierrors.IsNotFound(err)
		if isNew {
			namespace, err = createNamespace(ctx, client, name)
		}
		switch {
		case apierrors.IsAlreadyExists(err):
			return false, nil
		case err != nil:
			return false, fmt.Errorf("make namespace %s: %w", name, err)
		case namespace.DeletionTimestamp != nil, checkOurs(namespace) != nil:
			return false, checkOurs(namespace)
		case isNew || namespace.Annotations[uidRangeAnnotation] != "":
			return true, ensureConstraints(ctx, client, namespace)
		default:
			return true, nil
		}
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return fmt.Errorf("namespace %s is still being deleted: wait, or name another with -n", name)
	}
	return err
}

// createNamespace does without the privileged level where admission refuses that.
func createNamespace(ctx context.Context, client kubernetes.Interface, name string) (*corev1.Namespace, error) {
	namespace := NewNamespace(name)
	created, err := client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	if !podlabel.IsRefusal(err) {
		return created, err
	}
	for _, label := range PodSecurityLabels {
		namespace.Labels[label] = "baseline"
	}
	if created, err = client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{}); !podlabel.IsRefusal(err) {
		return created, err
	}
	for _, label := range PodSecurityLabels {
		delete(namespace.Labels, label)
	}
	return client.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
}

// PodSecurityLabels set a namespace's Pod Security level.
var PodSecurityLabels = []string{"pod-security.kubernetes.io/enforce", "pod-security.kubernetes.io/audit", "pod-security.kubernetes.io/warn"}

// NewNamespace describes Cofferdam's own namespace.
func NewNamespace(name string) *corev1.Namespace {
	labels := map[string]string{mark.Temporary: "true", mark.ManagedBy: mark.Product}
	for _, label := range PodSecurityLabels {
		labels[label] = "privileged"
	}
	return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
}
