package install

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
)

// OperatorLabel is "true" on a namespace that has, or has had, the operator.
const OperatorLabel = "cofferdam.dev/operator"

func operatorNamespace(name string) *corev1.Namespace {
	namespace := mover.NewNamespace(name)
	namespace.Labels[OperatorLabel] = "true"
	return namespace
}

// AdoptNamespace makes Cofferdam's own a namespace that something else made for it, as Helm does.
// One that serves anything else is refused: movers hold the key, and run as root.
func AdoptNamespace(ctx context.Context, client kubernetes.Interface, name string) error {
	labels := map[string]string{OperatorLabel: "true"}
	switch err := mover.CheckNamespace(ctx, client, name); {
	case badinput.Is(err):
		if err := checkUnused(ctx, client, name); err != nil {
			return err
		}
		labels = operatorNamespace(name).Labels
		delete(labels, mark.ManagedBy) // it belongs to whatever made the namespace
	case err != nil:
		return err
	}
	err := label(ctx, client, name, labels)
	if podlabel.IsRefusal(err) { // movers make do with the level that it has
		maps.DeleteFunc(labels, func(key, _ string) bool { return slices.Contains(mover.PodSecurityLabels, key) })
		err = label(ctx, client, name, labels)
	}
	if err != nil {
		return fmt.Errorf("label namespace %s: %w", name, err)
	}
	return mover.EnsureNamespace(ctx, client, name)
}

func label(ctx context.Context, client kubernetes.Interface, name string, labels map[string]string) error {
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
	if err != nil {
		return err
	}
	_, err = client.CoreV1().Namespaces().Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func checkUnused(ctx context.Context, client kubernetes.Interface, name string) error {
	const advice = "Cofferdam's pods hold the key and are privileged, so install it in a namespace of its own"
	if name == metav1.NamespaceDefault || strings.HasPrefix(name, "kube-") {
		return badinput.Errorf("namespace %s belongs to Kubernetes: %s", name, advice)
	}
	foreign := metav1.ListOptions{LabelSelector: mark.ManagedBy + "!=" + mark.Product, Limit: 1}
	pods, err := client.CoreV1().Pods(name).List(ctx, foreign)
	if err != nil {
		return fmt.Errorf("list the pods of namespace %s: %w", name, err)
	}
	if len(pods.Items) > 0 {
		return badinput.Errorf("namespace %s holds pod %s: %s", name, pods.Items[0].Name, advice)
	}
	claims, err := client.CoreV1().PersistentVolumeClaims(name).List(ctx, foreign)
	if err != nil {
		return fmt.Errorf("list the claims of namespace %s: %w", name, err)
	}
	if len(claims.Items) > 0 {
		return badinput.Errorf("namespace %s holds claim %s: %s", name, claims.Items[0].Name, advice)
	}
	return nil
}
