package faults

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

const (
	fillScript        = `for d in /data/*; do head -c 500000 /dev/urandom >$d/random; mkdir $d/dir; date >$d/dir/date; done; sync`
	fingerprintScript = `cd /data; find . -type f ! -path './live/busy/*' -exec sha256sum {} + | sort`
	// The writer keeps the live claim from settling, so that its backup needs a pause. At any instant, first is second or one more.
	writerScript = `mkdir /data/live/busy; cd /data/live/busy
		(n=0; while n=$((n+1)); do for f in first second; do echo $n >new; mv new $f; done; usleep 20000; done) >/dev/null 2>&1 &`
	// A backup or restore of two claims makes at least this many writes to the API server.
	apiWrites = 20
)

// The real program, with movers, snapshots, a pause and a dump, is killed with SIGKILL and run again, among faults that pass.
func TestSchedulesInACluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.Shared(t)
	driver := localvolumetest.Install(t, cluster)
	schedule := func(t *testing.T, seed uint64) {
		u := newUser(t, cluster, seed)
		source, clone := cluster.Namespace(t), cluster.NamespaceName(t)
		pod := testenv.IdlePod(source, "app",
			cluster.CreateClaim(t, testenv.Claim(source, "snapshotted", driver.Class)),
			cluster.CreateClaim(t, testenv.Claim(source, "live", driver.Class)))
		pod.Labels = map[string]string{"app": "app"}
		pod.Annotations = map[string]string{
			"backup.velero.io/backup-volumes": pod.Spec.Volumes[1].Name, v1alpha1.DumpCommandAnnotation: "cat /data/live/random",
		}
		pod = cluster.StartPod(t, pod)
		cluster.InPod(t, pod, "sh", "-ec", fillScript)
		cluster.InPod(t, pod, "sh", "-ec", writerScript)

		u.killAndRunAgain("backup", "create", "app", "--include-namespaces", source, "--max-pause", "30s")
		u.requireNoLitter(source)
		stoodAt := cluster.InPod(t, pod, "cat", "/data/live/busy/second")
		testenv.Eventually(t, func() error {
			if cluster.InPod(t, pod, "cat", "/data/live/busy/second") == stoodAt {
				return errors.New("the writer is still paused")
			}
			return nil
		})
		dumped := u.start(conditions{}, "backup", "extract", "app", "--dump", source+"/app", "--to", "-").Exits(0).Stdout
		require.Contains(t, cluster.InPod(t, pod, "sha256sum", "/data/live/random"), fmt.Sprintf("%x", sha256.Sum256([]byte(dumped))))
		u.killAndRunAgain("restore", "create", "app", "--from-backup", "app", "--namespace-mappings", source+":"+clone)
		u.requireNoLitter(source, clone)
		want := cluster.InPod(t, pod, "sh", "-ec", fingerprintScript)
		require.Contains(t, want, "./snapshotted/random")
		restored := cluster.ReadyPod(t, clone, "app=app")
		require.Equal(t, want, cluster.InPod(t, restored, "sh", "-ec", fingerprintScript))
		require.Regexp(t, `^[01]\n$`, cluster.InPod(t, restored, "sh", "-ec", "cd /data/live/busy; echo $(($(cat first) - $(cat second)))"))
		tally.add("schedules in a cluster", 1)
	}
	// Parallel subtests would queue behind all the others.
	var running sync.WaitGroup
	defer running.Wait()
	turns := make(chan struct{}, 2) // Nodes start only so many pods at once.
	for seed := *firstSeed; seed < *firstSeed+*clusterSchedules; seed++ {
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) { schedule(t, seed) })
		})
	}
}

// user runs the real program through links.
type user struct {
	*testenv.User

	t          *testing.T
	random     *rand.Rand
	store, api *link

	mu      sync.Mutex
	running *testenv.Command
}

func newUser(t *testing.T, cluster *testenv.Cluster, seed uint64) *user {
	u := &user{User: testenv.NewBareUser(t, cluster, cluster.NamespaceName(t)), t: t, random: rand.New(rand.NewPCG(seed, 1))}
	bucket := testenv.NewBucket(t)
	u.store = newLink(mustParse(t, bucket.Endpoint), storeTransport, u.random.Uint64(), u.kill)
	u.api = newAPILink(t, cluster, u.random.Uint64(), u.kill)
	movers := newLink(mustParse(t, bucket.Endpoint), storeTransport, u.random.Uint64(), nil)
	movers.expect(trouble{faults: passingFaults, rate: 0.05})
	for _, l := range []*link{u.store, u.api, movers} {
		t.Cleanup(l.close)
	}
	u.User = u.Through(u.api.URL).WithImage().With(bucket.Env()...).With("COFFERDAM_PASSWORD="+password,
		"COFFERDAM_REPO="+bucketURL(bucket, "repo", u.store.URL), "COFFERDAM_POD_ENDPOINT="+u.showToPods(movers, bucket))
	u.start(conditions{}, "repo", "init").Exits(0)
	return u
}

