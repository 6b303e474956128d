package dumps

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

func (a *app) startIdle(name string, annotations map[string]string) *corev1.Pod {
	pod := testenv.IdlePod(a.namespace, name)
	pod.Labels, pod.Annotations = map[string]string{"app": name}, annotations
	return a.StartPod(a.t, pod)
}

func TestOnlyAWholeDumpCounts(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	own := a.startIdle("own", map[string]string{v1alpha1.DumpCommandAnnotation: "echo noise >&2; cat /data"})
	a.sh(own, "head -c 3000000 /dev/urandom >/data")
	other := a.startIdle("other", map[string]string{"k8up.io/backupcommand": `sh -c 'echo "a  b"'`, "k8up.io/file-extension": ".txt"})
	require.ElementsMatch(t, []string{"own Captured", "other Captured"}, outcomes(a.Report(0, "backup", "create", "b", "--include-namespaces", a.namespace, "--dry-run")))
	a.backUp(0, "b")
	extract := func(status int, backup, pod, to string) testenv.Output {
		return a.Run(status, "backup", "extract", backup, "--dump", a.namespace+"/"+pod, "--to", to)
	}
	require.Equal(t, "a  b\n", extract(0, "b", "other", "-").Stdout)
	require.Contains(t, extract(2, "b", "owm", "-").Stderr, "did you mean")

	for name, bad := range map[string]struct{ command, message string }{
		"status":  {"echo half; echo broken >&2; exit 7", "exit status 7: broken"},
		"pipe":    {"false | gzip", "exit status 1"},
		"nothing": {"true", "printed nothing"},
		"missing": {`["no-such-program"]`, "cannot start the command"},
	} {
		a.annotate(other, v1alpha1.DumpCommandAnnotation+"="+bad.command)
		report := a.backUp(3, name)
		require.Equal(t, []string{"other Failed", "own Captured"}, outcomes(report))
		require.Contains(t, report.Dumps[0].Message, bad.message)
		require.Less(t, report.Dumps[1].MovedBytes, int64(100_000), "it is deduplicated")
		extract(2, name, "other", "-")
	}

	t.Log("the record's claim on a dump outlasts a prune, and takes it along to a copy")
	a.Run(0, "backup", "delete", "b", "status", "pipe", "nothing", "--confirm")
	a.Run(0, "repo", "prune", "--now")
	mirror := filepath.Join(t.TempDir(), "copy")
	a.Run(0, "repo", "copy", "--to", mirror)
	a.Export("COFFERDAM_REPO=" + mirror)
	a.Run(0, "backup", "verify", "missing", "--read-data")
	extract(0, "missing", "own", "file")
	require.True(t, a.InPod(t, own, "cat", "/data") == testenv.ReadFile(t, filepath.Join(a.Dir, "file")), "the dump differs") //nolint:testifylint // The diff would be huge.
	require.Contains(t, extract(2, "missing", "own", "file").Stderr, "--overwrite")
}

func TestADumpIsNotTakenWhileAHookHoldsThePod(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	pod := testenv.IdlePod(a.namespace, "db", a.claim("data"))
	pod.Annotations = map[string]string{
		v1alpha1.DumpCommandAnnotation:       "for i in 1 2 3 4 5; do if [ -e /locked ]; then exit 1; fi; sleep 1; done; echo rows",
		"pre.hook.backup.velero.io/command":  `["touch", "/locked"]`,
		"post.hook.backup.velero.io/command": `["rm", "/locked"]`,
	}
	a.StartPod(t, pod)
	report := a.backUp(0, "b")
	require.Equal(t, []string{"db Captured"}, outcomes(report))
	require.Equal(t, v1alpha1.ConsistencyQuiesced, report.Volumes[0].Consistency)
}

