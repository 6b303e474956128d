package restore_test

import (
	"cmp"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
	"cofferdam.dev/cofferdam/test/testenv"
)

// The tests share two control planes: they back up from the first, and the second has
// nothing of theirs until they restore into it.
var planes [2]*testenv.ControlPlane

var startPlanes = sync.OnceValue(func() error {
	var group errgroup.Group
	for i := range planes {
		group.Go(func() (err error) {
			planes[i], err = testenv.StartControlPlane(testenv.ControlPlaneOptions{})
			return err
		})
	}
	return group.Wait()
})

func TestMain(m *testing.M) {
	status := m.Run()
	for _, plane := range planes {
		if plane != nil {
			if err := plane.Stop(); err != nil {
				log.Print(err)
			}
		}
	}
	os.Exit(status)
}

// scene is one test's share of the two clusters. In manifests and names, $ns stands for its
// namespace, which also makes cluster-scoped names and API groups its own.
type scene struct {
	t              *testing.T
	ns             string
	source, target *side
	repo           *repository.Repository
}

type side struct {
	*kube.Cluster
	scene   *scene
	plane   *testenv.ControlPlane
	catalog *kube.Catalog
	// home is Cofferdam's namespace, if it is not the usual one.
	home string
}

func newScene(t *testing.T) *scene {
	t.Helper()
	testenv.Need(t, testenv.Controllers)
	require.NoError(t, startPlanes())
	s := &scene{t: t, ns: testenv.Name("app"), repo: repositorytest.New(t)}
	s.source, s.target = s.connect(planes[0], planes[0].REST, nil), s.connect(planes[1], planes[1].REST, nil)
	s.source.create("apiVersion: v1\nkind: Namespace\nmetadata: {name: $ns, labels: {team: blue}}")
	s.source.await("serviceaccounts/$ns/default", nil)
	s.source.await("configmaps/$ns/kube-root-ca.crt", nil)
	return s
}

func (s *scene) connect(plane *testenv.ControlPlane, base *rest.Config, edit func(*rest.Config)) *side {
	config := rest.CopyConfig(base)
	if edit != nil {
		edit(config)
	}
	cluster, err := kube.New(config)
	require.NoError(s.t, err)
	return &side{Cluster: cluster, scene: s, plane: plane, catalog: &kube.Catalog{}}
}

func (s *scene) expand(text string) string { return strings.ReplaceAll(text, "$ns", s.ns) }

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// through returns the same cluster, reached through a function that can watch or fail requests.
func (c *side) through(intercept func(*http.Request, http.RoundTripper) (*http.Response, error)) *side {
	return c.scene.connect(c.plane, c.REST, func(config *rest.Config) {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper {
			return roundTripper(func(request *http.Request) (*http.Response, error) { return intercept(request, next) })
		})
	})
}

// as returns the same cluster, seen by another user.
func (c *side) as(user string) *side {
	return c.scene.connect(c.plane, c.REST, func(config *rest.Config) { config.Impersonate.UserName = c.scene.expand(user) })
}

func (c *side) env() run.Env {
	return run.Env{Cluster: c.Cluster, Repo: c.scene.repo, Namespace: cmp.Or(c.home, "cofferdam"), ClusterName: "test"}
}

func (c *side) resource(find func(*kube.Catalog) (kube.Resource, bool)) (resource kube.Resource) {
	t := c.scene.t
	t.Helper()
	testenv.Eventually(t, func() (err error) {
		var served bool
		if resource, served = find(c.catalog); served {
			return nil
		}
		c.catalog, err = c.Discover(t.Context())
		require.NoError(t, err)
		return errors.New("the resource is not served")
	})
	return resource
}

