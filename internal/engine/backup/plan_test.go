package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/test/testenv"
)

func liveVolume(name string) *volume {
	claim := testenv.Claim("shop", name, "")
	claim.UID = types.UID(name)
	return &volume{claim: claim, result: v1alpha1.VolumeResult{Namespace: "shop", Claim: name, Outcome: v1alpha1.OutcomeCaptured}}
}

func TestAHookThatRunsNowhereIsReported(t *testing.T) {
	var spec v1alpha1.BackupHooks
	const pre, elsewhere = `"pre": [{"exec": {"command": ["sync"]}}]`, `"includedNamespaces": ["typo"]`
	text := fmt.Sprintf(`{"resources": [{%[1]s}, {%[1]s, %[2]s}, {"name": "flush", %[1]s}, {"name": "flush", %[1]s, %[2]s}]}`, pre, elsewhere)
	require.NoError(t, json.Unmarshal([]byte(text), &spec))
	warnings := idleHooks(spec, []hook.Set{hook.ForBackup(policy.NewHookScope, spec, testenv.IdlePod("shop", "db"))})
	require.Len(t, warnings, 2)
	require.Contains(t, warnings[0], `item 2 of the hooks' resources runs in no pod`)
	require.Contains(t, warnings[1], `item 4 of the hooks' resources ("flush") runs in no pod`)
}

func TestAPreviewFailsTheVolumesOfAGroupWithAMalformedHook(t *testing.T) {
	pod := testenv.IdlePod("shop", "db")
	pod.Annotations = map[string]string{"pre.hook.backup.velero.io/command": `["sync"`}
	p := &plan{volumes: []*volume{liveVolume("hooked"), liveVolume("other")}}
	p.groups = []*group{{volumes: p.volumes[:1], hooks: []hook.Set{hook.ForBackup(policy.NewHookScope, v1alpha1.BackupHooks{}, pod)}}, {volumes: p.volumes[1:]}}
	volumes, _ := p.preview()
	require.Equal(t, v1alpha1.ReasonHookFailed, volumes[0].Reason)
	require.Equal(t, v1alpha1.OutcomeCaptured, volumes[1].Outcome)
}

func TestGroupsAreTheConnectedPodsAndClaims(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		// component is found the slow way, by relabelling.
		volumes, component := make([]*volume, 30), make([]int, 30)
		for i := range volumes {
			if volumes[i], component[i] = liveVolume(fmt.Sprint(i)), i; random.IntN(5) == 0 {
				volumes[i].skip(v1alpha1.ReasonPolicy, "", "")
			}
		}
		pods, firstClaim := knownPods{index: podindex.New()}, map[string]*volume{}
		for i := range 20 {
			pod := testenv.IdlePod("shop", fmt.Sprint(i))
			var captured []int
			for _, j := range random.Perm(len(volumes))[:random.IntN(4)] {
				pod.Spec.Volumes = append(pod.Spec.Volumes, testenv.IdlePod("", "", volumes[j].claim).Spec.Volumes...)
				if volumes[j].captured() {
					captured, firstClaim[pod.Name] = append(captured, j), volumes[j]
				}
			}
			for _, j := range captured {
				from, to := component[j], component[captured[0]]
				for k := range component {
					if component[k] == from {
						component[k] = to
					}
				}
			}
			pod.Annotations = map[string]string{"pre.hook.backup.velero.io/command": "true"}
			pods.index.Add(pod)
			pods.all, pods.asking = append(pods.all, pod), append(pods.asking, pod)
		}

		c := &objectCapture{execution: &execution{backup: &v1alpha1.Backup{}}, scope: &scope{}}
		groupOf, hooks := map[*volume]*group{}, 0
		for _, g := range c.formGroups(volumes, pods) {
			for _, v := range g.volumes {
				groupOf[v] = g
			}
			for _, set := range g.hooks {
				hooks++
				require.Equal(t, firstClaim[set.Pod.Name] != nil, slices.Contains(g.volumes, firstClaim[set.Pod.Name]), "seed %d", seed)
			}
		}
		require.Equal(t, len(pods.all), hooks, "seed %d", seed)
		for i, a := range volumes {
			require.Equal(t, a.captured(), groupOf[a] != nil, "seed %d", seed)
			for j, b := range volumes {
				if a.captured() && b.captured() {
					require.Equal(t, component[i] == component[j], groupOf[a] == groupOf[b], "seed %d", seed)
				}
			}
		}
	}
}

