package mover

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
	"cofferdam.dev/cofferdam/internal/kube"
)

const nonRootID = 65532

// holding describes a holder: a pod that does nothing but have claims mounted.
type holding struct {
	claims   []*corev1.PersistentVolumeClaim
	readOnly bool
	// workload, if set, lends its tolerations, pull secrets and SELinux level.
	workload *corev1.Pod
	// node, if set, is the only one that will do. Otherwise place, if set, adds constraints.
	node  string
	place func(holder *corev1.Pod)
	// yield, if set, returns why the holder must give up its claims.
	yield func(holder *corev1.Pod) error
	// settled, if set, is called when the holder starts waiting for other holders to go.
	settled func()
}

func (h holding) namespace() string { return h.claims[0].Namespace }

// labels are those that the holder may borrow.
func (h holding) labels() map[string]string {
	if h.workload == nil {
		return h.claims[0].Labels
	}
	return h.workload.Labels
}

// hold calls use with a holder that has its claims mounted, and removes the holder afterwards.
func (r *Runner) hold(ctx context.Context, h holding, view *podView, use func(route) error) error {
	if h.node != "" {
		if err := r.checkNode(ctx, h.node); err != nil {
			return err
		}
	}
	if err := r.lease.AddHolderPod(ctx, h.namespace()); err != nil {
		return transientError{err}
	}
	pod := r.newHolder(h)
	waitingFor := func(holders *atomic.Int32) *startWatch {
		return r.newStartWatch("the holder pod in "+h.namespace(), func() bool {
			others := holders.Load() > 0
			if others && h.settled != nil {
				h.settled()
			}
			return others
		})
	}
	created, err := r.createHolder(ctx, pod, h, waitingFor(&r.holdersMade))
	if created == nil {
		// After a refusal there is no pod. After any other error Close has to look.
		if apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			r.lease.DropHolderPod(pod.Namespace)
		}
		return err
	}
	r.holdersMade.Add(1)
	defer r.holdersMade.Add(-1)
	pod, err = r.awaitHolder(ctx, created, h, view, waitingFor(&r.holdersMounted))
	if err == nil {
		r.holdersMounted.Add(1)
		defer r.holdersMounted.Add(-1)
	}
	defer r.removeHolder(ctx, created, view)
	if err != nil {
		return err
	}
	via := route{pod: pod, view: view}
	if h.yield != nil {
		via.yield = func() error { return h.yield(pod) }
	}
	return use(via)
}

func (r *Runner) newHolder(h holding) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: r.podMeta(h.namespace(), r.newName(mark.Holder), mark.Holder), Spec: corev1.PodSpec{
		RestartPolicy:                 corev1.RestartPolicyNever,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(1)),
		Tolerations:                   slices.Clone(r.config.DataPath.Mover.Tolerations),
		// No fsGroup: the kubelet would change the group of every file.
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(nonRootID)), RunAsGroup: new(int64(nonRootID)),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{{
			Name: mark.Holder, Image: r.config.Image, ImagePullPolicy: corev1.PullIfNotPresent,
			Args: []string{"mover", agent.CommandHold},
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
	}}
	addVolume(&pod.Spec, corev1.VolumeMount{Name: "heartbeat", MountPath: agent.HeartbeatDir},
		corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{Items: []corev1.DownwardAPIVolumeFile{{
			Path: agent.HeartbeatFile, FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + mark.Heartbeat + "']"},
		}}}})
	for i, claim := range h.claims {
		addClaim(&pod.Spec, fmt.Sprintf("claim-%d", i), claim, h.readOnly)
	}
	if workload := h.workload; workload != nil {
		pod.Spec.Tolerations = append(pod.Spec.Tolerations, workload.Spec.Tolerations...)
		pod.Spec.ImagePullSecrets = workload.Spec.ImagePullSecrets
		if security := workload.Spec.SecurityContext; security != nil && security.SELinuxOptions != nil {
			pod.Spec.SecurityContext.SELinuxOptions = &corev1.SELinuxOptions{Level: security.SELinuxOptions.Level}
		}
	}
	if h.node != "" {
		requireNode(&pod.Spec, h.node)
	} else if h.place != nil {
		h.place(pod)
	}
	if pod.Spec.NodeSelector == nil {
		pod.Spec.NodeSelector = map[string]string{corev1.LabelOSStable: "linux"}
	}
	return pod
}

func addClaim(spec *corev1.PodSpec, name string, claim *corev1.PersistentVolumeClaim, readOnly bool) {
	source := corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name, ReadOnly: readOnly}}
	if kube.IsBlock(claim.Spec.VolumeMode) {
		addDevice(spec, corev1.VolumeDevice{Name: name, DevicePath: "/dev/" + name}, source)
	} else {
		addVolume(spec, corev1.VolumeMount{Name: name, MountPath: "/" + name, ReadOnly: readOnly}, source)
	}
}

// holderSizes are tried in turn against a namespace's quotas and limit ranges: a small one,
// the namespace's defaults, and what the workload itself was allowed.
func holderSizes(workload *corev1.Pod) []corev1.ResourceRequirements {
	list := func(cpu, memory, disk string) corev1.ResourceList {
		return corev1.ResourceList{
			corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory),
			corev1.ResourceEphemeralStorage: resource.MustParse(disk),
		}
	}
	sizes := []corev1.ResourceRequirements{{Requests: list("1m", "16Mi", "1Mi"), Limits: list("100m", "64Mi", "16Mi")}, {}}
	if workload != nil && len(workload.Spec.Containers) > 0 {
		theirs := workload.Spec.Containers[0].Resources.DeepCopy()
		for _, list := range []corev1.ResourceList{theirs.Requests, theirs.Limits} {
			maps.DeleteFunc(list, func(name corev1.ResourceName, _ resource.Quantity) bool { return strings.Contains(string(name), "/") })
		}
		sizes = append(sizes, corev1.ResourceRequirements{Requests: theirs.Requests, Limits: theirs.Limits})
	}
	return sizes
}

