// Package lostcluster follows the guide to a lost cluster. It destroys one lab, and recovers in another.
package lostcluster

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/test/guides"
	"cofferdam.dev/cofferdam/test/testenv"
)

// survivor is a bucket that outlives the labs. Pods reach only their own lab's MinIO, so each lab is given its objects,
// behind an address that stays the same.
type survivor struct {
	endpoint string
	objects  map[string]string
}

func (s *survivor) attach(t *testing.T, front *http.Handler) *testenv.Bucket {
	b := &testenv.Bucket{S3Server: testenv.NewBucket(t).S3Server, Name: "backups"}
	require.NoError(t, b.Client.MakeBucket(t.Context(), b.Name, minio.MakeBucketOptions{}))
	for key, data := range s.objects {
		_, err := b.Client.PutObject(t.Context(), b.Name, key, strings.NewReader(data), int64(len(data)), minio.PutObjectOptions{})
		require.NoError(t, err)
	}
	target, err := url.Parse(b.Endpoint)
	require.NoError(t, err)
	*front, b.Endpoint = httputil.NewSingleHostReverseProxy(target), s.endpoint
	return b
}

func (s *survivor) detach(t *testing.T, b *testenv.Bucket) {
	sizes, err := b.Sizes(t.Context())
	require.NoError(t, err)
	for key := range sizes {
		object, err := b.Client.GetObject(t.Context(), b.Name, key, minio.GetObjectOptions{})
		require.NoError(t, err)
		data, err := io.ReadAll(object)
		require.NoError(t, err)
		s.objects[key] = string(data)
	}
}

func fingerprint(t *testing.T, c *testenv.Cluster) (sums string) {
	for _, namespace := range []string{"shop", "wiki"} {
		sums += c.InPod(t, c.ReadyPod(t, namespace, "app=web"), "sha256sum", "/data/orders.txt", "/data/uploads/logo.png")
	}
	return sums
}

func TestALostCluster(t *testing.T) {
	section := guides.LostCluster.FindStringSubmatch(testenv.ReadFile(t, "../../../docs/guides/bad-day.md"))
	require.NotNil(t, section)
	checkout, err := filepath.Abs("../../..")
	require.NoError(t, err)
	testenv.Binary(t) // It is built into the shared lab, which outlives the two below.
	var store http.Handler
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { store.ServeHTTP(w, r) }))
	defer front.Close()
	bucket, key, data := &survivor{front.URL, map[string]string{}}, testenv.Name("key"), ""
	var podEndpoint string

	require.True(t, t.Run("before", func(t *testing.T) {
		c := testenv.PrivateLab(t)
		b := bucket.attach(t, &store)
		u := testenv.NewBareUser(t, c, "").WithImage().WithBucket(b).With("COFFERDAM_PASSWORD="+key, "CHECKOUT="+checkout)
		guides.Run(t, u, "<!-- setup:"+section[1]+"-->")
		data, podEndpoint = fingerprint(t, c), b.PodEndpoint
		for _, node := range c.Nodes(t) {
			testenv.PowerOff(t, node)
		}
		bucket.detach(t, b)
	}))
	t.Run("after", func(t *testing.T) {
		c := testenv.PrivateLab(t)
		b := bucket.attach(t, &store)
		testenv.Image(t) // The registry has outlived the cluster too, but the user need not remember the image's name.
		u := testenv.NewBareUser(t, c, "").With(b.Env()...).With("REPO=" + b.URL())
		if b.PodEndpoint != podEndpoint { // Another lab has taken the first one's ports.
			u.Export("COFFERDAM_POD_ENDPOINT=" + b.PodEndpoint)
		}
		require.NoError(t, os.WriteFile(filepath.Join(u.Dir, "key.txt"), []byte(key+"\n"), 0o600))
		guides.Run(t, u, section[2])
		require.Equal(t, data, fingerprint(t, c))

		testenv.Eventually(t, func() error {
			return testenv.Matches(`(?s)^Found configuration .*\nshop .* first, `, u.Run(0, "install", "--recover", "--dry-run", "--repo", b.URL(), "--password-file", "key.txt").Stdout)
		})

		// Had a GitOps tool made a claim again, empty, the Schedule would not have been let go.
		c.Kubectl(t, "", strings.Fields("-n wiki delete deployments,pods,pvc --all --grace-period=1")...)
		c.CreateClaim(t, testenv.Claim("wiki", "data", "cofferdam-local"))
		u.Run(0, strings.Fields("restore create --wait --from-backup cluster-1 --include-namespaces wiki --include-resources pvc")...)
		c.Kubectl(t, "", "-n", "cofferdam", "annotate", "schedules.cofferdam.dev/cluster", "cofferdam.dev/recovering=active")
		require.Contains(t, u.Run(2, "schedule", "unpause", "cluster").Stderr, "no restore has filled wiki/data;")
	})
}
