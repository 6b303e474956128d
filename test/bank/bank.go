// Package bank runs real databases in the lab. Each keeps 10,000 accounts, between which a writer moves money.
// A database's script defines the functions start, ready, write, audit, check and damage.
package bank

import (
	"context"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/test/testenv"
)

//go:embed *.sh
var scripts embed.FS

// Bank is a database, by the name of its image in the lab.
type Bank string

// The databases.
const (
	Postgres Bank = "postgres"
	MariaDB  Bank = "mariadb"
	MySQL    Bank = "mysql"
	MongoDB  Bank = "mongo"
	Redis    Bank = "redis"
	SQLite   Bank = "sqlite"
)

// Password is every superuser's. It is given as the official images take it.
const Password = "not-in-any-log"

var variables = map[Bank][]corev1.EnvVar{
	Postgres: {{Name: "POSTGRES_USER", Value: "teller"}, {Name: "POSTGRES_DB", Value: "bank"}, {Name: "POSTGRES_PASSWORD", Value: Password}},
	MariaDB:  {{Name: "MARIADB_ROOT_PASSWORD", Value: Password}},
	MySQL:    {{Name: "MYSQL_ROOT_PASSWORD", Value: Password}},
	MongoDB:  {{Name: "MONGO_INITDB_ROOT_USERNAME", Value: "teller"}, {Name: "MONGO_INITDB_ROOT_PASSWORD", Value: Password}},
	Redis:    {{Name: "REDIS_PASSWORD", Value: Password}},
}

// Command returns the command that runs shell code with the script's functions.
func (b Bank) Command(code string) []string {
	script, err := scripts.ReadFile(string(b) + ".sh")
	if err != nil {
		panic(err)
	}
	return []string{"sh", "-ec", string(script) + code}
}

// LoadImage gives the nodes the image, and returns its name.
func (b Bank) LoadImage(t testing.TB) string {
	t.Helper()
	testenv.Need(t, testenv.Part(b))
	image := string(b) + ":lab"
	testenv.LoadOnce(t, image, func(archive string) error {
		return os.Symlink(filepath.Join(os.Getenv("LAB_TOOLS"), "images", string(b)+".tar"), archive)
	})
	return image
}

// Pod describes the database's pod, which has the label app=NAME. A second claim takes the log.
func (b Bank) Pod(t testing.TB, namespace, name string, claims ...*corev1.PersistentVolumeClaim) *corev1.Pod {
	t.Helper()
	image := b.LoadImage(t)
	pod := testenv.IdlePod(namespace, name, claims...)
	pod.Labels, pod.Annotations = map[string]string{"app": name}, map[string]string{}
	user := new(int64(999))
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: user, RunAsGroup: user, FSGroup: user, FSGroupChangePolicy: new(corev1.FSGroupChangeOnRootMismatch)}
	main := &pod.Spec.Containers[0]
	main.Image, main.Command = image, b.Command("start")
	main.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m")} // or a busy machine starves it
	main.Env = append([]corev1.EnvVar{{Name: "DATA", Value: "/data/" + claims[0].Name}}, variables[b]...)
	if len(claims) > 1 {
		main.Env = append(main.Env, corev1.EnvVar{Name: "LOG_DIR", Value: "/data/" + claims[1].Name + "/db"})
	}
	main.StartupProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: b.Command("ready")}}, PeriodSeconds: 1, TimeoutSeconds: 30, FailureThreshold: 600,
	}
	return pod
}

// Open starts the writer in a pod that is ready, and returns once the accounts exist. stop ends it, and checks that it had not failed.
func (b Bank) Open(t testing.TB, c *testenv.Cluster, pod *corev1.Pod) (stop func()) {
	t.Helper()
	c.InPod(t, pod, append([]string{"sh", "-c", `setsid "$@" >/tmp/writer.log 2>&1 & echo $! >/tmp/writer.pid`, "sh"}, b.Command("write")...)...)
	testenv.Eventually(t, func() error { return b.audit(t.Context(), c, pod) })
	return func() {
		t.Helper()
		c.InPod(t, pod, "sh", "-ec", `cat /tmp/writer.log; pid=$(cat /tmp/writer.pid); grep -v ') Z' /proc/$pid/stat; kill -9 -$pid`)
	}
}

// Audit requires that the database's own check passes, and that no money was made or lost.
func (b Bank) Audit(t testing.TB, c *testenv.Cluster, pod *corev1.Pod) {
	t.Helper()
	c.InPod(t, pod, b.Command("check")...)
	require.NoError(t, b.audit(t.Context(), c, pod))
}

func (b Bank) audit(ctx context.Context, c *testenv.Cluster, pod *corev1.Pod) error {
	sum, err := c.TryInPod(ctx, pod, b.Command("audit")...)
	if err == nil && strings.TrimSpace(sum) != "1000000" {
		return fmt.Errorf("the balances add up to %q", sum)
	}
	return err
}
