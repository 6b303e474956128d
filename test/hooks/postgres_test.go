package hooks

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

// database keeps its log on a claim of its own, so that only the freeze makes the two snapshots
// agree. Its programs come from the machine, whose file system the lab's nodes share.
const database = `apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: &claim {storageClassName: $class, accessModes: [ReadWriteOnce], resources: {requests: {storage: 400Mi}}}}
- {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: wal}, spec: *claim}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: postgres}
  spec:
    selector: {matchLabels: {app: postgres}}
    template:
      metadata: {labels: {app: postgres}}
      spec:
        terminationGracePeriodSeconds: 1
        securityContext: {fsGroup: 65534, fsGroupChangePolicy: OnRootMismatch}
        containers:
        - name: postgres
          image: $image
          securityContext: {runAsUser: 65534}
          env: [{name: PATH, value: "$prefix/bin:/bin"}, {name: PGDATA, value: /data/pg}, {name: PGHOST, value: /dev/shm}, {name: PGDATABASE, value: postgres}]
          command: [sh, -ec, "test -e /data/pg || initdb --no-sync --wal-segsize=1 --waldir=/wal/pg; exec postgres -k /dev/shm -c listen_addresses= -c shared_buffers=1MB -c max_wal_size=8MB -c min_wal_size=2MB"]
          readinessProbe: {exec: {command: [pg_isready]}, periodSeconds: 1, timeoutSeconds: 10}
          volumeMounts:
          - &data {name: data, mountPath: /data}
          - &wal {name: wal, mountPath: /wal}
          - {name: programs, mountPath: $prefix, readOnly: true}
          - {name: lib, mountPath: /lib, readOnly: true}
          - {name: lib64, mountPath: /lib64, readOnly: true}
          - {name: passwd, mountPath: /etc/passwd, readOnly: true}
        - {name: fsfreeze, image: $image, command: [sleep, "86400"], securityContext: {capabilities: {add: [SYS_ADMIN]}}, volumeMounts: [*data, *wal]}
        volumes:
        - {name: data, persistentVolumeClaim: {claimName: data}}
        - {name: wal, persistentVolumeClaim: {claimName: wal}}
        - {name: programs, hostPath: {path: $prefix}}
        - {name: lib, hostPath: {path: /lib}}
        - {name: lib64, hostPath: {path: /lib64}}
        - {name: passwd, hostPath: {path: /etc/passwd}}`

// databaseHooks are the recipes of docs/reference/hooks.md, and one that writes to the volume.
const databaseHooks = `resources:
- name: postgres
  labelSelector: {matchLabels: {app: postgres}}
  pre:
  - exec: {container: postgres, command: [pg_dump, --format=custom, --file=/data/backup.dump], timeout: 5m}
  - exec: {container: postgres, command: [psql, -c, CHECKPOINT], timeout: 5m}
  - exec: {container: fsfreeze, command: [fsfreeze, --freeze, /data]}
  - exec: {container: fsfreeze, command: [fsfreeze, --freeze, /wal]}
  post:
  - exec: {container: fsfreeze, command: [fsfreeze, --unfreeze, /wal]}
  - exec: {container: fsfreeze, command: [fsfreeze, --unfreeze, /data]}
  - exec: {container: postgres, command: [rm, -f, /data/backup.dump]}`

const databaseCheck = `resources:
- labelSelector: {matchLabels: {app: postgres}}
  postHooks:
  - exec: {command: [pg_amcheck, --install-missing, --heapallindexed], waitForReady: true, execTimeout: 5m, onError: Fail}`

// bank moves money about, and numbers its transfers without gaps.
const bank = `CREATE TABLE accounts (id int PRIMARY KEY, balance int);
CREATE INDEX ON accounts (balance);
INSERT INTO accounts SELECT n, 100 FROM generate_series(0, 9999) n;
CREATE TABLE transfers (n int PRIMARY KEY);
CREATE PROCEDURE bank() LANGUAGE plpgsql AS $$ BEGIN FOR n IN 1..1000000 LOOP
  UPDATE accounts SET balance = balance - n % 50 WHERE id = n * 37 % 10000;
  UPDATE accounts SET balance = balance + n % 50 WHERE id = n * 91 % 10000;
  INSERT INTO transfers VALUES (n);
  COMMIT;
  PERFORM pg_sleep(0.005);
END LOOP; END $$`

