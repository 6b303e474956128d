package operator

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/internal/setup/doctor"
	"cofferdam.dev/cofferdam/test/testenv"
)

// helm runs a line, in which CHART stands for the chart, and returns all that it printed.
func (u *user) helm(status int, format string, args ...any) string {
	u.t.Helper()
	line := strings.ReplaceAll(fmt.Sprintf(format, args...), "CHART", inCheckout(u.t, "deploy/chart"))
	stdout, stderr := u.must(status, "helm", append(strings.Fields(line), "--namespace", u.namespace)...)
	return stdout + stderr
}

// helmValues returns the flags that give the chart the user's bucket, without the key.
func (u *user) helmValues(image string) string {
	values := fmt.Sprintf("{image: %q, location: {provider: aws, objectStorage: {bucket: %s}, config: {region: %s, s3Url: %q, publicUrl: %q}}}",
		image, u.bucket.Name, u.bucket.Region, u.bucket.PodEndpoint, u.bucket.Endpoint)
	return "--values " + u.file("values.yaml", values) + " --set-file credentials=" + u.credentialsFile()
}

func installAndUpgradeWithHelm(u *user) {
	t, values := u.t, u.helmValues("cofferdam:1")
	require.Contains(t, u.helm(1, "template backup CHART %s", values), "no default key")
	require.Contains(t, u.helm(1, "template backup CHART %s --set key=k,location.cache.limt=1Gi", values), "limt")

	older := filepath.Join(t.TempDir(), "chart")
	require.NoError(t, os.CopyFS(older, os.DirFS(inCheckout(t, "deploy/chart"))))
	u.must(0, "sed", "-i", "s/name: Age$/name: Older/", filepath.Join(older, "templates", "crds.yaml"))
	u.helm(0, "install backup %s --create-namespace %s --set-file key=%s --set localStorage.enabled=true", older, values, u.file("key.txt", u.key+"\r\n"))
	require.Contains(t, u.kubectl(scheduleColumns), "Older")
	require.Equal(t, u.key, u.secret("cofferdam-key", "key"))
	location := u.kubectl("get cdlocation default -o jsonpath={.metadata.uid}")
	for _, line := range []string{"install", "uninstall", "uninstall --local-storage-only"} {
		require.Contains(t, u.exits(2, "%s", line), "belongs to the Helm release backup")
	}

	values += " --set localStorage.enabled=true"
	require.Contains(t, u.helm(1, "upgrade backup CHART %s --set key=another", values), "holds another key")
	require.Contains(t, u.helm(1, "upgrade backup CHART %s --set localStorage.directory=/mnt", values), "keep localStorage.directory")
	u.direct().ok("backup-location create main --default --encryption-key mine=key --no-secret")
	u.helm(0, "upgrade backup CHART %s --set image=cofferdam:2,location.cache.limit=1Gi", values)
	require.Equal(t, "false true", u.kubectl("get cdlocation default main -o jsonpath={..spec.default}"))
	u.ok("backup-location delete main --confirm")
	u.requireCurrentCRD()
	require.Contains(t, u.kubectl(operatorArgs), "cofferdam:2")
	require.Equal(t, location+",1Gi", u.kubectl("get cdlocation default -o jsonpath={.metadata.uid},{.spec.cache.limit}"))

	u.helm(0, "uninstall backup")
	u.requireCurrentCRD()
	require.Equal(t, "secret/cofferdam-key\n", u.kubectl("get secrets,deployments,daemonsets,cdlocation -o name"))
}

// The namespace that Helm makes is neither Cofferdam's own nor privileged, until the operator has adopted it.
func TestAHelmReleaseWorks(t *testing.T) {
	t.Parallel()
	u := newLabUser(t)
	u.cluster.InstallCRDs(t)
	u.cluster.Snapshots(t)
	u.helm(0, "install backup CHART --create-namespace --wait %s --set key=%s,crds.install=false", u.helmValues(testenv.Image(t)), u.key)
	u.kubectl("wait cdlocation/default --for=jsonpath={.status.phase}=Available --timeout=3m")
	report := u.doctor(0)
	require.Equal(t, doctor.OperatorMode, report.Mode)
	for _, name := range []doctor.Name{doctor.Namespace, doctor.Operator, doctor.Location, doctor.Bucket, doctor.Key, doctor.Image, doctor.Mover} {
		requireFound(t, report, name, doctor.OK, "")
	}
	u.requireNoLitter()
}

