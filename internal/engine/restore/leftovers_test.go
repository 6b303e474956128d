package restore_test

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
)

func answer(request *http.Request, status int) (*http.Response, error) {
	return &http.Response{StatusCode: status, Body: http.NoBody, Request: request}, nil
}

func createsWidget(request *http.Request) bool {
	return request.Method == http.MethodPost && strings.HasSuffix(request.URL.Path, "/widgets") && !request.URL.Query().Has("dryRun")
}

func oneAtATime(spec *v1alpha1.RestoreSpec) { spec.MaxConcurrency = 1 }

func (s *scene) fences() (names []string) {
	for _, policy := range s.target.list("validatingadmissionpolicies.admissionregistration.k8s.io") {
		if strings.Contains(policy.JSON, s.ns) {
			names = append(names, policy.Name)
		}
	}
	return names
}

func TestRestoreLeavesTheProtectionOfALiveOne(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	partCRD := strings.ReplaceAll(widgetCRD, "idget", "idgetpart")
	s.source.create(documents(partCRD,
		"apiVersion: $ns.example.com/v1\nkind: Widgetpart\nmetadata: {name: part}"))
	s.backUpWidgets(false)
	s.target.create(documents(widgetCRD, partCRD))
	s.target.path("widgetparts.$ns.example.com")
	o := runBucketOperator(s.target, false)

	reached, goOn, done := make(chan struct{}), make(chan struct{}), make(chan outcome, 1)
	wait, letGo := sync.OnceFunc(func() { close(reached); <-goOn }), sync.OnceFunc(func() { close(goOn) })
	defer letGo()
	slow := o.watching().through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if createsWidget(request) {
			wait()
		}
		return next.RoundTrip(request)
	})
	go func() { done <- slow.tryRestore() }()
	select {
	case <-reached:
	case early := <-done:
		require.Fail(t, "it created no Widget", "%+v", early)
	}
	fences := s.fences()
	require.NotEmpty(t, fences)

	s.target.restore(func(spec *v1alpha1.RestoreSpec) {
		spec.IncludedResources = []string{s.expand("widgetparts.$ns.example.com")}
	})
	require.Equal(t, fences, s.fences())
	s.target.restore(func(spec *v1alpha1.RestoreSpec) {
		spec.IncludedResources, spec.NamespaceMapping = []string{s.expand(widgets)}, map[string]string{s.ns: s.ns + "-other"}
	})
	require.Contains(t, s.target.get(widgetDefinition).JSON, kube.CreationVersion)
	letGo()
	(<-done).is(v1alpha1.PhaseCompleted)
	require.Empty(t, s.fences())
	require.NotContains(t, s.target.get(widgetDefinition).JSON, "cofferdam")
}

func TestCRDGetsItsManagersBackAfterACrashBetweenTheWrites(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.backUpWidgets(false)
	s.target.kubectl(widgetCRD, "apply", "--server-side", "-f", "-")
	before := s.target.await(widgetDefinition, has(`status.conditions.#(type=="Established").status`, "True"))
	s.target.path(widgets)
	var dead atomic.Bool
	require.Error(t, s.target.through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if dead.Load() {
			return answer(request, http.StatusUnauthorized)
		}
		if request.Method == http.MethodPatch && strings.Contains(request.URL.Path, "/customresourcedefinitions/") {
			dead.Store(true)
		}
		return next.RoundTrip(request)
	}).tryRestore().err)
	s.target.patch(widgetDefinition, "", "metadata: {labels: {edited: meanwhile}}")

	s.target.restore()
	after := s.target.get(widgetDefinition)
	require.NotContains(t, after.JSON, "cofferdam")
	const applier = `managedFields.#(manager=="kubectl")`
	require.JSONEq(t, before.Meta(applier).Raw, after.Meta(applier).Raw)
	require.Contains(t, after.Meta(`managedFields.#(manager=="editor")`).Raw, "f:edited")
}

func TestFailedRestoreLetsGoWhatIsCompleteAndNamesTheRest(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.backUpWidgets(false)
	s.target.create(widgetCRD)
	s.target.path(widgets)
	var failed atomic.Bool
	result := s.target.through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if createsWidget(request) && len(s.target.list(widgets+"/$ns")) == 3 {
			failed.Store(true)
			return answer(request, http.StatusUnauthorized)
		}
		if failed.Load() && request.Method != http.MethodGet && strings.HasSuffix(request.URL.Path, "/widgets/w1") {
			return answer(request, http.StatusForbidden)
		}
		return next.RoundTrip(request)
	}).tryRestore(oneAtATime, s.withRules("- {resources: ["+widgets+"], pause: {spec: {paused: true}}}"))
	require.Error(t, result.err)
	for name, paused := range map[string]bool{"w0": false, "w1": true, "w2": false} {
		require.Equal(t, paused, s.target.get(widgets+"/$ns/"+name).Get("spec.paused").Bool(), name)
	}
	require.Regexp(t, s.expand(`still held .*: `+widgets+`/$ns/w1\]`), result.Report.Warnings)
}

func TestFailureToTidyUpIsAWarning(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.backUpWidgets(false)
	s.target.create(widgetCRD)
	s.target.path(widgets)
	result := s.target.through(func(request *http.Request, next http.RoundTripper) (*http.Response, error) {
		if request.Method == http.MethodDelete && strings.Contains(request.URL.Path, "/validatingadmissionpolic") {
			return answer(request, http.StatusForbidden)
		}
		return next.RoundTrip(request)
	}).restore()
	require.Regexp(t, "fence .* may be left", result.Report.Warnings)
	require.NotEmpty(t, s.fences())

	s.target.restore(func(spec *v1alpha1.RestoreSpec) { spec.PreserveNodePorts = new(true) }) // another restore, and no resumption
	require.Empty(t, s.fences())
}

func TestCloneIsStoppedOnlyBesideItsOriginalAndThenSaysSo(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	const clone = "perconapgclusters.pgv2.percona.com/$ns-clone/db"
	s.source.create(documents(openCRD("pgv2.percona.com", "PerconaPGCluster"),
		"apiVersion: pgv2.percona.com/v1\nkind: PerconaPGCluster\nmetadata: {name: db}\nspec: {backups: {pgbackrest: {repos: [{s3: {bucket: b}}]}}}"))
	s.backup()

	require.Regexp(t, "its original is not in this cluster", s.target.restore(s.cloning).expect(clone, created, "").Warnings)
	require.False(t, s.target.get(clone).Get("spec.pause").Exists())

	result := s.source.tryRestore(s.cloning).is(v1alpha1.PhasePartiallyFailed).expect(clone, v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete)
	require.True(t, s.source.get(clone).Get("spec.pause").Bool())
	_, command, _ := strings.Cut(strings.ReplaceAll(result.Message, "'", ""), "start it with kubectl ")
	s.source.kubectl("", strings.Fields(command)...)
	require.False(t, s.source.get(clone).Get("spec.pause").Exists())
}
