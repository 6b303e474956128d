package consistency

import (
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

// ledger writes each number to its log and then to its data, so at any instant the log is level or one ahead.
const ledger = testenv.Nap + `n=100000; while n=$((n + 1)); do echo $n 1<>$LOG/next; echo $n 1<>$DATA/done; nap 0.005; done`

const idle = `echo 1 >$LOG/next; echo 1 >$DATA/done; exec sleep 86400`

func TestConsistency(t *testing.T) {
	s := newStorage(t)
	run := func(name string, test func(*testing.T, storage)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, s)
		})
	}
	for _, l := range []layout{oneClaim, oneSnapshot, twoClaims, twoSnapshots, mixed} {
		run("an invariant across two files, with "+l.name, func(t *testing.T, s storage) {
			a := s.newApp(t, l, ledger).start()
			for range *copies {
				volumes := a.backUp(0, l.want, patient)
				require.Contains(t, []int{0, 1}, a.number(volumes[len(volumes)-1], "next")-a.number(volumes[0], "done"))
			}
		})
	}
	testDatabases(run)
	run("nothing is paused without need", testNoNeedlessPause)
	run("what cannot be paused", testWithoutPause)
	for name, fault := range faultsInAPause {
		run("a pause ends when "+name, fault.test)
	}
}

func (a *app) number(v v1alpha1.VolumeResult, file string) int {
	dir := filepath.Join(a.t.TempDir(), "out")
	a.Run(0, "backup", "extract", a.last(), "--volume", v.String(), "--to", dir)
	n, err := strconv.Atoi(strings.TrimSpace(testenv.ReadFile(a.t, filepath.Join(dir, file))))
	require.NoError(a.t, err)
	return n
}

func testNoNeedlessPause(t *testing.T, s storage) {
	a := s.newApp(t, twoSnapshots, idle).start()
	a.backUp(0, v1alpha1.ConsistencyStill)
	a.backUp(0, v1alpha1.ConsistencyStill, "--snapshot-volumes=false")

	a.InPod(t, a.pod, "sh", "-c", "("+ledger+") >/dev/null 2>&1 &")
	const pre, post = `pre: [{exec: {command: ["true"]}}]`, `post: [{exec: {command: ["true"]}}]`
	a.backUp(0, v1alpha1.ConsistencyQuiesced, "--hooks-file", a.File("resources: [{name: hold, "+pre+", "+post+"}]"))
	a.backUp(0, v1alpha1.ConsistencyPaused, "--hooks-file", a.File("resources: [{name: flush, "+pre+"}]"), patient)
}

func testWithoutPause(t *testing.T, s storage) {
	a := s.newApp(t, oneClaim, testenv.Nap+`cd $DATA; while :; do echo line >>log; [ ! -e PG_VERSION ] || echo row >>table; nap 0.005; done`)
	a.pod.Annotations[v1alpha1.MaxPauseAnnotation] = "0"
	a.start().backUp(0, v1alpha1.ConsistencyPerFile, patient)

	a.InPod(t, a.pod, "touch", "/data/data/PG_VERSION")
	torn := a.backUp(3, v1alpha1.ConsistencyTorn)[0]
	require.Equal(t, v1alpha1.ReasonTorn, torn.Reason)
	require.Contains(t, torn.Message, "pausing is turned off")
	require.Contains(t, torn.Message, "cofferdam.dev/dump=postgres")

	restore := []string{"restore", "create", "r", "--from-backup", a.last()}
	require.Contains(t, a.Run(2, append(restore, "--in-place", "--volume", torn.String())...).Stderr, "is Torn")
	a.Run(3, append(restore, "--namespace-mappings", a.namespace+":"+a.NamespaceName(t))...)
	restored := a.Report(0, "restore", "describe", "r").Volumes[0]
	require.Equal(t, v1alpha1.ConsistencyTorn, restored.Consistency)
	require.Contains(t, restored.Message, "its files are Torn")
	require.Equal(t, torn.Files, restored.Files)
}
