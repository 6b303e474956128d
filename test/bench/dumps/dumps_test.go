// Package dumps measures a dump of PostgreSQL against kubectl exec, and what the next one stores. Run it with `make bench-dumps`.
package dumps

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/bank"
	"cofferdam.dev/cofferdam/test/testenv"
)

var (
	rows   = flag.Int("rows", 2_000_000, "the rows of the table, of about 150 bytes each")
	rounds = flag.Int("rounds", 3, "how often each is timed, in turn")
)

func BenchmarkDump(b *testing.B) {
	u := testenv.NewUser(b)
	namespace := u.Namespace(b)
	claim := testenv.Claim(namespace, "data", u.StorageClass(b, storagev1.VolumeBindingWaitForFirstConsumer))
	claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("4Gi")
	pod := bank.Postgres.Pod(b, namespace, "db", u.CreateClaim(b, claim))
	pod.Annotations[v1alpha1.DumpAnnotation] = "postgres"
	pod = u.StartPod(b, pod)
	const signIn = `export PGUSER=$POSTGRES_USER PGPASSWORD=$POSTGRES_PASSWORD; `
	sql := func(format string, args ...any) {
		u.InPod(b, pod, "sh", "-ec", signIn+`psql -q bank -c "$0"`, fmt.Sprintf(format, args...))
	}
	sql(`CREATE UNLOGGED TABLE orders WITH (autovacuum_enabled = off) AS SELECT i AS id, i %% 977 AS amount, md5(i::text) AS token,
		'customer-' || i %% 50021 || '@example.com' AS email, now() - i * interval '1 s' AS placed, repeat('note ', 10) AS note FROM generate_series(1, %d) i`, *rows)
	sql("VACUUM orders")

	skipVolumes := u.File("version: v1\nvolumePolicies: [{conditions: {capacity: '1,'}, action: {type: skip}}]")
	backups := 0
	backUp := func(u *testenv.User) (v1alpha1.DumpResult, time.Duration) {
		backups++
		name, began := fmt.Sprint("b", backups), time.Now()
		u.Run(0, "backup", "create", name, "--include-namespaces", namespace, "--include-resources", "pods", "--resource-policies-file", skipVolumes)
		took := time.Since(began)
		return u.Report(0, "backup", "describe", name).Dumps[0], took
	}
	var first v1alpha1.DumpResult
	var floors, firsts, repeats []time.Duration
	for range *rounds {
		began := time.Now()
		require.NoError(b, u.Prepare(testenv.Tool(b, "kubectl"), "exec", "-n", namespace, pod.Name, "--", "sh", "-c", signIn+"pg_dumpall --clean --if-exists").Run())
		floors = append(floors, time.Since(began))
		u = u.WithBucket(testenv.NewBucket(b))
		u.Run(0, "repo", "init")
		var took time.Duration
		first, took = backUp(u)
		firsts = append(firsts, took)
		_, took = backUp(u)
		repeats = append(repeats, took)
	}
	median := func(times []time.Duration) float64 {
		return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
	}
	fmt.Printf("\ndump of %d MiB, stored in %d MiB\n", first.Bytes>>20, first.MovedBytes>>20)
	fmt.Printf("kubectl exec >/dev/null  %.2f s %v\n", median(floors), floors)
	fmt.Printf("first backup             %.2f s, %.2fx (target 1.2x) %v\n", median(firsts), median(firsts)/median(floors), firsts)
	fmt.Printf("unchanged backup         %.2f s, %.2fx %v\n", median(repeats), median(repeats)/median(floors), repeats)
	for _, change := range []struct{ name, where string }{
		{"the newest 1% of rows", fmt.Sprint("id > ", *rows*99/100)},
		{"1% in 100 runs", fmt.Sprintf("id %% %d < %d", *rows/100, *rows/10_000)},
		{"every 100th row", "id % 100 = 0"},
	} {
		sql("UPDATE orders SET amount = amount + 1 WHERE %s", change.where)
		next, _ := backUp(u)
		fmt.Printf("after changing %-22s stored %.1f%% of the first (target 10%%)\n", change.name, 100*float64(next.MovedBytes)/float64(first.MovedBytes))
	}
}