func (r *Runner) createHolder(ctx context.Context, pod *corev1.Pod, h holding, startWatch *startWatch) (*corev1.Pod, error) {
	for unsure := false; ; {
		var refusal error
		for _, size := range holderSizes(h.workload) {
			pod.Spec.Containers[0].Resources = size
			created, err := r.tryHolder(ctx, pod, unsure)
			if podlabel.IsRefusal(err) {
				if err = r.labels.Fit(ctx, pod, h.labels()); err == nil {
					created, err = r.tryHolder(ctx, pod, unsure)
				}
			}
			unsure = unsure || isUnanswered(err)
			if err == nil {
				return created, nil
			}
			if refusal == nil || strings.Contains(err.Error(), "exceeded quota") {
				refusal = fmt.Errorf("the cluster refused a holder pod in %s: %w", pod.Namespace, err)
			}
			if !apierrors.IsForbidden(err) {
				break
			}
		}
		if err := startWatch.judge(admissionObstacle(refusal)); err != nil {
			return nil, err
		}
		if err := kube.Sleep(ctx, pollInterval); err != nil {
			return nil, err
		}
	}
}

// tryHolder asks for a holder once. unsure says that an earlier request got no answer, and may have made it.
func (r *Runner) tryHolder(ctx context.Context, pod *corev1.Pod, unsure bool) (*corev1.Pod, error) {
	ctx, cancel := detached(ctx, requestTimeout)
	defer cancel()
	pods := r.client.CoreV1().Pods(pod.Namespace)
	created, err := pods.Create(ctx, pod, metav1.CreateOptions{})
	if err != nil && unsure {
		if found, findErr := pods.Get(ctx, pod.Name, metav1.GetOptions{}); findErr == nil {
			return found, nil
		}
	}
	return created, err
}

// awaitHolder waits for the kubelet to mount a holder's claims. The holder need not run for
// that, so its namespace needs no pull secret for the image.
func (r *Runner) awaitHolder(ctx context.Context, created *corev1.Pod, h holding, view *podView, startWatch *startWatch) (pod *corev1.Pod, err error) {
	err = view.until(ctx, func() (bool, error) {
		pod = view.current(created)
		switch {
		case pod == nil:
			return false, startWatch.check(func() obstacle { return obstacle{err: r.confirm(ctx, created)} })
		case hasMounted(pod):
			return true, nil
		case !isLive(pod):
			return false, onNode(pod, r.explainHolderEnd(pod))
		}
		if h.yield != nil {
			if err := h.yield(pod); err != nil {
				return false, err
			}
		}
		return false, startWatch.check(func() obstacle { return r.podObstacle(ctx, startWatch.what, pod, r.events(ctx, pod)) })
	})
	return pod, err
}

func (r *Runner) explainHolderEnd(pod *corev1.Pod) error {
	for _, status := range pod.Status.ContainerStatuses {
		if end := status.State.Terminated; end != nil && pod.DeletionTimestamp == nil && pod.Status.Reason == "" {
			return imagef("the holder pod ended with status %d (%s); is the entry point of image %s this version of cofferdam? %s",
				end.ExitCode, end.Reason, r.config.Image, oneLine(end.Message))
		}
	}
	return transientf("holder pod %s was stopped on node %s: %s", pod.Name, pod.Spec.NodeName, cmp.Or(oneLine(pod.Status.Message), "it was deleted"))
}

// removeHolder waits until a holder is gone. If it will not go, the Lease keeps its namespace,
// so that Restore and Close try again and report it.
func (r *Runner) removeHolder(ctx context.Context, pod *corev1.Pod, view *podView) {
	if r.lease.Held().Err() != nil {
		return
	}
	ctx, cancel := detached(ctx, removalTimeout)
	defer cancel()
	pods := r.client.CoreV1().Pods(pod.Namespace)
	err := kube.IgnoreNotFound(pods.Delete(ctx, pod.Name, metav1.DeleteOptions{}))
	if err == nil {
		err = view.until(ctx, func() (bool, error) {
			if view.current(pod) != nil {
				return false, nil
			}
			// The view may not have seen the pod yet.
			_, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
			return apierrors.IsNotFound(err), nil
		})
	}
	if err != nil {
		r.log().Warn("cannot remove a holder pod", "namespace", pod.Namespace, "pod", pod.Name, "cause", err.Error())
		return
	}
	r.lease.DropHolderPod(pod.Namespace)
}

func isHolder(pod *corev1.Pod) bool {
	return pod.Labels[mark.Temporary] == "true" && pod.Labels[mark.Component] == mark.Holder
}

// applications returns the pods that use a claim and are neither holders nor ending.
func applications(pods []*corev1.Pod, claim string) []*corev1.Pod {
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return isHolder(pod) || !isLive(pod) || !usesClaim(pod, claim) })
	slices.SortFunc(pods, func(a, b *corev1.Pod) int {
		// The oldest is the least likely to be short-lived.
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return pods
}

func first(pods []*corev1.Pod, match func(*corev1.Pod) bool) *corev1.Pod {
	if i := slices.IndexFunc(pods, match); i >= 0 {
		return pods[i]
	}
	return nil
}
