package consistency

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/test/testenv"
)

// faultInAPause strikes while the application is frozen. Package freezer tests the other pairs of faults.
type faultInAPause struct {
	// toCommand is SIGSTOP unless the command's death is the fault: a command that works would end the pause itself.
	toCommand syscall.Signal
	// toPod goes to both containers of the mover's pod.
	toPod     string
	deletePod bool
	// bound is an hour where the fault itself must end the pause.
	bound string
}

var faultsInAPause = map[string]faultInAPause{
	"the command is killed":              {toCommand: syscall.SIGKILL, bound: "1h"},
	"the mover and its guard are killed": {toCommand: syscall.SIGSTOP, toPod: "KILL", bound: "1h"},
	"everything hangs":                   {toCommand: syscall.SIGSTOP, toPod: "STOP", bound: "15s"},
	"everything hangs and the pod goes":  {toCommand: syscall.SIGSTOP, toPod: "STOP", bound: "1h", deletePod: true},
}

func (f faultInAPause) test(t *testing.T, s storage) {
	a := s.newApp(t, twoSnapshots, ledger)
	// Changes to a block device cannot be seen, so with one the writers are always paused.
	device := testenv.IdlePod("", "", a.CreateClaim(t, testenv.BlockClaim(a.namespace, "device", s.driver.Class))).Spec
	a.pod.Spec.Volumes, a.pod.Spec.Containers[0].VolumeDevices = append(a.pod.Spec.Volumes, device.Volumes...), device.Containers[0].VolumeDevices
	reader := testenv.IdlePod("", "").Spec.Containers[0]
	reader.Name, reader.VolumeMounts = "reader", []corev1.VolumeMount{{Name: "data", MountPath: "/data", ReadOnly: true}}
	a.pod.Spec.Containers = append([]corev1.Container{reader}, a.pod.Spec.Containers...)
	a.start().InPod(t, a.pod, "sh", "-c", "until [ -s /data/done ]; do sleep 0.1; done")
	// Snapshots that are never cut hold the pause open.
	class := testenv.Name("broken")
	a.Kubectl(t, fmt.Sprintf(`{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: %s},
		driver: %s, deletionPolicy: Delete, parameters: {nonsense: much}}`, class, s.driver.Name), "create", "-f", "-")
	t.Cleanup(func() { a.StartProgram(testenv.Tool(t, "kubectl"), "delete", "volumesnapshotclass", class).Exits(0) })

	command := a.Start(a.create("--max-pause", f.bound, "--snapshot-class", s.driver.Name+"="+class)...)
	testenv.Eventually(t, a.checkFrozen)
	pods, err := a.Client.CoreV1().Pods(a.Home).List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.Len(t, pods.Items, 1)
	mover := pods.Items[0]
	frozenAt := a.InPod(t, a.pod, "cat", "/data/done") // a container that only reads is not paused
	require.NoError(t, a.checkFrozen(), "the fault must strike in the pause")

	command.Signal(f.toCommand)
	if f.toPod != "" {
		// Both are stopped first, so that neither sees the other go.
		a.OnNode(t, mover.Spec.NodeName, "sh", "-ec", fmt.Sprintf("pids=$(ctr -n k8s.io tasks ls | awk '/%s|%s/ {print $2}'); kill -STOP $pids; kill -%s $pids",
			containerID(&mover, "guard"), containerID(&mover, "mover"), f.toPod))
	}
	if f.deletePod {
		a.Kubectl(t, "", "delete", "pod", "-n", a.Home, mover.Name, "--wait=false")
	}
	testenv.Eventually(t, func() error {
		if a.InPod(t, a.pod, "cat", "/data/done") == frozenAt {
			return errors.New("the application still stands")
		}
		return nil
	})
}

func containerID(pod *corev1.Pod, name string) (id string) {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == name {
			_, id, _ = strings.Cut(status.ContainerID, "://")
		}
	}
	return id
}

func (a *app) checkFrozen() error {
	const script = `find /sys/fs/cgroup -path "*$0*" \( -name freezer.state -o -name cgroup.freeze \) -exec cat {} + 2>/dev/null || true`
	return testenv.Matches(`FROZEN|1`, a.OnNode(a.t, a.pod.Spec.NodeName, "sh", "-c", script, containerID(a.pod, "main")))
}
