package mover

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/option"
)

// jobObstacle says why a Job has no pod.
func (r *Runner) jobObstacle(ctx context.Context, job *batchv1.Job) obstacle {
	now, err := r.jobs().Get(ctx, job.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || (err == nil && (now.DeletionTimestamp != nil || jobEnd(now) != nil)) {
		return obstacle{err: transientf("the mover's Job was ended before it had a pod")}
	}
	refused, ok := r.events(ctx, job)["FailedCreate"]
	if !ok {
		return obstacle{err: setupf("the Job controller made no pod for mover %s", job.Name), grace: time.Minute}
	}
	found := admissionObstacle(refusal(fmt.Errorf("the cluster refused the mover's pod in namespace %s: %s%s", job.Namespace, refused, podlabel.Hint(refused))))
	// The Job controller backs off, so its last complaint may be a minute old.
	if found.grace > 0 && r.proven.Load() {
		found.grace += time.Minute
	}
	return found
}

// admissionObstacle tells the refusals that pass by themselves from those that do not.
func admissionObstacle(err error) obstacle {
	switch message := err.Error(); {
	case strings.Contains(message, "exceeded quota"):
		return obstacle{err: err, grace: admissionGrace, crowded: true}
	case containsAny(message, "status unknown for quota", "error looking up service account", "failed calling webhook", "unable to find annotation openshift.io/sa.scc"), isUnanswered(err):
		return obstacle{err: err, grace: 2 * admissionGrace}
	default:
		return obstacle{err: err}
	}
}

// isUnanswered reports whether a request was lost on the way, or met a server that was in trouble.
func isUnanswered(err error) bool {
	_, lost := errors.AsType[*url.Error](err)
	_, answered := errors.AsType[*apierrors.StatusError](err)
	return lost || answered && isTransient(unlessRefused(err))
}

var errNoHostPath = errors.New("no such path on the node")

func (r *Runner) moverObstacle(ctx context.Context, pod *corev1.Pod, o order) obstacle {
	for _, status := range containerStatuses(pod) {
		if waiting := status.State.Waiting; waiting != nil && isPullFailure(waiting.Reason) {
			return r.pullObstacle(pod, waiting)
		}
	}
	events := r.events(ctx, pod)
	if !strings.Contains(events["FailedMount"], "hostPath type check failed") {
		found := r.podObstacle(ctx, "the mover", pod, events)
		if found.err != nil && o.task.Operation == agent.Probe {
			found.err = setupError{found.err}
		}
		return found
	}
	err := fmt.Errorf("the mover cannot mount %s on %s: %w", o.place.path, o.place.node, errNoHostPath)
	if o.place.podUID != "" {
		err = fmt.Errorf("%w; if the kubelet's root directory is not %s, set %s", err, r.config.KubeletDir, option.KubeletDir)
	}
	return obstacle{err: err}
}

func isPullFailure(reason string) bool {
	return slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull", "RegistryUnavailable"}, reason)
}

func (r *Runner) pullObstacle(pod *corev1.Pod, waiting *corev1.ContainerStateWaiting) obstacle {
	found := obstacle{err: imagef("node %s cannot pull the mover image %s: check %s and its pull secrets, or load it on the nodes: %s",
		pod.Spec.NodeName, r.config.Image, option.Image, oneLine(waiting.Message))}
	switch message := strings.ToLower(waiting.Message); {
	case containsAny(message, "qps exceeded", "too many requests", "toomanyrequests", "service unavailable"):
		found.grace = 2 * time.Minute
	case containsAny(message, "timeout", "connection reset", ": eof", "unexpected eof") && !strings.Contains(message, "lookup "):
		found.grace = 30 * time.Second // the kubelet's next try
	}
	return found
}

// podObstacle says why a mover or a holder has not started.
func (r *Runner) podObstacle(ctx context.Context, what string, pod *corev1.Pod, events map[string]string) obstacle {
	if pod.Spec.NodeName == "" {
		return r.schedulingObstacle(ctx, what, pod, events)
	}
	for _, status := range containerStatuses(pod) {
		if waiting := status.State.Waiting; waiting != nil && strings.HasSuffix(waiting.Reason, "Error") {
			err := fmt.Errorf("%s cannot start on node %s: %s", what, pod.Spec.NodeName, oneLine(waiting.Message))
			return obstacle{err: err, grace: schedulingGrace}
		}
	}
	if err := r.checkNode(ctx, pod.Spec.NodeName); err != nil {
		// As text, since another attempt would meet the same node.
		return obstacle{err: errors.New(what + " cannot start: " + err.Error()), grace: time.Minute}
	}
	for _, reason := range []string{"FailedCreatePodSandBox", "FailedMount", "FailedMapVolume", "FailedAttachVolume"} {
		message, ok := events[reason]
		if !ok {
			continue
		}
		found := obstacle{err: fmt.Errorf("%s cannot start on node %s: %s", what, pod.Spec.NodeName, message), grace: untilTimeout}
		if containsAny(message, "does not exist", "hostPath type check failed") && reason != "FailedCreatePodSandBox" {
			found.grace = bindingGrace
		}
		return found
	}
	return obstacle{}
}

func (r *Runner) schedulingObstacle(ctx context.Context, what string, pod *corev1.Pod, events map[string]string) obstacle {
	scheduled := condition(pod, corev1.PodScheduled)
	message, _, _ := strings.Cut(oneLine(scheduled.Message), " preemption:")
	message, _, _ = strings.Cut(message, " no new claims to deallocate")
	unschedulable := scheduled.Reason == corev1.PodReasonUnschedulable
	if !unschedulable || containsAny(message, "unbound immediate", "waiting for ephemeral volume") {
		return r.claimObstacle(ctx, what, pod)
	}
	found := obstacle{
		err:     fmt.Errorf("%s cannot be scheduled: %s", what, message),
		grace:   schedulingGrace,
		crowded: containsAny(message, "Insufficient", "Too many pods", "max volume count"),
	}
	_, scalingUp := events["TriggeredScaleUp"] // cluster-autoscaler
	_, nominated := events["Nominated"]        // Karpenter
	_, declined := events["NotTriggerScaleUp"]
	declined = declined || strings.HasPrefix(events["FailedScheduling"], "Failed to schedule pod")
	switch {
	case scalingUp || nominated || pod.Status.NominatedNodeName != "":
		if found.grace = untilTimeout; r.config.DataPath.Mover.StartTimeout.Duration == DefaultStartTimeout {
			found.timeout = newNodeTimeout - DefaultStartTimeout
		}
	case !declined && !isPinned(pod) && r.mayScaleUp(ctx):
		found.grace = autoscalerGrace
	}
	return found
}

// mayScaleUp reports whether the cluster has cluster-autoscaler or Karpenter, or may have for all that this user can see.
func (r *Runner) mayScaleUp(ctx context.Context) bool {
	_, statusErr := r.client.CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(ctx, "cluster-autoscaler-status", metav1.GetOptions{})
	if !apierrors.IsNotFound(statusErr) {
		return true
	}
	_, err := r.client.Discovery().ServerResourcesForGroupVersion("karpenter.sh/v1")
	return !apierrors.IsNotFound(err)
}

// claimObstacle says what keeps a pod's claims from being bound.
func (r *Runner) claimObstacle(ctx context.Context, what string, pod *corev1.Pod) (found obstacle) {
	for _, name := range podindex.Claims(pod) {
		claim, err := r.client.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil || claim.Status.Phase == corev1.ClaimBound {
			continue
		}
		events := r.events(ctx, claim)
		because := func(cause string, grace time.Duration) obstacle {
			return obstacle{err: fmt.Errorf("%s cannot be scheduled: claim %s has no volume: %s", what, name, cause), grace: grace}
		}
		switch failed := events["ProvisioningFailed"]; {
		case strings.Contains(failed, "storageclass") && strings.Contains(failed, "not found"), strings.Contains(failed, "no volume plugin matched"):
			return because(failed, bindingGrace)
		case failed != "":
			if found = because(failed, untilTimeout); claim.Spec.DataSource != nil && provision.Complaint(failed).Copying() {
				found.timeout = CopyTimeout(r.config.DataPath)
			}
		case events["Provisioning"]+events["ExternalProvisioning"] != "":
			found = because("it is waiting for its provisioner", untilTimeout)
		case events["FailedBinding"]+events["VolumeMismatch"] != "":
			return because(events["FailedBinding"]+events["VolumeMismatch"], bindingGrace)
		case found.err == nil:
			found = because("it is not bound yet", untilTimeout)
		}
	}
	return found
}

// events returns the newest message of each reason. They only explain, so errors are dropped.
func (r *Runner) events(ctx context.Context, object metav1.Object) map[string]string {
	list, err := r.client.CoreV1().Events(object.GetNamespace()).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(object.GetUID())})
	if err != nil {
		return nil
	}
	slices.SortStableFunc(list.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	messages := map[string]string{}
	for i := range list.Items {
		messages[list.Items[i].Reason] = oneLine(list.Items[i].Message)
	}
	return messages
}

func condition(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

func containsAny(text string, parts ...string) bool {
	return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(text, part) })
}

// oneLine makes text from the cluster short, and safe for a terminal.
func oneLine(text string) string {
	const limit = 600
	words := strings.FieldsFunc(text, func(c rune) bool { return c == ' ' || !unicode.IsPrint(c) })
	line := []rune(strings.Join(words, " "))
	if len(line) > limit {
		return string(line[:limit]) + "…"
	}
	return string(line)
}
