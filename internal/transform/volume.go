package transform

import corev1 "k8s.io/api/core/v1"

// UnfilledAnnotation is on a restored claim until it holds its data. Its value is the backup's name.
const UnfilledAnnotation = "cofferdam.dev/unfilled"

const (
	boundByControllerAnnotation = "pv.kubernetes.io/bound-by-controller"
	// snapshotSourceFinalizer is on a claim while a snapshot of it is cut. Nothing would take it off a restored one.
	snapshotSourceFinalizer = "snapshot.storage.kubernetes.io/pvc-as-source-protection"
)

var bindingAnnotations = []string{
	boundByControllerAnnotation,
	"pv.kubernetes.io/bind-completed",
	"pv.kubernetes.io/migrated-to",
	"volume.kubernetes.io/selected-node",
	"volume.kubernetes.io/storage-provisioner",
	"volume.kubernetes.io/storage-resizer",
	"volume.beta.kubernetes.io/storage-provisioner",
	UnfilledAnnotation,
}

// neutralizeClaim unbinds a claim. The restore decides which volume it gets.
func neutralizeClaim(claim node) {
	claim.at("metadata", "annotations").remove(bindingAnnotations...)
	claim.at("metadata").removeValue("finalizers", snapshotSourceFinalizer)
	if spec := claim.at("spec"); spec.text("volumeName") != "" {
		// The source has done its work, and may be gone.
		spec.remove("volumeName", "dataSource", "dataSourceRef")
	}
}

// neutralizeVolume keeps a volume reserved for a claim of the same name, whatever its UID.
func neutralizeVolume(volume node) {
	volume.at("metadata", "annotations").remove(boundByControllerAnnotation)
	volume.at("spec", "claimRef").remove("uid", "resourceVersion")
}

func (o Options) storageClass(class string) string {
	if mapped, ok := o.StorageClasses[class]; ok {
		return mapped
	}
	return class
}

func (r rewriter) storage(claimOrVolume node) {
	claimOrVolume.at("spec").rewrite("storageClassName", r.class)
	claimOrVolume.at("metadata", "annotations").rewrite(corev1.BetaStorageClassAnnotation, r.class)
}
