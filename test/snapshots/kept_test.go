package snapshots

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

const readAll = "cat /data/data/file /data/logs/file /data/single/file"

// keep makes the backup "kept", with a group of two claims and a single one.
func keep(t *testing.T, d driver) *user {
	t.Helper()
	u := newUser(t)
	pod := u.StartPod(t, u.pod(u.claim("data", d.Class, groupLabel), u.claim("logs", d.Class, groupLabel), u.claim("single", d.Class)))
	u.sh(pod, "for name in data logs single; do echo $name >/data/$name/file; done")
	report := u.backUp(0, "kept", "--snapshot-move-data=false")
	for name, grouped := range map[string]bool{"data": true, "logs": true, "single": false} {
		volume := report.volume(t, name)
		require.Equal(t, v1alpha1.VolumeMethodKeptSnapshot, volume.Method)
		require.Empty(t, volume.Snapshot)
		require.Equal(t, grouped, volume.Kept.GroupHandle != "", name)
	}
	u.sh(pod, "rm /data/*/file")
	require.Empty(t, u.kubectl("get", "volumesnapshots,volumegroupsnapshots", "-o", "name"))
	return u
}

func keepSnapshots(t *testing.T, d drivers) {
	u := keep(t, d.a)
	require.Contains(t, u.Run(2, "backup", "extract", "kept", "--volume", u.app+"/data", "--to", t.TempDir()).Stderr, "in a CSI snapshot")
	u.DeleteNamespace(t, u.app)
	require.Len(t, u.contents(u.app), 2)

	clone := u.restore(0, "kept")
	require.Equal(t, "data\nlogs\nsingle\n", u.inRestored(clone, readAll))
	u.requireNoLitter(clone)
	require.Len(t, u.contents(u.app), 2, "a restore leaves the snapshots")

	u.Run(0, "backup", "delete", "kept", "--confirm")
	u.requireNoLitter(u.app)
}

// loseContents is a cluster that was rebuilt over the same storage.
func loseContents(t *testing.T, d drivers) {
	u := keep(t, d.b)
	u.kubectl(append([]string{"delete", "--timeout=3m"}, u.contents(u.app)...)...)

	clone := u.restore(0, "kept")
	require.Equal(t, "data\nlogs\nsingle\n", u.inRestored(clone, readAll))
	require.NotContains(t, fmt.Sprint(u.Run(0, "backup", "delete", "kept", "--confirm")), "may remain")
	u.requireNoLitter(u.app, clone)
}
