package mover

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/internal/badinput"
	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestStartRefusesWhatCannotWork(t *testing.T) {
	f := newFixture(t)
	f.useBucket()
	for want, spoil := range map[string]func(*Config){
		"--image":              func(c *Config) { c.Image = " " },
		"--pod-endpoint":       func(c *Config) { c.PodEndpoint = "" },
		"--include-namespaces": func(c *Config) { c.Namespace = f.namespace },
		"absolute":             func(c *Config) { c.KubeletDir = "kubelet" },
		"cache limit":          func(c *Config) { c.DataPath.Cache.Limit = new(resource.MustParse("500m")) },
	} {
		config := f.config
		spoil(&config)
		_, err := Start(t.Context(), config, f.newLease())
		require.ErrorContains(t, err, want)
		require.True(t, badinput.Is(err), err)
	}

	config := f.config
	config.REST = rest.CopyConfig(config.REST)
	config.REST.Impersonate.UserName = testenv.Name("nobody")
	_, err := Start(t.Context(), config, f.newLease())
	require.ErrorContains(t, err, "create, get, list, patch, delete jobs in "+config.Namespace)
	require.ErrorContains(t, err, "get persistentvolumes")
	require.Empty(t, f.Kubectl(t, "", "get", "namespace", config.Namespace, "--ignore-not-found"))
}

func TestImageThatCannotBePulledEndsTheRun(t *testing.T) {
	f := newFixture(t)
	f.config.Image = "127.0.0.1:1/none:1"
	_, err := f.backUp(t.Context(), f.start(), f.filledClaim("one", "true"), f.filledClaim("two", "true"))()
	require.ErrorContains(t, err, "cannot pull the mover image 127.0.0.1:1/none:1")
	require.ErrorIs(t, err, ErrImage)
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// tamper lets a test change the Runner's requests, which are then in JSON.
func (f *fixture) tamper(change func(*http.Request)) {
	f.config.REST = rest.CopyConfig(f.config.REST)
	f.config.REST.ContentType = "application/json"
	f.config.REST.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			change(request)
			return next.RoundTrip(request)
		})
	})
}

// spoilImage keeps the movers whose Jobs contain a text from pulling their image.
func (f *fixture) spoilImage(text string) {
	f.tamper(func(request *http.Request) {
		if request.Method != http.MethodPost || !strings.HasSuffix(request.URL.Path, "/jobs") {
			return
		}
		body, _ := io.ReadAll(request.Body)
		if bytes.Contains(body, []byte(strconv.Quote(text))) {
			body = bytes.ReplaceAll(body, []byte(f.config.Image), []byte("127.0.0.1:1/none:1"))
		}
		request.Body, request.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	})
}

func TestV10NodeThatCannotPullTheImageFailsOnlyItsVolume(t *testing.T) {
	f := newFixture(t)
	f.spoilImage(f.nodes[0])
	outcomes, err := f.backUp(t.Context(), f.start(), f.filledClaim("data", "true"))()
	require.NoError(t, err, "though no other volume has shown that the image works")
	require.ErrorContains(t, outcomes[0].Err, "node "+f.nodes[0]+" cannot pull")
}

func TestAProbeOnABadNodeIsRepeatedOnOthers(t *testing.T) {
	f := newFixture(t)
	f.spoilImage("topologySpreadConstraints") // so the bad node is whichever the scheduler chooses
	runner := f.start()
	require.ErrorIs(t, runner.Probe(t.Context()), ErrImage)
	require.NoError(t, runner.ProbeAny(t.Context()))
}

func TestImageOfAnotherProgramIsNamed(t *testing.T) {
	f := newFixture(t)
	f.config.Image = testenv.Busybox
	err := f.start().ProbeAny(t.Context())
	require.ErrorContains(t, err, "entry point of image "+testenv.Busybox)
	require.ErrorIs(t, err, ErrImage)
}

