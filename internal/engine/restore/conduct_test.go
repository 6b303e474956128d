package restore_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/test/testenv"
)

func isWrite(request *http.Request) bool {
	return request.Method != http.MethodGet && !strings.HasSuffix(request.URL.Path, "accessreviews") && request.URL.Query().Get("dryRun") == ""
}

func TestDryRunWritesNothingAndForetellsTheRestore(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.source.create(documents(widgetCRD, widget, configMap("same", "v"), configMap("missing", "v"),
		"apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: app}",
		"apiVersion: v1\nkind: Pod\nmetadata: {name: needs-account}\nspec: {serviceAccountName: app, containers: [{name: c, image: app}]}",
		"apiVersion: v1\nkind: Pod\nmetadata: {name: privileged}\nspec: {hostPID: true, containers: [{name: c, image: app}]}"))
	const secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: db, namespace: $ns}\nstringData: {password: %s, user: admin}"
	s.source.kubectl(fmt.Sprintf(secret, "saved-password"), "apply", "-f", "-")
	s.backup()
	var writes atomic.Int64
	target := s.target.through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if isWrite(request) {
			writes.Add(1)
		}
		return next.RoundTrip(request)
	})
	target.preview().is(v1alpha1.PhaseCompleted).expect("configmaps/$ns/same", created, "")

	s.target.create(documents("apiVersion: v1\nkind: Namespace\nmetadata: {name: $ns, labels: {pod-security.kubernetes.io/enforce: baseline}}", configMap("same", "v")))
	s.target.kubectl(fmt.Sprintf(secret, "live-password"), "apply", "-f", "-")
	s.target.await("serviceaccounts/$ns/default", nil)
	diff := target.preview(updating).expect("secrets/$ns/db", updated, "").Diff
	require.Contains(t, diff, "-  password: (hidden, before)")
	require.NotRegexp(t, `saved-password|live-password|c2F2ZWQ|bGl2ZS1|YWRtaW4`, diff)
	preview := target.preview().is(v1alpha1.PhasePartiallyFailed)
	require.Contains(t, preview.expect("pods/$ns/privileged", failed, v1alpha1.ReasonRefused).Message, "PodSecurity")
	require.Zero(t, writes.Load())
	restores, err := s.repo.Restores(t.Context())
	require.NoError(t, err)
	require.Empty(t, restores)

	actual := s.target.tryRestore().is(v1alpha1.PhasePartiallyFailed)
	for _, foretold := range preview.Report.Objects {
		actual.expect(foretold.String(), foretold.Outcome, foretold.Reason)
	}
}

func TestInterruptedRestoreResumes(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.source.create(widgetCRD)
	refs := s.source.randomGraph(rand.New(rand.NewPCG(7, 7)), 30)
	s.backup()

	var name string
	for attempt := range 4 {
		ctx, cancel := context.WithCancel(t.Context())
		var writes atomic.Int64
		env := s.target.through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
			response, err := next.RoundTrip(request)
			if err == nil && isWrite(request) && response.StatusCode < http.StatusMultipleChoices && writes.Add(1) == 13 {
				cancel()
			}
			return response, err
		}).env()
		r := &v1alpha1.Restore{Spec: v1alpha1.RestoreSpec{BackupName: "b", MaxConcurrency: 2}}
		plan, err := restore.NewPlan(ctx, env, r)
		require.NoError(t, err)
		_, err = plan.Apply(ctx)
		cancel()
		require.ErrorIs(t, err, context.Canceled)
		require.Equal(t, v1alpha1.PhaseCancelled, r.Status.Phase)
		if attempt > 0 {
			require.Equal(t, name, r.Name)
		}
		name = r.Name
	}
	result := s.target.restore()
	require.Equal(t, name, result.name)
	require.Zero(t, result.RunStatus.Warnings)
	s.requireSame(refs)

	kept, err := archive.OpenRestore(t.Context(), s.repo, name)
	require.NoError(t, err)
	report, err := kept.Report(t.Context())
	require.NoError(t, err)
	require.Equal(t, result.Report.Objects, report.Objects)
	require.Len(t, report.Objects, len(s.stored("b")))

	again := &v1alpha1.Restore{Spec: v1alpha1.RestoreSpec{BackupName: "b"}}
	again.Name = name
	_, err = restore.NewPlan(t.Context(), s.target.env(), again)
	require.True(t, badinput.Is(err), "a finished restore's name is refused: %v", err)
}

func TestConcurrencyIsCapped(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.source.manyConfigMaps(40)
	s.backup()
	var mu sync.Mutex
	var inFlight, peak int
	count := func(delta int) {
		mu.Lock()
		defer mu.Unlock()
		inFlight += delta
		peak = max(peak, inFlight)
	}
	s.target.through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		count(1)
		defer count(-1)
		return next.RoundTrip(request)
	}).restore(func(spec *v1alpha1.RestoreSpec) { spec.MaxConcurrency = 3 })
	require.LessOrEqual(t, peak, 3)
	require.Greater(t, peak, 1)
}

const adminBinding = `apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: $ns-admin}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: User, name: $ns}]`

