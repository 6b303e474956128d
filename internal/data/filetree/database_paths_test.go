package filetree

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
)

func TestADatabasesPathsAreToldFromTheRest(t *testing.T) {
	repo := repositorytest.New(t)
	for _, c := range []struct{ files, database, rest string }{
		{"18/docker/PG_VERSION 18/docker/base/1/PG_VERSION 18/note up/logo", "18/docker", "18/note up"},
		{"ibdata1 shop/orders.ibd", ".", ""},
		{"appendonlydir/appendonly.aof.manifest dump.rdb redis.conf", "appendonlydir dump.rdb", "redis.conf"},
		{"app app-wal app-shm up/logo", "app app-shm app-wal", "up"},
		{"db/PG_VERSION db/base/1/PG_VERSION uploads/PG_1234.jpg", "db", "uploads"},
		{"space/PG_18_202506291/5/16384 wal/archive_status/000000010000000000000001.done wal/000000010000000000000002 x", "space wal", "x"},
		{"a/archive_status a/logo b/auto.cnf c/commitlog d/segments_2 e/travel-journal f/map.dbf", "", "a b c d e f"},
		{"PG_VERSION base/1/PG_VERSION uploads/logo", "", "PG_VERSION base uploads"},
		{"db/ibdata1 db/uploads/logo", "", "db"},
	} {
		root := t.TempDir()
		for file := range strings.FieldsSeq(c.files) {
			require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, file)), 0o700))
			require.NoError(t, os.WriteFile(filepath.Join(root, file), nil, 0o600))
		}
		saved, err := Backup(t.Context(), repo, root, BackupOptions{Source: repository.Source{Kind: repository.SourceFiles, Name: root}})
		require.NoError(t, err)
		found, err := FindDatabases(t.Context(), repo, saved.Snapshot)
		require.NoError(t, err)
		var paths []string
		for _, f := range found {
			if f.Certain || f.Database == v1alpha1.DatabaseRedis {
				paths = append(paths, f.Path)
			}
		}
		require.Equal(t, c.database, strings.Join(paths, " "))
		rest, err := PathsBeside(t.Context(), repo, saved.Snapshot, append(paths, "absent"))
		require.NoError(t, err)
		require.ElementsMatch(t, strings.Fields(c.rest), rest)
	}
}
