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
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

// The names of the operator's parts.
const (
	// OperatorName is that of the Deployment, of its ServiceAccount and of its Lease.
	OperatorName      = "cofferdam-operator"
	OperatorContainer = "operator"
	// OperatorSelector selects the operator's pods.
	OperatorSelector = mark.Component + "=operator," + mark.ManagedBy + "=" + mark.Product
)

const (
	nameLabel             = "app.kubernetes.io/name"
	helmReleaseAnnotation = "meta.helm.sh/release-name"
)

// Installation is an operator in a cluster.
type Installation struct {
	// Settings have the Deployment's present image, which may have been changed by other means.
	Settings

	Deployment *appsv1.Deployment
	// Pods are those that are not being deleted.
	Pods []corev1.Pod
	// Leader is the running pod that does the work, or nil.
	Leader *corev1.Pod
	// LocalStorageDriver was installed along with the operator.
	LocalStorageDriver string
}

// Release is Helm's, if the installation is one.
func (i *Installation) Release() string { return i.Deployment.Annotations[helmReleaseAnnotation] }

// CheckNotHelms returns a usage error if the installation is Helm's to change.
func (i *Installation) CheckNotHelms() error { return checkNotHelms(i.Deployment, "the operator") }

func checkNotHelms(obj metav1.Object, what string) error {
	if release := obj.GetAnnotations()[helmReleaseAnnotation]; release != "" {
		return badinput.Errorf("%s belongs to the Helm release %s: use helm upgrade or helm uninstall", what, release)
	}
	return nil
}

// Find returns the operator that is installed in a namespace, or nil.
func Find(ctx context.Context, cluster *kube.Cluster, namespace string) (*Installation, error) {
	found, err := FindSettings(ctx, cluster.Typed, namespace)
	if found == nil {
		return nil, err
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

// FindSettings is Find without the pods.
func FindSettings(ctx context.Context, client kubernetes.Interface, namespace string) (*Installation, error) {
	deployment, err := client.AppsV1().Deployments(namespace).Get(ctx, OperatorName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("look for the operator: %w", err)
	}
	var installed struct {
		Settings

		LocalStorageDriver string `json:"localStorageDriver"`
	}
	if text := deployment.Annotations[recordAnnotation]; text != "" {
		if err := json.Unmarshal([]byte(text), &installed); err != nil {
			return nil, fmt.Errorf("the annotation %s of deployment/%s is damaged; remove it: %w", recordAnnotation, OperatorName, err)
		}
	}
	found := &Installation{Settings: installed.Settings, LocalStorageDriver: installed.LocalStorageDriver, Deployment: deployment}
	for _, container := range deployment.Spec.Template.Spec.Containers {
		if container.Name == OperatorContainer {
			found.Image = container.Image
		}
	}
	return found, nil
}

// Driver is an installation of local storage.
type Driver struct {
	Name string `json:"name"`
	LocalStorage

	Namespace string `json:"-"`
	// Release is Helm's, if it is one.
	Release string `json:"-"`
}

// FindDrivers returns those of every namespace, by name.
func FindDrivers(ctx context.Context, client kubernetes.Interface) (drivers []Driver, err error) {
	list, err := client.StorageV1().CSIDrivers().List(ctx, metav1.ListOptions{LabelSelector: nodelocal.DriverLabel})
	if err != nil {
		return nil, fmt.Errorf("look for local storage: %w", err)
	}
	for _, item := range list.Items {
		var installed record
		if json.Unmarshal([]byte(item.Annotations[recordAnnotation]), &installed) == nil {
			drivers = append(drivers, Driver{item.Name, installed.LocalStorage, installed.Namespace, item.Annotations[helmReleaseAnnotation]})
		}
	}
	return drivers, nil
}

// leaderOf goes by the Lease, whose holder is a pod's name, "_" and a UUID.
func leaderOf(ctx context.Context, client kubernetes.Interface, namespace string, pods []corev1.Pod) (*corev1.Pod, error) {
	lease, err := client.CoordinationV1().Leases(namespace).Get(ctx, OperatorName, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("look for the leading operator: %w", err)
	}
	name, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
	if at := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == name && podindex.Ready(&pod) }); at >= 0 {
		return &pods[at], nil
	}
	return nil, nil
}