func TestPriorityAndFairnessSlowsTheRestoreDown(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	const objects = 300
	s.source.manyConfigMaps(objects)
	s.backup()
	s.target.create(documents(adminBinding, `apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: $ns}
spec: {type: Limited, limited: {nominalConcurrencyShares: 1, borrowingLimitPercent: 0, limitResponse: {type: Reject}}}`, `apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: $ns}
spec:
  matchingPrecedence: 2
  priorityLevelConfiguration: {name: $ns}
  rules: [{subjects: [{kind: User, user: {name: $ns}}], resourceRules: [{verbs: [create], apiGroups: [""], resources: [configmaps], namespaces: ["*"]}]}]`))
	s.target.await("flowschemas.flowcontrol.apiserver.k8s.io/$ns", has("status.conditions.0.status", "False"))

	var rejected atomic.Int64
	s.target.as("$ns").through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		response, err := next.RoundTrip(request)
		if err == nil && response.StatusCode == http.StatusTooManyRequests {
			rejected.Add(1)
		}
		return response, err
	}).restore()
	require.Positive(t, rejected.Load())
	require.Less(t, rejected.Load(), int64(objects), "most creates got through at the first try")
}

func TestPassingFaultsAreRetried(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.source.manyConfigMaps(12)
	var tried sync.Map
	flaky := func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if !strings.HasSuffix(request.URL.Path, "/configmaps") {
			return next.RoundTrip(request)
		}
		tries, _ := tried.LoadOrStore(request.Method, new(atomic.Int64))
		switch tries.(*atomic.Int64).Add(1) {
		case 1:
			return statusResponse(request, http.StatusServiceUnavailable, "ServiceUnavailable"), nil
		case 2: // the server does the work, and its answer is lost
			if response, err := next.RoundTrip(request); err == nil {
				_ = response.Body.Close()
			}
			return nil, http.ErrServerClosed
		}
		return next.RoundTrip(request)
	}
	s.source.through(flaky).tryBackup("b").is(v1alpha1.PhaseCompleted)
	s.target.through(flaky).restore()
	s.target.await("configmaps/$ns", has("items.#", "13"))
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		tries, fired := tried.Load(method)
		require.True(t, fired, method)
		require.Greater(t, tries.(*atomic.Int64).Load(), int64(2), "both faults must have hit a %s", method)
	}
}

func TestEachResourceIsListedOnce(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for i := range 3 {
		s.source.create(fmt.Sprintf("apiVersion: v1\nkind: Namespace\nmetadata: {name: $ns-%d}", i))
	}
	var lists sync.Map
	s.source.through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if query := request.URL.Query(); query.Has("limit") && !query.Has("continue") {
			resource := request.URL.Path
			if _, again := lists.LoadOrStore(resource, true); again || strings.Contains(resource, s.ns+"-") {
				t.Errorf("%s is listed again, or for one namespace", resource)
			}
		}
		return next.RoundTrip(request)
	}).tryBackup("b", func(spec *v1alpha1.BackupSpec) { spec.IncludedNamespaces = []string{s.ns + "*"} }).is(v1alpha1.PhaseCompleted)
	_, listed := lists.Load("/api/v1/configmaps")
	require.True(t, listed)
}

func TestNamespaceAdministrator(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	const binding = `apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenant}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: admin}
subjects: [{kind: User, name: $ns}]`
	s.source.create(documents(binding, configMap("settings", "v"), "apiVersion: v1\nkind: LimitRange\nmetadata: {name: limits}\nspec: {limits: []}"))
	tenant := s.source.as("$ns")
	testenv.Eventually(t, func() error {
		_, err := tenant.Get(t.Context(), s.source.path("configmaps/$ns/settings"))
		return err
	})

	err := tenant.tryBackup("all").err
	require.ErrorContains(t, err, "missing RBAC")
	require.ErrorContains(t, err, "--exclude-resources")
	tenant.tryBackup("b", func(spec *v1alpha1.BackupSpec) { spec.IncludedResources = []string{"cm", "limits"} }).is(v1alpha1.PhaseCompleted)

	s.source.kubectl("", "-n", "$ns", "delete", "configmap", "settings")
	require.ErrorContains(t, tenant.tryRestore().err, "missing RBAC: this user may not restore limitranges;")
	s.source.lacks("configmaps/$ns/settings")
	tenant.restore(func(spec *v1alpha1.RestoreSpec) { spec.ExcludedResources = []string{"limits"} }).expect("configmaps/$ns/settings", created, "")
}

func TestNamespaceThatIsBeingDeletedIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.source.create(configMap("settings", "v"))
	s.backup()
	old := s.source.get("namespaces/$ns").UID()
	require.NoError(t, s.source.Typed.CoreV1().RESTClient().Delete().AbsPath(s.source.path("namespaces/$ns")).Do(t.Context()).Error())

	s.source.restore().expect("configmaps/$ns/settings", created, "")
	s.source.await("namespaces/$ns", func(namespace kube.Object) bool { return namespace.UID() != old && !namespace.Deleting() })
}

func TestARepeatedRestoreStopsTryingToCreateWhatExists(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.source.manyConfigMaps(60)
	s.backup()
	s.target.restore()
	require.NoError(t, s.target.Delete(t.Context(), s.target.path("configmaps/$ns/c-0059")))
	var creates atomic.Int64
	again := s.target.through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if isWrite(request) && strings.HasSuffix(request.URL.Path, "/configmaps") {
			creates.Add(1)
		}
		return next.RoundTrip(request)
	}).restore(oneAtATime)
	again.expect("configmaps/$ns/c-0058", v1alpha1.OutcomeUnchanged, "")
	again.expect("configmaps/$ns/c-0059", created, "")
	require.EqualValues(t, 32+1, creates.Load())
}
