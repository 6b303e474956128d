package cli

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// fakeCluster returns a kubeconfig for an API server that has a fault.
func fakeCluster(t *testing.T, answer http.HandlerFunc) string {
	t.Helper()
	server := httptest.NewServer(answer)
	t.Cleanup(server.Close)
	return tempFile(t, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [{"name": "c", "cluster": {"server": %q}}]}`, server.URL))
}

func answering(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }
}

func TestAClusterThatCannotTellSendsNoBackupToThisMachine(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]http.HandlerFunc{
		"forbidden":    answering(http.StatusForbidden),
		"unauthorized": answering(http.StatusUnauthorized),
		"failing":      answering(http.StatusInternalServerError),
		"a proxy's page": func(w http.ResponseWriter, _ *http.Request) {
			_, _ = io.WriteString(w, "<html>Please sign in</html>")
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, kubeconfig := newShell(t), fakeCluster(t, answer)
			s.terminal = true
			for _, line := range []string{"backup create a", "repo init", "backup delete a"} {
				said := s.exits(exitFailed, words(line+" --kubeconfig "+kubeconfig)...).stderr
				require.Contains(t, said, "cannot tell whether the operator is installed")
				require.Contains(t, said, "--repo")
			}
			require.NoDirExists(t, filepath.Join(s.env["HOME"], ".local"))
		})
	}
}

func TestTheDefaultRepositoryServesWhereThereIsNoOperator(t *testing.T) {
	t.Parallel()
	s := newShell(t)
	s.terminal = true
	var asked atomic.Int32
	broken := fakeCluster(t, func(w http.ResponseWriter, _ *http.Request) {
		asked.Add(1)
		w.WriteHeader(http.StatusForbidden)
	})
	s.ok("repo", "init", "--kubeconfig", fakeCluster(t, answering(http.StatusNotFound)))

	s.ok("files", "backup", t.TempDir(), "--name", "monday", "--kubeconfig", broken)
	s.ok("files", "restore", "monday", t.TempDir(), "--kubeconfig", broken)
	home := filepath.Join(s.env["HOME"], ".local", "share", "cofferdam")
	s.ok("backup", "get", "--repo", filepath.Join(home, "repository"), "--password-file", filepath.Join(home, "key"), "--kubeconfig", broken)
	require.Zero(t, asked.Load(), "neither files nor a named repository needs the cluster")

	r := s.exits(exitCompleted, "backup", "get", "--kubeconfig", broken)
	require.Contains(t, r.stdout, "monday")
	require.Contains(t, r.stderr, "Warning: cannot tell")
	require.Contains(t, s.exits(exitFailed, "backup", "create", "a", "--kubeconfig", broken).stderr, filepath.Join(home, "key"))
}

func TestADryRunRefusesWhatTheRunWould(t *testing.T) {
	t.Parallel()
	newShell(t).refuses("kubeconfig", "backup", "create", "--dry-run", "--kubeconfig", tempFile(t, "{damaged")) // and not for lack of a name
	newShell(t).refuses("kubeconfig", "backup", "create", "a", "--dry-run", "--kubeconfig", tempFile(t, "{damaged"))
}

func TestAKubeconfigCountsOnlyIfItNamesACluster(t *testing.T) {
	t.Parallel()
	kubeconfig := fakeCluster(t, answering(http.StatusNotFound))
	configured := func(env map[string]string) bool {
		return newApp(process{getenv: func(name string) string { return env[name] }}).settings.hasCluster()
	}
	require.False(t, configured(nil))
	require.False(t, configured(map[string]string{"HOME": t.TempDir()}))
	require.False(t, configured(map[string]string{"KUBECONFIG": filepath.Join(t.TempDir(), "none")}))
	require.False(t, configured(map[string]string{"KUBECONFIG": tempFile(t, "")}))
	require.True(t, configured(map[string]string{"KUBECONFIG": tempFile(t, "{damaged")}))
	require.True(t, configured(map[string]string{"KUBECONFIG": kubeconfig}))
	require.True(t, configured(map[string]string{"HOME": tempTree(t, map[string]string{".kube/config": readFile(t, kubeconfig)})}))
}
