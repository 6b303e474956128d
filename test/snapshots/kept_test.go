package snapshots

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/archive"
	"cofferdam.dev/cofferdam/internal/backup"
	"cofferdam.dev/cofferdam/internal/engine"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/repository/repositorytest"
	"cofferdam.dev/cofferdam/internal/testenv"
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

// keepWithoutRecord is a run that died between keeping its snapshot and writing its record.
func keepWithoutRecord(t *testing.T, d drivers) {
	ctx, c := t.Context(), testenv.Shared(t)
	u := &user{User: &testenv.User{Cluster: c, Home: c.NamespaceName(t)}, t: t, app: c.Namespace(t)}
	u.StartPod(t, u.pod(u.claim("data", d.b.Class)))
	cluster, err := kube.New(c.REST)
	require.NoError(t, err)
	envOf := func(repo *repository.Repository) engine.Env {
		return engine.Env{Cluster: cluster, Repo: repo, Namespace: u.Home, ClusterName: "lab"}
	}
	backUp := func(repo *repository.Repository) (record repository.BackupRecord, content string) {
		b := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: "nightly"}}
		b.Spec.IncludedNamespaces, b.Spec.IncludedResources, b.Spec.SnapshotMoveData = []string{u.app}, []string{"pvc"}, new(false)
		report, err := backup.Run(ctx, envOf(repo), b)
		require.NoError(t, err)
		require.Equal(t, v1alpha1.PhaseCompleted, b.Status.Phase)
		return repository.BackupRecord{Backup: *b}, "VolumeSnapshotContent/" + report.Volumes[0].Kept.Content
	}
	repo, other := repositorytest.New(t), repositorytest.New(t)
	dead, _ := backUp(repo)
	run := repository.Run{Kind: v1alpha1.BackupKind, UID: string(dead.Backup.UID), Name: dead.Backup.Name}
	require.NoError(t, repo.DeleteBackup(ctx, run.UID))
	require.NoError(t, archive.SaveProgress(ctx, repo, "lab", run, []archive.Finished{}))

	namesake, theirs := backUp(other)
	require.Len(t, u.contents(u.app), 2, "another repository cannot know that the run is dead")
	again, ours := backUp(repo)
	require.ElementsMatch(t, []string{theirs, ours}, u.contents(u.app))
	unfinished, err := repo.UnfinishedBackups(ctx)
	require.NoError(t, err)
	require.Empty(t, unfinished)

	config := repo.Config()
	config.ReadOnly = true
	readOnly, err := repo.Reopen(ctx, config)
	require.NoError(t, err)
	_, err = backup.Delete(ctx, envOf(readOnly), again)
	require.ErrorIs(t, err, repository.ErrReadOnly)
	require.NoError(t, readOnly.Close(ctx))
	require.Len(t, u.contents(u.app), 2, "a refused deletion leaves the snapshots")

	for from, record := range map[*repository.Repository]repository.BackupRecord{repo: again, other: namesake} {
		_, err := backup.Delete(ctx, envOf(from), record)
		require.NoError(t, err)
	}
	u.requireNoLitter(u.app)
}
