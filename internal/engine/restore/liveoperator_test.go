package restore_test

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/test/testenv"
)

const (
	widgetCount      = 5
	widgetDefinition = "customresourcedefinitions.apiextensions.k8s.io/" + widgets
)

// bucketOperator gives each Widget a bucket outside the cluster, which only its status records, and
// a ConfigMap, which it knows only by its owner reference. It leaves a Widget with spec.paused alone.
type bucketOperator struct {
	cluster *side
	// careful has it add a finalizer before it makes a bucket.
	careful                   bool
	passes, buckets, children atomic.Int32
}

func runBucketOperator(c *side, careful bool) *bucketOperator {
	o := &bucketOperator{cluster: c, careful: careful}
	c.path(widgets)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for kube.Sleep(ctx, 20*time.Millisecond) == nil {
			all, _ := c.ListAll(ctx, c.scene.expand("/apis/$ns.example.com/v1/widgets"))
			for _, w := range all {
				_ = o.reconcile(ctx, w) // the next pass tries again
			}
			o.passes.Add(1)
		}
	})
	c.scene.t.Cleanup(func() { cancel(); running.Wait() })
	return o
}

func (o *bucketOperator) reconcile(ctx context.Context, w kube.Object) error {
	if w.Get("spec.paused").Bool() {
		return nil
	}
	c, options := o.cluster, kube.WriteOptions{Manager: "operator"}
	path := c.scene.expand("/apis/$ns.example.com/v1/namespaces/" + w.Namespace + "/widgets/" + w.Name)
	if o.careful && !w.Meta("finalizers.0").Exists() {
		_, err := c.Patch(ctx, path, types.MergePatchType, kube.MergePatch([]string{"example.com/bucket"}, "metadata", "finalizers"), options)
		return err
	}
	if !w.Get("status.bucket").Exists() {
		o.buckets.Add(1)
		if _, err := c.Patch(ctx, path+"/status", types.MergePatchType, kube.MergePatch("bucket-"+string(w.UID()), "status", "bucket"), options); err != nil {
			return err
		}
	}
	configMaps := kube.NamespacesPath + "/" + w.Namespace + "/configmaps"
	all, err := c.ListAll(ctx, configMaps)
	if err != nil || slices.ContainsFunc(all, func(child kube.Object) bool { return child.Meta("ownerReferences.0.uid").Str == string(w.UID()) }) {
		return err
	}
	child := fmt.Sprintf(`{"metadata": {"generateName": "%s-", "ownerReferences": [{"apiVersion": %s, "kind": "Widget", "name": %[1]q, "uid": %[3]q, "controller": true}]}}`,
		w.Name, w.Get("apiVersion").Raw, w.UID())
	if _, err = c.Create(ctx, configMaps, []byte(child), options); err == nil {
		o.children.Add(1)
	}
	return err
}

// catchUp returns once the operator has seen all that is stored now.
func (o *bucketOperator) catchUp() {
	for wanted := o.passes.Load() + 2; o.passes.Load() < wanted; {
		time.Sleep(5 * time.Millisecond)
	}
}

// watching returns the cluster as a restore sees it whose every creation of a Widget the operator notices at once.
func (o *bucketOperator) watching() *side {
	return o.cluster.through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/widgets") {
			o.catchUp()
		}
		return response, err
	})
}

// backUpWidgets has an operator in the source set some Widgets up, and backs them up without their CRD.
func (s *scene) backUpWidgets(careful bool) *bucketOperator {
	s.source.create(widgetCRD)
	o := runBucketOperator(s.source, careful)
	for i := range widgetCount {
		s.source.create(strings.Replace(widget, "name: w", fmt.Sprint("name: w", i), 1))
	}
	testenv.Eventually(s.t, func() error { return testenv.Matches(fmt.Sprint(widgetCount), fmt.Sprint(o.children.Load())) })
	s.backup(func(spec *v1alpha1.BackupSpec) { spec.IncludeClusterResources = new(false) })
	return o
}

func (s *scene) requireNothingMadeTwice(o *bucketOperator) {
	s.t.Helper()
	o.catchUp()
	require.Equal(s.t, "0 buckets, 0 ConfigMaps", fmt.Sprintf("%d buckets, %d ConfigMaps", o.buckets.Load(), o.children.Load()), "made a second time")
	for _, original := range s.source.list(widgets + "/$ns") {
		restored := s.target.get(widgets + "/$ns/" + original.Name)
		for _, field := range []string{"spec", "status", "metadata.finalizers", "metadata.annotations"} {
			require.Equal(s.t, original.Get(field).Raw, restored.Get(field).Raw, field)
		}
		require.NotContains(s.t, restored.JSON, "cofferdam")
	}
	require.NotContains(s.t, s.target.get(widgetDefinition).JSON, "cofferdam")
	for _, resource := range []string{"validatingadmissionpolicies", "validatingadmissionpolicybindings"} {
		for _, policy := range s.target.list(resource + ".admissionregistration.k8s.io") {
			require.NotContains(s.t, policy.JSON, s.ns)
		}
	}
}

