package install

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/internal/option"
)

const (
	fieldManager = "cofferdam-install"
	// recordAnnotation holds the settings, on the CSIDriver and on the operator's Deployment.
	recordAnnotation = "cofferdam.dev/installation"
)

// record is what a later install or uninstall needs to know of this one.
type record struct {
	Namespace    string       `json:"namespace"`
	LocalStorage LocalStorage `json:"localStorage"`
}

// Plan is an installation of local storage, resolved against a cluster.
type Plan struct {
	// Options have every setting filled in.
	Options

	client    kubernetes.Interface
	dynamic   dynamic.Interface
	snapshots localvolume.SnapshotAPI
	manifests []manifest
}

// NewPlan works out what to install. It only reads.
func NewPlan(ctx context.Context, cluster *kube.Cluster, options Options) (*Plan, error) {
	p, err := planLocalStorage(ctx, cluster, options)
	if err != nil {
		return nil, err
	}
	return p, mover.CheckNamespace(ctx, p.client, p.Namespace)
}

func planLocalStorage(ctx context.Context, cluster *kube.Cluster, options Options) (*Plan, error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	p, installed, err := survey(ctx, cluster, options)
	if err != nil {
		return nil, err
	}
	if installed.Namespace != "" && installed.Namespace != p.Namespace {
		return nil, badinput.Errorf("driver %s is installed in namespace %s: pass -n %[2]s, or uninstall it first", p.LocalStorage.driver(), installed.Namespace)
	}
	if err := p.settle(ctx, installed.LocalStorage); err != nil {
		return nil, err
	}
	if p.manifests, err = p.localStorageManifests(); err != nil {
		return nil, err
	}
	for _, m := range slices.Clone(p.manifests) {
		switch live, err := m.live(ctx, p.dynamic); {
		case err != nil:
			return nil, err
		case live == nil || p.owns(live):
		case isCRD(m): // It is shared with other drivers, and discovery has yet to show it.
			p.manifests = slices.DeleteFunc(p.manifests, isCRD)
		default:
			return nil, badinput.Errorf("%s exists, and was not installed for driver %s: remove it, or choose another %s", m, p.LocalStorage.driver(), option.LocalStorageDriverName)
		}
	}
	return p, nil
}

// survey starts a plan, and returns the record of what is installed, which is empty if nothing is.
func survey(ctx context.Context, cluster *kube.Cluster, options Options) (p *Plan, installed record, err error) {
	p = &Plan{Options: options, client: cluster.Typed}
	if p.dynamic, err = dynamic.NewForConfig(cluster.REST); err != nil {
		return nil, installed, err
	}
	name := options.LocalStorage.driver()
	driver, err := p.client.StorageV1().CSIDrivers().Get(ctx, name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		return nil, installed, fmt.Errorf("look for driver %s: %w", name, err)
	}
	if err := checkNotHelms(driver, "driver "+name); err != nil {
		return nil, installed, err
	}
	if text := driver.Annotations[recordAnnotation]; text != "" {
		if err := json.Unmarshal([]byte(text), &installed); err != nil {
			return nil, installed, fmt.Errorf("the annotation %s of csidriver/%s is damaged; remove it: %w", recordAnnotation, name, err)
		}
	}
	p.snapshots, err = localvolume.FindSnapshotAPI(p.client.Discovery())
	return p, installed, err
}

// settle fills in the settings. Volumes outlive an installation, and so have the last word on the directory.
func (p *Plan) settle(ctx context.Context, installed LocalStorage) error {
	volumes, err := p.volumes(ctx)
	if err != nil {
		return err
	}
	for _, pv := range volumes {
		dir := pv.Annotations[localvolume.DirectoryAnnotation]
		if dir == "" {
			continue
		}
		if p.LocalStorage.Directory == "" {
			p.LocalStorage.Directory = dir
		}
		if chosen := p.LocalStorage.over(installed).Directory; chosen != dir {
			return badinput.Errorf("volume %s is in %s, and the driver would not find it in %s: keep %s %[2]s, "+
				"or install a second driver with %s", pv.Name, dir, chosen, option.LocalStorageDir, option.LocalStorageDriverName)
		}
	}
	if err := p.checkSnapshots(ctx, installed); err != nil {
		return err
	}
	p.LocalStorage = p.LocalStorage.over(installed)
	return checkDirectory(option.LocalStorageDir.String(), p.LocalStorage.Directory)
}

// checkSnapshots keeps the driver from losing sight of snapshots, which do not record their directory.
func (p *Plan) checkSnapshots(ctx context.Context, installed LocalStorage) error {
	unknown := p.LocalStorage.Directory == "" && installed.Directory == ""
	moved := installed.Directory != "" && p.LocalStorage.over(installed).Directory != installed.Directory
	if !p.snapshots.Snapshots || !unknown && !moved {
		return nil
	}
	contents, err := p.dynamic.Resource(localvolume.SnapshotContents).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the snapshots: %w", err)
	}
	for _, content := range contents.Items {
		switch driver, _, _ := unstructured.NestedString(content.Object, "spec", "driver"); {
		case driver != p.LocalStorage.driver():
		case moved:
			return badinput.Errorf("snapshot content %s is in %s: keep %s %[2]s, or delete the driver's snapshots first", content.GetName(), installed.Directory, option.LocalStorageDir)
		default:
			return badinput.Errorf("snapshot content %s is left from an earlier installation: name its directory with %s (by default it was %s)",
				content.GetName(), option.LocalStorageDir, DefaultDirectory)
		}
	}
	return nil
}

func (p *Plan) volumes(ctx context.Context) (ours []*corev1.PersistentVolume, err error) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return p.client.CoreV1().PersistentVolumes().List(ctx, options)
	})
	err = pages.EachListItemWithAlloc(ctx, metav1.ListOptions{}, func(obj runtime.Object) error {
		if pv, ok := obj.(*corev1.PersistentVolume); ok && pv.Spec.CSI != nil && pv.Spec.CSI.Driver == p.LocalStorage.driver() {
			ours = append(ours, pv)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("list the volumes: %w", err)
	}
	return ours, nil
}

func (p *Plan) owns(obj metav1.Object) bool {
	return obj.GetLabels()[nodelocal.DriverLabel] == p.LocalStorage.driver()
}

// SnapshotsOff says why the driver will take no snapshots, and is empty if it will.
func (p *Plan) SnapshotsOff() string {
	switch noImage := p.LocalStorage.SnapshotterImage == ""; {
	case !p.snapshots.Snapshots && noImage:
		return fmt.Sprintf("the cluster has no VolumeSnapshot CRDs; add them and the snapshot controller, then install again with %s", option.SnapshotterImage)
	case !p.snapshots.Snapshots:
		return "the cluster has no VolumeSnapshot CRDs; add them and the snapshot controller, then install again"
	case noImage:
		return fmt.Sprintf("no csi-snapshotter image was named; install again with %s", option.SnapshotterImage)
	}
	return ""
}

// Objects returns all that Apply would send.
func (p *Plan) Objects() Objects {
	return objectsOf(namespaceManifest(mover.NewNamespace(p.Namespace)), p.manifests)
}

// Apply installs or upgrades, and names each object once it is applied. Fields that others
// have added, such as the mark of the default StorageClass, stay.
func (p *Plan) Apply(ctx context.Context, applied func(object string)) error {
	if err := mover.EnsureNamespace(ctx, p.client, p.Namespace); err != nil {
		return err
	}
	return applyAll(ctx, p.dynamic, p.manifests, applied)
}
