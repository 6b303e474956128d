package csisnapshot

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

// baseRig keeps bases in a cluster without controllers. A run is recorded unless its UID says "lost" or "unknown".
type baseRig struct {
	client
	t       *testing.T
	plane   *testenv.ControlPlane
	catalog *kube.Catalog
}

func recordedByUID(_ context.Context, run repository.Run) (bool, error) {
	if strings.Contains(run.UID, "unknown") {
		return false, errors.New("the repository does not answer")
	}
	return !strings.Contains(run.UID, "lost"), nil
}

func (r baseRig) taker(place string) *Taker {
	return &Taker{client: r.client, config: Config{Catalog: r.catalog, Repository: place, Owner: Owner{Namespace: "home-" + place, Labels: map[string]string{mark.Runner: "dead"}}}}
}

func (r baseRig) volume(name string, phase corev1.PersistentVolumePhase) Volume {
	claim := testenv.BlockClaim("app", name, "class")
	claim.UID = types.UID(name)
	all := r.plane.Client.CoreV1().PersistentVolumes()
	pv, err := all.Create(r.t.Context(), &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PersistentVolumeSpec{
		AccessModes: claim.Spec.AccessModes, Capacity: claim.Spec.Resources.Requests, ClaimRef: &corev1.ObjectReference{Namespace: "app", Name: name, UID: claim.UID},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "driver", VolumeHandle: name}},
	}}, metav1.CreateOptions{})
	require.NoError(r.t, err)
	pv.Status.Phase = phase
	_, err = all.UpdateStatus(r.t.Context(), pv, metav1.UpdateOptions{})
	require.NoError(r.t, err)
	return Volume{Claim: claim, PV: pv}
}

// keep makes a base that is newer than those before it. Its name is also its run's UID, its handle and its copy.
func (r baseRig) keep(name, runName, place string, v Volume) {
	ctx, content, kept := r.t.Context(), singles.contents.named("", name), v1alpha1.KeptSnapshot{Driver: "driver", Handle: name}
	_, err := r.create(ctx, content, staticSingle(metav1.ObjectMeta{Name: name}, kept, singles.snapshots.named("app", newName())))
	require.NoError(r.t, err)
	_, err = r.merge(ctx, content, "/status", kube.MergePatch(name, "status", "snapshotHandle"))
	require.NoError(r.t, err)
	s := &Snapshot{taker: r.taker(place), family: singles, request: Request{Volumes: []Volume{v}}, content: content, kept: []v1alpha1.KeptSnapshot{kept}}
	require.NoError(r.t, s.KeepAsBase(ctx, repository.Run{Name: runName, UID: name}, time.Now(), []repository.SnapshotID{repository.SnapshotID(name)}))
}

// left plays the sidecar while remove runs, and returns the contents that stay.
func (r baseRig) left(remove func() error) (names []string) {
	ended := make(chan error, 1)
	go func() { ended <- remove() }()
	testenv.Eventually(r.t, func() error {
		over := len(ended) > 0
		contents, err := r.ListAll(r.t.Context(), singles.contents.collection(""))
		require.NoError(r.t, err)
		names = nil
		for _, content := range contents {
			if names = append(names, content.Name); content.Deleting() {
				require.Equal(r.t, "Delete", content.Get("spec.deletionPolicy").Str)
				_, err := r.merge(r.t.Context(), singles.contents.named("", content.Name), "", kube.MergePatch(nil, "metadata", "finalizers"))
				require.NoError(r.t, err)
			}
		}
		if !over {
			return fmt.Errorf("still removing among %q", names)
		}
		return nil
	})
	require.NoError(r.t, <-ended)
	return names
}

func TestOnlyBasesThatAreOursAndOfNoUseAreRemoved(t *testing.T) {
	t.Parallel()
	ctx, plane := t.Context(), testenv.NewControlPlaneWith(t, testenv.ControlPlaneOptions{WithoutControllers: true})
	plane.InstallSnapshotCRDs(t)
	cluster, err := kube.New(plane.REST)
	require.NoError(t, err)
	r := baseRig{client: client{cluster}, t: t, plane: plane}
	testenv.Eventually(t, func() error {
		if r.catalog, err = cluster.Discover(ctx); err == nil && len(familiesIn(r.catalog)) == 0 {
			return errors.New("snapshots are not served yet")
		}
		return err
	})
	disk, released := r.volume("disk", corev1.VolumeBound), r.volume("released", corev1.VolumeReleased)
	r.keep("copied-by-another-tool", "a", "here", disk)
	_, err = r.merge(ctx, singles.contents.named("", "copied-by-another-tool"), "", kube.AnnotationPatch(baseAnnotation, `{"content":"another","volumes":[{"claim":"disk"}]}`))
	require.NoError(t, err)
	r.keep("of-another-repository", "a", "there", disk)
	r.keep("replaced", "a", "here", disk)
	r.keep("current", "b", "here", disk)
	r.keep("lost-by-a-kill", "nightly", "here", disk)
	r.keep("lost-so-far", "c", "here", disk)
	r.keep("unknown", "d", "here", disk)
	r.keep("unclaimed", "e", "here", released)

	remade := Volume{Claim: disk.Claim.DeepCopy(), PV: disk.PV}
	remade.Claim.UID = "new"
	tracker := &Tracker{taker: r.taker("here"), bases: map[volumeIdentity]baseVolume{}}
	tracker.findBases(ctx, []Volume{disk, remade}, recordedByUID)
	require.Len(t, tracker.bases, 1)
	require.EqualValues(t, "current", tracker.bases[disk.identity()].Copy)
	litter, _, err := r.taker("here").findLitter(ctx, true)
	require.NoError(t, err)
	require.Empty(t, litter)

	require.Equal(t, []string{"copied-by-another-tool", "current", "lost-so-far", "of-another-repository", "unknown"}, r.left(func() error {
		return TidyBases(ctx, cluster, r.catalog, "here", repository.Run{Name: "nightly", UID: "new"}, recordedByUID)
	}))
	remove := func(filter BaseFilter) []string {
		return r.left(func() error {
			_, err := RemoveBases(ctx, cluster, filter)
			return err
		})
	}
	require.Len(t, remove(BaseFilter{Driver: "another"}), 5)
	require.Equal(t, []string{"copied-by-another-tool", "of-another-repository"}, remove(BaseFilter{Home: "home-here"}))
	require.Equal(t, []string{"copied-by-another-tool"}, remove(BaseFilter{Driver: "driver"}))
}