func TestLiveOperatorMakesNothingTwice(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.backUpWidgets(false)
	s.target.kubectl(widgetCRD, "apply", "--server-side", "-f", "-")
	o := runBucketOperator(s.target, false)
	before := s.target.await(widgetDefinition, has(`status.conditions.#(type=="Established").status`, "True"))

	require.Zero(t, o.watching().restore().RunStatus.Warnings)
	s.requireNothingMadeTwice(o)
	after := s.target.get(widgetDefinition)
	require.Equal(t, before.Get("spec").Raw, after.Get("spec").Raw)
	require.Equal(t, before.Meta("managedFields").Raw, after.Meta("managedFields").Raw)
}

// serveWebhooks answers conversions and admission reviews as an operator does. It refuses a Widget named w0 if picky is set.
func serveWebhooks(t *testing.T, picky *atomic.Bool) (clientConfig string) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		review := kube.ParseObject(string(body))
		answer := review.Without("request").With("response.uid", review.Get("request.uid").Raw)
		if review.Get("kind").Str == "AdmissionReview" {
			known := review.Get("request.kind.version").Str == "v1"
			answer = answer.With("response.allowed", strconv.FormatBool(known && (!picky.Load() || review.Get("request.name").Str != "w0")))
		} else {
			answer = answer.With("response.result.status", `"Success"`)
		}
		for _, obj := range review.Get("request.objects").Array() {
			answer = answer.With("response.convertedObjects.-1", kube.ParseObject(obj.Raw).With("apiVersion", review.Get("request.desiredAPIVersion").Raw).JSON)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, answer.JSON)
	}))
	t.Cleanup(server.Close)
	bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return fmt.Sprintf("{url: %q, caBundle: %s}", server.URL, base64.StdEncoding.EncodeToString(bundle))
}

func widgetWebhook(clientConfig, matchPolicy string) string {
	return fmt.Sprintf(`apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: $ns}
webhooks:
- {name: widgets.example.com, admissionReviewVersions: [v1], sideEffects: None, clientConfig: %s, matchPolicy: %s,
   rules: [{apiGroups: [$ns.example.com], apiVersions: [v1], resources: [widgets], operations: [CREATE, UPDATE]}]}`, clientConfig, matchPolicy)
}

func TestLiveOperatorThatServesWebhooks(t *testing.T) {
	t.Parallel()
	for _, conversion := range []bool{false, true} {
		t.Run(fmt.Sprint("conversion=", conversion), func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.backUpWidgets(conversion)
			clientConfig, definition := serveWebhooks(t, new(atomic.Bool)), widgetCRD
			if conversion {
				definition += "\n  - {name: v1beta1, served: true, storage: false, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}" +
					"\n  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: " + clientConfig + "}}"
				defer s.target.patch(widgetDefinition, "", "spec: {conversion: {strategy: None, webhook: null}}")
			}
			s.target.create(documents(definition, widgetWebhook(clientConfig, "Equivalent")))
			o := runBucketOperator(s.target, conversion)
			require.Zero(t, o.watching().restore().RunStatus.Warnings)
			s.requireNothingMadeTwice(o)
		})
	}
}

func TestWebhookOfOneExactVersionStillJudgesACustomResource(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.backUpWidgets(false)
	picky := new(atomic.Bool)
	picky.Store(true)
	s.target.create(documents(widgetCRD, widgetWebhook(serveWebhooks(t, picky), "Exact")))
	s.target.path(widgets)
	result := s.target.tryRestore().is(v1alpha1.PhasePartiallyFailed)
	result.expect(widgets+"/$ns/w0", v1alpha1.OutcomeFailed, v1alpha1.ReasonRefused)
	result.expect(widgets+"/$ns/w1", created, "")
}

// killedAfterAWidget returns the cluster as a restore sees it that dies once a Widget has been created.
func (o *bucketOperator) killedAfterAWidget() *side {
	var dead atomic.Bool
	return o.watching().through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if dead.Load() {
			return &http.Response{StatusCode: http.StatusUnauthorized, Body: http.NoBody, Request: request}, nil
		}
		response, err := next.RoundTrip(request)
		if err == nil && response.StatusCode == http.StatusCreated && strings.HasSuffix(request.URL.Path, "/widgets") && !request.URL.Query().Has("dryRun") {
			dead.Store(true)
		}
		return response, err
	})
}

