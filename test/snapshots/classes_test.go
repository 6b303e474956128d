package snapshots

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
)

type chosen struct{ class, rule, warning string }

// requireClasses runs a backup, and looks at its dry run, its report and the VolumeSnapshots that it makes.
func (u *user) requireClasses(name string, want map[string]chosen, flags ...string) {
	t := u.t
	t.Helper()
	flags = append(flags, "--snapshot-move-data=false")
	plan := u.json(u.create(name, append(flags, "--dry-run")...)...)
	watcher, err := u.Dynamic.Resource(localvolume.Snapshots).Namespace(u.app).Watch(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	defer watcher.Stop()
	report := u.backUp(0, name, flags...)

	taken := map[string]string{}
	for len(taken) < len(want) {
		snapshot, ok := (<-watcher.ResultChan()).Object.(*unstructured.Unstructured)
		require.True(t, ok, "the watch has ended")
		claim, _, _ := unstructured.NestedString(snapshot.Object, "spec", "source", "persistentVolumeClaimName")
		taken[claim], _, _ = unstructured.NestedString(snapshot.Object, "spec", "volumeSnapshotClassName")
	}
	for claim, expected := range want {
		require.Equal(t, expected.class, taken[claim], claim)
		for _, volume := range []v1alpha1.VolumeResult{plan.volume(t, claim), report.volume(t, claim)} {
			require.Equal(t, v1alpha1.VolumeMethodKeptSnapshot, volume.Method, claim)
			require.Equal(t, expected.class, volume.SnapshotClass, claim)
			require.Contains(t, volume.SnapshotClassRule, expected.rule, claim)
			if expected.warning == "" {
				require.Empty(t, volume.Warnings, claim)
			} else {
				require.Contains(t, fmt.Sprint(volume.Warnings), expected.warning, claim)
			}
		}
	}
}

func chooseClasses(t *testing.T, d drivers) {
	u := newUser(t)
	u.Env = append(u.Env, "COFFERDAM_IMAGE=") // snapshots that are kept need no mover
	ofA, ofB := d.a.ImmediateClass(t), d.b.ImmediateClass(t)
	for name, labels := range map[string][]string{"annotated": {"tier=gold"}, "missing": {"tier=gold"}, "foreign": nil, "plain": {"round=two"}} {
		localvolumetest.Volume(t, u.Cluster, u.claim(name, ofA, labels...))
	}
	localvolumetest.Volume(t, u.Cluster, u.claim("other", ofB, "round=two"))
	for claim, class := range map[string]string{"annotated": d.a.Class, "missing": "no-such-class", "foreign": d.b.Class} {
		u.kubectl("annotate", "pvc", claim, classKey+"="+class)
	}
	policy := u.File("version: v1\nvolumePolicies:\n- conditions: {pvcLabels: {tier: gold}}\n" +
		"  action: {type: snapshot, parameters: {snapshotClass: " + d.a.class("usual") + "}}")

	u.requireClasses("named", map[string]chosen{
		"annotated": {d.a.Class, "claim's annotation", ""},
		"missing":   {d.a.class("usual"), "policy", `"no-such-class", named by the claim's annotation, does not exist`},
		"foreign":   {d.a.class("retain"), "--snapshot-class", "belongs to driver " + d.b.Name},
		"plain":     {d.a.class("retain"), "--snapshot-class", ""},
		"other":     {d.b.Class, "backup's annotation", ""},
	}, "--resource-policies-file", policy, "--snapshot-class", d.a.Name+"="+d.a.class("retain"), "--annotations", classKey+"_"+d.b.Name+"="+d.b.Class)
	u.requireClasses("marked", map[string]chosen{
		"plain": {d.a.class("labelled"), "label", ""},
		"other": {d.b.class("usual"), "default", ""},
	}, "--selector", "round=two")

	table := u.Run(0, u.create("next", "--dry-run", "--resource-policies-file", policy)...).Stdout
	require.Regexp(t, `/missing +SnapshotCopy +volumePolicies\[0\] +`+regexp.QuoteMeta(d.a.class("usual"))+` +the policy's snapshotClass\n`, table)
	require.NotContains(t, u.Run(0, "backup", "ls", "marked").Stdout, "volumesnapshot")

	require.Len(t, u.contents(u.app), 7)
	u.Run(0, "backup", "delete", "named", "--confirm")
	require.Len(t, u.contents(u.app), 2)
	u.Run(0, "backup", "delete", "marked", "--confirm")
	u.requireNoLitter(u.app)
}
