// Package snapshots measures a backup of small claims by CSI snapshot, copied to the repository,
// against Velero when velero and velero-plugin-for-aws are on PATH. Run it with `make bench-snapshots`.
package snapshots

import (
	"flag"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/peer"
	"cofferdam.dev/cofferdam/test/testenv"
)

var (
	claims     = flag.Int("claims", 10, "the number of applications, each with a claim of 1 MiB")
	trace      = flag.Bool("timeline", false, "print when each object of Cofferdam's backup appeared, changed and went")
	withVelero = flag.Bool("velero", true, "measure Velero too, if it is on PATH")
	tuned      = flag.Bool("velero-tuned", false, "give Velero 8 workers, 4 movers a node and frequent polling for snapshots")
)

const (
	speedTarget  = 12
	freezeTarget = 2 * time.Second
	// The nodes' uptime is the finest clock that busybox has: it counts hundredths of a second.
	preHook  = `["sh", "-c", "cut -d' ' -f1 /proc/uptime >/tmp/frozen; sync"]`
	postHook = `["sh", "-c", "cut -d' ' -f1 /proc/uptime >/tmp/thawed"]`
)

var met = map[bool]string{true: "yes", false: "no"}

// shop is the applications, and the cluster that they run in.
type shop struct {
	*testenv.Cluster
	b         *testing.B
	driver    *localvolumetest.Driver
	namespace string
	pods      []*corev1.Pod
}

type result struct {
	tool string
	wall time.Duration
	// frozen is sorted.
	frozen []time.Duration
}

func BenchmarkSnapshotsCopied(b *testing.B) {
	s := newShop(b)
	results := []result{s.cofferdam()}
	if *withVelero && peer.HasVelero() {
		results = append(results, s.velero())
	}
	printResults(results)
}

func newShop(b *testing.B) *shop {
	require.Positive(b, *claims)
	s := &shop{Cluster: testenv.Shared(b), b: b}
	s.driver = localvolumetest.Install(b, s.Cluster)
	s.namespace = s.Namespace(b)
	nodes := s.Nodes(b)
	for i := range *claims {
		name := fmt.Sprint("app-", i)
		claim := testenv.Claim(s.namespace, name, s.driver.Class)
		claim.Labels = map[string]string{"app": name}
		pod := testenv.IdlePod(s.namespace, name, s.CreateClaim(b, claim))
		pod.Labels, pod.Spec.NodeSelector = claim.Labels, map[string]string{corev1.LabelHostname: nodes[i%len(nodes)]}
		pod.Annotations = map[string]string{"pre.hook.backup.velero.io/command": preHook, "post.hook.backup.velero.io/command": postHook}
		s.pods = append(s.pods, s.StartPod(b, pod))
	}
	return s
}

// measure times a backup of new data. A small backup comes first, which makes the repository ready.
func (s *shop) measure(tool string, backUp func(name string, flags ...string)) result {
	ours := "--include-namespaces=" + s.namespace
	backUp("warm-up", ours, "--selector=app=app-0")
	for _, pod := range s.pods {
		s.InPod(s.b, pod, "sh", "-ec", `rm -f /tmp/frozen /tmp/thawed; head -c 1048576 /dev/urandom >"/data/$0/file"; sync`, pod.Name)
	}
	start := time.Now()
	backUp("measured", ours)
	r := result{tool: tool, wall: time.Since(start)}
	for _, pod := range s.pods {
		var frozen, thawed float64
		_, err := fmt.Sscan(s.InPod(s.b, pod, "cat", "/tmp/frozen", "/tmp/thawed"), &frozen, &thawed)
		require.NoError(s.b, err)
		r.frozen = append(r.frozen, time.Duration((thawed-frozen)*float64(time.Second)))
	}
	slices.Sort(r.frozen)
	return r
}

func (s *shop) cofferdam() result {
	user := testenv.NewUser(s.b)
	r := s.measure("Cofferdam", func(name string, flags ...string) {
		if *trace && name == "measured" {
			defer s.trace(user.Home)()
		}
		user.Run(0, slices.Concat([]string{"backup", "create", name}, flags)...)
	})
	report := user.Report(0, "backup", "describe", "measured")
	require.Len(s.b, report.Volumes, len(s.pods))
	for _, volume := range report.Volumes {
		require.True(s.b, volume.Method == v1alpha1.VolumeMethodSnapshotCopy && volume.Quiesced && volume.Bytes == 1<<20, "%+v", volume)
	}
	return r
}

func (s *shop) velero() result {
	tool, options := "Velero", peer.VeleroOptions{ClaimClass: s.driver.Class, SnapshotReadClass: s.driver.ImmediateClass(s.b)}
	if *tuned {
		tool, options.PerNode = "Velero, tuned", 4
		options.InstallFlags = []string{"--item-block-worker-count=8", "--csi-snapshot-early-frequent-polling"}
	}
	velero := peer.InstallVelero(s.b, s.Cluster, options)
	r := s.measure(tool, func(name string, flags ...string) { velero.Backup(name, append(flags, "--snapshot-move-data")...) })
	uploaded := s.Kubectl(s.b, "", "get", "datauploads.velero.io", "-n", velero.Namespace, "-l", "velero.io/backup-name=measured",
		"-o", "jsonpath={.items[*].status.progress.bytesDone}")
	require.Equal(s.b, slices.Repeat([]string{fmt.Sprint(1 << 20)}, len(s.pods)), strings.Fields(uploaded))
	return r
}

func printResults(results []result) {
	fmt.Printf("\n%d claims of 1 MiB by snapshot, copied to the repository, on %d cores\n\n", *claims, runtime.NumCPU())
	fmt.Println("| Tool | Time | Frozen, median | Frozen, longest |\n|---|--:|--:|--:|")
	for _, r := range results {
		fmt.Printf("| %s | %.2f s | %.2f s | %.2f s |\n", r.tool, r.wall.Seconds(), r.frozen[len(r.frozen)/2].Seconds(), slices.Max(r.frozen).Seconds())
	}
	ours := results[0]
	fmt.Println("\n| Target | Measured | Met |\n|---|---|---|")
	longest := slices.Max(ours.frozen)
	fmt.Printf("| each application frozen for under %s | %.2f s | %s |\n", freezeTarget, longest.Seconds(), met[longest < freezeTarget])
	for _, theirs := range results[1:] {
		ratio := theirs.wall.Seconds() / ours.wall.Seconds()
		fmt.Printf("| %dx as fast as %s | %.2fx | %s |\n", speedTarget, theirs.tool, ratio, met[ratio >= speedTarget])
	}
}
