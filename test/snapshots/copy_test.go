package snapshots

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

func copySnapshots(t *testing.T, d drivers) {
	u := newUser(t)
	data, logs := u.claim("data", d.a.Class, groupLabel), u.claim("logs", d.a.Class, groupLabel)
	raw := u.CreateClaim(t, testenv.BlockClaim(u.app, "raw", d.a.Class))
	// V3: the post hook deletes what the pre hook wrote.
	app := addHooks(u.pod(data, logs, raw), "echo dump >/data/data/dump; sync /data/data/dump", "rm /data/data/dump")
	pod := u.StartPod(t, app)
	u.sh(pod, "head -c 4000000 /dev/urandom >/data/data/big; echo log >/data/logs/log; echo device | dd of=/dev/raw conv=fsync")
	const fingerprint = "md5sum /data/data/big; cat /data/logs/log; head -c 7 /dev/raw"
	before := u.sh(pod, fingerprint)

	retain := "--snapshot-class=" + d.a.Name + "=" + d.a.class("retain")
	first := u.backUp(0, "first", retain)
	for name, group := range map[string]string{"data": "db", "logs": "db", "raw": ""} {
		volume := first.volume(t, name)
		require.Equal(t, v1alpha1.VolumeMethodSnapshotCopy, volume.Method, name)
		require.Equal(t, group, volume.SnapshotGroup, name)
		require.True(t, volume.Quiesced, name)
		require.Nil(t, volume.Kept, name)
	}
	require.Equal(t, d.a.class("retain"), first.volume(t, "raw").SnapshotClass)
	require.True(t, first.volume(t, "raw").Block)
	require.Greater(t, first.volume(t, "data").MovedBytes, int64(4000000))
	require.Len(t, first.Hooks, 2)
	journal := u.Run(0, "backup", "logs", "first").Stdout
	require.Regexp(t, `(?s)stage=pre.*cut a snapshot.*cut a snapshot.*stage=post.*copying a snapshot`, journal)
	require.NotRegexp(t, `(?s)copying a snapshot.*stage=post`, journal, "the uploads wait for the post hook")
	require.Regexp(t, `(?s)copied from a snapshot, with group db, quiesced.*Hooks:\n.*post`, u.Run(0, "backup", "describe", "first", "--details").Stdout)
	u.requireNoLitter(u.app)

	t.Log("V8: a backup after the pod was replaced is incremental")
	u.kubectl("delete", "pod", "app")
	u.StartPod(t, testenv.IdlePod(u.app, "successor", data))
	second := u.backUp(0, "second", "--selector", groupLabel, "--volume-group-label-key", "unused")
	require.Empty(t, second.volume(t, "data").SnapshotGroup)
	require.Less(t, second.volume(t, "data").MovedBytes, int64(100000))

	clone := u.restore(0, "first")
	require.Equal(t, before+"dump\n", u.inRestored(clone, fingerprint+"; cat /data/data/dump"))
	u.requireNoLitter(u.app, clone)
}

func failOneSnapshot(t *testing.T, d drivers) {
	u := newUser(t)
	class := testenv.Name("retaining")
	apply(t, u.Cluster, fmt.Sprintf("{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: %s, reclaimPolicy: Retain}", class, d.a.Name))
	u.claim("bad", class)
	u.kubectl("annotate", "pvc", "bad", classKey+"="+d.a.class("broken"))
	u.sh(u.StartPod(t, u.pod(u.claim("good", class))), "echo kept >/data/good/file")
	u.kubectl("wait", "pvc/bad", "--for=jsonpath={.status.phase}=Bound", "--timeout=3m")

	report := u.backUp(3, "half")
	require.Equal(t, v1alpha1.OutcomeFailed, report.volume(t, "bad").Outcome)
	require.Contains(t, report.volume(t, "bad").Message, "nonsense")
	require.Equal(t, "kept\n", u.extract("half", "good", "file"))
	u.requireNoLitter(u.app)
}

func killAndRunAgain(t *testing.T, d drivers) {
	u := newUser(t)
	u.sh(u.StartPod(t, u.pod(u.claim("data", d.b.Class))), "head -c 16000000 /dev/urandom >/data/data/big")
	killed := u.Start(u.create("again", "--bandwidth", "64Ki")...)
	testenv.Eventually(t, func() error {
		if u.Kubectl(t, "", "get", "pods", "-n", u.Home, "-o", "name", "--field-selector", "status.phase=Running") == "" {
			return errors.New("no mover is running")
		}
		return nil
	})
	killed.Signal(os.Kill).Exits(-1)
	require.Len(t, u.contents(u.app, u.Home), 2)

	t.Log("A backup of everything that the dead run left has none of it")
	plan := u.json(u.create("plan", "--dry-run", "--include-cluster-resources", "--include-resources", "pvc,pv,volumesnapshots,volumesnapshotcontents")...)
	passedOver := map[string]int{}
	for _, object := range plan.Objects {
		if object.Reason == v1alpha1.ReasonTransient {
			passedOver[object.Resource]++
		}
	}
	require.Equal(t, 1, passedOver["volumesnapshots.snapshot.storage.k8s.io"])
	require.GreaterOrEqual(t, passedOver["volumesnapshotcontents.snapshot.storage.k8s.io"], 2)
	require.GreaterOrEqual(t, passedOver["persistentvolumes"], 1)

	require.Equal(t, int64(16000000), u.backUp(0, "again").volume(t, "data").Bytes)
	u.requireNoLitter(u.app)
}

func copyWithTheTenantsSecret(t *testing.T, d drivers) {
	u := newUser(t)
	class := testenv.Name("tenant")
	apply(t, u.Cluster, fmt.Sprintf(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: %s}, provisioner: %s, volumeBindingMode: WaitForFirstConsumer,
		parameters: {csi.storage.k8s.io/provisioner-secret-name: "${pvc.name}", csi.storage.k8s.io/provisioner-secret-namespace: "${pvc.namespace}"}}`, class, d.b.Name))
	u.sh(u.StartPod(t, u.pod(u.claim("data", class))), "echo kept >/data/data/file; sync /data/data/file /data/data")
	classes, err := u.Client.StorageV1().StorageClasses().Watch(t.Context(), metav1.ListOptions{LabelSelector: "cofferdam.dev/temporary"})
	require.NoError(t, err)
	defer classes.Stop()

	require.Equal(t, v1alpha1.VolumeMethodSnapshotCopy, u.backUp(0, "b").volume(t, "data").Method)
	require.Equal(t, "kept\n", u.extract("b", "data", "file"))
	own := (<-classes.ResultChan()).Object.(*storagev1.StorageClass)
	require.Equal(t, map[string]string{"csi.storage.k8s.io/provisioner-secret-name": "data", "csi.storage.k8s.io/provisioner-secret-namespace": u.app}, own.Parameters)
	require.Empty(t, u.Kubectl(t, "", "get", "storageclass", own.Name, "--ignore-not-found"))
	u.requireNoLitter(u.app)
}