func TestResumeKeepsLossesAndRedoesBrokenGroups(t *testing.T) {
	finished := func(hooks int, names ...string) archive.Finished {
		entry := archive.Finished{Hooks: make([]v1alpha1.HookResult, hooks)}
		for _, name := range names {
			v := liveVolume(name)
			if v.result.Snapshot = "of " + name; name == "lossy" {
				v.fail(v1alpha1.ReasonIncomplete, "1 file is incomplete")
			}
			entry.Volumes = append(entry.Volumes, archive.FinishedVolume{UID: v.uid(), Result: v.result})
		}
		return entry
	}
	p := &plan{}
	for _, names := range []string{"lossy new replaced", "whole-1 whole-2", "part-1 part-2", "newly-hooked"} {
		g := &group{}
		if len(p.groups) > 0 {
			g.hooks = []hook.Set{{}}
		}
		for name := range strings.FieldsSeq(names) {
			v := liveVolume(name)
			g.volumes, g.consistencyGroups = append(g.volumes, v), append(g.consistencyGroups, &consistencyGroup{volumes: []*volume{v}})
		}
		p.groups, p.volumes = append(p.groups, g), append(p.volumes, g.volumes...)
	}
	p.volumes[2].claim.UID = "another"

	hooks, count := p.resume([]archive.Finished{
		finished(0, "lossy"), finished(0, "replaced"), finished(2, "whole-1", "whole-2"), finished(2, "part-1"), finished(0, "newly-hooked"),
	})
	require.Equal(t, 3, count)
	require.Len(t, hooks, 2)
	require.Equal(t, v1alpha1.ReasonIncomplete, p.volumes[0].result.Reason)
	var left []string
	for _, g := range p.groups {
		for _, v := range g.volumes {
			left = append(left, v.result.Claim)
		}
	}
	require.Equal(t, []string{"new", "replaced", "part-1", "part-2", "newly-hooked"}, left)
	require.Len(t, p.hooks(), 2)
}

const storage = `
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: fast}, provisioner: disk.example}
---
{apiVersion: snapshot.storage.k8s.io/v1, kind: VolumeSnapshotClass, metadata: {name: usual}, driver: disk.example, deletionPolicy: Delete}
`

