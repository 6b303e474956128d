package testenv

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

// IdlePod describes a busybox pod that waits, and stops at once when asked. A claim with a
// file system is mounted at /data/CLAIM, and a block claim appears as /dev/CLAIM.
func IdlePod(namespace, name string, claims ...*corev1.PersistentVolumeClaim) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
	container := corev1.Container{
		Name: "main", Image: Busybox,
		Command: []string{"sh", "-c", "trap exit TERM; sleep 86400 & wait"},
	}
	for _, claim := range claims {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name},
		}})
		if kube.IsBlock(claim.Spec.VolumeMode) {
			container.VolumeDevices = append(container.VolumeDevices, corev1.VolumeDevice{Name: claim.Name, DevicePath: "/dev/" + claim.Name})
		} else {
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: claim.Name, MountPath: "/data/" + claim.Name})
		}
	}
	pod.Spec.Containers = []corev1.Container{container}
	pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
	return pod
}

// Nap begins a script that calls `nap SECONDS`. A loop that starts a sleep every few milliseconds takes much of a processor, and this starts nothing.
const Nap = `nap() { [ -p /tmp/nap ] || mkfifo /tmp/nap; read -t $1 _ <>/tmp/nap || :; }; `

// StartPod creates a pod and returns it once it is ready.
func (c *Cluster) StartPod(t testing.TB, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	Need(t, Nodes)
	created, err := c.Client.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
	require.NoError(t, err)
	return c.readyPod(t, pod.Namespace, metav1.ListOptions{FieldSelector: "metadata.name=" + created.Name})
}

// ReadyPod waits for a ready pod that matches a label selector and is not being deleted.
func (c *Cluster) ReadyPod(t testing.TB, namespace, selector string) *corev1.Pod {
	t.Helper()
	Need(t, Nodes)
	return c.readyPod(t, namespace, metav1.ListOptions{LabelSelector: selector})
}

func (c *Cluster) readyPod(t testing.TB, namespace string, options metav1.ListOptions) (found *corev1.Pod) {
	t.Helper()
	eventuallyEvery(t, slowTick, func() error {
		pods, err := c.Client.CoreV1().Pods(namespace).List(t.Context(), options)
		if err != nil {
			return err
		}
		var states []string
		for _, pod := range pods.Items {
			if podindex.Ready(&pod) && pod.DeletionTimestamp == nil {
				found = &pod
				return nil
			}
			states = append(states, pod.Name+": "+pod.Status.String())
		}
		return fmt.Errorf("no ready pod in %s among %q", namespace, states)
	})
	return found
}

// InPod runs a command in a pod's first container and returns its standard output. The command must succeed.
func (c *Cluster) InPod(t testing.TB, pod *corev1.Pod, command ...string) string {
	t.Helper()
	stdout, err := c.TryInPod(t.Context(), pod, command...)
	require.NoError(t, err)
	return stdout
}

// TryInPod is InPod for a command that may fail.
func (c *Cluster) TryInPod(ctx context.Context, pod *corev1.Pod, command ...string) (string, error) {
	options := &corev1.PodExecOptions{Container: pod.Spec.Containers[0].Name, Command: command, Stdout: true, Stderr: true}
	url := c.Client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).
		SubResource("exec").VersionedParams(options, scheme.ParameterCodec).URL()
	executor, err := remotecommand.NewSPDYExecutor(c.REST, http.MethodPost, url)
	if err != nil {
		return "", err
	}
	var stdout, stderr strings.Builder
	if err := executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &stdout, Stderr: &stderr}); err != nil {
		return stdout.String(), fmt.Errorf("%q in pod %s/%s: %w: %s", command, pod.Namespace, pod.Name, err, stderr.String())
	}
	return stdout.String(), nil
}
