// Package large measures the memory that large objects take. Run it with `make bench-large`.
package large

import (
	"crypto/rand"
	"encoding/base64"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/test/testenv"
)

var count = flag.Int("objects", 500, "how many ConfigMaps of 1 MiB there are")

func BenchmarkLargeObjects(b *testing.B) {
	c := testenv.NewControlPlane(b)
	u := testenv.NewBareUser(b, c.Cluster, "cofferdam").WithBucket(testenv.NewBucket(b)).With("COFFERDAM_PASSWORD=key")
	c.Kubectl(b, "", "create", "namespace", "large")
	noise := make([]byte, (1<<20-1024)/4*3)
	for i := range *count {
		_, _ = rand.Read(noise) // it never fails
		_, err := c.Client.CoreV1().ConfigMaps("large").Create(b.Context(), &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("c", i)}, Data: map[string]string{"noise": base64.StdEncoding.EncodeToString(noise)},
		}, metav1.CreateOptions{})
		require.NoError(b, err)
	}
	u.Run(0, "repo", "init")
	for _, args := range [][]string{
		{"backup", "create", "b", "--include-namespaces", "large"},
		{"restore", "create", "--from-backup", "b", "--namespace-mappings", "large:clone"},
	} {
		began, command := time.Now(), u.Start(args...)
		peak := peakMiB(command.Process.Pid)
		command.Exits(0)
		fmt.Printf("%-8s of %d ConfigMaps of 1 MiB: %.1f s, peak memory %d MiB (target 200)\n", args[0], *count, time.Since(began).Seconds(), peak)
	}
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s+(\d+)`)

// peakMiB watches a process until it ends. Its rusage would count the memory of this one, from which it was forked.
func peakMiB(pid int) (peak int) {
	for ; ; time.Sleep(10 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		found := highWaterMark.FindSubmatch(status)
		if found == nil {
			return peak >> 10
		}
		peak, _ = strconv.Atoi(string(found[1]))
	}
}
