package snapshots

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

var (
	deviceMiB = flag.Int("block-mib", 10<<10, "the size of the block volume; the lab's disk must be over three times as large")
	writeKiB  = flag.Int("block-write-kib", 1024, "the size of each of the scattered writes that change 1% of it")
)

// changedTarget is the most of the first backup's time that one after a change of 1% may take.
const changedTarget = 0.10

// BenchmarkChangedBlocks backs up a block volume that is full of random data: new, unchanged, and with 1% rewritten.
func BenchmarkChangedBlocks(b *testing.B) {
	c := testenv.Shared(b)
	driver := localvolumetest.Install(b, c)
	user, namespace := testenv.NewUser(b), c.Namespace(b)
	claim := testenv.BlockClaim(namespace, "disk", driver.Class)
	claim.Spec.Resources.Requests[corev1.ResourceStorage] = *resource.NewQuantity(int64(*deviceMiB)<<20, resource.BinarySI)
	pod := c.StartPod(b, testenv.IdlePod(namespace, "vm", c.CreateClaim(b, claim)))
	write := func(kiB, first, count int) string {
		return fmt.Sprintf("dd if=/dev/urandom of=/dev/disk iflag=fullblock bs=%dk seek=%d count=%d 2>/dev/null\n", kiB, first, count)
	}
	run := func(script string) { c.InPod(b, pod, "sh", "-ec", script+"sync /dev/disk") }
	for at := 0; at < *deviceMiB; at += 1024 {
		run(write(1024, at, min(1024, *deviceMiB-at)))
	}
	user.Run(0, "backup", "create", "warm-up", "--include-namespaces", namespace, "--include-resources", "configmaps")

	var rows []string
	backUp := func(name string, want v1alpha1.BlockMethod) (time.Duration, int64) {
		start := time.Now()
		user.Run(0, "backup", "create", name, "--include-namespaces", namespace)
		wall := time.Since(start)
		volume := user.Report(0, "backup", "describe", name).Volumes[0]
		require.Equal(b, want, volume.Blocks.Method, volume.Blocks.Cause)
		rows = append(rows, fmt.Sprintf("| %s | %.2f s | %s | %s |", name, wall.Seconds(), humanize.IBytes(uint64(volume.Blocks.Bytes)), humanize.IBytes(uint64(volume.MovedBytes))))
		return wall, volume.Blocks.Bytes
	}
	first, _ := backUp("first", v1alpha1.BlocksAllocated)
	_, unchanged := backUp("unchanged", v1alpha1.BlocksChanged)
	places := rand.New(rand.NewPCG(1, 1)).Perm(*deviceMiB << 10 / *writeKiB)
	for batch := range slices.Chunk(places[:max(1, len(places)/100)], 500) {
		var script strings.Builder
		for _, place := range batch {
			script.WriteString(write(*writeKiB, place, 1))
		}
		run(script.String())
	}
	changed, _ := backUp("changed", v1alpha1.BlocksChanged)

	fmt.Printf("\nA block volume of %d MiB, of which 1%% changes in writes of %d KiB, on %d cores\n\n", *deviceMiB, *writeKiB, runtime.NumCPU())
	fmt.Printf("| Backup | Time | Read | Uploaded |\n|---|--:|--:|--:|\n%s\n", strings.Join(rows, "\n"))
	share := changed.Seconds() / first.Seconds()
	fmt.Println("\n| Target | Measured | Met |\n|---|---|---|")
	fmt.Printf("| of an unchanged volume only a sample, under 1%%, is read | %d bytes | %s |\n", unchanged, met[unchanged < int64(*deviceMiB)<<20/100])
	fmt.Printf("| 1%% changed takes under %.0f%% of the first backup's time | %.1f%% | %s |\n", 100*changedTarget, 100*share, met[share < changedTarget])
}
