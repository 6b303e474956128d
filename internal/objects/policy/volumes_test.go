package policy_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/objects/policy"
)

func object[T any](t testing.TB, text string) *T {
	t.Helper()
	obj := new(T)
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), obj))
	return obj
}

func rules(t testing.TB, capture v1alpha1.VolumeCapture, policies string) policy.VolumeRules {
	t.Helper()
	doc, err := policy.ParseDocument("version: v1\nvolumePolicies: [" + policies + "]")
	require.NoError(t, err)
	return policy.NewVolumeRules(capture, doc)
}

const (
	goldClaim = `{metadata: {labels: {backup: nightly, tier: "1"}}, spec: {accessModes: [ReadWriteOnce, ReadOnlyMany]}, status: {phase: Bound}}`
	goldPV    = `spec: {capacity: {storage: 10Gi}, storageClassName: fast, csi: {driver: disk.example.com, volumeHandle: h, volumeAttributes: {tier: gold}}}`
	filesPV   = `spec: {capacity: {storage: 1Ti}, nfs: {server: files.example.com, path: /exports}}`
)

// matched says which of three claims each condition holds for.
var matched = map[string]string{
	``:                           "gold files pending",
	`capacity: "10Gi,100Gi"`:     "gold",
	`capacity: ",10Gi"`:          "gold pending",
	`capacity: " 10241 MiB , "`:  "files",
	`capacity: "0,1073741824"`:   "pending",
	`capacity: "1ti,0"`:          "files",
	`capacity: ","`:              "gold files pending",
	`storageClass: [Fast, slow]`: "gold pending",
	`storageClass: []`:           "gold files pending",
	`csi: {}`:                    "gold",
	`csi: {driver: other.com}`:   "",
	`csi: {driver: disk.example.com, volumeAttributes: {tier: gold}}`: "gold",
	`csi: {driver: disk.example.com, volumeAttributes: {tier: iron}}`: "",
	`nfs: {}`:                          "files",
	`nfs: {server: files.example.com}`: "files",
	`nfs: {server: files.example.com, path: /other}`: "",
	`volumeTypes: [NFS, local, storageOS]`:           "files",
	`volumeTypes: [ephemeral]`:                       "pending",
	`pvcLabels: {backup: nightly, tier: 1}`:          "gold",
	`pvcLabels: {backup: nightly, tier: 2}`:          "",
	`pvcPhase: [pending, Lost]`:                      "pending",
	`pvcVolumeMode: Filesystem`:                      "gold files",
	`pvcVolumeMode: block`:                           "pending",
	`pvcAccessModes: [ReadOnlyMany, ReadWriteOnce]`:  "gold",
	`pvcAccessModes: [ReadWriteOnce]`:                "files",
	`csi: {}, capacity: "11Gi,"`:                     "",
}

func TestVolumeConditions(t *testing.T) {
	type claim = corev1.PersistentVolumeClaim
	volumes := []struct {
		name  string
		claim *claim
		pv    *corev1.PersistentVolume
	}{
		{"gold", object[claim](t, goldClaim), object[corev1.PersistentVolume](t, goldPV)},
		{"files", object[claim](t, `{spec: {accessModes: [ReadWriteOnce]}, status: {phase: Bound}}`), object[corev1.PersistentVolume](t, filesPV)},
		{"pending", object[claim](t, `{metadata: {ownerReferences: [{kind: Pod, controller: true}]}, status: {phase: Pending},
			spec: {storageClassName: slow, volumeMode: Block, resources: {requests: {storage: 1Gi}}}}`), nil},
	}
	for conditions, want := range matched {
		r := rules(t, v1alpha1.VolumeCapture{}, "{conditions: {"+conditions+"}, action: {type: skip}}")
		var got []string
		for _, v := range volumes {
			if _, ok := r.ByPolicy(v.claim, v.pv); ok {
				got = append(got, v.name)
			}
		}
		require.Equal(t, want, strings.Join(got, " "), conditions)
	}
}

