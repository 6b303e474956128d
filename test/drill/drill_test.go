// Package drill runs the real binary's restore drill beside the application that it was taken from.
package drill

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

// outgoing is what could disturb production if a second copy of it were stored.
const outgoing = `apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Secret, metadata: {name: spread, annotations: {replicator.example/to: "*"}}, stringData: {key: value}}
- {apiVersion: v1, kind: Service, metadata: {name: node-port}, spec: {type: NodePort, ports: [{port: 80}]}}
- {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: open}, spec: {podSelector: {}, ingress: [{}], egress: [{}]}}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: shop}
  spec: {rules: [{host: shop.example, http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: node-port, port: {number: 80}}}}]}}]}
- apiVersion: batch/v1
  kind: CronJob
  metadata: {name: mail}
  spec: {schedule: "0 0 29 2 *", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: mail, image: "busybox:lab"}]}}}}}
- {apiVersion: $ns.example.com/v1, kind: Widget, metadata: {name: w}, spec: {size: 3}}`

const definition = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.$ns.example.com}
spec:
  group: $ns.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, properties: {spec: {type: object, properties: {$field: {type: integer}}}}}}}]`

func TestMain(m *testing.M) {
	testenv.RunAtOnce(4)
	m.Run()
}

// shop is an application with a small claim and a larger one, which is backed up as "b". Their class retains volumes.
type shop struct {
	*testenv.User

	t         *testing.T
	namespace string
	pod       *corev1.Pod
}

func newShop(t *testing.T) *shop {
	u := testenv.NewUser(t)
	class := u.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer, testenv.Retaining)
	s := &shop{User: u, t: t, namespace: u.Namespace(t)}
	small, large := u.CreateClaim(t, testenv.Claim(s.namespace, "small", class)), u.CreateClaim(t, testenv.Claim(s.namespace, "large", class))
	s.pod = u.StartPod(t, testenv.IdlePod(s.namespace, "app", small, large))
	u.InPod(t, s.pod, "sh", "-ec", "echo hello >/data/small/file; dd if=/dev/urandom of=/data/large/file bs=1M count=2")
	s.kubectl("", "create", "configmap", "settings", "--from-literal", "colour=blue")
	return s
}

func (s *shop) kubectl(stdin string, args ...string) string {
	s.t.Helper()
	return s.Kubectl(s.t, strings.ReplaceAll(stdin, "$ns", s.namespace), append(args, "-n", s.namespace)...)
}

func (s *shop) backUp() {
	s.Run(0, "backup", "create", "b", "--include-namespaces", s.namespace, "--snapshot-move-data=false")
}

func (s *shop) widgets() string { return "widgets." + s.namespace + ".example.com" }

func (s *shop) define(field string) {
	s.kubectl(strings.ReplaceAll(definition, "$field", field), "apply", "-f", "-")
	s.kubectl("", "wait", "--for=condition=Established", "crd/"+s.widgets())
}

// scratch returns the scratch namespaces that stand for the shop's.
func (s *shop) scratch() []string {
	names := strings.Fields(s.Kubectl(s.t, "", "get", "namespaces", "-l", "cofferdam.dev/drill", "-o", "jsonpath={.items[*].metadata.name}"))
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasSuffix(name, s.namespace) })
}

func (s *shop) requireNoLitter() {
	s.t.Helper()
	require.Empty(s.t, s.scratch())
	require.NotRegexp(s.t, "cofferdam-drill-\\w+-"+s.namespace, s.Kubectl(s.t, "", "get", "persistentvolumes"))
	require.Empty(s.t, s.Kubectl(s.t, "", "get", "jobs,pods,secrets,leases", "-o", "name", "-n", s.Home))
}

// watchCopies returns a function that lists the copies of labelled objects that were ever stored outside the shop.
func (s *shop) watchCopies(resources ...string) (copies func() []string) {
	var stops []func() []string
	for _, name := range resources {
		resource, _ := schema.ParseResourceArg(name)
		watcher, err := s.Dynamic.Resource(*resource).Watch(s.t.Context(), metav1.ListOptions{LabelSelector: "app.kubernetes.io/part-of=" + s.namespace})
		require.NoError(s.t, err)
		seen := make(chan []string, 1)
		go func() {
			var names []string
			for event := range watcher.ResultChan() {
				if object, ok := event.Object.(metav1.Object); ok && object.GetNamespace() != s.namespace {
					names = append(names, resource.Resource+"/"+object.GetName())
				}
			}
			seen <- slices.Compact(names)
		}()
		stops = append(stops, func() []string { watcher.Stop(); return <-seen })
	}
	return func() (names []string) {
		for _, stop := range stops {
			names = append(names, stop()...)
		}
		return names
	}
}

func failures(report v1alpha1.Report) (lines []string) {
	for _, object := range report.Objects {
		if object.Outcome == v1alpha1.OutcomeFailed {
			lines = append(lines, object.Name+": "+object.Message)
		}
	}
	return lines
}

func TestADrillPassesAndDisturbsNothing(t *testing.T) {
	t.Parallel()
	driver := localvolumetest.Install(t, testenv.Shared(t))
	s := newShop(t)
	localvolumetest.Volume(t, s.Cluster, s.CreateClaim(t, testenv.Claim(s.namespace, "kept", driver.ImmediateClass(t))))
	s.define("size")
	defer s.kubectl("", "delete", "--wait=false", "crd/"+s.widgets())
	s.kubectl(outgoing, "create", "-f", "-")
	s.kubectl(outgoing, "label", "-f", "-", "app.kubernetes.io/part-of="+s.namespace)
	s.kubectl("", "label", "pod/app", "configmap/settings", "app.kubernetes.io/part-of="+s.namespace)
	s.backUp()
	s.Run(0, "backup", "verify", "b", "--read-data")
	require.Contains(t, s.Run(2, "backup", "verify", "b", "--selector", "a=b").Stderr, "add --restore")

	copies := s.watchCopies("configmaps.v1.", "secrets.v1.", "pods.v1.", "services.v1.", "networkpolicies.v1.networking.k8s.io",
		"ingresses.v1.networking.k8s.io", "cronjobs.v1.batch", "widgets.v1."+s.namespace+".example.com")
	report := testenv.Decode[struct {
		v1alpha1.Report

		Verification repository.VerifyResult
	}](t, s.Run(0, "backup", "verify", "b", "--restore", "--read-data", "-o", "json").Stdout)
	require.Greater(t, report.Verification.ReadBytes, int64(2<<20))
	require.Equal(t, []string{"configmaps/settings"}, copies())
	for _, name := range []string{"settings", "spread", "node-port", "open", "shop", "mail", "w", "app"} {
		require.True(t, slices.ContainsFunc(report.Objects, func(object v1alpha1.ObjectResult) bool {
			return object.Namespace == s.namespace && object.Name == name && object.Outcome == v1alpha1.OutcomeCreated
		}), "%s was not compared", name)
	}
	require.Len(t, report.Volumes, 3)
	for _, volume := range report.Volumes {
		if volume.Claim == "kept" {
			require.Equal(t, v1alpha1.VolumeMethodKeptSnapshot, volume.Method)
			require.Contains(t, volume.Warnings[0], "not compared")
		} else {
			require.Contains(t, volume.Message, "equal to the backup")
		}
	}
	require.NotRegexp(t, "(?m)^the storage of", strings.Join(report.Warnings, "\n"))
	require.NotRegexp(t, "cofferdam-drill-\\w+-"+s.namespace, s.Kubectl(t, "", "get", "volumesnapshotcontents"))
	s.requireNoLitter()
	require.NotContains(t, s.Run(0, "restore", "get").Stdout, "drill")

	s.define("length")
	testenv.Eventually(t, func() error {
		if widget := s.kubectl("", "get", s.widgets(), "w", "-o", "jsonpath={.spec}"); strings.Contains(widget, "size") {
			return errors.New("the new schema is not in force")
		}
		return nil
	})
	require.Equal(t, []string{"w: it comes back different from the backup in spec.size"},
		failures(s.Report(1, "backup", "verify", "b", "--restore", "--include-resources", s.widgets())))
}

// slowDrill returns a drill that has filled the small claim, and is still at the large one.
func (s *shop) slowDrill() (drill *testenv.Command, namespace string) {
	drill = s.Start("backup", "verify", "b", "--restore", "--bandwidth", "256Ki").AwaitProgress(`/small: .* in \d`)
	return drill, s.scratch()[0]
}

// claimWithFile makes a claim that no pod uses, in a class of its own.
func (s *shop) claimWithFile(name string, options ...func(*storagev1.StorageClass)) testenv.Volume {
	s.CreateClaim(s.t, testenv.Claim(s.namespace, name, s.StorageClass(s.t, storagev1.VolumeBindingImmediate, options...)))
	disk := s.VolumeOf(s.t, s.namespace, name)
	s.OnNode(s.t, disk.Node, "sh", "-ec", "echo precious >"+disk.Path+"/file")
	return disk
}

func TestADrillFindsAFileThatDiffersAndSparesSharedStorage(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	equal, changed := s.claimWithFile("equal", testenv.SharingPaths, testenv.Retaining), s.claimWithFile("changed", testenv.SharingPaths)
	s.claimWithFile("foreseen", func(class *storagev1.StorageClass) {
		class.Parameters = map[string]string{"subDir": "${pvc.metadata.name}"}
	})
	s.backUp()
	s.OnNode(t, changed.Node, "touch", changed.Path+"/newer")
	drill, namespace := s.slowDrill()
	drill.Signal(syscall.SIGSTOP)
	policies := s.Kubectl(t, "", "get", "networkpolicies", "-n", namespace, "-o", "jsonpath={.items[*].spec}")
	require.JSONEq(t, `{"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}`, policies)
	disk := s.VolumeOf(t, namespace, "small")
	// The same size and times, as a disk that corrupts data would leave it.
	s.OnNode(t, disk.Node, "sh", "-ec", fmt.Sprintf("cd %s; cp -p file ../$$; echo jello >file; touch -r ../$$ file; rm ../$$", disk.Path))

	output := drill.Signal(syscall.SIGCONT).Exits(1).Stdout
	require.Contains(t, output, "Drill of b: failed")
	require.Regexp(t, "volume "+s.namespace+"/small: .*file", output)
	require.Regexp(t, "/large .*equal to the backup", output)
	require.Regexp(t, "/foreseen: the subDir of StorageClass", output)
	s.requireNoLitter()
	for name, disk := range map[string]testenv.Volume{"equal": equal, "changed": changed} {
		require.Regexp(t, "/"+name+": .*has the storage of volume", output)
		require.Regexp(t, "the storage of claim "+name+" .* was not deleted", output)
		require.Contains(t, s.OnNode(t, disk.Node, "cat", disk.Path+"/file"), "precious")
	}
}