func TestProbeFindsThatPodsCannotReachTheBucket(t *testing.T) {
	f := newFixture(t)
	f.useBucket()
	require.NoError(t, f.start().Probe(t.Context()))
	f.config.PodEndpoint, f.config.Run.Name = "http://127.0.0.1:1", "other"
	err := f.start().Probe(t.Context())
	require.ErrorIs(t, err, agent.ErrCannotOpen)
	require.ErrorContains(t, err, "--pod-endpoint")
}

func TestMoverThatAdmissionRefusesFailsItsVolume(t *testing.T) {
	f := newFixture(t)
	runner := f.start()
	f.Kubectl(t, "", "label", "--overwrite", "namespace", f.config.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	outcomes, err := f.backUp(t.Context(), runner, f.filledClaim("data", "true"))()
	require.NoError(t, err)
	require.ErrorContains(t, outcomes[0].Err, "the cluster refused the mover's pod")
	require.ErrorContains(t, outcomes[0].Err, "PodSecurity")
}

func TestMoverThatCannotBeScheduledSaysWhy(t *testing.T) {
	f := newFixture(t)
	f.config.DataPath.Mover.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("5000")}
	require.ErrorContains(t, f.start().Probe(t.Context()), "Insufficient cpu")
}

func TestHoldersThatCannotStartFailOnlyTheirOwnVolumes(t *testing.T) {
	f := newFixture(t)
	snapshot := f.snapshot("file", []byte("content"))
	picky := into(f.newClaim("picky"), snapshot)
	picky.Pod = &corev1.Pod{Spec: corev1.PodSpec{NodeSelector: map[string]string{"disk": "unheard-of"}}}
	classless := into(f.CreateClaim(t, testenv.Claim(f.namespace, "classless", "no-such-class")), snapshot)
	outcomes, err := f.restore(f.start(), picky, classless, into(f.newClaim("fine"), snapshot))
	require.NoError(t, err)
	errs := map[string]error{}
	for _, outcome := range outcomes {
		errs[outcome.Claim] = outcome.Err
	}
	require.Len(t, errs, 3)
	require.NoError(t, errs["fine"])
	require.ErrorContains(t, errs["picky"], "didn't match Pod's node affinity/selector")
	require.ErrorContains(t, errs["classless"], `"no-such-class" not found`)
}

func TestHolderWaitsForAnAutoscalerUntilTheStartTimeout(t *testing.T) {
	f := newFixture(t)
	f.config.DataPath.Mover.StartTimeout.Duration = schedulingGrace + 8*time.Second
	group := into(f.newClaim("data"), f.snapshot("file", nil))
	group.Pod = &corev1.Pod{Spec: corev1.PodSpec{NodeSelector: map[string]string{"pool": "empty"}}}
	runner, outcome := f.start(), make(chan Outcome, 1)
	returned := make(chan error, 1)
	go func() { returned <- runner.Restore(t.Context(), []Group{group}, func(o Outcome) { outcome <- o }) }()
	require.Eventually(t, func() bool { return len(f.holders()) == 1 }, time.Minute, 100*time.Millisecond)
	holder := f.holders()[0]
	_, err := f.Client.CoreV1().Events(f.namespace).Create(t.Context(), &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "scale-up"}, Reason: "TriggeredScaleUp",
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: f.namespace, Name: holder.Name, UID: holder.UID},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	require.NoError(t, <-returned)
	require.ErrorContains(t, (<-outcome).Err, "gave up after 20s")
}

func TestWrongKubeletDirectoryIsNamedAndNotCreated(t *testing.T) {
	f := newFixture(t)
	f.config.KubeletDir = "/var/lib/lab/" + testenv.Name("kubelet")
	outcomes, err := f.backUp(t.Context(), f.start(), f.filledClaim("data", "true"))()
	require.ErrorContains(t, errors.Join(err, outcomes[0].Err), "--kubelet-dir")
	f.OnNode(t, f.nodes[0], "test", "!", "-e", f.config.KubeletDir)
}

