// Package consistency tests that applications which never stop writing come back whole, with no hook.
package consistency

import (
	"flag"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

var copies = flag.Int("copies", 1, "how many backups of each application to take and check; with more than one, each database runs in every layout")

func TestMain(m *testing.M) {
	testenv.RunAtOnce(5)
	m.Run()
}

// layout says how an application's data and log are stored.
type layout struct {
	name string
	// snapshots has an entry for each claim: whether its class has snapshots.
	snapshots []bool
	want      v1alpha1.Consistency
}

var (
	oneClaim     = layout{"no snapshots", []bool{false}, v1alpha1.ConsistencyPaused}
	oneSnapshot  = layout{"snapshot", []bool{true}, v1alpha1.ConsistencySnapshot}
	twoClaims    = layout{"two claims", []bool{false, false}, v1alpha1.ConsistencyPaused}
	twoSnapshots = layout{"two snapshots", []bool{true, true}, v1alpha1.ConsistencyPaused}
	mixed        = layout{"a snapshot and a copy", []bool{true, false}, v1alpha1.ConsistencyPaused}
)

// storage has a class of each kind.
type storage struct {
	plain  string
	driver *localvolumetest.Driver
}

func newStorage(t *testing.T) storage {
	c := testenv.Shared(t)
	s := storage{c.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer), localvolumetest.Install(t, c)}
	c.Kubectl(t, "", "label", "volumesnapshotclass", s.driver.Class, "velero.io/csi-volumesnapshot-class=true")
	return s
}

// app is a pod whose data is in $DATA and whose log is in $LOG.
type app struct {
	*testenv.User
	t         *testing.T
	namespace string
	claims    []*corev1.PersistentVolumeClaim
	pod       *corev1.Pod
	backups   int
	// mayRest says that it writes in bursts, so that Still will do.
	mayRest bool
}

// newApp describes the pod, and leaves it to be started.
func (s storage) newApp(t *testing.T, l layout, script string) *app {
	u := testenv.NewUser(t)
	a := &app{User: u, t: t, namespace: u.Namespace(t)}
	for i, snapshots := range l.snapshots {
		claim := testenv.Claim(a.namespace, []string{"data", "log"}[i], s.plain)
		if claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("400Mi"); snapshots {
			claim.Spec.StorageClassName = &s.driver.Class
		}
		a.claims = append(a.claims, u.CreateClaim(t, claim))
	}
	a.pod = testenv.IdlePod(a.namespace, "app", a.claims...)
	a.pod.Labels, a.pod.Annotations = map[string]string{"app": "app"}, map[string]string{}
	main := &a.pod.Spec.Containers[0]
	main.Command = []string{"sh", "-ec", script}
	main.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m")} // or a busy machine starves it
	main.Env = []corev1.EnvVar{{Name: "DATA", Value: "/data/data"}, {Name: "LOG", Value: "/data/" + a.claims[len(a.claims)-1].Name}}
	return a
}

func (a *app) start() *app {
	a.pod = a.StartPod(a.t, a.pod)
	return a
}

func (a *app) create(flags ...string) []string {
	a.backups++
	return append([]string{"backup", "create", a.last(), "--include-namespaces", a.namespace}, flags...)
}

func (a *app) last() string { return fmt.Sprint("b", a.backups) }

// backUp expects an exit status, and one consistency of every volume.
func (a *app) backUp(status int, want v1alpha1.Consistency, flags ...string) []v1alpha1.VolumeResult {
	a.t.Helper()
	for try := 1; ; try++ {
		ended, output := a.Start(a.create(flags...)...).Ends()
		volumes := a.Report(0, "backup", "describe", a.last()).Volumes
		require.NotEmpty(a.t, volumes)
		// A copy may fit between two writes, and then there was nothing to test.
		if volumes[0].Consistency == v1alpha1.ConsistencyStill && want != v1alpha1.ConsistencyStill && ended == 0 && (a.mayRest || try < 5) {
			if a.mayRest {
				return volumes
			}
			continue
		}
		require.Equal(a.t, status, ended, output.All())
		for _, v := range volumes {
			require.Equal(a.t, want, v.Consistency, "%+v", v)
			require.Equal(a.t, want == v1alpha1.ConsistencyPaused, v.Pause != nil, "%+v", v)
		}
		return volumes
	}
}

// patient is for a test that is not about the bound, on a machine that other tests keep busy.
const patient = "--max-pause=30s"
