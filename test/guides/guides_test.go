package guides

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"

	"cofferdam.dev/cofferdam/test/bank"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestMain(m *testing.M) {
	testenv.RunAtOnce(8)
	m.Run()
}

// newReader has what the guides take for granted: a cluster with a StorageClass, an empty bucket, a key and an image.
func newReader(t *testing.T, guide string) *testenv.User {
	c := testenv.Shared(t)
	u := testenv.NewBareUser(t, c, "").WithImage().WithBucket(testenv.NewBucket(t))
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	u.Export("COFFERDAM_PASSWORD="+testenv.Name("key"), "COFFERDAM_NAMESPACE="+c.NamespaceName(t), "CHECKOUT="+checkout,
		"STORAGE_CLASS="+c.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer))
	if strings.Contains(guide, "deploy_postgres") {
		bank.Postgres.LoadImage(t)
	}
	if strings.Contains(guide, "$NEW_KUBECONFIG") {
		u.Export("NEW_KUBECONFIG=" + testenv.NewControlPlane(t).Kubeconfig)
	}
	return u
}

func TestGuides(t *testing.T) {
	pages, err := filepath.Glob("../../docs/guides/*.md")
	require.NoError(t, err)
	require.NotEmpty(t, pages)
	for _, page := range slices.DeleteFunc(pages, func(page string) bool { return strings.Contains(testenv.ReadFile(t, page), PrivateCluster) }) {
		t.Run(strings.TrimSuffix(filepath.Base(page), ".md"), func(t *testing.T) {
			t.Parallel()
			guide := LostCluster.ReplaceAllString(testenv.ReadFile(t, page), "")
			Run(t, newReader(t, guide), guide)
		})
	}
}
