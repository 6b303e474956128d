package doctor

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

func (d *doctor) listSchedules(ctx context.Context) ([]v1alpha1.Schedule, error) {
	client, err := dynamic.NewForConfig(d.cluster.REST)
	if err != nil {
		return nil, err
	}
	objects, err := client.Resource(v1alpha1.GroupVersion.WithResource("schedules")).Namespace(d.Env.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, kube.IgnoreNotFound(err) // checkCRDs reports a missing CRD.
	}
	var list v1alpha1.ScheduleList
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(objects.UnstructuredContent(), &list)
	return list.Items, err
}

// checkSchedules reports each Schedule's validation errors and last backup, from its status.
func (d *doctor) checkSchedules(ctx context.Context) {
	schedules, err := d.listSchedules(ctx)
	if err != nil {
		d.of(Schedule, "").unknown(err)
	}
	for _, s := range schedules {
		found, last := d.of(Schedule, s.Name), s.Status.LastRun
		switch {
		case s.Status.Phase == v1alpha1.SchedulePhaseFailedValidation:
			found.fail("Correct it with `cofferdam schedule set`, or edit it.", "it makes no backups: %s", strings.Join(s.Status.ValidationErrors, "; "))
		case catalog.IsRecovering(&s):
			found.warn(endRecovery(), "it was recovered, and makes no backups yet")
		case last == nil:
			found.ok("no backup of it has ended yet")
		case last.Phase == v1alpha1.PhaseCompleted:
			found.ok("its last backup, %s, is %s", last.Name, last.Phase)
		default:
			status := Warning
			if last.Phase == v1alpha1.PhaseFailed {
				status = Failed
			}
			found.is(status, fmt.Sprintf("See `cofferdam backup describe %s`. Mend the cause, and run `cofferdam backup create %s %s`.", last.Name, option.FromSchedule, s.Name),
				"its last backup, %s, is %s: %s", last.Name, last.Phase, last.Message)
		}
	}
}
