package backup

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/data/quiesce"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
	"cofferdam.dev/cofferdam/test/testenv"
)

// site is a namespace to back up, and a repository.
type site struct {
	*testenv.Cluster
	t         *testing.T
	env       run.Env
	namespace string
}

func newSite(t *testing.T, c *testenv.Cluster) site {
	cluster, err := kube.New(c.REST)
	require.NoError(t, err)
	return site{c, t, run.Env{Cluster: cluster, Repo: repositorytest.New(t), Namespace: "cofferdam-none", ClusterName: "lab"}, c.Namespace(t)}
}

func (s site) create(manifest string) {
	s.t.Helper()
	s.Kubectl(s.t, manifest, "create", "--validate=false", "-n", s.namespace, "-f", "-")
}

func (s site) newBackup() *v1alpha1.Backup {
	b := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: testenv.Name("backup")}}
	b.Spec.IncludedNamespaces = []string{s.namespace}
	return b
}

// run returns the report, and the JSON of each object at its resource's first version, by resource/name.
func (s site) run(b *v1alpha1.Backup, want v1alpha1.Phase) (*v1alpha1.Report, map[string]string) {
	s.t.Helper()
	ctx := s.t.Context()
	report, err := Run(ctx, s.env, b)
	require.NoError(s.t, err)
	require.Equal(s.t, want, b.Status.Phase, "%+v", report)
	stored, err := archive.OpenBackup(ctx, s.env.Repo, b.Name)
	require.NoError(s.t, err)
	resources, _, err := stored.Inventory(ctx)
	require.NoError(s.t, err)
	objects := map[string]string{}
	for _, resource := range resources {
		require.NoError(s.t, stored.Read(ctx, resource, resource.Versions[0], nil, func(obj kube.Object) error {
			objects[resource.Plural+"/"+obj.Name] = strings.Clone(obj.JSON)
			return nil
		}))
	}
	return report, objects
}

func TestOneBadPartDoesNotCostTheRest(t *testing.T) {
	t.Parallel()
	plane := testenv.NewControlPlane(t)
	for _, c := range []struct {
		name string
		test func(site)
	}{{"a schedule's namespace is gone", namespaceIsGone}, {"a conversion webhook is down", conversionIsDown}, {"metrics are down", metricsAreDown}} {
		t.Run(c.name, func(t *testing.T) { c.test(newSite(t, plane.Cluster)) })
	}
}

func namespaceIsGone(s site) {
	t := s.t
	s.create(`{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`)
	b := s.newBackup()
	b.Spec.IncludedNamespaces = append(b.Spec.IncludedNamespaces, "deleted")
	_, err := Run(t.Context(), s.env, b.DeepCopy())
	require.True(t, badinput.Is(err), "a person's typo: %v", err)

	b.Labels = map[string]string{v1alpha1.ScheduleLabel: "nightly"}
	b.Spec.IncludedResources = []string{"configmaps", "uninstalled.example.com"}
	b.Spec.OrderedResources = map[string]string{"uninstalled.example.com": "a/b"}
	nothingLeft := b.DeepCopy()
	report, objects := s.run(b, v1alpha1.PhaseCompleted)
	require.Contains(t, objects, "configmaps/settings")
	require.Regexp(t, `(?s)"deleted".*"uninstalled.example.com"`, strings.Join(report.Warnings, "\n"))

	nothingLeft.Name, nothingLeft.Spec = "nothing", v1alpha1.BackupSpec{}
	nothingLeft.Spec.IncludedNamespaces, nothingLeft.Spec.IncludeClusterResources = []string{"deleted"}, new(true)
	_, err = Run(t.Context(), s.env, nothingLeft)
	require.ErrorContains(t, err, `"deleted"`)
}