// The ledger is a program whose files look like SQLite's and never hold still. Its load waits for the file /go.
const (
	ledgerScript = `cd /data/data; echo start >>/tmp/log; while :; do echo $RANDOM >ledger; echo $RANDOM >ledger-wal; nap 0.002; done`
	ledgerLoad   = `echo $$ >/pid; echo load >>/data/data/loads; until [ -e /go ]; do sleep 0.1; done; [ ! -e /refuse ]; cat >/rows`
)

func TestALoadComesBeforeTheClientsAndIsNotRepeated(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	pod := testenv.IdlePod(a.namespace, "db", a.claim("data"))
	pod.Labels = map[string]string{"app": "db"}
	busy(pod, ledgerScript)
	pod.Annotations = map[string]string{v1alpha1.MaxPauseAnnotation: "0", v1alpha1.DumpCommandAnnotation: "echo saved"}
	pod = a.StartPod(t, pod)
	a.startIdle("client", map[string]string{"post.hook.restore.velero.io/command": `["sh", "-c", "touch /hooked; until [ -e /go ]; do sleep 0.1; done"]`})
	require.Contains(t, a.backUpChanging(3, "unloadable").Volumes[0].Message, v1alpha1.LoadCommandAnnotation)
	a.annotate(pod, v1alpha1.LoadCommandAnnotation+"="+ledgerLoad)
	require.Equal(t, []string{"ledger", "ledger-wal"}, a.backUpChanging(0, "b").Volumes[0].DumpedPaths)
	require.Contains(t, a.Run(2, a.restoreCommand("in-place", "b", a.namespace, "--in-place")...).Stderr, "--load-dumps")
	require.Contains(t, a.Run(0, "backup", "verify", "b", "--restore").Stdout, "read whole, and not loaded")

	clone := a.NamespaceName(t)
	pods := func() []string {
		return strings.Fields(a.Kubectl(t, "", "get", "pods", "-n", clone, "-l", "app", "-o", "name"))
	}
	kill := func(c *testenv.Command) { c.Signal(os.Kill).Ends() }
	require.Equal(t, []string{"db Loaded"}, outcomes(a.Report(0, a.restoreCommand("dry", "b", clone, "--dry-run")...)))

	t.Log("a failed load keeps the clients out")
	running := a.Start(a.restoreCommand("failed", "b", clone)...)
	db := a.await(clone, "db", "test -s /data/data/loads")
	a.sh(db, "touch /refuse /go")
	running.Exits(3)
	require.Equal(t, []string{"pod/db"}, pods())
	a.sh(db, "rm /refuse /go /data/data/loads")

	t.Log("a load that is cut off is done again, and one that has ended is not")
	running = a.Start(a.restoreCommand("r", "b", clone)...)
	a.await(clone, "db", "test -s /data/data/loads")
	kill(running)
	require.Equal(t, []string{"pod/db"}, pods())
	a.sh(db, "kill $(cat /pid); touch /go")
	running = a.Start(a.restoreCommand("r", "b", clone)...)
	client := a.await(clone, "client", "test -e /hooked")
	kill(running)
	require.Equal(t, "saved", a.sh(db, "cat /rows; echo new >>/rows"))
	a.sh(client, "touch /go")
	require.Equal(t, []string{"db Skipped"}, outcomes(a.restore(0, "r", "b", clone)))
	require.Equal(t, "saved\nnew\nload\nload", a.sh(db, "cat /rows /data/data/loads"))

	t.Log("nor is one that was asked for")
	a.Kubectl(t, "", "delete", "pod", "client", "-n", clone)
	running = a.Start(a.restoreCommand("asked", "b", clone, "--load-dumps")...)
	client = a.await(clone, "client", "test -e /hooked")
	kill(running)
	a.sh(db, "echo newer >>/rows")
	a.sh(client, "touch /go")
	require.Equal(t, []string{"db Unchanged"}, outcomes(a.restore(0, "asked", "b", clone, "--load-dumps")))
	require.Equal(t, "saved\nnewer", a.sh(db, "cat /rows"))

	t.Log("a database that is in use is not loaded a second time unasked")
	a.sh(db, "rm /go /data/data/loads")
	running = a.Start(a.restoreCommand("live", "b", clone, "--load-dumps")...)
	a.await(clone, "db", "test -s /data/data/loads")
	kill(running)
	require.Contains(t, a.restore(3, "live", "b", clone, "--load-dumps").Dumps[0].Message, "may have been written to since")
	require.Equal(t, "load", a.sh(db, "cat /data/data/loads"))
}

