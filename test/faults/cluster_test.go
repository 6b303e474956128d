package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/internal/mover"
	"cofferdam.dev/cofferdam/internal/testenv"
)

const (
	fillScript        = `for d in /data/*; do head -c 500000 /dev/urandom >$d/random; mkdir $d/dir; date >$d/dir/date; done; sync`
	fingerprintScript = `cd /data; find . -type f -exec sha256sum {} + | sort`
	// A backup or restore of two claims makes about this many writes to the API server.
	apiWrites = 20
)

// The real program, with movers and snapshots, is killed with SIGKILL and run again, among faults that pass.
func TestSchedulesInACluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.Shared(t)
	driver := localvolumetest.Install(t, cluster)
	turns := make(chan struct{}, 2) // Nodes start only so many pods at once.
	eachSeed(t, *clusterSchedules, func(t *testing.T, seed uint64) {
		turns <- struct{}{}
		defer func() { <-turns }()
		u := newUser(t, cluster, seed)
		source, clone := cluster.Namespace(t), cluster.NamespaceName(t)
		pod := testenv.IdlePod(source, "app",
			cluster.CreateClaim(t, testenv.Claim(source, "snapshotted", driver.Class)),
			cluster.CreateClaim(t, testenv.Claim(source, "live", driver.Class)))
		pod.Labels = map[string]string{"app": "app"}
		pod.Annotations = map[string]string{"backup.velero.io/backup-volumes": pod.Spec.Volumes[1].Name}
		pod = cluster.StartPod(t, pod)
		cluster.InPod(t, pod, "sh", "-ec", fillScript)

		u.killAndRunAgain("backup", "create", "app", "--include-namespaces", source)
		u.requireNoLitter(source)
		u.killAndRunAgain("restore", "create", "app", "--from-backup", "app", "--namespace-mappings", source+":"+clone)
		u.requireNoLitter(source, clone)
		want := cluster.InPod(t, pod, "sh", "-ec", fingerprintScript)
		require.Contains(t, want, "./snapshotted/random")
		require.Equal(t, want, cluster.InPod(t, cluster.ReadyPod(t, clone, "app=app"), "sh", "-ec", fingerprintScript))
		tally.add("schedules in a cluster", 1)
	})
}

// user runs the real program through links.
type user struct {
	t       *testing.T
	cluster *testenv.Cluster
	random  *rand.Rand
	// namespace is Cofferdam's own.
	namespace  string
	env        []string
	store, api *link
	running    atomic.Pointer[context.CancelFunc]
}

func newUser(t *testing.T, cluster *testenv.Cluster, seed uint64) *user {
	u := &user{t: t, cluster: cluster, random: rand.New(rand.NewPCG(seed, 1)), namespace: cluster.NamespaceName(t)}
	bucket, home := testenv.NewBucket(t), t.TempDir()
	kill := func() { (*u.running.Load())() }
	u.store = newLink(mustParse(t, bucket.Endpoint), storeTransport, u.random.Uint64(), kill)
	u.api = newAPILink(t, cluster, u.random.Uint64(), kill)
	movers := newLink(mustParse(t, bucket.Endpoint), storeTransport, u.random.Uint64(), nil)
	movers.expect(trouble{faults: passingFaults, rate: 0.05})
	for _, l := range []*link{u.store, u.api, movers} {
		t.Cleanup(l.close)
	}
	kubeconfig := filepath.Join(home, "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"link": {Server: u.api.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"link": {Cluster: "link"}},
		CurrentContext: "link",
	}, kubeconfig))
	u.env = append(bucket.Env(), "HOME="+home, "KUBECONFIG="+kubeconfig, "COFFERDAM_PASSWORD="+password, "COFFERDAM_IMAGE="+testenv.Image(t),
		"COFFERDAM_REPO="+bucketURL(bucket, "repo", u.store.URL), "COFFERDAM_POD_ENDPOINT="+u.showToPods(movers, bucket))
	require.NoError(t, u.run(conditions{}, "repo", "init"))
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

	node, err := u.cluster.Client.CoreV1().Nodes().Get(t.Context(), u.cluster.Nodes(t)[0], metav1.GetOptions{})
	require.NoError(t, err)
	if _, err := u.cluster.TryOnNode(t.Context(), node.Name, "test", "-S", socket); err != nil {
		t.Log("movers meet no faults on these nodes")
		return bucket.PodEndpoint
	}
	require.Equal(t, corev1.NodeInternalIP, node.Status.Addresses[0].Type)
	address, port := node.Status.Addresses[0].Address, 20000+rand.IntN(10000)
	pid := u.cluster.OnNode(t, node.Name, "sh", "-c", `socat "$1" "$2" >/dev/null 2>&1 & echo $!`, "sh",
		fmt.Sprintf("TCP-LISTEN:%d,bind=%s,fork,reuseaddr,backlog=128", port, address), "UNIX-CONNECT:"+socket)
	t.Cleanup(func() {
		_, err := u.cluster.TryOnNode(context.Background(), node.Name, "kill", strings.TrimSpace(pid))
		require.NoError(t, err)
	})
	return fmt.Sprintf("http://%s:%d", address, port)
}

func (u *user) run(under conditions, args ...string) error {
	ctx, kill := context.WithTimeout(u.t.Context(), 8*time.Minute)
	defer kill()
	u.running.Store(&kill)
	u.store.expect(under.store)
	u.api.expect(under.api)
	cmd := exec.CommandContext(ctx, testenv.Binary(u.t), append(args, "--namespace", u.namespace)...)
	cmd.Env = u.env
	output, err := cmd.CombinedOutput()
	u.t.Logf("cofferdam %s, under %s: %v\n%s", strings.Join(args, " "), under, err, output)
	return err
}

func (u *user) killAndRunAgain(args ...string) {
	flaky := trouble{faults: passingFaults, rate: 0.02}
	event := []fault{killBefore, killAfter}[u.random.IntN(2)]
	doomed := conditions{api: trouble{atWrite: 1 + u.random.IntN(apiWrites), event: event}}
	if u.random.IntN(4) == 0 {
		doomed = conditions{store: trouble{atWrite: 1 + u.random.IntN(2), event: event}}
	}
	if u.run(doomed, args...) != nil {
		require.NoError(u.t, u.run(conditions{store: flaky, api: flaky}, args...))
	}
}

func (u *user) requireNoLitter(workloadNamespaces ...string) {
	const kinds = "jobs,pods,secrets,persistentvolumeclaims,volumesnapshots"
	get := func(args ...string) string {
		return u.cluster.Kubectl(u.t, "", append([]string{"get", "-o", "name"}, args...)...)
	}
	require.Empty(u.t, get(kinds+",leases", "-n", u.namespace))
	for _, namespace := range workloadNamespaces {
		require.Empty(u.t, get(kinds, "-n", namespace, "-l", mover.TemporaryLabel))
	}
	// Their drivers take a moment to release these.
	testenv.Eventually(u.t, func() error {
		owners := u.cluster.Kubectl(u.t, "", "get", "volumesnapshotcontents,persistentvolumes", "-o",
			`jsonpath={range .items[*]}snapshot of {.spec.volumeSnapshotRef.namespace} volume of {.spec.claimRef.namespace} {end}`)
		litter := []string{"volume of " + u.namespace, "snapshot of " + u.namespace}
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
