// Package confined compares movers that may have no host path with those that may. Run it with `make bench-confined`.
package confined

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"

	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/test/testenv"
)

var rounds = flag.Int("rounds", 3, "how often each is timed, in turn")

func BenchmarkConfined(b *testing.B) {
	for _, data := range []struct{ name, script string }{
		{"1 GiB in one file", "head -c 1024m /dev/urandom >big"},
		{"20,000 files of 4 KiB", `mkdir $(seq 0 99); head -c 60000k /dev/urandom | base64 -w 4095 | awk '{f = NR % 100 "/" NR; print >f; close(f)}'`},
		{"one small file", "echo small >file"},
	} {
		b.Run(data.name, func(b *testing.B) {
			u := testenv.NewUser(b)
			namespace := u.Namespace(b)
			pod := u.StartPod(b, testenv.IdlePod(namespace, "app", u.CreateClaim(b, testenv.Claim(namespace, "data", u.StorageClass(b, storagev1.VolumeBindingImmediate)))))
			u.InPod(b, pod, "sh", "-ec", "cd /data/data; "+data.script+"; sync")
			require.NoError(b, mover.EnsureNamespace(b.Context(), u.Client, u.Home))
			times := map[string][]time.Duration{}
			timed := func(what string, args ...string) {
				began := time.Now()
				u.Run(0, args...)
				times[what] = append(times[what], time.Since(began))
			}
			for range *rounds {
				for _, level := range []string{"privileged", "baseline"} {
					u.Kubectl(b, "", "label", "--overwrite", "namespace", u.Home, "pod-security.kubernetes.io/enforce="+level)
					u = u.WithBucket(testenv.NewBucket(b))
					u.Run(0, "repo", "init")
					clone := u.NamespaceName(b)
					timed("backup "+level, "backup", "create", "b", "--include-namespaces", namespace)
					timed("restore "+level, "restore", "create", "--from-backup", "b", "--namespace-mappings", namespace+":"+clone, "--exclude-resources", "pods")
					u.DeleteNamespace(b, clone)
				}
			}
			median := func(what string) float64 { return slices.Sorted(slices.Values(times[what]))[*rounds/2].Seconds() }
			for _, verb := range []string{"backup", "restore"} {
				free, confined := median(verb+" privileged"), median(verb+" baseline")
				fmt.Printf("%-22s %-8s host path %.1f s, alias %.1f s: %.2fx the throughput (target 0.8x)\n", data.name, verb, free, confined, free/confined)
			}
		})
	}
}
