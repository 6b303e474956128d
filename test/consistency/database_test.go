package consistency

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/bank"
	"cofferdam.dev/cofferdam/test/testenv"
)

func (s storage) newBank(t *testing.T, b bank.Bank, l layout) *app {
	a := s.newApp(t, l, "")
	a.pod, a.mayRest = b.Pod(t, a.namespace, "app", a.claims...), true
	return a.start()
}

// databases lists the layouts of each. A run with one copy takes only the first, and those between them cover every layout.
var databases = []struct {
	bank.Bank

	layouts []layout
}{
	{bank.MongoDB, []layout{mixed, oneClaim, oneSnapshot}},
	{bank.Postgres, []layout{twoSnapshots, oneClaim, oneSnapshot}},
	{bank.MariaDB, []layout{twoClaims, oneClaim, oneSnapshot}},
	// These have no log to put elsewhere.
	{bank.Redis, []layout{oneClaim, oneSnapshot}},
	{bank.SQLite, []layout{oneSnapshot, oneClaim}},
}

// testDatabase takes all its backups first, so that the writer does not slow the restores.
func testDatabase(t *testing.T, s storage, b bank.Bank, l layout) {
	a := s.newBank(t, b, l)
	stop := b.Open(t, a.Cluster, a.pod)
	var backups []string
	for range *copies {
		a.backUp(0, l.want, patient)
		backups = append(backups, a.last())
	}
	stop()
	for _, backup := range backups {
		clone := a.NamespaceName(t)
		a.Run(0, "restore", "create", "--from-backup", backup, "--namespace-mappings", a.namespace+":"+clone)
		b.Audit(t, a.Cluster, a.ReadyPod(t, clone, "app=app"))
		a.DeleteNamespace(t, clone)
	}
	passed, failed := a.drillBeforeAndAfter(b.Command("damage")...)
	require.Contains(t, passed.Message, "passed the check of")
	require.Equal(t, v1alpha1.ReasonUnusable, failed.Reason)
}

// drillBeforeAndAfter tries the last backup, and one that is taken after some damage. It returns what each says of the claim "data".
func (a *app) drillBeforeAndAfter(damage ...string) (passed, failed v1alpha1.VolumeResult) {
	drill := func() *testenv.Command { return a.Start("backup", "verify", a.last(), "--restore", "-o", "json") }
	before := drill()
	a.InPod(a.t, a.pod, damage...)
	a.Run(0, a.create(patient)...)
	after := drill()
	return testenv.Decode[v1alpha1.Report](a.t, before.Exits(0).Stdout).Volumes[0], testenv.Decode[v1alpha1.Report](a.t, after.Exits(1).Stdout).Volumes[0]
}

func testTheUsersCheck(t *testing.T, s storage) {
	a := s.newApp(t, oneClaim, "echo whole >$DATA/state; exec sleep 86400")
	store := strings.TrimPrefix(os.Getenv("LAB_S3_POD_ENDPOINT"), "http://")
	reach := "nc -w 3 " + strings.Replace(store, ":", " ", 1) + " </dev/null"
	a.pod.Annotations["cofferdam.dev/check-command"] = fmt.Sprintf(`if %s; then exit 5; fi
		nc -l -p 7000 -e cat $DATA/state & until answer=$(nc 127.0.0.1 7000 </dev/null); do sleep 0.1; done
		echo "it is $answer"; [ "$answer" = whole ]`, reach)
	a.start().InPod(t, a.pod, "sh", "-ec", reach) // the workload does reach it
	a.backUp(0, v1alpha1.ConsistencyStill)
	passed, failed := a.drillBeforeAndAfter("sh", "-ec", "echo broken >$DATA/state")
	require.Contains(t, passed.Message, "passed the check command")
	require.Contains(t, failed.Message, "it is broken")
}

func testDatabases(run func(string, func(*testing.T, storage))) {
	run("a drill runs the user's check", testTheUsersCheck)
	for _, db := range databases {
		if *copies == 1 {
			db.layouts = db.layouts[:1]
		}
		for _, l := range db.layouts {
			run(string(db.Bank)+" with "+l.name, func(t *testing.T, s storage) { testDatabase(t, s, db.Bank, l) })
		}
	}
}
