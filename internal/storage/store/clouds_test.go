package store

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/proxy"
	"cofferdam.dev/cofferdam/test/testenv"
)

func mustParse(t *testing.T, text string) Location {
	t.Helper()
	l, err := ParseLocation(text)
	require.NoError(t, err)
	return l
}

// Every connection goes to a stand-in on loopback, whatever its host. MinIO checks the signatures of those in path style.
func TestAmazonHosts(t *testing.T) {
	b := testenv.NewBucket(t)
	isolate(t)
	minio, err := url.Parse(b.Endpoint)
	require.NoError(t, err)
	var host atomic.Value
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch host.Store(r.Host); {
		case r.URL.Query().Has("location"):
			_, _ = io.WriteString(w, "<LocationConstraint>ap-southeast-6</LocationConstraint>")
		case !strings.HasPrefix(r.Host, b.Name):
			httputil.NewSingleHostReverseProxy(minio).ServeHTTP(w, r)
		}
	}))
	defer server.Close()
	requireHost := func(options, want string) {
		for addressing, want := range map[string]string{"&addressing=path": want, "&addressing=virtual": b.Name + "." + want} {
			s, err := openS3(t.Context(), mustParse(t, "s3://"+b.Name+"?"+options+addressing),
				Access{Credentials: Credentials{S3: S3Credentials{AccessKeyID: b.AccessKey, SecretAccessKey: b.SecretKey}}},
				&http.Transport{
					TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // It stands in for every host.
					DialContext: func(ctx context.Context, network, _ string) (net.Conn, error) {
						return new(net.Dialer).DialContext(ctx, network, server.Listener.Addr().String())
					},
				})
			require.NoError(t, err)
			require.NoError(t, s.Put(t.Context(), "blob", Bytes("data")), options)
			require.Equal(t, want, host.Load(), options)
			require.NoError(t, s.Close())
		}
	}
	for options, want := range map[string]string{
		"":                      "s3.ap-southeast-6.amazonaws.com",
		"region=ap-southeast-6": "s3.ap-southeast-6.amazonaws.com", "region=eu-west-1": "s3.eu-west-1.amazonaws.com",
		"region=eusc-de-east-1": "s3.eusc-de-east-1.amazonaws.eu", "region=cn-north-1": "s3.cn-north-1.amazonaws.com.cn",
		"region=eu-west-1&endpoint=https://s3.amazonaws.com": "s3.eu-west-1.amazonaws.com",
	} {
		requireHost(options, want)
	}
	for _, endpoint := range []string{
		"s3.eu-west-1.amazonaws.com", "s3.dualstack.eu-west-1.amazonaws.com", "s3-fips.us-east-2.amazonaws.com",
		"s3.ap-southeast-6.amazonaws.com", "s3-accelerate.amazonaws.com", "bucket.vpce-1a2b-3c4d.s3.eu-west-1.vpce.amazonaws.com",
	} {
		requireHost("region=eu-west-1&endpoint=https://"+endpoint, endpoint)
	}
	t.Setenv("AWS_USE_FIPS_ENDPOINT", "true")
	requireHost("region=us-east-2", "s3-fips.us-east-2.amazonaws.com")
	t.Setenv("AWS_USE_DUALSTACK_ENDPOINT", "true")
	t.Setenv("AWS_ACCESS_KEY_ID", "a")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "b")
	requirePortable(t, "s3://backups?region=us-east-2", "s3://backups?endpoint=https://s3-fips.dualstack.us-east-2.amazonaws.com&region=us-east-2",
		Credentials{S3: S3Credentials{"a", "b", ""}})
}

func TestAzureClouds(t *testing.T) {
	isolate(t)
	given := Credentials{Azure: AzureCredentials{TenantID: "t", ClientID: "c", ClientSecret: "s", CloudName: "AzureChinaCloud"}}
	l, _, err := Portable(t.Context(), mustParse(t, "azblob://backups?account=me"), Access{Credentials: given})
	require.NoError(t, err)
	require.Equal(t, "https://me.blob.core.chinacloudapi.cn", l.Endpoint())
	authority, _ := l.azureAuthority()
	require.Equal(t, "https://login.chinacloudapi.cn/", authority)

	t.Setenv("AZURE_STORAGE_SAS_TOKEN", "sig=1")
	t.Setenv("AZURE_AUTHORITY_HOST", "https://login.microsoftonline.us/")
	requirePortable(t, "azblob://backups?account=me", "azblob://backups?account=me&endpoint=https://me.blob.core.usgovcloudapi.net&authority=https://login.microsoftonline.us",
		Credentials{Azure: AzureCredentials{SASToken: "sig=1"}})
}

func TestAMoverSignsInAtTheAuthorityOfItsMaker(t *testing.T) {
	isolate(t)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch base := "https://" + r.Host + "/tenant"; {
		case strings.HasSuffix(r.URL.Path, "openid-configuration"):
			_, _ = fmt.Fprintf(w, `{"token_endpoint": "%s/token", "authorization_endpoint": "%[1]s/authorize", "issuer": "%[1]s/v2.0"}`, base)
		case strings.HasSuffix(r.URL.Path, "/token"):
			_, _ = io.WriteString(w, `{"access_token": "sovereign", "expires_in": 3600, "token_type": "Bearer"}`)
		default:
			_, _ = io.WriteString(w, r.Header.Get("Authorization"))
		}
	}))
	defer server.Close()
	t.Setenv("AZURE_AUTHORITY_HOST", server.URL)
	l, access, err := Portable(t.Context(), mustParse(t, "azblob://backups?endpoint="+server.URL), Access{
		Credentials: Credentials{Azure: AzureCredentials{TenantID: "tenant", ClientID: "c", ClientSecret: "s"}},
		CABundle:    pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	})
	require.NoError(t, err)
	require.Equal(t, server.URL, l.authority)
	t.Setenv("AZURE_AUTHORITY_HOST", "")
	access.Proxy = proxy.Settings{HTTPS: server.URL} // Whatever is not for loopback ends there all the same.
	s, err := Open(t.Context(), mustParse(t, l.String()), access)
	require.NoError(t, err)
	got, err := s.Get(t.Context(), "blob", 0, Whole, nil)
	require.NoError(t, err)
	require.Equal(t, "Bearer sovereign", string(got))
}

func TestAProxyThatRefusesIsNamedWithoutItsPassword(t *testing.T) {
	isolate(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "not sesame: "+r.Header.Get("Proxy-Authorization"), http.StatusProxyAuthRequired)
	}))
	defer server.Close()
	through := strings.Replace(server.URL, "//", "//me:sesame@", 1)
	for _, scheme := range []string{"http", "https"} {
		s, err := Open(t.Context(), mustParse(t, "s3://backups?region=r&endpoint="+scheme+"://store.test"),
			Access{Credentials: Credentials{S3: S3Credentials{"a", "b", ""}}, Proxy: proxy.Settings{HTTP: through, HTTPS: through}})
		require.NoError(t, err)
		_, err = s.List(t.Context(), "")
		require.ErrorContains(t, err, "the proxy answered 407")
		require.True(t, IsPermanent(err))
		require.NotRegexp(t, "sesame|Basic", err.Error())
	}
}
