package install

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/mover/mark"
)

// The names of the operator's parts.
const (
	// OperatorName is that of the Deployment and of its ServiceAccount.
	OperatorName      = "cofferdam-operator"
	OperatorContainer = "operator"
	// OperatorSelector selects the operator's pods.
	OperatorSelector = mark.Component + "=operator," + mark.ManagedBy + "=" + mark.Product
	// DefaultLocation is the BackupStorageLocation that an installation makes.
	DefaultLocation = "default"
)

const helmReleaseAnnotation = "meta.helm.sh/release-name"

// Installation is an operator in a cluster.
type Installation struct {
	// Settings have the Deployment's present image, which may have been changed by other means.
	Settings

	Deployment *appsv1.Deployment
	// Pods are those that are not being deleted.
	Pods []corev1.Pod
	// Leader is the running pod that does the work, or nil.
	Leader *corev1.Pod
}

// HelmRelease names the release that owns the installation, if one does.
func (i *Installation) HelmRelease() string { return i.Deployment.Annotations[helmReleaseAnnotation] }

// Find returns the operator that is installed in a namespace, or nil.
func Find(ctx context.Context, cluster *kube.Cluster, namespace string) (*Installation, error) {
	deployment, err := cluster.Typed.AppsV1().Deployments(namespace).Get(ctx, OperatorName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look for the operator: %w", err)
	}
	found := &Installation{Deployment: deployment}
	if text := deployment.Annotations[recordAnnotation]; text != "" {
		if err := json.Unmarshal([]byte(text), &found.Settings); err != nil {
			return nil, fmt.Errorf("the annotation %s of deployment/%s is damaged; remove it: %w", recordAnnotation, OperatorName, err)
		}
	}
	for _, container := range deployment.Spec.Template.Spec.Containers {
		if container.Name == OperatorContainer {
			found.Image = container.Image
		}
	}
	pods, err := cluster.Typed.CoreV1().Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: OperatorSelector})
	if err != nil {
		return nil, fmt.Errorf("list the operator's pods: %w", err)
	}
	found.Pods = slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed
	})
	found.Leader, err = leaderOf(ctx, cluster.Typed, namespace, found.Pods)
	return found, err
}

// leaderOf goes by the Leases' holders, whose identities are a pod's name, "_" and a UUID.
func leaderOf(ctx context.Context, client kubernetes.Interface, namespace string, pods []corev1.Pod) (*corev1.Pod, error) {
	leases, err := client.CoordinationV1().Leases(namespace).List(ctx, metav1.ListOptions{LabelSelector: "!" + mark.Runner})
	if err != nil {
		return nil, fmt.Errorf("look for the leading operator: %w", err)
	}
	for _, lease := range leases.Items {
		if lease.Spec.HolderIdentity == nil {
			continue
		}
		name, _, _ := strings.Cut(*lease.Spec.HolderIdentity, "_")
		if at := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == name && isReady(&pod) }); at >= 0 {
			return &pods[at], nil
		}
	}
	return nil, nil
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}