func TestFirstVolumePolicyWins(t *testing.T) {
	r := rules(t, v1alpha1.VolumeCapture{SnapshotVolumes: new(false)}, `
  {conditions: {nfs: {}}, action: {type: custom, parameters: {anything: [at, all]}}},
  {conditions: {csi: {}}, action: {type: Snapshot, parameters: {snapshotclass: " Gold ", dataMover: velero-block}}},
  {action: {type: fs-backup, parameters: {snapshotClass: idle}}}`)
	for pv, want := range map[string]policy.Verdict{
		filesPV:                       {Mode: policy.Custom, Rule: "volumePolicies[0]"},
		goldPV:                        {Mode: policy.Snapshot, Rule: "volumePolicies[1]", SnapshotClass: "gold"},
		`spec: {local: {path: /mnt}}`: {Mode: policy.CopyLive, Rule: "volumePolicies[2]"},
	} {
		got, _ := r.ByPolicy(&corev1.PersistentVolumeClaim{}, object[corev1.PersistentVolume](t, pv))
		require.Equal(t, want, got)
	}
	require.Len(t, r.Warnings(), 2)
	require.Contains(t, r.Warnings()[0], "volumePolicies[1]: dataMover velero-block has no effect")
	require.Contains(t, r.Warnings()[1], "snapshotClass has no effect on fs-backup")
}

var invalidPolicies = map[string]string{
	`{}`:                      "volumePolicies[0].action: type is missing",
	`{action: {type: skipp}}`: `(did you mean "skip"?)`,
	`{action: {type: snapshot, parameters: {snapshotClas: a}}}`:                    `(did you mean "snapshotClass"?)`,
	`{action: {type: snapshot, parameters: {snapshotClass: [a]}}}`:                 "cannot be the name",
	`{action: {type: snapshot, parameters: {snapshotClass: a, snapshotclass: b}}}`: "twice",
	`{action: {type: snapshot, parameters: {dataMover: restic}}}`:                  "unknown dataMover",
	`{conditions: {capacity: 10Gi}}`:                                               "is not a range",
	`{conditions: {capacity: "2Gi,1Gi"}}`:                                          "starts above its end",
	`{conditions: {capacity: "-1,"}}`:                                              "is not a size",
	`{conditions: {capacity: "1e999999999,"}}`:                                     "is not a size",
	`{conditions: {csi: {volumeAttributes: {a: b}}}}`:                              "needs csi.driver",
	`{conditions: {volumeTypes: [emptydirs]}}`:                                     `(did you mean "emptyDir"?)`,
	`{conditions: {pvcPhase: [Released]}}`:                                         "one of Pending, Bound, Lost",
	`{conditions: {pvcAccessModes: [RWO]}}`:                                        "one of ReadWriteOnce",
	`{conditions: {storageClass: fast}}`:                                           "must be a list",
	`{conditions: {storageClass: ["a, b"]}}`:                                       "cannot be the name",
	`{conditions: {pvcLabels: {a: "b c"}}}`:                                        "cannot be a label",
	`{conditions: {storageclasses: [a]}}`:                                          "unknown key",
}

func TestInvalidVolumePolicies(t *testing.T) {
	for text, want := range invalidPolicies {
		_, err := policy.ParseDocument("version: v1\nvolumePolicies: [" + text + "]")
		require.ErrorContains(t, err, want, text)
		require.True(t, badinput.Is(err))
	}
	doc, err := policy.ParseDocument("version: v1\nvolumePolicies: [{action: {type: skip}}]")
	require.NoError(t, err)
	require.ErrorContains(t, doc.CheckForRestore(), "volumePolicies are for backups")
}

func annotatedPod(t *testing.T, in, out string) *corev1.Pod {
	pod := object[corev1.Pod](t, `{metadata: {name: web, namespace: shop}, spec: {volumes: [
		{name: data, persistentVolumeClaim: {claimName: claim}}, {name: tmp, emptyDir: {}}, {name: host, hostPath: {path: /}}]}}`)
	pod.Annotations = map[string]string{policy.OptInAnnotation: in, policy.OptOutAnnotation: out}
	return pod
}