func TestEmptyKubeletDirectoryDoesNotPassForTheVolume(t *testing.T) {
	f := newFixture(t)
	claim := f.filledClaim("data", "echo x >precious")
	pod := f.startPod(testenv.IdlePod(f.namespace, "app", claim))
	// As after a node's restart, when the API server still shows the pod running.
	volume := f.VolumeOf(t, f.namespace, claim.Name)
	f.OnNode(t, volume.Node, "umount", fmt.Sprintf("%s/pods/%s/volumes/kubernetes.io~local-volume/%s", DefaultKubeletDir, pod.UID, volume.Name))
	require.Contains(t, f.files(f.capture(f.start(), claim).Snapshot), "precious")
}

func TestBackupOutlivesThePodThatItReadsThrough(t *testing.T) {
	f := newFixture(t)
	f.slowDown()
	claim := f.filledClaim("data", bigFile, corev1.ReadWriteOncePod)
	pod := f.startPod(testenv.IdlePod(f.namespace, "app", claim))
	wait := f.backUp(t.Context(), f.start(), claim)
	f.awaitMoving()
	f.deletePod(pod)
	f.awaitMoving()
	require.Len(t, f.holders(), 1)
	require.EqualValues(t, 6_000_000, f.succeeded(wait()).Bytes)
}

func TestHolderGivesWayToAPodThatNeedsTheClaim(t *testing.T) {
	f := newFixture(t)
	f.slowDown()
	claim := f.filledClaim("data", bigFile, corev1.ReadWriteOncePod)
	wait := f.backUp(t.Context(), f.start(), claim)
	f.awaitMoving()
	pod := f.startPod(testenv.IdlePod(f.namespace, "app", claim))
	f.awaitMoving()
	require.Contains(t, f.moverPod().Spec.Volumes[1].HostPath.Path, pod.UID)
	require.EqualValues(t, 6_000_000, f.succeeded(wait()).Bytes)
}

func TestEvictedRestoreIsFinishedByAnotherMover(t *testing.T) {
	f := newFixture(t)
	f.useBucket()
	f.slowDown()
	data, claim := randomBytes(5<<20), f.newClaim("data")
	runner, group, outcome := f.start(), into(claim, f.snapshot("file", data)), make(chan Outcome, 1)
	returned := make(chan error, 1)
	go func() { returned <- runner.Restore(t.Context(), []Group{group}, func(o Outcome) { outcome <- o }) }()
	f.awaitMoving()
	evicted := f.moverPod()
	require.NoError(t, f.Client.CoreV1().Pods(evicted.Namespace).EvictV1(t.Context(), &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: evicted.Name}}))
	f.awaitMoving()
	require.Len(t, f.pods(evicted.Namespace, mark.Component+"="+mark.Mover), 1, "never two writers")
	require.NoError(t, <-returned)
	f.succeeded([]Outcome{<-outcome}, nil)
	require.Equal(t, fmt.Sprintf("%x  file\n", sha256.Sum256(data)), f.inVolume(claim, "sha256sum *"))
}

func TestMoverThatRunsOutOfMemorySaysSo(t *testing.T) {
	f := newFixture(t)
	f.config.DataPath.Mover.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("24Mi")}
	require.ErrorContains(t, f.start().Probe(t.Context()), "memory")
}

func TestCancellationLeavesNothing(t *testing.T) {
	f := newFixture(t)
	f.slowDown()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	runner, err := Start(ctx, f.config, f.newLease())
	require.NoError(t, err)
	wait := f.backUp(ctx, runner, f.filledClaim("one", bigFile), f.filledClaim("two", bigFile))
	f.awaitMoving()
	cancel()
	outcomes, err := wait()
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, outcomes[0].Err, context.Canceled)
	require.ErrorIs(t, outcomes[1].Err, context.Canceled)
	require.NoError(t, runner.Close())
	require.NoError(t, runner.lease.Release())
	require.Empty(t, f.objects(TemporaryLabel))
}
