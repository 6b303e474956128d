package proxy

import (
	"fmt"
	"net/http"
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func choose(t *testing.T, s Settings, target string) (*url.URL, error) {
	t.Helper()
	u, err := url.Parse(target)
	require.NoError(t, err)
	return s.Func()(&http.Request{URL: u})
}

func env(variables map[string]string) func(string) string {
	return func(name string) string { return variables[name] }
}

func TestWhatGoesThroughTheProxy(t *testing.T) {
	s := Read(env(map[string]string{"https_proxy": "secure.test:3128", "HTTP_PROXY": "http://plain.test", "no_proxy": ".own.test,10.1.0.0/16"}))
	for target, want := range map[string]string{
		"https://store.test": "http://secure.test:3128", "http://10.2.0.1:9000": "http://plain.test", "https://a.b.svc.store.test": "http://secure.test:3128",
		"https://s3.own.test": "", "http://10.1.2.3": "", "http://127.0.0.2": "", "http://[::1]:9000": "", "http://bucket.localhost": "",
		"http://minio:9000": "", "http://minio.storage.svc": "", "http://minio.storage.svc.cluster.local.": "", "http://minio.storage.svc.east.internal": "",
		"http://169.254.170.23": "", "http://metadata.google.internal": "",
	} {
		got, err := choose(t, s, target)
		require.NoError(t, err)
		if want == "" {
			require.Nil(t, got, target)
		} else {
			require.Equal(t, want, fmt.Sprint(got), target)
		}
	}
}

func TestNoErrorRepeatsAPassword(t *testing.T) {
	for _, text := range []string{"http://me:1234/sesame@proxy.test", "me:1234#sesame@proxy.test", "http://me:ses ame%@proxy.test", "ftp://me:sesame@proxy.test"} {
		s := Settings{HTTPS: text}
		_, err := choose(t, s, "https://store.test")
		require.ErrorIs(t, err, ErrInvalid, text)
		require.ErrorContains(t, s.Validate(), "HTTPS_PROXY")
		require.NotRegexp(t, "1234|ses", fmt.Sprintf("%v %v %+v %#v", err, s.Validate(), s, s))
	}
}

func TestForPods(t *testing.T) {
	variables := map[string]string{"HTTPS_PROXY": "http://me:sesame@localhost:3128", "NO_PROXY": "a.test"}
	require.Zero(t, ForPods(env(variables)))
	variables["http_proxy"] = "b.test"
	require.Equal(t, Settings{HTTP: "b.test", NoProxy: "a.test"}, ForPods(env(variables)))
	variables[PodVariable] = "c.test"
	require.Equal(t, Settings{HTTP: "c.test", HTTPS: "c.test", NoProxy: "a.test"}, ForPods(env(variables)))
	variables[PodVariable] = "none"
	require.Zero(t, ForPods(env(variables)))
}

func TestSpareCluster(t *testing.T) {
	for name, value := range map[string]string{"HTTPS_PROXY": "proxy.test", "NO_PROXY": "", "no_proxy": "own.test", "KUBERNETES_SERVICE_HOST": "fd00:10::1"} {
		t.Setenv(name, value)
	}
	SpareCluster()
	require.Equal(t, os.Getenv("NO_PROXY"), os.Getenv("no_proxy"))
	for target, direct := range map[string]bool{"https://[fd00:10::1]:443": true, "https://own.test": true, "https://store.test": false} {
		got, err := choose(t, Read(os.Getenv), target)
		require.NoError(t, err)
		require.Equal(t, direct, got == nil, target)
	}
}
