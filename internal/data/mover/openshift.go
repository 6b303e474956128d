package mover

import (
	"context"
	_ "embed" // for the constraints
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/kubernetes"
)

// uidRangeAnnotation is on every namespace of OpenShift, from a moment after its creation.
const uidRangeAnnotation = "openshift.io/sa.scc.uid-range"

//go:embed scc.yaml
var constraintsTemplate string

// constraintsFor returns the SecurityContextConstraints for the pods of Cofferdam's namespace.
func constraintsFor(namespace *corev1.Namespace) []byte {
	return fmt.Appendf(nil, constraintsTemplate, namespace.Name, namespace.UID)
}

// ensureConstraints lets OpenShift admit the pods of Cofferdam's namespace. Constraints that exist stay as they are, so that an
// administrator can narrow them. Any other cluster answers that it knows no such resource.
func ensureConstraints(ctx context.Context, client kubernetes.Interface, namespace *corev1.Namespace) error {
	err := client.Discovery().RESTClient().Post().AbsPath("/apis/security.openshift.io/v1/securitycontextconstraints").
		SetHeader("Content-Type", "application/yaml").Body(constraintsFor(namespace)).Do(ctx).Error()
	// A user who may not make them may find them made.
	if err == nil || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) || apierrors.IsForbidden(err) {
		return nil
	}
	return fmt.Errorf("make the SecurityContextConstraints for namespace %s: %w", namespace.Name, err)
}
