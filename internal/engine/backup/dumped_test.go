package backup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/dump"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestADumpStandsInOnlyForWhatItHolds(t *testing.T) {
	const postgres = "db/PG_VERSION db/base/1/PG_VERSION "
	r := &execution{}
	r.env.Repo = repositorytest.New(t)
	// A bar starts another volume of the pod. The first is judged.
	for _, c := range []struct {
		dump                v1alpha1.Database
		files, omitted, why string
	}{
		{"", "app.db app.db-wal app.db-shm up/logo", "app.db app.db-shm app.db-wal", ""},
		{"", "app.db app.db-wal queue.db queue.db-wal", "", "2 databases"},
		{"", "app.db queue.db", "", "2 databases"},
		{"", "app.db app.db-wal | queue.db queue.db-wal", "", "2 databases"},
		{"", "state | app.db app.db-wal", "", "2 databases"},
		{"", "state up/logo", "", ""},
		{"", "state up/map.dbf", "", ""},
		{"postgres", postgres + "up/PG_1234.jpg up/Thumbs.db | wal/archive_status/x wal/000000010000000000000001", "db", ""},
		{"postgres", postgres + "up/archive_status up/logo", "", `"up" cannot be told`},
		{"postgres", postgres + "app app-wal", "", "another database"},
		{"postgres", "PG_VERSION base/1/PG_VERSION up/logo", "", `"up/logo" lies among`},
		{"mariadb", "aria_log_control ibdata1 shop/orders.ibd", ".", ""},
		{"redis", "appendonlydir/appendonly.aof.manifest dump.rdb", "appendonlydir dump.rdb", ""},
		{"redis", "dump.rdb monday/dump.rdb", "", "2 databases"},
		{"mongodb", "WiredTiger WiredTiger.wt", "", "replica set"},
	} {
		t.Run(c.files, func(t *testing.T) {
			p, pod := &plan{}, testenv.IdlePod("shop", "db")
			for files := range strings.SplitSeq(c.files, "|") {
				root := t.TempDir()
				for file := range strings.FieldsSeq(files) {
					require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, file)), 0o700))
					require.NoError(t, os.WriteFile(filepath.Join(root, file), nil, 0o600))
				}
				saved, err := filetree.Backup(t.Context(), r.env.Repo, root, filetree.BackupOptions{Source: repository.Source{Kind: repository.SourceFiles, Name: root}})
				require.NoError(t, err)
				v := liveVolume(filepath.Base(root))
				v.result.Snapshot, v.result.Consistency, v.result.Database = string(saved.Snapshot), v1alpha1.ConsistencyTorn, v1alpha1.DatabaseOther
				p.volumes = append(p.volumes, v)
				user := testenv.IdlePod("shop", "db", v.claim).Spec
				pod.Spec.Volumes = append(pod.Spec.Volumes, user.Volumes...)
				pod.Spec.Containers[0].VolumeMounts = append(pod.Spec.Containers[0].VolumeMounts, user.Containers[0].VolumeMounts...)
			}
			pod.Spec.NodeName, pod.Status.Phase, p.pods = "node", "Running", podindex.New()
			p.pods.Add(pod)
			taken := &plannedDump{pod: pod, recipe: dump.Recipe{Database: c.dump, LoadCommand: "load"}, result: v1alpha1.DumpResult{Snapshot: "taken"}}
			require.NoError(t, r.standIn(t.Context(), p, []*plannedDump{taken}))
			result := p.volumes[0].result
			require.Equal(t, c.why == "", result.Consistency == v1alpha1.ConsistencyDumped, result.Message)
			require.Contains(t, result.Message, c.why)
			require.Equal(t, c.omitted, strings.Join(result.DumpedPaths, " "))
		})
	}
}