func TestADumpWithoutAShellHasAWarning(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	pod := a.startIdle("db", map[string]string{v1alpha1.DumpCommandAnnotation: `["echo", "rows"]`})
	require.Empty(t, a.backUp(0, "marked").Dumps[0].Warnings)
	a.sh(pod, "while sh=$(which sh); do rm $sh; done")
	require.Contains(t, strings.Join(a.backUp(0, "unmarked").Dumps[0].Warnings, ""), "may be cut short")
}

func TestADatabaseThatMayHaveBeenUsedIsNotLoadedUnasked(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	pod := testenv.IdlePod(a.namespace, "db", a.claim("data"))
	// A name alone does not prove a database, so all its files are put back.
	pod.Labels = map[string]string{"app": "db"}
	busy(pod, "while :; do echo $RANDOM >/data/data/state.mdb; nap 0.002; done")
	pod.Annotations = map[string]string{
		v1alpha1.MaxPauseAnnotation: "0", v1alpha1.DumpCommandAnnotation: "echo saved", v1alpha1.LoadCommandAnnotation: "test -e /accept; cat >/rows",
	}
	a.sh(a.StartPod(t, pod), "echo logo >/data/data/upload")
	require.Equal(t, v1alpha1.ConsistencyDumped, a.backUpChanging(0, "b").Volumes[0].Consistency)

	clone := a.NamespaceName(t)
	a.restore(3, "failed", "b", clone)
	db := a.ReadyPod(t, clone, "app=db")
	require.Equal(t, "logo", a.sh(db, "touch /accept; echo new >/rows; cat /data/data/upload"))
	refused := func(name, why string) {
		require.NoError(t, testenv.Matches(why+".*--load-dumps", a.restore(3, name, "b", clone).Dumps[0].Message))
		require.Equal(t, "new", a.sh(db, "cat /rows"))
	}
	a.Kubectl(t, "", "expose", "-n", clone, "pod", "db", "--port=1")
	refused("exposed", "Service db")
	a.StartPod(t, testenv.IdlePod(clone, "client"))
	refused("used", "pod client")
	a.Kubectl(t, "", "annotate", "--overwrite", "-n", clone, "pvc", "data", "cofferdam.dev/awaits-dump=older")
	refused("other", "from backup older")
	require.Equal(t, []string{"db Loaded"}, outcomes(a.restore(0, "asked", "b", clone, "--load-dumps")))
	require.Equal(t, "saved", a.sh(db, "cat /rows"))
}

func TestALoadThatLeavesItsInputUnreadFailsAtOnce(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	// The dump is larger than all the buffers on its way.
	pod := a.startIdle("db", map[string]string{v1alpha1.DumpCommandAnnotation: "head -c 200000000 /dev/zero", v1alpha1.LoadCommandAnnotation: "cat"})
	a.backUp(0, "b")
	for name, bad := range map[string]struct{ command, message string }{
		"status":  {"sleep 1; echo broken >&2; exit 7", "exit status 7: broken"},
		"success": {`["sleep", "1"]`, "before it had read"},
	} {
		a.annotate(pod, v1alpha1.LoadCommandAnnotation+"="+bad.command)
		require.Contains(t, a.restore(3, name, "b", a.namespace, "--load-dumps", "--item-operation-timeout=1m").Dumps[0].Message, bad.message)
	}
}