// addClaim makes a bound claim of a CSI driver, and a pod that uses it and that no node runs.
func addClaim(ctx context.Context, c *testenv.Cluster, name, driver, class string, labels map[string]string) error {
	claim := testenv.Claim("default", name, class)
	claim.Labels, claim.Spec.VolumeName = labels, name
	pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		StorageClassName: class, Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes,
		ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: name},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: name}},
	}}
	core := c.Client.CoreV1()
	if _, err := core.PersistentVolumes().Create(ctx, pv, metav1.CreateOptions{}); err != nil {
		return err
	}
	if _, err := core.PersistentVolumeClaims(claim.Namespace).Create(ctx, claim, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err := core.Pods(claim.Namespace).Create(ctx, testenv.IdlePod(claim.Namespace, name, claim), metav1.CreateOptions{})
	return err
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestPreviewDecidesFromListsAlone(t *testing.T) {
	testenv.Need(t, testenv.Controllers)
	c := testenv.NewControlPlane(t).Cluster
	c.InstallSnapshotCRDs(t)
	c.Kubectl(t, storage, "create", "--validate=false", "-f", "-")
	grouped := map[string]string{"velero.io/volume-group": "db"}
	testenv.Eventually(t, func() error {
		_, err := c.Client.CoreV1().ServiceAccounts("default").Get(t.Context(), "default", metav1.GetOptions{})
		return err
	})
	for i := range 2 * fetchByNameLimit {
		require.NoError(t, addClaim(t.Context(), c, fmt.Sprint("many-", i), "disk.example", "fast", nil))
	}
	require.NoError(t, cmp.Or(
		addClaim(t.Context(), c, "classless", "disk.example", "", nil),
		addClaim(t.Context(), c, "no-snapshots", "plain.example", "fast", nil),
		addClaim(t.Context(), c, "demanding", "plain.example", "fast", map[string]string{"how": "snapshot"}),
		addClaim(t.Context(), c, "plugin", "disk.example", "fast", map[string]string{"how": "custom"}),
		addClaim(t.Context(), c, "data", "disk.example", "fast", map[string]string{"velero.io/volume-group": "split"}),
		addClaim(t.Context(), c, "log", "disk.example", "", map[string]string{"velero.io/volume-group": "split"}),
		addClaim(t.Context(), c, "wanted", "disk.example", "fast", map[string]string{"velero.io/volume-group": "part"}),
		addClaim(t.Context(), c, "unwanted", "disk.example", "fast", map[string]string{"velero.io/volume-group": "part", "how": "skip"}),
		addClaim(t.Context(), c, "member-1", "disk.example", "fast", grouped),
		addClaim(t.Context(), c, "member-2", "disk.example", "fast", grouped)))
	testenv.Eventually(t, func() error {
		if phases := c.Kubectl(t, "", "get", "pvc", "-n", "default", "-o", "jsonpath={.items[*].status.phase}"); strings.Contains(phases, "Pending") {
			return fmt.Errorf("the claims are %s", phases)
		}
		return nil
	})

	var mu sync.Mutex
	requests := map[string]int{}
	config := rest.CopyConfig(c.REST)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(r *http.Request) (*http.Response, error) {
			mu.Lock()
			requests[r.Method+" "+r.URL.Path+" "+r.URL.Query().Get("labelSelector")+r.URL.Query().Get("dryRun")]++
			mu.Unlock()
			return next.RoundTrip(r)
		})
	})
	cluster, err := kube.New(config)
	require.NoError(t, err)

	for _, excluded := range [][]string{nil, {"pods", "persistentvolumes"}} {
		clear(requests)
		b := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: "plan"}}
		b.Spec.IncludedNamespaces, b.Spec.ExcludedResources = []string{"default"}, excluded
		b.Spec.ResourcePolicy = &v1alpha1.Document{Inline: `{version: v1, volumePolicies: [
			{conditions: {pvcLabels: {how: snapshot}}, action: {type: snapshot}}, {conditions: {pvcLabels: {how: custom}}, action: {type: custom}},
			{conditions: {pvcLabels: {how: skip}}, action: {type: skip}}]}`}
		report, err := Preview(t.Context(), run.Env{Cluster: cluster, Namespace: "cofferdam"}, b)
		require.NoError(t, err)
		require.Equal(t, v1alpha1.PhasePartiallyFailed, b.Status.Phase)
		rows := map[string]string{}
		for _, v := range report.Volumes {
			require.NotEmpty(t, v.Rule, v.Claim)
			rows[v.Claim] = fmt.Sprintf("%s %s|%s|%s|%s|%s", v.Outcome, v.Method, v.Rule, v.SnapshotClass, v.Message, v.Warnings)
		}
		for claim, want := range map[string]string{
			"many-0":       "Captured SnapshotCopy|the default|usual||[]",
			"classless":    "Captured LiveCopy|the default: its snapshot could not be read",
			"no-snapshots": "Captured LiveCopy|the default: driver plain.example has no VolumeSnapshotClass",
			"demanding":    "Failed |volumePolicies[0]||volumePolicies[0] asks for a snapshot, but driver plain.example has no",
			"plugin":       "Failed |volumePolicies[1]||volumePolicies[1] has the action custom",
			"member-1":     "Captured SnapshotCopy|the default|usual||[the claims with the label velero.io/volume-group=db are not captured as one group",
			"data":         "=split are not captured as one group: claim log is not captured from a snapshot (the default: its snapshot could not be read",
			"log":          "=split are not captured as one group",
			"wanted":       "Captured SnapshotCopy|the default|usual||[]",
		} {
			require.Contains(t, rows[claim], want)
		}
		require.Less(t, len(requests), 100)
		for request, count := range requests {
			require.Regexp(t, "^GET |/pods All$", request)
			require.NotContains(t, request, "many-")
			require.Equal(t, 1, count, request)
		}
	}
}
