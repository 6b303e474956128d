package controller

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

// stage is a run that gets no further than its first write to the API server with this method, path and text.
type stage struct {
	run                client.Object
	method, path, text string
	reached            atomic.Bool
}

// stopAt returns a kubeconfig for a proxy that leaves the write of each stage unanswered.
func (w *world) stopAt(stages []*stage) string {
	target, err := url.Parse(w.cluster.REST.Host)
	require.NoError(w.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(w.cluster.REST)
	require.NoError(w.t, err)
	proxy.ErrorHandler = badGateway
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		var body strings.Builder
		if _, err := io.Copy(&body, request.Body); err != nil {
			return
		}
		for _, s := range stages {
			if request.Method == s.method && strings.HasSuffix(request.URL.Path, s.path) && strings.Contains(body.String(), s.text) {
				s.reached.Store(true)
				<-request.Context().Done()
				return
			}
		}
		request.Body = io.NopCloser(strings.NewReader(body.String()))
		proxy.ServeHTTP(response, request)
	}))
	w.t.Cleanup(server.Close)
	kubeconfig := filepath.Join(w.t.TempDir(), "kubeconfig")
	require.NoError(w.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"proxy": {Server: server.URL}},
		Contexts: map[string]*clientcmdapi.Context{"proxy": {Cluster: "proxy"}}, CurrentContext: "proxy",
	}, kubeconfig))
	return kubeconfig
}

// The runs stand at different stages, so that one kill serves for all.
func TestKillAtEachStage(t *testing.T) {
	w := newWorld(t)
	s := newStore(t).initialized()
	s.backUp(plane.Cluster, w.backup("source"))
	w.addLocation("default", s)

	var stages []*stage
	restore := func(name string) *v1alpha1.Restore { return w.restore(name, "source", testenv.Name("clone")) }
	for resource, newRun := range map[string]func(string) client.Object{
		"/backups/":  func(name string) client.Object { return w.backup(name) },
		"/restores/": func(name string) client.Object { return restore(name) },
	} {
		recorded := newRun("recorded")
		stages = append(stages,
			&stage{run: newRun("new"), method: http.MethodPatch, path: resource + "new"},
			&stage{run: newRun("starting"), method: http.MethodPatch, path: resource + "starting/status", text: `"InProgress"`},
			&stage{run: recorded, method: http.MethodDelete, path: w.logObject(recorded).Name},
			&stage{run: newRun("tidied"), method: http.MethodPatch, path: resource + "tidied/status", text: `"Completed"`})
	}
	halfway := restore("halfway")
	stages = append(stages,
		&stage{run: restore("planned"), method: http.MethodPatch, path: "/restores/planned/status", text: `"backupName"`},
		&stage{run: halfway, method: http.MethodPost, path: halfway.Spec.NamespaceMapping[w.app] + "/configmaps"})
	for _, stage := range stages {
		w.create(stage.run)
	}

	process := w.process(w.stopAt(stages), "--leader-elect=false", "--concurrent-restores=6")
	require.NoError(t, process.Start())
	for _, stage := range stages {
		require.Eventually(t, stage.reached.Load, waitLimit, 10*time.Millisecond, "%s %s", stage.method, stage.path)
	}
	require.NoError(t, process.Process.Kill())
	require.Error(t, process.Wait())

	w.start()
	for _, stage := range stages {
		w.awaitEnd(stage.run, v1alpha1.PhaseCompleted)
		w.awaitGone(w.logObject(stage.run))
		if r, isRestore := stage.run.(*v1alpha1.Restore); isRestore {
			w.requireRestored(r.Spec.NamespaceMapping[w.app])
		}
	}
	require.ElementsMatch(t, []string{"source", "new", "starting", "recorded", "tidied"}, s.backupNames())
	for _, name := range []string{"recorded", "tidied"} {
		require.Equal(t, 1, strings.Count(s.logOf(name), "msg=started"), "%s was made again", name)
	}
}
