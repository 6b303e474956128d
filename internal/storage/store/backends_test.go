package store_test

import (
	"context"
	"encoding/base64"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/relay"
	"cofferdam.dev/cofferdam/internal/storage/store"
	"cofferdam.dev/cofferdam/test/testenv"
)

// bucket is a real server's empty bucket.
type bucket struct {
	scheme, name, endpoint, options string
	credentials                     store.Credentials
	// wrong is zero for an emulator that checks no credentials.
	wrong store.Credentials
}

func s3Bucket(b *testenv.Bucket) bucket {
	return bucket{
		scheme: "s3", name: b.Name, endpoint: b.Endpoint, options: "&region=" + b.Region,
		credentials: store.Credentials{S3: store.S3Credentials{AccessKeyID: b.AccessKey, SecretAccessKey: b.SecretKey}},
		wrong:       store.Credentials{S3: store.S3Credentials{AccessKeyID: b.AccessKey, SecretAccessKey: "not-the-secret"}},
	}
}

var buckets = map[string]func(*testing.T) bucket{
	"s3": func(t *testing.T) bucket { return s3Bucket(testenv.NewBucket(t)) },
	"gcs": func(t *testing.T) bucket {
		g := testenv.StartFakeGCS(t)
		return bucket{scheme: "gs", name: g.Bucket, endpoint: g.Endpoint, credentials: store.Credentials{GCS: store.GCSCredentials{AccessToken: "token"}}}
	},
	"azure": func(t *testing.T) bucket {
		a := testenv.StartAzurite(t)
		key, err := container.NewSharedKeyCredential(a.Account, a.Key)
		require.NoError(t, err)
		client, err := container.NewClientWithSharedKeyCredential(a.Endpoint+"/backups", key, nil)
		require.NoError(t, err)
		_, err = client.Create(t.Context(), nil)
		require.NoError(t, err)
		return bucket{
			scheme: "azblob", name: "backups", endpoint: a.Endpoint, options: "&account=" + a.Account,
			credentials: store.Credentials{Azure: store.AzureCredentials{AccountKey: a.Key}},
			wrong:       store.Credentials{Azure: store.AzureCredentials{AccountKey: base64.StdEncoding.EncodeToString([]byte("not-the-secret"))}},
		}
	},
}

func configAt(t *testing.T, text string) repository.Config {
	t.Helper()
	location, err := store.ParseLocation(text)
	require.NoError(t, err)
	return repository.Config{Location: location, Password: "a key for tests"}
}

func (b bucket) config(t *testing.T, prefix string) repository.Config {
	t.Helper()
	config := configAt(t, b.scheme+"://"+b.name+"/"+prefix+"?endpoint="+b.endpoint+b.options)
	config.Credentials = b.credentials
	return config
}

func openStore(t *testing.T, config repository.Config) store.Root {
	t.Helper()
	s, err := store.Open(t.Context(), config.Location, store.Access{
		Credentials: config.Credentials, CABundle: config.CABundle, Bandwidth: config.Transfer.BytesPerSecond(),
	})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, s.Close()) })
	return s
}

// front is a proxy before a bucket's server, which can stand in for it.
type front struct {
	bucket

	ca          []byte
	connections atomic.Int32
	intercept   atomic.Pointer[func(w http.ResponseWriter, r *http.Request, server http.Handler)]
}

func (b bucket) behind(t *testing.T, start func(*httptest.Server)) *front {
	t.Helper()
	target, err := url.Parse(b.endpoint)
	require.NoError(t, err)
	f, quiet := &front{bucket: b}, log.New(io.Discard, "", 0)
	// It keeps the Host header, which is signed.
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: target.Scheme, Host: target.Host})
	proxy.ErrorLog = quiet
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if intercept := f.intercept.Load(); intercept != nil {
			(*intercept)(w, r, proxy)
		} else {
			proxy.ServeHTTP(w, r)
		}
	}))
	server.Config.ErrorLog = quiet
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			f.connections.Add(1)
		}
	}
	start(server)
	t.Cleanup(server.Close)
	if certificate := server.Certificate(); certificate != nil {
		f.ca = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Raw})
	}
	f.endpoint = server.URL + target.Path
	return f
}

// serve returns the far end of a relay to s.
func serve(t *testing.T, s store.Store) io.ReadWriteCloser {
	t.Helper()
	near, far := net.Pipe()
	done := make(chan error)
	go func() { done <- (&relay.Server{Store: s}).Serve(context.Background(), near) }()
	t.Cleanup(func() {
		require.NoError(t, far.Close())
		require.NoError(t, <-done)
	})
	return far
}

// packID is an ID that the relay accepts too.
func packID(digit string) string {
	return "p" + strings.Repeat(digit, 32) + "-s" + strings.Repeat("0", 19)
}