func conversionIsDown(s site) {
	const schema = `served: true, schema: {openAPIV3Schema: {type: object}}`
	s.create(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}, spec: {
  group: example.com, scope: Namespaced, names: {kind: Widget, plural: widgets},
  versions: [{name: v1, storage: true, ` + schema + `}, {name: v2, storage: false, ` + schema + `}, {name: v3, storage: false, ` + schema + `}],
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1:1/"}}}}}`)
	s.Kubectl(s.t, "", "wait", "--for=condition=Established", "crd/widgets.example.com")
	s.create(`{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}}`)
	report, objects := s.run(s.newBackup(), v1alpha1.PhaseCompleted)
	require.Contains(s.t, objects["widgets/w"], `"example.com/v1"`)
	require.Contains(s.t, strings.Join(report.Warnings, "\n"), "conversion webhook")
}

func metricsAreDown(s site) {
	takeDown := func(group string) {
		s.create(`{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1beta1.` + group + `}, spec: {
  group: ` + group + `, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100, service: {namespace: none, name: none}}}`)
		testenv.Eventually(s.t, func() error {
			catalog, err := s.env.Cluster.Discover(s.t.Context())
			if err != nil {
				return err
			}
			return testenv.Matches(group, strings.Join(catalog.Unavailable, " "))
		})
	}
	takeDown("metrics.k8s.io")
	report, _ := s.run(s.newBackup(), v1alpha1.PhaseCompleted)
	require.Contains(s.t, strings.Join(report.Warnings, "\n"), "metrics.k8s.io")
	takeDown("stores.example.org")
	s.run(s.newBackup(), v1alpha1.PhasePartiallyFailed)
}

const stoppable = `apiVersion: v1
kind: List
items:
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data, annotations: {cofferdam.dev/unfilled: earlier}}
  spec: {storageClassName: none, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}},
    dataSource: {apiGroup: snapshot.storage.k8s.io, kind: VolumeSnapshot, name: cofferdam-snapshot-0}}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db}
  spec: {replicas: 3, persistentVolumeClaimRetentionPolicy: {whenScaled: Delete}, selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}, spec: &pod {
    nodeSelector: {runs: nowhere}, containers: [{name: main, image: "busybox:lab"}], volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]}}}
- {apiVersion: apps/v1, kind: DaemonSet, metadata: {name: agent}, spec: {selector: {matchLabels: {app: agent}}, template: {metadata: {labels: {app: agent}}, spec: *pod}}}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: mail}, spec: {schedule: "0 0 29 2 *", jobTemplate: {spec: {template: {spec: {<<: *pod, restartPolicy: Never}}}}}}
- {apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: *pod}`

func TestWhatAKilledRestoreLeftStaysOutOfABackup(t *testing.T) {
	t.Parallel()
	testenv.Need(t, testenv.Controllers)
	s := newSite(t, testenv.Shared(t))
	s.create(stoppable)
	cluster, err := kube.New(s.REST)
	require.NoError(t, err)
	workloads, err := quiesce.Plan(t.Context(), cluster, operators.Builtin(), s.namespace, []string{"data"})
	require.NoError(t, err)
	require.NoError(t, workloads.Stop(t.Context()))
	// A claim that --replace-lost has deleted, and not yet made again.
	old := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: testenv.Name("old")}, Spec: corev1.PersistentVolumeSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, Capacity: corev1.ResourceList{"storage": resource.MustParse("1Mi")},
		PersistentVolumeSource:        corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "none", VolumeHandle: "none"}},
		PersistentVolumeReclaimPolicy: corev1.PersistentVolumeReclaimRetain, StorageClassName: testenv.Name("none"),
	}}
	old, err = s.Client.CoreV1().PersistentVolumes().Create(t.Context(), old, metav1.CreateOptions{})
	require.NoError(t, err)
	t.Cleanup(func() {
		_ = s.Client.CoreV1().PersistentVolumes().Delete(context.Background(), old.Name, metav1.DeleteOptions{})
	})
	s.Kubectl(t, "", "create", "configmap", "unfinished", "--from-literal=a=b", "--field-manager=cofferdam-restore", "-n", s.namespace)
	s.create(`{apiVersion: v1, kind: Secret, type: cofferdam.dev/lost-claim, metadata: {name: cofferdam-lost-0, labels: {cofferdam.dev/temporary: "true"}},
  stringData: {replacement.json: '{"backup": "earlier", "oldVolume": {"metadata": {"uid": "` + string(old.UID) + `"}, "spec": {"persistentVolumeReclaimPolicy": "Delete"}},
    "claim": {"metadata": {"name": "lost", "annotations": {"cofferdam.dev/replaces": "uid"}}}}'}}`)

	report, objects := s.run(s.newBackup(), v1alpha1.PhasePartiallyFailed)
	for name, text := range objects {
		require.NotRegexp(t, "cofferdam[.-]", text, name)
	}
	field := func(name, path string) string { return kube.ParseObject(objects[name]).Get(path).String() }
	require.Equal(t, "3", field("statefulsets/db", "spec.replicas"))
	require.Equal(t, "Delete", field("statefulsets/db", "spec.persistentVolumeClaimRetentionPolicy.whenScaled"))
	require.Equal(t, "false", field("cronjobs/mail", "spec.suspend"))
	require.JSONEq(t, `{"runs": "nowhere"}`, field("daemonsets/agent", "spec.template.spec.nodeSelector"))
	require.Equal(t, "main", field("pods/bare", "spec.containers.0.name"))
	require.Contains(t, objects, "persistentvolumeclaims/lost")
	require.Len(t, report.Volumes, 2)
	for _, volume := range report.Volumes {
		require.Equal(t, v1alpha1.ReasonIncomplete, volume.Reason, volume.Claim)
	}

	withVolumes := s.newBackup()
	withVolumes.Spec.IncludedClusterScopedResources = []string{"persistentvolumes"}
	_, objects = s.run(withVolumes, v1alpha1.PhasePartiallyFailed)
	require.Equal(t, "Delete", field("persistentvolumes/"+old.Name, "spec.persistentVolumeReclaimPolicy"))
}

