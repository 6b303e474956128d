package consistency

import (
	"slices"
	"testing"

	"cofferdam.dev/cofferdam/test/bank"
)

func (s storage) newBank(t *testing.T, b bank.Bank, l layout) *app {
	a := s.newApp(t, l, "")
	a.pod = b.Pod(t, a.namespace, "app", a.claims...)
	return a.start()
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
}

func testDatabases(run func(string, func(*testing.T, storage))) {
	for _, b := range []bank.Bank{bank.Postgres, bank.MariaDB, bank.MongoDB, bank.Redis, bank.SQLite} {
		layouts := []layout{oneClaim, oneSnapshot}
		if !slices.Contains([]bank.Bank{bank.Redis, bank.SQLite}, b) { // these have no log to put elsewhere
			layouts = append(layouts, map[bank.Bank]layout{bank.Postgres: twoSnapshots, bank.MariaDB: twoClaims, bank.MongoDB: mixed}[b])
		}
		for _, l := range layouts {
			run(string(b)+" with "+l.name, func(t *testing.T, s storage) { testDatabase(t, s, b, l) })
		}
	}
}
