package quiesce

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/kube"
)

// operatedPod is a pod that an operator runs itself. It is deleted, and the operator makes it again once it is let go.
type operatedPod struct {
	client kubernetes.Interface
	pod    *corev1.Pod
}

func (o operatedPod) name() string { return "pod/" + o.pod.Name }

func (operatedPod) isStopped() bool { return false }

func (o operatedPod) rehearse(ctx context.Context) error {
	return o.remove(ctx, []string{metav1.DryRunAll})
}

func (o operatedPod) stop(ctx context.Context) error { return o.remove(ctx, nil) }

func (operatedPod) start(context.Context) error { return nil }

func (o operatedPod) remove(ctx context.Context, dryRun []string) error {
	options := onlyUID(o.pod.UID)
	options.DryRun = dryRun
	return kube.IgnoreNotFound(o.client.CoreV1().Pods(o.pod.Namespace).Delete(ctx, o.pod.Name, options))
}

// addOperatedPods decides about the pods whose controller is a custom resource.
func (w *Workloads) addOperatedPods(s *survey) {
	for _, pod := range s.operated {
		owner := metav1.GetControllerOf(pod)
		switch state, found := w.operators[owner.UID]; {
		case state.stopsPods:
		case !found:
			s.refuse("pod %s is run by %s %s, which Cofferdam cannot find: stop it yourself first", pod.Name, owner.Kind, owner.Name)
		case pod.Spec.RestartPolicy != corev1.RestartPolicyAlways:
			s.refuse("pod %s is run once by %s %s, which may not make it again: let it finish, or add an operator rule that stops it", pod.Name, owner.Kind, owner.Name)
		case !state.heldBack:
			s.refuse("pod %s is run by %s %s, which would make it again at once: add an operator rule that pauses it, "+
				"or restore as a user who may create ValidatingAdmissionPolicies", pod.Name, owner.Kind, owner.Name)
		default:
			s.workloads = append(s.workloads, operatedPod{w.client, pod})
		}
	}
}
