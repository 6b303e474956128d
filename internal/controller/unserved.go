package controller

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/setup/install"
)

const reasonUnserved = "SelfServiceOff"

// awaitsAnswer is true of an object whose status does not say yet that nothing will come of it.
func awaitsAnswer(object client.Object) bool {
	if s, isSchedule := object.(*v1alpha1.Schedule); isSchedule {
		return s.Status.Phase != v1alpha1.SchedulePhaseFailedValidation || s.Status.ObservedGeneration != s.Generation
	}
	return shared.IsToRun(object)
}

// refuseUnserved tells the maker of an object in a team's namespace that no operator will take it up.
func refuseUnserved[T client.Object](o *shared.Operator) reconcile.Reconciler {
	return reconcile.AsReconciler(o.Client, unserved[T]{o})
}

type unserved[T client.Object] struct{ *shared.Operator }

func (u unserved[T]) Reconcile(ctx context.Context, object T) (reconcile.Result, error) {
	typed := u.Env.Cluster.Typed
	namespace, err := typed.CoreV1().Namespaces().Get(ctx, object.GetNamespace(), metav1.GetOptions{})
	if err != nil || !tenant.CanBe(namespace) {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	if _, err := typed.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(ctx, install.TenantsWebhook, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return reconcile.Result{}, err // Another installation serves the tenants.
	}
	why := fmt.Sprintf("self-service is off, so the operator takes up only what is in namespace %s: make it there, or ask an administrator to install with %s",
		u.Env.Namespace, option.SelfService)
	refused := false
	edited, err := shared.EditStatus(ctx, u.Operator, client.Object(object), func(object client.Object) {
		if refused = awaitsAnswer(object); !refused {
			return
		}
		if s, isSchedule := object.(*v1alpha1.Schedule); isSchedule {
			s.Status.Phase, s.Status.ValidationErrors, s.Status.NextBackup = v1alpha1.SchedulePhaseFailedValidation, []string{why}, nil
			conditions := shared.Observe(s, &s.Status.Observed)
			conditions.Set(v1alpha1.ConditionReady, false, reasonUnserved, why)
			conditions.Set(v1alpha1.ConditionStalled, true, reasonUnserved, why)
			return
		}
		status := shared.RunStatus(object)
		status.Phase, status.FailureReason, status.ValidationErrors, status.CompletionTimestamp = v1alpha1.PhaseFailed, why, []string{why}, new(metav1.Now())
		shared.MarkEnded(object)
	})
	if err == nil && refused {
		u.Announce(edited, false, reasonUnserved, why)
	}
	return reconcile.Result{}, client.IgnoreNotFound(err)
}