func TestHelmAndInstallMakeTheSameObjects(t *testing.T) {
	t.Parallel()
	u := newUser(t, testenv.Shared(t))
	credentials := u.credentialsFile()
	for name, c := range map[string]struct{ flags, values, helmFlags string }{
		"the least": {
			flags:  "--repo gs://backups --no-secret",
			values: "location: {provider: gcp, objectStorage: {bucket: backups}}\nkey: sesame",
		},
		"existing Secrets": {
			flags: "--repo s3://backups --encryption-key mine=a --credential mine=b",
			values: `location: {provider: aws, objectStorage: {bucket: backups},
  encryptionKey: {name: mine, key: a}, credential: {name: mine, key: b}}`,
		},
		"the most": {
			flags: `--repo s3://backups/prod?region=r --secret-file ` + credentials + ` --cluster-name $(A) --pull-secrets p --kubelet-dir /k
				--sa-annotations azure.workload.identity/client-id=7 --pod-labels team=true --pod-annotations prometheus.io/scrape=false,a=<b>
				--replicas 2 --concurrent-backups 3 --concurrent-restores 4 --velero-metrics --log-level warn --operator-limits memory=1Gi
				--operator-node-selector pool=x --operator-tolerations spot --operator-priority-class high --operator-env NO_PROXY=.svc,https_proxy=a:b@c.test
				--cache-limit 1Gi --movers-per-node 2 --snapshot-move-data=false
				--local-storage --local-storage-dir /mnt/x --local-storage-driver-name a.test --snapshotter-image sidecar:8`,
			helmFlags: "--api-versions snapshot.storage.k8s.io/v1 --set-file credentials=" + credentials,
			values: `
key: sesame
location: {provider: aws, objectStorage: {bucket: backups, prefix: prod}, config: {region: r},
  cache: {limit: 1Gi}, mover: {perNode: 2}, snapshotMoveData: false}
clusterName: $(A)
pullSecrets: [p]
kubeletDir: /k
serviceAccountAnnotations: {azure.workload.identity/client-id: "7"}
podLabels: {team: "true"}
podAnnotations: {prometheus.io/scrape: "false", a: <b>}
operator: {replicas: 2, concurrentBackups: 3, concurrentRestores: 4, veleroMetrics: true, logLevel: warn, resources: {limits: {memory: 1Gi}},
  nodeSelector: {pool: x}, tolerations: [{key: spot, operator: Exists}], priorityClassName: high, env: {NO_PROXY: .svc, https_proxy: "a:b@c.test"}}
localStorage: {enabled: true, directory: /mnt/x, driverName: a.test, snapshotterImage: "sidecar:8"}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			u := u.in(t).with("COFFERDAM_PASSWORD=sesame")
			printed, _ := u.must(0, "cofferdam", strings.Fields("install --dry-run --show-secrets --image cofferdam:1 "+c.flags)...)
			want := documents(t, printed)
			delete(want, "Namespace/"+u.namespace)
			require.Contains(t, want, "Deployment/cofferdam-operator")
			rendered := u.helm(0, "template backup CHART --api-versions cofferdam.dev/v1alpha1 --set image=cofferdam:1 --values %s %s", u.file("values.yaml", c.values), c.helmFlags)
			require.Equal(t, want, documents(t, rendered))
		})
	}
}

// documents returns each object as YAML in one form, by kind and name, and without Helm's mark for what it keeps.
func documents(t *testing.T, text string) map[string]string {
	t.Helper()
	all := map[string]string{}
	for document := range strings.SplitSeq("\n"+text, "\n---\n") {
		var head struct {
			Kind     string
			Metadata struct{ Name string }
		}
		require.NoError(t, yaml.Unmarshal([]byte(document), &head))
		// Whether this CRD is rendered depends on what other tests have installed.
		if head.Kind == "" || head.Metadata.Name == "snapshotmetadataservices.cbt.storage.k8s.io" {
			continue
		}
		asJSON, err := yaml.YAMLToJSONStrict([]byte(document + "\n"))
		require.NoError(t, err)
		normal, err := yaml.JSONToYAML(asJSON)
		require.NoError(t, err)
		all[head.Kind+"/"+head.Metadata.Name] = strings.Replace(string(normal), "    helm.sh/resource-policy: keep\n", "", 1)
	}
	return all
}
