package archive_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
)

func record(t *testing.T, repo *repository.Repository, writer *archive.Writer, name string, report *v1alpha1.Report) *archive.Backup {
	t.Helper()
	contents, err := writer.Save(t.Context(), repository.Source{Kind: repository.SourceBackup, Name: name},
		repository.Run{Kind: v1alpha1.BackupKind, UID: name, Name: name}, report, []byte("a line\n"))
	require.NoError(t, err)
	record := repository.BackupRecord{Contents: contents}
	record.Backup.Name, record.Backup.UID = name, types.UID(name)
	require.NoError(t, repo.PutBackup(t.Context(), record, nil))
	return open(t, repo, name)
}

func TestListsMayComeBeforeTheRepository(t *testing.T) {
	repo, writer := repositorytest.New(t), archive.NewDetachedWriter()
	defer writer.Close(t.Context())
	add := func(streams *archive.Streams, namespace, name string) {
		require.NoError(t, streams.Add(kube.ParseObject(secret(namespace, name, "1", ""))))
	}
	ended, end := context.WithCancel(t.Context())
	finished, aborted, spanning := writer.Streams(ended, secrets, "v2"), writer.Streams(ended, secrets, "v3"), writer.Streams(t.Context(), secrets, "v1")
	add(finished, "a", "1")
	add(finished, "b", "2")
	require.NoError(t, finished.Finish())
	add(aborted, "a", "3")
	aborted.Abort()
	end()
	add(spanning, "a", "4")
	require.NoError(t, writer.Attach(t.Context(), repo))
	add(spanning, "a", "5")
	require.NoError(t, spanning.Finish())

	stored := record(t, repo, writer, "early", &v1alpha1.Report{})
	resources, _, err := stored.Inventory(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"v2", "v1"}, resources[0].Versions)
	var listed []string
	for _, version := range []string{"v1", "v2", "v3"} {
		require.NoError(t, stored.Read(t.Context(), secrets, version, nil, func(obj kube.Object) error {
			listed = append(listed, obj.Get("apiVersion").Str+" "+obj.Namespace+"/"+obj.Name)
			return nil
		}))
	}
	require.Equal(t, []string{"v1 a/4", "v1 a/5", "v2 a/1", "v2 b/2"}, listed)
}

func TestOnlySoMuchIsHeldForTheRepository(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel() // Where it would wait, it gives up.
	for size, most := range map[int]int{50 << 10: 500, 1 << 20: 0} {
		streams, held := archive.NewDetachedWriter().Streams(ctx, secrets, "v1"), 0
		obj := kube.ParseObject(secret("a", "s", "1", strings.Repeat("x", size)))
		for ; streams.Add(obj) == nil; held++ {
			require.Less(t, held, most)
		}
		require.GreaterOrEqual(t, held, most/2)
	}
}

func TestReportsComeBackWhole(t *testing.T) {
	repo := repositorytest.New(t)
	one := v1alpha1.ObjectResult{ObjectRef: v1alpha1.ObjectRef{Resource: "secrets", Name: "s"}, Outcome: v1alpha1.OutcomeSkipped}
	for i, report := range []*v1alpha1.Report{
		{},
		{Warnings: []string{"only this"}},
		{Objects: []v1alpha1.ObjectResult{one}},
		{Objects: []v1alpha1.ObjectResult{one, one}, Warnings: []string{"and this"}},
	} {
		writer, err := archive.NewWriter(t.Context(), repo)
		require.NoError(t, err)
		read, err := record(t, repo, writer, fmt.Sprint("report-", i), report).StoredReport(t.Context())
		require.NoError(t, err)
		require.Equal(t, report, read)
		writer.Close(t.Context())
	}
}