func TestLiveOperatorMakesNothingTwiceAcrossACrash(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.backUpWidgets(false)
	s.target.create(widgetCRD)
	o := runBucketOperator(s.target, false)
	require.Error(t, o.killedAfterAWidget().tryRestore().err)
	o.catchUp()
	require.Contains(t, s.target.get(widgetDefinition).JSON, "cofferdam-restore", "it died with the CRD changed")

	// The operator serves others meanwhile, and a backup sees nothing of the restore.
	s.target.create("apiVersion: v1\nkind: Namespace\nmetadata: {name: $ns-other}\n---\n" + strings.Replace(widget, "name: w", "name: w0, namespace: $ns-other", 1))
	testenv.Eventually(t, func() error {
		if o.buckets.Load() != 1 || o.children.Load() != 1 {
			return errors.New("the other Widget has not been set up, or more than it has")
		}
		return nil
	})
	o.buckets.Store(0)
	o.children.Store(0)
	s.target.tryBackup("meanwhile").is(v1alpha1.PhaseCompleted)
	s.source.restore(s.cloning, func(spec *v1alpha1.RestoreSpec) { spec.BackupName = "meanwhile" }).expect(widgetDefinition, unchanged, "")

	o.watching().restore(func(spec *v1alpha1.RestoreSpec) { spec.PreserveNodePorts = new(true) }) // another restore, and no resumption
	s.requireNothingMadeTwice(o)
}

func TestCloneDoesNotTakeTheOriginalsExternalResource(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	o := s.backUpWidgets(false)
	original, definition := s.source.get(widgets+"/$ns/w0"), s.source.get(widgetDefinition)
	result := o.watching().restore(s.cloning)
	clone := s.source.await(widgets+"/$ns-clone/w0", func(w kube.Object) bool { return w.Get("status.bucket").Exists() })
	require.NotEqual(t, original.Get("status.bucket").Str, clone.Get("status.bucket").Str)
	require.Regexp(t, "its status was left out", result.expect(widgets+"/$ns-clone/w0", created, "").Warnings)
	require.Equal(t, original.JSON, s.source.get(widgets+"/$ns/w0").JSON)
	require.Equal(t, definition.JSON, s.source.get(widgetDefinition).JSON)
	require.EqualValues(t, widgetCount, o.children.Load())
}

// recordCreations returns a cluster that notes the resource of each object created through it.
func (c *side) recordCreations() (*side, func() []string) {
	var mu sync.Mutex
	var order []string
	return c.through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if request.Method == http.MethodPost && strings.Contains(request.URL.Path, c.scene.ns+"/") {
			mu.Lock()
			order = append(order, request.URL.Path[strings.LastIndex(request.URL.Path, "/")+1:])
			mu.Unlock()
		}
		return next.RoundTrip(request)
	}), func() []string { return slices.Compact(order) }
}

func TestWhatSetsAControllerOffFollowsWhatItRefersTo(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	ingress := s.source.create(documents(
		openCRD("cert-manager.io", "Certificate"), openCRD("cert-manager.io", "CertificateRequest"), openCRD("cert-manager.io", "Issuer"),
		"apiVersion: v1\nkind: Secret\nmetadata: {name: site}",
		"apiVersion: v1\nkind: Service\nmetadata: {name: web}\nspec: {ports: [{port: 80}]}",
		"apiVersion: cert-manager.io/v1\nkind: Issuer\nmetadata: {name: ca}",
		"apiVersion: cert-manager.io/v1\nkind: CertificateRequest\nmetadata: {name: site-1}",
		"apiVersion: networking.k8s.io/v1\nkind: Ingress\nmetadata: {name: site}\nspec: {defaultBackend: {service: {name: web, port: {number: 80}}}}"))
	s.source.create("apiVersion: cert-manager.io/v1\nkind: Certificate\nmetadata: {name: site, ownerReferences: [" + ownedBy(ingress) + "]}")
	s.source.patch("certificates.cert-manager.io/$ns/site", "/status", "status: {conditions: [{type: Issuing, status: 'True'}]}")
	s.backup()

	target, order := s.target.recordCreations()
	result := target.restore()
	require.Equal(t, []string{"serviceaccounts", "secrets", "services", "issuers", "certificates", "ingresses"}, order())
	result.expect("certificaterequests.cert-manager.io/$ns/site-1", skipped, v1alpha1.ReasonTransient)
	require.False(t, s.target.get("certificates.cert-manager.io/$ns/site").Get("status").Exists())
}
