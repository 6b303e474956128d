// Package pause measures for how long a live copy pauses PostgreSQL under pgbench. Run it with `make bench-pause`.
package pause

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/test/bank"
	"cofferdam.dev/cofferdam/test/testenv"
)

var (
	scale   = flag.Int("scale", 69, "pgbench's scale; 69 makes 1 GiB")
	backups = flag.Int("backups", 3, "how many backups to take of each")
)

// The server has its default settings, with fsync on.
const server = `export PGDATA=$DATA/db; initdb --no-sync -A trust -U postgres; exec postgres -k /tmp`

func BenchmarkPause(b *testing.B) {
	for _, disk := range []struct {
		name, dir string
		target    time.Duration
	}{{"reflinks", "/var/lib/lab/", 200 * time.Millisecond}, {"none", "/var/lib/", 2 * time.Second}} {
		b.Run(disk.name, func(b *testing.B) {
			u := testenv.NewUser(b)
			namespace := u.Namespace(b)
			pod := bank.Postgres.Pod(b, namespace, "postgres", claimIn(b, u, namespace, disk.dir))
			pod.Spec.Containers[0].Command = []string{"sh", "-ec", server}
			pod = u.StartPod(b, pod)
			sh := func(script string) string {
				return u.InPod(b, pod, "sh", "-ec", "export PGHOST=/tmp PGUSER=postgres PGDATABASE=postgres; "+script)
			}
			sh(fmt.Sprintf("pgbench -i -q -s %d 2>&1", *scale))
			sh("pgbench -n -c 4 -T 86400 -P 1 >/tmp/pgbench 2>&1 & sleep 10")
			for i := range *backups {
				name := fmt.Sprint("b", i)
				_, output := u.Start("backup", "create", name, "--include-namespaces", namespace).Ends()
				v := u.Report(0, "backup", "describe", name).Volumes[0]
				fmt.Printf("%-9s %s, pause %v (target %s), %d MiB, %d MiB uploaded; %s %s\n", disk.name, v.Consistency, cmp.Or(v.Pause, &metav1.Duration{}).Duration, disk.target,
					v.Bytes>>20, v.MovedBytes>>20, regexp.MustCompile(`\w+ in \S+\n`).FindString(output.Stdout), v.Message)
			}
			progress := sh("pidof pgbench; cat /tmp/pgbench; killall pgbench")
			require.NotRegexp(b, `[1-9]\d* failed|aborted|error`, progress)
			fmt.Printf("%-9s no transaction failed; pgbench's last line: %s", disk.name, sh("tail -n 1 /tmp/pgbench"))
		})
	}
}

// claimIn returns a claim on a new directory of the first node.
func claimIn(b *testing.B, u *testenv.User, namespace, parent string) *corev1.PersistentVolumeClaim {
	node, name := u.Nodes(b)[0], testenv.Name("bench")
	u.OnNode(b, node, "install", "-d", "-o", "999", parent+name)
	u.Kubectl(b, fmt.Sprintf(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: %s}, spec: {storageClassName: %[1]s, capacity: {storage: 10Gi},
		accessModes: [ReadWriteOnce], local: {path: %s%[1]s},
		nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[3]s]}]}]}}}}`, name, parent, node), "create", "-f", "-")
	b.Cleanup(func() {
		u.StartProgram(testenv.Tool(b, "kubectl"), "delete", "pv", name, "--wait=false").Exits(0)
		_, _ = u.TryOnNode(context.Background(), node, "rm", "-rf", parent+name)
	})
	return u.CreateClaim(b, testenv.Claim(namespace, "data", name))
}
