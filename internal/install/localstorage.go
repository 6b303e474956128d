package install

import (
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/internal/mover/mark"
)

// SnapshotsOffAnnotation is on a snapshot class that nothing serves, and says why.
const SnapshotsOffAnnotation = "cofferdam.dev/snapshots-off"

// The components of local storage.
const (
	nodeComponent       = "node"
	controllerComponent = "controller"
)

// localStorageManifests are in the order of installation. The CSIDriver, which holds the
// record, is the first to come and the last to go.
func (p *Plan) localStorageManifests() ([]manifest, error) {
	driver, err := p.csiDriver()
	if err != nil {
		return nil, err
	}
	objects := slices.Concat([]runtime.Object{driver}, p.access(), []runtime.Object{p.storageClass()})
	if p.snapshots.Snapshots {
		objects = append(objects, p.snapshotClass(localvolume.Snapshots.GroupVersion().WithKind("VolumeSnapshotClass")))
	}
	if !p.snapshots.Groups.Empty() {
		objects = append(objects, p.snapshotClass(p.snapshots.Groups.WithKind("VolumeGroupSnapshotClass")))
	}
	return toManifests(append(objects, p.nodeDaemonSet(), p.controllerDeployment())...)
}

func (p *Plan) clusterMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Labels: map[string]string{mark.ManagedBy: mark.Product, localvolume.DriverLabel: p.LocalStorage.driver()}}
}

func (p *Plan) componentMeta(component string) metav1.ObjectMeta {
	meta := p.clusterMeta(p.LocalStorage.objectName(component))
	meta.Namespace, meta.Labels[mark.Component] = p.Namespace, "local-storage-"+component
	return meta
}

func (p *Plan) csiDriver() (*storagev1.CSIDriver, error) {
	text, err := json.Marshal(record{Namespace: p.Namespace, LocalStorage: p.LocalStorage})
	driver := &storagev1.CSIDriver{ObjectMeta: p.clusterMeta(p.LocalStorage.driver()), Spec: storagev1.CSIDriverSpec{
		AttachRequired: new(false), StorageCapacity: new(true), FSGroupPolicy: new(storagev1.FileFSGroupPolicy),
	}}
	driver.Annotations = map[string]string{recordAnnotation: string(text)}
	return driver, err
}

func (p *Plan) storageClass() *storagev1.StorageClass {
	return &storagev1.StorageClass{
		ObjectMeta: p.clusterMeta(p.LocalStorage.ClassName()), Provisioner: p.LocalStorage.driver(),
		ReclaimPolicy:        new(corev1.PersistentVolumeReclaimDelete),
		VolumeBindingMode:    new(storagev1.VolumeBindingWaitForFirstConsumer),
		AllowVolumeExpansion: new(true),
	}
}

func (p *Plan) snapshotClass(kind schema.GroupVersionKind) *unstructured.Unstructured {
	meta := p.clusterMeta(p.LocalStorage.ClassName())
	class := &unstructured.Unstructured{Object: map[string]any{"driver": p.LocalStorage.driver(), "deletionPolicy": "Delete"}}
	class.SetGroupVersionKind(kind)
	class.SetName(meta.Name)
	class.SetLabels(meta.Labels)
	if why := p.SnapshotsOff(); why != "" {
		class.SetAnnotations(map[string]string{SnapshotsOffAnnotation: why})
	}
	return class
}
