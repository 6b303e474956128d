// Package dumps runs the real binary against databases that are dumped, and against pods that need something before they start.
package dumps

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunAtOnce(4)
	m.Run()
}

type app struct {
	*testenv.User
	t                *testing.T
	namespace, class string
}

func newApp(t *testing.T) *app {
	u := testenv.NewUser(t)
	return &app{u, t, u.Namespace(t), u.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer)}
}

func (a *app) claim(name string) *corev1.PersistentVolumeClaim {
	claim := testenv.Claim(a.namespace, name, a.class)
	claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("400Mi")
	return a.CreateClaim(a.t, claim)
}

// deploy starts a pod as a Deployment's.
func (a *app) deploy(pod *corev1.Pod) *corev1.Pod {
	_, err := a.Client.AppsV1().Deployments(a.namespace).Create(a.t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: pod.Name},
		Spec: appsv1.DeploymentSpec{
			Selector: &metav1.LabelSelector{MatchLabels: pod.Labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: pod.Labels, Annotations: pod.Annotations}, Spec: pod.Spec},
		},
	}, metav1.CreateOptions{})
	require.NoError(a.t, err)
	return a.ReadyPod(a.t, a.namespace, "app="+pod.Name)
}

func (a *app) annotate(pod *corev1.Pod, annotations ...string) {
	a.Kubectl(a.t, "", append([]string{"annotate", "--overwrite", "-n", pod.Namespace, "pod", pod.Name}, annotations...)...)
}

func (a *app) sh(pod *corev1.Pod, code string) string {
	a.t.Helper()
	return strings.TrimSpace(a.InPod(a.t, pod, "sh", "-ec", code))
}

func (a *app) backUp(status int, name string, flags ...string) v1alpha1.Report {
	a.t.Helper()
	a.Run(status, append([]string{"backup", "create", name, "--include-namespaces", a.namespace}, flags...)...)
	return a.Report(0, "backup", "describe", name)
}

// backUpChanging takes backups of a pod that never stops writing, until one has seen it do so. On a busy machine a copy can fit
// between two writes. The others are deleted.
func (a *app) backUpChanging(status int, name string) v1alpha1.Report {
	a.t.Helper()
	for range 10 {
		ended, output := a.Start("backup", "create", name, "--include-namespaces", a.namespace).Ends()
		report := a.Report(0, "backup", "describe", name)
		if !slices.ContainsFunc(report.Volumes, func(v v1alpha1.VolumeResult) bool { return v.Consistency == v1alpha1.ConsistencyStill }) {
			require.Equal(a.t, status, ended, output.All())
			return report
		}
		a.Run(0, "backup", "delete", name, "--confirm")
	}
	require.FailNow(a.t, "the writer never ran during a backup")
	return v1alpha1.Report{}
}

// busy makes a pod's first container run a script that must not be starved. It may call nap.
func busy(pod *corev1.Pod, script string) {
	main := &pod.Spec.Containers[0]
	main.Command, main.Resources.Requests = []string{"sh", "-c", testenv.Nap + script}, corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m")}
}

// onlyDumps are the flags of a backup that needs no mover.
func (a *app) onlyDumps() []string {
	return []string{"--resource-policies-file", a.File("version: v1\nvolumePolicies: [{conditions: {capacity: '1,'}, action: {type: skip}}]")}
}

func (a *app) restoreCommand(name, backup, namespace string, flags ...string) []string {
	if namespace != a.namespace {
		flags = append(flags, "--namespace-mappings", a.namespace+":"+namespace)
	}
	return append([]string{"restore", "create", name, "--from-backup", backup}, flags...)
}

func (a *app) restore(status int, name, backup, namespace string, flags ...string) v1alpha1.Report {
	a.t.Helper()
	a.Run(status, a.restoreCommand(name, backup, namespace, flags...)...)
	return a.Report(0, "restore", "describe", name)
}

// await waits until some shell code succeeds in the pod with the label app=NAME.
func (a *app) await(namespace, name, code string) *corev1.Pod {
	a.t.Helper()
	pod := a.ReadyPod(a.t, namespace, "app="+name)
	testenv.Eventually(a.t, func() error {
		_, err := a.TryInPod(a.t.Context(), pod, "sh", "-ec", code)
		return err
	})
	return pod
}

// outcomes gives each dump as "pod outcome".
func outcomes(report v1alpha1.Report) (lines []string) {
	for _, d := range report.Dumps {
		lines = append(lines, fmt.Sprint(d.Pod, " ", d.Outcome))
	}
	return lines
}