func TestADrillsVolumesStayOutOfABackup(t *testing.T) {
	for namespace, skipped := range map[string]bool{"cofferdam-drill-abcdef-shop": true, "shop": false} {
		_, skip := passOver(kube.PersistentVolumes, kube.ParseObject(`{"metadata":{"name":"v"},"spec":{"claimRef":{"namespace":"`+namespace+`","name":"data"}}}`))
		require.Equal(t, skipped, skip, namespace)
	}
}

func TestAClaimsExclusionsAddToTheBackupsAndATypoCostsNoData(t *testing.T) {
	v := liveVolume("data")
	v.claim.Annotations = map[string]string{excludeAnnotation: "cache, **/*.{tmp,bak}\nlogs/[,*,"}
	v.planExclusions([]string{"scratch"})
	require.Equal(t, []string{"scratch", "cache", "**/*.{tmp,bak}"}, v.exclude)
	require.Len(t, v.result.Warnings, 2)
}

func TestARestoreThatBeginsDuringACaptureEndsIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.Shared(t))
	r, v := &execution{env: s.env}, &volume{claim: s.CreateClaim(t, testenv.Claim(s.namespace, "data", "none"))}
	require.NoError(t, r.unlessOverwritten(t.Context(), []*volume{v}, func(context.Context) error { return nil }))
	for _, slow := range []bool{true, false} {
		require.ErrorIs(t, r.unlessOverwritten(t.Context(), []*volume{v}, func(ctx context.Context) error {
			s.Kubectl(t, "", "label", "--overwrite", "-n", s.namespace, "pvc/data", mark.Overwriting+"=cofferdam")
			if slow {
				<-ctx.Done()
			}
			return ctx.Err()
		}), errOverwritten)
	}
}

func TestARestoreInPlaceThatNeverEndsFailsOnlyItsClaims(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.Shared(t))
	s.env.Patience, s.env.Namespace = time.Second, s.NamespaceName(t)
	require.NoError(t, mover.EnsureNamespace(t.Context(), s.Client, s.env.Namespace))
	restore := lease.New(s.Client, s.env.Home(), repository.Run{Kind: v1alpha1.RestoreKind, Name: "endless", UID: "endless"})
	require.NoError(t, restore.Acquire(t.Context()))
	defer func() { require.NoError(t, restore.Release()) }()
	require.NoError(t, restore.Reserve(t.Context(), []string{s.namespace}))
	class := testenv.Name("static")
	s.LocalVolume(t, s.Nodes(t)[0], class)
	claim := testenv.Claim(s.namespace, "data", class)
	claim.Labels = map[string]string{mark.Overwriting: s.env.Home()}
	s.CreateClaim(t, claim)
	s.Kubectl(t, "", "-n", s.namespace, "wait", "pvc/data", "--for=jsonpath={.status.phase}=Bound", "--timeout=3m")
	s.create("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}")

	report, objects := s.run(s.newBackup(), v1alpha1.PhasePartiallyFailed)
	require.Contains(t, objects, "configmaps/settings")
	require.Contains(t, report.Volumes[0].Message, "a restore in place has not finished")
}

func TestAForgedSecretNamesNoOtherNamespace(t *testing.T) {
	t.Parallel()
	s := newSite(t, testenv.Shared(t))
	const form = `{apiVersion: v1, kind: Secret, type: cofferdam.dev/%s, metadata: {name: %[1]s, labels: {cofferdam.dev/temporary: "true"}}, stringData: {%s: '%s'}}`
	s.create(fmt.Sprintf(form, "stopped-pod", "pod.json", `{"metadata": {"name": "spy", "namespace": "mine", "namespace": "kube-system"}}`))
	s.create(fmt.Sprintf(form, "lost-claim", mark.LostClaimKey, `{"claim": {"metadata": {"name": "garbled"}, "spec": 1}}`))
	_, objects := s.run(s.newBackup(), v1alpha1.PhaseCompleted)
	require.Contains(t, objects["pods/spy"], s.namespace)
	require.NotContains(t, objects["pods/spy"], "kube-system")
}
