package csisnapshot

import (
	"fmt"
	"testing"

	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
)

func TestWhatControllersMakeForARunIsOursAndTheUsersIsNot(t *testing.T) {
	for resource, text := range map[schema.GroupResource]string{
		kube.PersistentVolumes: `{"spec":{"claimRef":{"name":%q}}}`,
		VolumeSnapshots:        `{"metadata":{"ownerReferences":[{"kind":"Other","name":"x"},{"kind":"VolumeGroupSnapshot","name":%q}]}}`,
		{Group: singleGroup, Resource: "volumesnapshotcontents"}:     `{"spec":{"volumeSnapshotRef":{"name":%q}}}`,
		{Group: groupGroup, Resource: "volumegroupsnapshotcontents"}: `{"spec":{"volumeGroupSnapshotRef":{"name":%q}}}`,
	} {
		require.True(t, Ours(resource, kube.ParseObject(fmt.Sprintf(text, newName()))), resource)
		require.False(t, Ours(resource, kube.ParseObject(fmt.Sprintf(text, "cofferdam-data"))), resource)
	}
}

func TestKeptSnapshotsAreGatheredByDriverAndGroup(t *testing.T) {
	var members [][]string
	for _, s := range gather([]v1alpha1.KeptSnapshot{
		{Driver: "a", Handle: "1", GroupHandle: "g"}, {Driver: "a", Handle: "2"}, {Driver: "b", Handle: "2"}, {Driver: "a", Handle: "3", GroupHandle: "g"},
	}) {
		members = append(members, s.members)
	}
	require.Equal(t, [][]string{{"1", "3"}, {"2"}, {"2"}}, members)
}

func TestAContentMadeForAKeptSnapshotDoesNotTakeItAlong(t *testing.T) {
	content := staticSingle(metav1.ObjectMeta{Name: "alias"}, v1alpha1.KeptSnapshot{Driver: "a", Handle: "1"}, ref{namespace: "shop", name: "alias"})
	require.Equal(t, snapshotv1.VolumeSnapshotContentRetain, content.Spec.DeletionPolicy)
	require.Equal(t, "1", *content.Spec.Source.SnapshotHandle)
}

func TestAGroupsDeletionSecretGoesToItsMembers(t *testing.T) {
	groups := newFamily(groupGroup, "v1", "VolumeGroupSnapshot")
	all := map[string]string{groups.domain + "deletion-secret-name": "array", groups.domain + "other": "x"}
	require.Equal(t, map[string]string{singles.domain + "deletion-secret-name": "array"}, secretAnnotations(all, groups, singles))
}
