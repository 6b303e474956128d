// Package snapshots tests how volumes are captured, with the real binary, kubelets and CSI drivers.
package snapshots

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/internal/testenv"
)

func TestMain(m *testing.M) {
	// These tests wait for pods more than they compute. A -parallel flag still wins.
	if err := flag.Set("test.parallel", "12"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// user has a bucket, an application's namespace, and a namespace for Cofferdam.
type user struct {
	*localvolumetest.Shell

	t        *testing.T
	c        *testenv.Cluster
	bucket   *testenv.Bucket
	app, own string
}

func newUser(t *testing.T) *user {
	t.Helper()
	c := testenv.Shared(t)
	u := &user{t: t, c: c, bucket: testenv.NewBucket(t), app: c.Namespace(t), own: c.NamespaceName(t)}
	u.Shell = localvolumetest.NewShell(t, c, u.own)
	u.Env = append(append(u.Env, u.bucket.Env()...),
		"COFFERDAM_REPO="+u.bucket.URL(), "COFFERDAM_POD_ENDPOINT="+u.bucket.PodEndpoint, "COFFERDAM_PASSWORD="+testenv.Name("key"))
	u.Run(0, "repo", "init")
	return u
}

func (u *user) kubectl(args ...string) string {
	u.t.Helper()
	return u.c.Kubectl(u.t, "", append(args, "--namespace", u.app)...)
}

func (u *user) create(name string, flags ...string) []string {
	return append([]string{"backup", "create", name, "--include-namespaces", u.app}, flags...)
}

func (u *user) file(text string) string {
	u.t.Helper()
	path := filepath.Join(u.t.TempDir(), "policy.yaml")
	require.NoError(u.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// description is the output of describe -o json, and of a dry run.
type description struct {
	Backup v1alpha1.Backup
	v1alpha1.Report
}

func (u *user) json(args ...string) (d description) {
	u.t.Helper()
	output, err := u.Command(append(args, "-o", "json")...).Output()
	require.NoError(u.t, json.Unmarshal(output, &d), "%v: %s", err, output)
	return d
}

// backUp runs a backup that must end with status, and returns its description.
func (u *user) backUp(status int, name string, flags ...string) description {
	u.t.Helper()
	u.t.Log(u.Run(status, u.create(name, flags...)...))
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
	namespace = u.c.NamespaceName(u.t)
	u.t.Log(u.Run(status, append([]string{"restore", "create", namespace, "--from-backup", backup, "--namespace-mappings", u.app + ":" + namespace}, flags...)...))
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
	return u.c.CreateClaim(u.t, claim)
}

// pod describes the pod "app".
func (u *user) pod(claims ...*corev1.PersistentVolumeClaim) *corev1.Pod {
	pod := testenv.IdlePod(u.app, "app", claims...)
	pod.Labels = map[string]string{"app": "app"}
	return pod
}

func (u *user) sh(pod *corev1.Pod, script string) string {
	u.t.Helper()
	return u.c.InPod(u.t, pod, "sh", "-ec", script)
}

// inRestored runs a script in a namespace's pod "app", once it is ready.
func (u *user) inRestored(namespace, script string) string {
	u.t.Helper()
	return u.sh(u.c.ReadyPod(u.t, namespace, "app=app"), script)
}

func addHooks(pod *corev1.Pod, pre, post string) *corev1.Pod {
	for stage, script := range map[string]string{"pre": pre, "post": post} {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, stage+".hook.backup.velero.io/command", fmt.Sprintf(`["sh", "-ec", %q]`, script))
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, stage+".hook.backup.velero.io/timeout", "2m")
	}
	return pod
}

// contents lists the snapshot contents, of both kinds, that refer to some namespaces.
func (u *user) contents(namespaces ...string) (found []string) {
	u.t.Helper()
	const line = `jsonpath={range .items[*]}{.kind}/{.metadata.name} {.spec.volumeSnapshotRef.namespace}{.spec.volumeGroupSnapshotRef.namespace}{"\n"}{end}`
	for line := range strings.Lines(u.kubectl("get", "volumesnapshotcontents,volumegroupsnapshotcontents", "-o", line)) {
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
	require.Empty(u.t, u.c.Kubectl(u.t, "", "get", snapshots+",pvc,jobs,leases", "-o", "name", "-n", u.own))
	for _, namespace := range namespaces {
		require.Empty(u.t, u.c.Kubectl(u.t, "", "get", snapshots, "-o", "name", "-n", namespace))
	}
	require.Empty(u.t, u.contents(append(namespaces, u.own)...))
	testenv.Eventually(u.t, func() error {
		volumes, err := u.c.Client.CoreV1().PersistentVolumes().List(u.t.Context(), metav1.ListOptions{})
		for _, pv := range volumes.Items {
			if ref := pv.Spec.ClaimRef; ref != nil && ref.Namespace == u.own {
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