// create sends each YAML document as the manager "author", and returns the last object.
func (c *side) create(manifests string) (last kube.Object) {
	t := c.scene.t
	t.Helper()
	for document := range strings.SplitSeq(c.scene.expand(manifests), "\n---\n") {
		obj := &unstructured.Unstructured{}
		require.NoError(t, yaml.Unmarshal([]byte(document), obj))
		kind := obj.GroupVersionKind()
		resource := c.resource(func(catalog *kube.Catalog) (kube.Resource, bool) { return catalog.FindKind(kind.GroupKind()) })
		if resource.Namespaced && obj.GetNamespace() == "" {
			obj.SetNamespace(c.scene.ns)
		}
		body, err := obj.MarshalJSON()
		require.NoError(t, err)
		last, err = c.Create(t.Context(), resource.Path(kind.Version, obj.GetNamespace(), ""), body, kube.WriteOptions{Manager: "author"})
		require.NoError(t, err, document)
	}
	return last
}

// path resolves resource[/namespace][/name]; a namespaced collection has two parts.
func (c *side) path(ref string) string {
	c.scene.t.Helper()
	parts := append(strings.Split(c.scene.expand(ref), "/"), "", "")
	resource := c.resource(func(catalog *kube.Catalog) (kube.Resource, bool) {
		return catalog.Find(schema.ParseGroupResource(parts[0]))
	})
	if resource.Namespaced {
		return resource.Path(resource.Versions[0], parts[1], parts[2])
	}
	return resource.Path(resource.Versions[0], "", parts[1])
}

func (c *side) get(ref string) kube.Object {
	c.scene.t.Helper()
	obj, err := c.Get(c.scene.t.Context(), c.path(ref))
	require.NoError(c.scene.t, err, ref)
	return obj
}

func (c *side) lacks(ref string) {
	c.scene.t.Helper()
	_, err := c.Get(c.scene.t.Context(), c.path(ref))
	require.True(c.scene.t, apierrors.IsNotFound(err), "%s: %v", ref, err)
}

func (c *side) list(ref string) []kube.Object {
	c.scene.t.Helper()
	objects, err := c.ListAll(c.scene.t.Context(), c.path(ref))
	require.NoError(c.scene.t, err)
	return objects
}

// await waits until an object, or a collection's list, exists and is as wanted.
func (c *side) await(ref string, wanted func(kube.Object) bool) (obj kube.Object) {
	c.scene.t.Helper()
	path := c.path(ref)
	testenv.Eventually(c.scene.t, func() (err error) {
		if obj, err = c.Get(c.scene.t.Context(), path); err == nil && wanted != nil && !wanted(obj) {
			return fmt.Errorf("%s is not as wanted: %s", ref, obj.JSON)
		}
		return err
	})
	return obj
}

func has(path, value string) func(kube.Object) bool {
	return func(obj kube.Object) bool { return obj.Get(path).String() == value }
}

// patch merges YAML into an object, or into the subresource that follows its name.
func (c *side) patch(ref, subresource, patch string) kube.Object {
	t := c.scene.t
	t.Helper()
	body, err := yaml.YAMLToJSON([]byte(c.scene.expand(patch)))
	require.NoError(t, err)
	obj, err := c.Patch(t.Context(), c.path(ref)+subresource, types.MergePatchType, body, kube.WriteOptions{Manager: "editor"})
	require.NoError(t, err)
	return obj
}

func (c *side) kubectl(stdin string, args ...string) string {
	c.scene.t.Helper()
	for i := range args {
		args[i] = c.scene.expand(args[i])
	}
	return c.plane.Kubectl(c.scene.t, c.scene.expand(stdin), args...)
}

// outcome is how a run ended.
type outcome struct {
	scene *scene
	v1alpha1.RunStatus
	*v1alpha1.Report
	name string
	err  error
}

func (c *side) tryBackup(name string, edits ...func(*v1alpha1.BackupSpec)) outcome {
	b := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: name}}
	b.Spec.IncludedNamespaces, b.Spec.SkipVolumeData = []string{c.scene.ns}, true
	for _, edit := range edits {
		edit(&b.Spec)
	}
	report, err := backup.Run(c.scene.t.Context(), c.env(), b)
	return outcome{c.scene, b.Status.RunStatus, report, name, err}
}

// backup makes the backup "b" of the scene's namespace.
func (s *scene) backup(edits ...func(*v1alpha1.BackupSpec)) outcome {
	s.t.Helper()
	return s.source.tryBackup("b", edits...).is(v1alpha1.PhaseCompleted)
}

