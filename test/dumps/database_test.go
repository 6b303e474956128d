package dumps

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/bank"
	"cofferdam.dev/cofferdam/test/testenv"
)

const passwordFile = "/secret/password"

var databases = []struct {
	bank.Bank
	// spoil makes the audit fail.
	spoil string
	// variables are other images' ways to give the credentials.
	variables []string
}{
	{bank.Postgres, `PGPASSWORD=$POSTGRES_PASSWORD psql -U teller bank -c 'DROP TABLE accounts'`, []string{
		"POSTGRES_USER=teller POSTGRES_PASSWORD_FILE=" + passwordFile,
		"POSTGRES_USER=clerk POSTGRES_PASSWORD=clerk POSTGRES_POSTGRES_PASSWORD_FILE=" + passwordFile + " POSTGRESQL_PORT_NUMBER=5432",
	}},
	{bank.MariaDB, `MYSQL_PWD=$MARIADB_ROOT_PASSWORD mariadb -uroot -h127.0.0.1 -e 'DROP TABLE bank.accounts'`, []string{
		"MARIADB_ROOT_PASSWORD_FILE=" + passwordFile + " MYSQL_PORT=tcp://db:1",
	}},
	{bank.MySQL, `MYSQL_PWD=$MYSQL_ROOT_PASSWORD mysql -uroot -h127.0.0.1 -e 'DROP TABLE bank.accounts'`, []string{
		"MYSQL_ROOT_PASSWORD_FILE=" + passwordFile,
	}},
	{bank.MongoDB, `mongo --quiet -u teller -p "$MONGO_INITDB_ROOT_PASSWORD" admin --eval 'db.getSiblingDB("bank").accounts.insertOne({balance: 1})'`, []string{
		"MONGODB_ROOT_USER=teller MONGODB_ROOT_PASSWORD_FILE=" + passwordFile + " MONGODB_PORT_NUMBER=27017",
	}},
	{bank.Redis, `REDISCLI_AUTH=$REDIS_PASSWORD redis-cli hset accounts thief 1`, []string{
		"REDIS_PASSWORD_FILE=" + passwordFile + " REDIS_PORT=tcp://db:1",
	}},
}

// addClient gives the pod a container that has the database's tools, and only these variables.
func addClient(pod *corev1.Pod, name, variables string) {
	client := corev1.Container{
		Name: name, Image: pod.Spec.Containers[0].Image, Command: []string{"sleep", "86400"},
		VolumeMounts: []corev1.VolumeMount{{Name: "secret", MountPath: "/secret"}},
	}
	for variable := range strings.FieldsSeq(variables) {
		name, value, _ := strings.Cut(variable, "=")
		client.Env = append(client.Env, corev1.EnvVar{Name: name, Value: value})
	}
	pod.Spec.Containers = append(pod.Spec.Containers, client)
}

func TestEachDatabaseIsDumpedAndLoaded(t *testing.T) {
	t.Parallel()
	for _, db := range databases {
		t.Run(string(db.Bank), func(t *testing.T) {
			t.Parallel()
			a := newApp(t)
			a.Kubectl(t, "", "create", "secret", "generic", "secret", "-n", a.namespace, "--from-literal=password="+bank.Password+"\n")
			pod := db.Pod(t, a.namespace, "db", a.claim("data"))
			pod.Annotations[v1alpha1.DumpAnnotation] = strings.Replace(string(db.Bank), "mongo", "mongodb", 1)
			pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "secret", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "secret"}}})
			for i, variables := range db.variables {
				addClient(pod, fmt.Sprint("other", i), variables)
			}
			pod = a.StartPod(t, pod)
			stop := db.Open(t, a.Cluster, pod)
			if db.Bank == bank.Postgres { // as in Bitnami's chart
				a.sh(pod, `PGPASSWORD=$POSTGRES_PASSWORD psql -U teller bank -c "CREATE ROLE postgres LOGIN SUPERUSER PASSWORD '$POSTGRES_PASSWORD'; CREATE ROLE clerk LOGIN PASSWORD 'clerk'"`)
			}
			require.Empty(t, a.backUp(0, "b", a.onlyDumps()...).Dumps[0].Warnings)
			stop()

			a.await(a.namespace, "db", db.spoil) // a server that is process 1 may restart when the writer is killed
			require.Equal(t, []string{"db Loaded"}, outcomes(a.restore(0, "running", "b", a.namespace, "--load-dumps")))
			db.Audit(t, a.Cluster, pod)
			for _, client := range pod.Spec.Containers[1:] {
				a.annotate(pod, v1alpha1.DumpContainerAnnotation+"="+client.Name)
				require.Equal(t, client.Name, a.backUp(0, client.Name, a.onlyDumps()...).Dumps[0].Container)
			}
			a.Kubectl(t, "", "delete", "pod", "db", "-n", a.namespace, "--wait=false")

			clone := a.NamespaceName(t)
			require.Equal(t, []string{"db Loaded"}, outcomes(a.restore(0, "empty", "b", clone, "--load-dumps")))
			db.Audit(t, a.Cluster, a.ReadyPod(t, clone, "app=db"))
			for _, shown := range [][]string{{"backup", "logs", "b"}, {"restore", "logs", "empty"}} {
				require.NotContains(t, a.Run(0, shown...).All(), bank.Password)
			}
		})
	}
}

var remedy = regexp.MustCompile(`Give the pod the annotation (\S+=\w+)$`)

func TestADumpStandsInForADatabaseThatCannotBePaused(t *testing.T) {
	t.Parallel()
	a := newApp(t)
	pod := bank.Postgres.Pod(t, a.namespace, "db", a.claim("data"), a.claim("log"))
	pod.Annotations[v1alpha1.MaxPauseAnnotation] = "0"
	pod = a.deploy(pod)
	stop := bank.Postgres.Open(t, a.Cluster, pod)
	a.sh(pod, "mkdir $DATA/uploads; echo logo >$DATA/uploads/logo")
	// The bank's writer waits for the disk, and on a busy one a copy can fit between two of its writes.
	a.sh(pod, testenv.Nap+"(while :; do echo '#' >>$DATA/db/postgresql.auto.conf; nap 0.01; done) >/dev/null 2>&1 &")

	torn := a.backUpChanging(3, "torn").Volumes[0]
	require.Regexp(t, remedy, torn.Message)
	a.annotate(pod, remedy.FindStringSubmatch(torn.Message)[1])
	for _, v := range a.backUpChanging(0, "dumped").Volumes {
		require.Equal(t, v1alpha1.ConsistencyDumped, v.Consistency)
		require.Equal(t, []string{"db"}, v.DumpedPaths)
	}
	stop()

	clone := a.NamespaceName(t)
	report := a.restore(0, "clone", "dumped", clone)
	restored := a.ReadyPod(t, clone, "app=db")
	require.Equal(t, []string{restored.Name + " Loaded"}, outcomes(report))
	bank.Postgres.Audit(t, a.Cluster, restored)
	require.Equal(t, "logo", a.sh(restored, "cat $DATA/uploads/logo"))

	t.Log("a password that is stale fails the dump")
	a.await(a.namespace, "db", `PGPASSWORD=$POSTGRES_PASSWORD psql -U teller bank -c "ALTER ROLE teller PASSWORD 'changed'"`)
	failed := a.backUp(3, "stale", a.onlyDumps()...).Dumps[0]
	require.NoError(t, testenv.Matches("cannot sign in as a superuser.*password authentication failed", failed.Message))
	require.NotContains(t, failed.Message, bank.Password)
}