// withoutRightsOnVolumes returns the flag for a user who can make a drill's namespaces and claims, and cannot change a PersistentVolume.
func (s *shop) withoutRightsOnVolumes() string {
	const role = `{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $ns}, rules: [
  {apiGroups: ["*"], resources: ["*"], verbs: [get, list, watch]},
  {apiGroups: ["*"], resources: [namespaces, networkpolicies, persistentvolumeclaims, leases], verbs: ["*"]}]}`
	s.kubectl(role, "create", "-f", "-")
	s.kubectl("", "create", "clusterrolebinding", s.namespace, "--clusterrole", s.namespace, "--user", s.namespace)
	s.t.Cleanup(func() {
		ctx, rbac := context.Background(), s.Client.RbacV1()
		require.NoError(s.t, rbac.ClusterRoleBindings().Delete(ctx, s.namespace, metav1.DeleteOptions{}))
		require.NoError(s.t, rbac.ClusterRoles().Delete(ctx, s.namespace, metav1.DeleteOptions{}))
	})
	return s.As(s.namespace)
}

func TestADrillCleansUpAfterItselfAndTheDead(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.backUp()
	require.Contains(t, s.Run(1, "backup", "verify", "b", "--restore", "--include-resources", "pvc", s.withoutRightsOnVolumes()).Stdout, "must patch and delete")
	require.Empty(t, s.scratch())

	killed := s.Start("backup", "verify", "b", "--restore", "--bandwidth", "16Ki").AwaitProgress(`/small: .* in \d`)
	dead := s.scratch()
	require.Len(t, dead, 1)
	filled, filling := s.VolumeOf(t, dead[0], "small"), s.VolumeOf(t, dead[0], "large")
	testenv.Eventually(t, func() error {
		return testenv.Matches(drill.DisposableAnnotation, s.Kubectl(t, "", "get", "persistentvolume", filling.Name, "-o", "yaml"))
	})
	killed.Signal(os.Kill).Exits(-1)
	require.Regexp(t, "(?s)job.*secret", s.Kubectl(t, "", "get", "jobs,secrets", "-o", "name", "-n", s.Home))

	s.Start("backup", "verify", "b", "--restore", "--bandwidth", "16Ki").AwaitProgress(`/small: .* in \d`).Signal(os.Interrupt).Exits(1)
	require.Subset(t, dead, s.scratch(), "an interrupted drill removes its own")
	// The dead drill's movers are not where this one's would be.
	sweeper := s.In(t)
	sweeper.Home = s.NamespaceName(t)
	sweeper.Run(0, "backup", "verify", "b", "--restore", "--include-resources", "configmaps")
	// Another test's drill may have begun the sweep.
	testenv.Eventually(t, func() error {
		if left := s.scratch(); len(left) > 0 || strings.Contains(s.Kubectl(t, "", "get", "persistentvolumes"), dead[0]) {
			return fmt.Errorf("%s, or a volume of it, is left", dead)
		}
		return nil
	})
	s.requireNoLitter()
	s.OnNode(t, filled.Node, "test", "!", "-e", filled.Path, "-a", "!", "-e", filling.Path)
}
