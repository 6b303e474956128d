package drill

import (
	"context"
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/engine"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/internal/testenv"
)

func TestOfDisksThatNoMoverSawOnlyNewDevicesAreDeleted(t *testing.T) {
	c := testenv.Shared(t)
	cluster, err := kube.New(c.REST)
	require.NoError(t, err)
	r := &removal{scratch: scratch{env: engine.Env{Cluster: cluster}}}
	claim := c.CreateClaim(t, testenv.Claim(c.Namespace(t), "data", testenv.Name("none")))
	driver := func(attaches bool) string {
		drivers := c.Client.StorageV1().CSIDrivers()
		made, err := drivers.Create(t.Context(), &storagev1.CSIDriver{
			ObjectMeta: metav1.ObjectMeta{Name: testenv.Name("test")}, Spec: storagev1.CSIDriverSpec{AttachRequired: &attaches},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, drivers.Delete(context.Background(), made.Name, metav1.DeleteOptions{})) })
		return made.Name
	}
	attaching, mounting := driver(true), driver(false)

	type disk = corev1.PersistentVolume
	for name, test := range map[string]struct {
		driver     string
		edit       func(*disk)
		twin, want bool
	}{
		"attached":        {driver: attaching, want: true},
		"block":           {driver: mounting, want: true, edit: func(d *disk) { d.Spec.VolumeMode = new(corev1.PersistentVolumeBlock) }},
		"node-local":      {driver: mounting, want: true, edit: func(d *disk) { d.Labels = map[string]string{localvolume.NodeLabel: "node1"} }},
		"a share":         {driver: mounting},
		"unknown driver":  {driver: "absent.example.com"},
		"another's disk":  {driver: attaching, twin: true},
		"for many nodes":  {driver: attaching, edit: func(d *disk) { d.Spec.AccessModes[0] = corev1.ReadWriteMany }},
		"another claim's": {driver: attaching, edit: func(d *disk) { d.Spec.ClaimRef.UID = "other" }},
	} {
		d := &disk{ObjectMeta: metav1.ObjectMeta{Name: "disk", CreationTimestamp: claim.CreationTimestamp}}
		d.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: test.driver, VolumeHandle: "handle"}
		d.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
		d.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
		if test.edit != nil {
			test.edit(d)
		}
		text, err := json.Marshal(d)
		require.NoError(t, err)
		disposable, err := r.isDisposable(t.Context(), kube.ParseObject(string(text)), !test.twin)
		require.NoError(t, err)
		require.Equal(t, test.want, disposable, name)
	}
}