func TestAnnotationsAndFlags(t *testing.T) {
	const none policy.CaptureMode = 0
	optOut := v1alpha1.VolumeCapture{DefaultVolumesToFsBackup: new(true)}
	for why, c := range map[string]struct {
		capture           v1alpha1.VolumeCapture
		in, out, policies string
		data, tmp, host   policy.CaptureMode
	}{
		"nothing":                {data: policy.SnapshotOrCopyLive},
		"no snapshots":           {capture: v1alpha1.VolumeCapture{SnapshotVolumes: new(false)}, data: policy.CopyLive},
		"opt in":                 {in: " Data,tmp , host,", data: policy.CopyLive, tmp: policy.CopyLive, host: policy.NotCopyable},
		"opt out, without flag":  {out: "data", data: policy.SnapshotOrCopyLive},
		"the flag":               {capture: optOut, data: policy.CopyLive, tmp: policy.CopyLive},
		"opt out beats opt in":   {capture: optOut, in: "data", out: "tmp, data", data: policy.SnapshotOrSkip, tmp: policy.OptedOut},
		"opt out, no snapshots":  {capture: v1alpha1.VolumeCapture{DefaultVolumesToFsBackup: new(true), SnapshotVolumes: new(false)}, out: "data", data: policy.OptedOut, tmp: policy.CopyLive},
		"a policy asks":          {policies: "{conditions: {volumeTypes: [emptyDir, hostPath]}, action: {type: fs-backup}}", data: policy.SnapshotOrCopyLive, tmp: policy.CopyLive},
		"a policy beats opt in":  {in: "tmp", policies: "{conditions: {volumeTypes: [emptyDir]}, action: {type: skip}}", data: policy.SnapshotOrCopyLive, tmp: policy.Skip},
		"a skip of the unwanted": {policies: "{conditions: {volumeTypes: [emptyDir]}, action: {type: skip}}", data: policy.SnapshotOrCopyLive},
	} {
		r, pod := rules(t, c.capture, c.policies), annotatedPod(t, c.in, c.out)
		verdict := r.ByPods("claim", []*corev1.Pod{pod})
		require.Equal(t, c.data, verdict.Mode, why)
		require.NotEmpty(t, verdict.Rule, why)
		for i, want := range map[int]policy.CaptureMode{1: c.tmp, 2: c.host} {
			verdict, asked := r.ForPodVolume(pod, &pod.Spec.Volumes[i])
			if require.Equal(t, want != none, asked, why); asked {
				require.Equal(t, want, verdict.Mode, why)
			}
		}
		require.Empty(t, policy.AnnotationWarnings(pod), why)
	}
	onePodObjects := []*corev1.Pod{annotatedPod(t, "", "data"), annotatedPod(t, "", "")}
	require.Equal(t, policy.CopyLive, rules(t, optOut, "").ByPods("claim", onePodObjects).Mode)
	require.Equal(t, []string{`pod shop/web has no volume "dato", which its annotation backup.velero.io/backup-volumes lists (did you mean "data"?)`},
		policy.AnnotationWarnings(annotatedPod(t, "dato", "")))
}

func TestInvalidCaptureSettings(t *testing.T) {
	for text, want := range map[string]string{
		`csiSnapshotTimeout: -1s`:                                         "negative",
		`volumeGroupSnapshotLabelKey: a b`:                                "key of a label",
		`snapshotClasses: [{driver: a/b, class: c}]`:                      "name of a CSI driver",
		`snapshotClasses: [{driver: a, class: b}, {driver: A, class: c}]`: "twice",
	} {
		require.ErrorContains(t, policy.ValidateCapture(*object[v1alpha1.VolumeCapture](t, text)), want)
	}
}

// FuzzParseDocument holds that any text is either refused as bad input or gives usable rules.
func FuzzParseDocument(f *testing.F) {
	f.Add(filterPolicies)
	for conditions := range matched {
		f.Add("version: v1\nvolumePolicies:\n- conditions: {" + conditions + "}\n  action: {type: snapshot, parameters: {snapshotClass: gold}}\n")
	}
	for text := range invalidPolicies {
		f.Add("version: v1\nvolumePolicies: [" + text + "]")
	}
	claim, pv := object[corev1.PersistentVolumeClaim](f, goldClaim), object[corev1.PersistentVolume](f, goldPV)
	f.Fuzz(func(t *testing.T, text string) {
		doc, err := policy.ParseDocument(text)
		if err != nil {
			require.True(t, badinput.Is(err), err)
			return
		}
		if verdict, ok := policy.NewVolumeRules(v1alpha1.VolumeCapture{}, doc).ByPolicy(claim, pv); ok {
			require.Contains(t, []policy.CaptureMode{policy.Skip, policy.Custom, policy.CopyLive, policy.Snapshot}, verdict.Mode)
			require.Regexp(t, `^volumePolicies\[\d+\]$`, verdict.Rule)
		}
	})
}
