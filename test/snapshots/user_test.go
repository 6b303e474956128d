// Package snapshots tests how volumes are captured, with the real binary, kubelets and CSI drivers.
package snapshots

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunAtOnce(12)
	m.Run()
}

// user also has a namespace for an application.
type user struct {
	*testenv.User

	t   *testing.T
	app string
}

func newUser(t *testing.T) *user {
	t.Helper()
	u := testenv.NewUser(t)
	return &user{User: u, t: t, app: u.Namespace(t)}
}

func (u *user) kubectl(args ...string) string {
	u.t.Helper()
	return u.Kubectl(u.t, "", append(args, "--namespace", u.app)...)
}

func (u *user) create(name string, flags ...string) []string {
	return append([]string{"backup", "create", name, "--include-namespaces", u.app}, flags...)
}

// description is the output of describe -o json, and of a dry run.
type description struct{ v1alpha1.Report }

func (u *user) json(args ...string) description {
	u.t.Helper()
	return description{u.Report(0, args...)}
}

// backUp runs a backup that must end with status, and returns its description.
func (u *user) backUp(status int, name string, flags ...string) description {
	u.t.Helper()
	u.Run(status, u.create(name, flags...)...)
	return u.json("backup", "describe", name)
}

// volume finds one by its name without the namespace.
func (d description) volume(t *testing.T, name string) v1alpha1.VolumeResult {
	t.Helper()
	for _, volume := range d.Volumes {
		if volume.String() == volume.Namespace+"/"+name {
			return volume
		}
	}
	require.FailNow(t, "the report lacks volume "+name, "%+v", d.Volumes)
	return v1alpha1.VolumeResult{}
}

// restore restores a backup into a new namespace, which it returns.
func (u *user) restore(status int, backup string, flags ...string) (namespace string) {
	u.t.Helper()
	namespace = u.NamespaceName(u.t)
	u.Run(status, append([]string{"restore", "create", namespace, "--from-backup", backup, "--namespace-mappings", u.app + ":" + namespace}, flags...)...)
	return namespace
}

// claim makes a claim with some labels, each as key=value.
func (u *user) claim(name, class string, labels ...string) *corev1.PersistentVolumeClaim {
	u.t.Helper()
	claim := testenv.Claim(u.app, name, class)
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		metav1.SetMetaDataLabel(&claim.ObjectMeta, key, value)
	}
	return u.CreateClaim(u.t, claim)
}

// pod describes the pod "app".
func (u *user) pod(claims ...*corev1.PersistentVolumeClaim) *corev1.Pod {
	pod := testenv.IdlePod(u.app, "app", claims...)
	pod.Labels = map[string]string{"app": "app"}
	return pod
}

func (u *user) sh(pod *corev1.Pod, script string) string {
	u.t.Helper()
	return u.InPod(u.t, pod, "sh", "-ec", script)
}

// inRestored runs a script in a namespace's pod "app", once it is ready.
func (u *user) inRestored(namespace, script string) string {
	u.t.Helper()
	return u.sh(u.ReadyPod(u.t, namespace, "app=app"), script)
}

func addHooks(pod *corev1.Pod, pre, post string) *corev1.Pod {
	for stage, script := range map[string]string{"pre": pre, "post": post} {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, stage+".hook.backup.velero.io/command", fmt.Sprintf(`["sh", "-ec", %q]`, script))
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, stage+".hook.backup.velero.io/timeout", "2m")
	}
	return pod
}

// contents lists the snapshot contents, of both kinds, that refer to some namespaces and are no bases.
func (u *user) contents(namespaces ...string) (found []string) {
	u.t.Helper()
	const line = `jsonpath={range .items[*]}{.kind}/{.metadata.name} {.spec.volumeSnapshotRef.namespace}{.spec.volumeGroupSnapshotRef.namespace}{"\n"}{end}`
	for line := range strings.Lines(u.kubectl("get", "volumesnapshotcontents,volumegroupsnapshotcontents", "-l", "app.kubernetes.io/component!=base-snapshot", "-o", line)) {
		for _, namespace := range namespaces {
			if name, ours := strings.CutSuffix(strings.TrimSpace(line), " "+namespace); ours {
				found = append(found, name)
			}
		}
	}
	return found
}

// requireNoLitter waits only for volumes, which their provisioner deletes in its own time.
func (u *user) requireNoLitter(namespaces ...string) {
	u.t.Helper()
	const snapshots = "volumesnapshots,volumegroupsnapshots"
	require.Empty(u.t, u.Kubectl(u.t, "", "get", snapshots+",pvc,jobs,leases", "-o", "name", "-n", u.Home))
	for _, namespace := range namespaces {
		require.Empty(u.t, u.Kubectl(u.t, "", "get", snapshots, "-o", "name", "-n", namespace))
	}
	require.Empty(u.t, u.contents(append(namespaces, u.Home)...))
	testenv.Eventually(u.t, func() error {
		volumes, err := u.Client.CoreV1().PersistentVolumes().List(u.t.Context(), metav1.ListOptions{})
		for _, pv := range volumes.Items {
			if ref := pv.Spec.ClaimRef; ref != nil && ref.Namespace == u.Home {
				err = errors.Join(err, fmt.Errorf("volume %s is %s", pv.Name, pv.Status.Phase))
			}
		}
		return err
	})
}

// apply makes cluster-wide objects that last as long as the test.
func apply(t *testing.T, c *testenv.Cluster, manifest string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "manifest.yaml")
	require.NoError(t, os.WriteFile(path, []byte(manifest), 0o600))
	c.Kubectl(t, "", "create", "--validate=false", "-f", path)
	kubectl := testenv.Tool(t, "kubectl")
	t.Cleanup(func() {
		output, err := exec.CommandContext(context.WithoutCancel(t.Context()), kubectl, "--kubeconfig", c.Kubeconfig, "delete", "-f", path).CombinedOutput()
		require.NoError(t, err, "%s", output)
	})
}
