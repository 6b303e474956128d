package localvolume_test

import (
	"context"
	"errors"
	"net/http"
	"path"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestANodeWatchesOnlyItsOwnClaimsWhileTheControllerRuns(t *testing.T) {
	w := newWorld(t)
	stopCentral := w.background(func(ctx context.Context) error {
		return localvolume.RunCentral(ctx, localvolume.CentralConfig{REST: w.REST, DriverName: w.driver, Namespace: w.namespace})
	})
	var selector atomic.Pointer[string]
	n := w.addNodeNamed(testenv.Name("node"), w.intercepted(func(request *http.Request) *http.Response {
		if request.Method == http.MethodGet && path.Base(request.URL.Path) == "persistentvolumeclaims" {
			selector.Store(new(request.URL.Query().Get("labelSelector")))
		}
		return nil
	}))
	testenv.Eventually(t, func() error {
		if now := selector.Load(); now == nil || !strings.Contains(*now, n.name) {
			return errors.New("the node does not watch only its own claims")
		}
		return nil
	})

	placed, unplaced := w.claim(n), w.claim(nil)
	for _, claim := range []*corev1.PersistentVolumeClaim{placed, unplaced} {
		localvolumetest.Volume(t, w.Cluster, claim)
		w.awaitClaim(claim, func(now *corev1.PersistentVolumeClaim) bool { return now.Labels[nodelocal.ClaimLabel] == "" })
	}
	w.patchClaim(placed, `{"spec":{"resources":{"requests":{"storage":"2Mi"}}}}`)
	w.awaitClaim(placed, func(now *corev1.PersistentVolumeClaim) bool {
		return now.Status.AllocatedResources.Storage().Value() == 2<<20
	})

	t.Log("without the controller, the node finds its claims by itself")
	stopCentral()
	// A renewal may still land, and then the Lease runs out by itself.
	require.NoError(t, w.Client.CoordinationV1().Leases(w.namespace).Delete(t.Context(), w.driver, metav1.DeleteOptions{}))
	localvolumetest.Volume(t, w.Cluster, w.claim(n))
}

func TestAClaimThatCannotBeLabelledStillGetsItsVolume(t *testing.T) {
	w := newWorld(t)
	refusing := w.intercepted(func(request *http.Request) *http.Response {
		if request.Method == http.MethodPatch && strings.Contains(request.URL.Path, "/persistentvolumeclaims/") {
			return &http.Response{StatusCode: http.StatusForbidden, Body: http.NoBody}
		}
		return nil
	})
	w.background(func(ctx context.Context) error {
		return localvolume.RunCentral(ctx, localvolume.CentralConfig{REST: refusing, DriverName: w.driver, Namespace: w.namespace})
	})
	testenv.Eventually(t, func() error {
		_, err := w.Client.CoordinationV1().Leases(w.namespace).Get(t.Context(), w.driver, metav1.GetOptions{})
		return err
	})
	localvolumetest.Volume(t, w.Cluster, w.claim(w.addNodeNamed(testenv.Name("node"), w.REST)))
}
