package restore

import (
	"testing"

	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
)

func TestClassesThatShareAPathAcrossNamespaces(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		key, pattern string
		shares       bool
	}{
		{"subDir", "media", true},
		{"subdir", "${pvc.metadata.name}", true},
		{"pathPattern", "${.PVC.annotations.nfs.io/storage-path}", true},
		{"subDir", "", false},
		{"subDir", "${pvc.metadata.namespace}/${pvc.metadata.name}", false},
		{"subDir", "apps/${pv.metadata.name}", false},
		{"pathPattern", "${.PVC.namespace}-${.PVC.name}", false},
		{"pathPattern", "{{ .PVName }}", false},
		{"share", "/exports", false},
	} {
		found := sharedPathParameter(&storagev1.StorageClass{Parameters: map[string]string{c.key: c.pattern}})
		require.Equal(t, c.shares, found != "", "%s: %s", c.key, c.pattern)
	}
}
