package localvolume_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestAMissingOrWrongLabelLeaksNothing(t *testing.T) {
	w := newWorld(t)
	n, other := w.addNode(), w.addNode()
	var volumes []*corev1.PersistentVolume
	for _, label := range []string{"null", fmt.Sprintf("%q", other.name)} {
		claim := w.claim(n)
		pv, _ := localvolumetest.Volume(t, w.Cluster, claim)
		w.patchVolume(pv, fmt.Sprintf(`{"metadata":{"labels":{%q:%s}}}`, nodelocal.NodeLabel, label))
		w.deleteClaim(claim)
		w.awaitPhase(pv, corev1.VolumeReleased)
		volumes = append(volumes, pv)
	}
	require.Len(t, w.volumesOn(n), 2)

	w.startCentral(w.REST)
	for _, pv := range volumes {
		localvolumetest.AwaitGone(t, w.Cluster, pv)
	}
	require.Empty(t, w.volumesOn(n))
}

func TestDeletingANodeAndThenItsClaimsJamsNothing(t *testing.T) {
	w := newWorld(t)
	w.startCentral(w.REST)
	n := w.addNode()
	claim, retained := w.claim(n), w.claim(n)
	pv, _ := localvolumetest.Volume(t, w.Cluster, claim)
	retainedVolume, _ := localvolumetest.Volume(t, w.Cluster, retained)
	n.stop()
	w.patchVolume(retainedVolume, `{"spec":{"persistentVolumeReclaimPolicy":"Retain"}}`)
	waiting := w.claim(n)
	w.deleteNode(n)

	localvolumetest.AwaitEvent(t, w.Cluster, claim, "cofferdam restore create --replace-lost --volume "+w.namespace+"/"+claim.Name)
	w.awaitPhase(pv, corev1.VolumeBound)
	w.awaitClaim(waiting, unplaced)

	w.deleteClaim(retained)
	w.awaitPhase(retainedVolume, corev1.VolumeReleased)
	w.deleteClaim(claim)
	localvolumetest.AwaitGone(t, w.Cluster, pv)
	w.awaitPhase(retainedVolume, corev1.VolumeReleased)
	w.Kubectl(t, "", "delete", "pv", retainedVolume.Name, "--wait=false")
	localvolumetest.AwaitGone(t, w.Cluster, retainedVolume)
}

func TestAnAPIErrorIsNoProofThatANodeIsGone(t *testing.T) {
	for name, code := range map[string]int{"server": 500, "forbidden": 403, "proxy": 404} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			n := w.addNode()
			claim := w.claim(n)
			pv, _ := localvolumetest.Volume(t, w.Cluster, claim)
			w.deleteNode(n)
			w.deleteClaim(claim)
			w.awaitPhase(pv, corev1.VolumeReleased)

			var refusals atomic.Int32
			var mended atomic.Bool
			w.startCentral(w.intercepted(func(request *http.Request) *http.Response {
				if mended.Load() || !strings.HasSuffix(request.URL.Path, "/nodes/"+n.name) {
					return nil
				}
				refusals.Add(1)
				return &http.Response{
					StatusCode: code, Request: request, Header: http.Header{"Content-Type": {"text/plain"}},
					Body: io.NopCloser(strings.NewReader(http.StatusText(code))),
				}
			}))
			testenv.Eventually(t, func() error {
				w.awaitPhase(pv, corev1.VolumeReleased)
				if refusals.Load() < 3 {
					return errors.New("the controller has not asked often enough")
				}
				return nil
			})
			mended.Store(true)
			localvolumetest.AwaitGone(t, w.Cluster, pv)
		})
	}
}