const audit = "SELECT (SELECT sum(balance) FROM accounts), count(*) = max(n) FROM transfers"

func testPostgreSQL(t *testing.T, driver *localvolumetest.Driver) {
	if os.Getenv("LAB_KIND_CLUSTER") != "" {
		testenv.Unavailable(t, "kind's nodes do not see this machine's PostgreSQL")
	}
	program, err := filepath.EvalSymlinks(testenv.Tool(t, "postgres"))
	require.NoError(t, err)
	u := testenv.NewUser(t)
	a := &app{User: u, t: t, namespace: u.Namespace(t)}
	manifest := strings.NewReplacer("$image", testenv.Busybox, "$class", driver.Class, "$prefix", filepath.Dir(filepath.Dir(program))).Replace(database)
	u.Kubectl(t, manifest, "create", "-n", a.namespace, "-f", "-")
	original := u.ReadyPod(t, a.namespace, "app=postgres")
	t.Cleanup(func() { thaw(u, original) })
	a.sql(original, bank)
	u.InPod(t, original, "sh", "-c", "psql -c 'CALL bank()' >/dev/null 2>&1 &")
	before := a.awaitTransfers(original, 100)

	u.Run(0, a.backup("--hooks-file", u.File(databaseHooks))...)
	after := a.awaitTransfers(original, a.awaitTransfers(original, 0)+1)
	u.InPod(t, original, "test", "!", "-e", "/data/backup.dump")
	a.sql(original, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query = 'CALL bank()'")
	report := u.Report(0, "backup", "describe", "b")
	for _, claim := range []string{"data", "wal"} {
		require.Equal(t, v1alpha1.VolumeMethodSnapshotCopy, volumeOf(t, report, claim).Method)
		require.True(t, volumeOf(t, report, claim).Quiesced)
	}

	clone := u.NamespaceName(t)
	u.Run(0, "restore", "create", "r", "--from-backup", "b", "--namespace-mappings", a.namespace+":"+clone, "--hooks-file", u.File(databaseCheck))
	require.Equal(t, []string{"postgres-0 restore Ran"}, hookLines(u.Report(0, "restore", "describe", "r")), "pg_amcheck passed")
	restored := u.ReadyPod(t, clone, "app=postgres")
	require.Equal(t, "1000000|t", a.sql(restored, audit))
	transfers := a.awaitTransfers(restored, 0)
	require.True(t, before < transfers && transfers < after, "it was written to throughout: %d, %d, %d", before, transfers, after)
	require.Equal(t, "1000000|t\n", u.InPod(t, restored, "sh", "-ec", `createdb dumped; pg_restore -d dumped /data/backup.dump; psql -d dumped -tAc "$0"`, audit))
}

func (a *app) sql(pod *corev1.Pod, statement string) string {
	return strings.TrimSpace(a.InPod(a.t, pod, "psql", "-tAc", statement))
}

func (a *app) awaitTransfers(pod *corev1.Pod, least int) (count int) {
	testenv.Eventually(a.t, func() (err error) {
		if count, err = strconv.Atoi(a.sql(pod, "SELECT count(*) FROM transfers")); err == nil && count < least {
			return fmt.Errorf("only %d transfers", count)
		}
		return err
	})
	return count
}

// thaw keeps a failed test from leaving a file system frozen, whose processes could not be killed.
func thaw(u *testenv.User, pod *corev1.Pod) {
	sidecar := pod.DeepCopy()
	sidecar.Spec.Containers = sidecar.Spec.Containers[1:]
	_, _ = u.TryInPod(context.Background(), sidecar, "sh", "-c", "fsfreeze --unfreeze /wal; fsfreeze --unfreeze /data") // it fails if all went well
}