func (s *scene) stored(name string) (refs []string) {
	s.t.Helper()
	b, err := archive.OpenBackup(s.t.Context(), s.repo, name)
	require.NoError(s.t, err)
	require.NoError(s.t, b.List(s.t.Context(), func(ref v1alpha1.ObjectRef) error {
		refs = append(refs, strings.ReplaceAll(ref.String(), s.ns, "$ns"))
		return nil
	}))
	return refs
}

func (c *side) run(dryRun bool, edits []func(*v1alpha1.RestoreSpec)) outcome {
	ctx := c.scene.t.Context()
	r := &v1alpha1.Restore{Spec: v1alpha1.RestoreSpec{BackupName: "b"}}
	for _, edit := range edits {
		edit(&r.Spec)
	}
	var report *v1alpha1.Report
	plan, err := restore.NewPlan(ctx, c.env(), r)
	if err == nil && dryRun {
		report, err = plan.Preview(ctx)
	} else if err == nil {
		report, err = plan.Apply(ctx)
	}
	return outcome{c.scene, r.Status.RunStatus, report, r.Name, err}
}

func (c *side) tryRestore(edits ...func(*v1alpha1.RestoreSpec)) outcome { return c.run(false, edits) }

func (c *side) restore(edits ...func(*v1alpha1.RestoreSpec)) outcome {
	c.scene.t.Helper()
	return c.tryRestore(edits...).is(v1alpha1.PhaseCompleted)
}

func (c *side) preview(edits ...func(*v1alpha1.RestoreSpec)) outcome { return c.run(true, edits) }

func updating(spec *v1alpha1.RestoreSpec) {
	spec.ExistingResourcePolicy = v1alpha1.ExistingResourceUpdate
}

func (s *scene) cloning(spec *v1alpha1.RestoreSpec) {
	spec.NamespaceMapping = map[string]string{s.ns: s.ns + "-clone"}
}

func (o outcome) is(phase v1alpha1.Phase) outcome {
	o.scene.t.Helper()
	require.NoError(o.scene.t, o.err)
	require.Equal(o.scene.t, phase, o.Phase, "failed: %#v %#v", o.with(v1alpha1.OutcomeFailed), o.Report.Volumes)
	return o
}

func (o outcome) with(wanted v1alpha1.Outcome) (results []v1alpha1.ObjectResult) {
	for _, result := range o.Report.Objects {
		if result.Outcome == wanted {
			results = append(results, result)
		}
	}
	return results
}

// expect checks one object's outcome and reason, and returns its line of the report.
func (o outcome) expect(ref string, wanted v1alpha1.Outcome, reason v1alpha1.Reason) v1alpha1.ObjectResult {
	t := o.scene.t
	t.Helper()
	for _, result := range o.Report.Objects {
		if result.String() == o.scene.expand(ref) {
			require.Equal(t, wanted, result.Outcome, "%#v", result)
			require.Equal(t, reason, result.Reason, "%#v", result)
			return result
		}
	}
	require.Failf(t, "not in the report", "%s: %+v", ref, o.Report.Objects)
	return v1alpha1.ObjectResult{}
}

const widgetCRD = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.$ns.example.com}
spec:
  group: $ns.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - {name: v1, served: true, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`

const (
	widget  = "apiVersion: $ns.example.com/v1\nkind: Widget\nmetadata: {name: w}\nspec: {size: 9007199254740993}"
	widgets = "widgets.$ns.example.com"
)

func configMap(name, value string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s}\ndata: {key: %q}", name, value)
}

func deployment(name string, replicas int, podFields string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s, labels: {app: %[1]s}}
spec:
  replicas: %[2]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: app, image: "old.example/app:1"}], %[3]s}`, name, replicas, podFields)
}

func ownedBy(owner kube.Object) string {
	return fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, uid: %s}", owner.Get("apiVersion"), owner.Get("kind"), owner.Name, owner.UID())
}

func documents(manifests ...string) string { return strings.Join(manifests, "\n---\n") }