// showToPods relays a port of a node to the link, and returns its URL. Borrowed nodes cannot see
// this machine's files, so their pods go straight to the bucket.
func (u *user) showToPods(l *link, bucket *testenv.Bucket) string {
	t, socket := u.t, filepath.Join(u.t.TempDir(), "s")
	listener, err := net.Listen("unix", socket)
	require.NoError(t, err)
	server := &http.Server{Handler: l, ReadHeaderTimeout: time.Minute}
	go func() { _ = server.Serve(listener) }() // It ends with Close.
	t.Cleanup(func() { require.NoError(t, server.Close()) })

	node, err := u.Client.CoreV1().Nodes().Get(t.Context(), u.Nodes(t)[0], metav1.GetOptions{})
	require.NoError(t, err)
	if _, err := u.TryOnNode(t.Context(), node.Name, "test", "-S", socket); err != nil {
		t.Log("movers meet no faults on these nodes")
		return bucket.PodEndpoint
	}
	require.Equal(t, corev1.NodeInternalIP, node.Status.Addresses[0].Type)
	address, port := node.Status.Addresses[0].Address, 20000+rand.IntN(10000)
	pid := u.OnNode(t, node.Name, "sh", "-c", `socat "$1" "$2" >/dev/null 2>&1 & echo $!`, "sh",
		fmt.Sprintf("TCP-LISTEN:%d,bind=%s,fork,reuseaddr,backlog=128", port, address), "UNIX-CONNECT:"+socket)
	t.Cleanup(func() {
		_, err := u.TryOnNode(context.Background(), node.Name, "kill", strings.TrimSpace(pid))
		require.NoError(t, err)
	})
	return fmt.Sprintf("http://%s:%d", address, port)
}

func (u *user) start(under conditions, args ...string) *testenv.Command {
	u.t.Log("under", under)
	u.store.expect(under.store)
	u.api.expect(under.api)
	u.mu.Lock()
	defer u.mu.Unlock()
	u.running = u.Start(args...)
	return u.running
}

func (u *user) kill() {
	u.mu.Lock()
	defer u.mu.Unlock()
	_ = u.running.Process.Kill() // It may have ended.
}

func (u *user) killAndRunAgain(args ...string) {
	flaky := trouble{faults: passingFaults, rate: 0.02}
	event := []fault{killBefore, killAfter}[u.random.IntN(2)]
	doomed := conditions{api: trouble{atWrite: 1 + u.random.IntN(apiWrites), event: event}}
	if u.random.IntN(4) == 0 {
		doomed = conditions{store: trouble{atWrite: 1 + u.random.IntN(2), event: event}}
	}
	kills := func() int { return u.api.count(event) + u.store.count(event) }
	before := kills()
	status, output := u.start(doomed, args...).Ends()
	require.Greater(u.t, kills(), before, "it ended with status %d before its kill: %s", status, output)
	tally.add("runs in a cluster that were killed", 1)

	// One fault is certain, and the others are left to chance.
	flakyAPI, refusals := flaky, u.api.count(status503)
	flakyAPI.atWrite, flakyAPI.event = 1, status503
	u.start(conditions{store: flaky, api: flakyAPI}, args...).Exits(0)
	require.Greater(u.t, u.api.count(status503), refusals)
}

func (u *user) requireNoLitter(workloadNamespaces ...string) {
	const kinds = "jobs,pods,secrets,persistentvolumeclaims,volumesnapshots"
	get := func(args ...string) string {
		return u.Kubectl(u.t, "", append([]string{"get", "-o", "name"}, args...)...)
	}
	require.Empty(u.t, get(kinds+",leases", "-n", u.Home))
	for _, namespace := range workloadNamespaces {
		require.Empty(u.t, get(kinds, "-n", namespace, "-l", mover.TemporaryLabel))
	}
	// Their drivers take a moment to release these.
	testenv.Eventually(u.t, func() error {
		owners := u.Kubectl(u.t, "", "get", "volumesnapshotcontents,persistentvolumes", "-o",
			`jsonpath={range .items[*]}snapshot of {.spec.volumeSnapshotRef.namespace} volume of {.spec.claimRef.namespace} {end}`)
		litter := []string{"volume of " + u.Home, "snapshot of " + u.Home}
		for _, namespace := range workloadNamespaces {
			litter = append(litter, "snapshot of "+namespace)
		}
		for _, one := range litter {
			if strings.Contains(owners, one+" ") {
				return fmt.Errorf("a %s is left", one)
			}
		}
		return nil
	})
}
